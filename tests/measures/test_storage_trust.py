"""Which mounts are believed, whose load a volume carried, and when a wait to submit is in doubt."""

import json
from dataclasses import replace

import pytest

from pytest_gpuaccept.agent.counters import lowest_disks, nfs_bytes
from pytest_gpuaccept.agent.others import Snapshot, Use, moved_by_other_users
from pytest_gpuaccept.evidence.round import Round
from pytest_gpuaccept.measures.catalog.checkpoint import MEASURE, CheckpointMethod
from pytest_gpuaccept.measures.catalog.storage_io import IoMethod
from pytest_gpuaccept.measures.storage.fio_run import _why_serial
from pytest_gpuaccept.measures.storage.trust import Claim, why_cached
from pytest_gpuaccept.tools.fio import FioJob

GB, MIB = 10**9, 1 << 20
QUIET = {"read": 0, "written": 0, "received": 0, "sent": 0}


def evidence(kind, memory=100 * GB, facts=None, **mount):
    network = kind.startswith(("nfs", "cifs", "fuse.", "9p", "virtiofs")) or kind == "fuse"
    mount = {"path": "/d", "mount_point": "/d", "type": kind, "source": "x", "network": network, "devices": []} | mount
    facts = {"mount": mount, "cpus": 8, "memory": memory, "counts_device_bytes": True, **(facts or {})}
    return Round.of({"job.json": json.dumps({"facts": facts}).encode()})


def disk(**details):
    return [{"name": "sda", "under": [], **details}]


@pytest.mark.parametrize(
    ("kind", "mount", "believed"),
    [
        ("xfs", {"devices": disk()}, "rbwf"),
        ("nfs4", {}, "rbwf"),
        ("nfs4", {"super_options": ["fsc"]}, "rwf"),
        ("cifs", {"super_options": ["cache=strict", "nostrictsync"]}, "rbw"),
        ("overlay", {"super_options": []}, "rbwf"),
        ("overlay", {"super_options": ["volatile"]}, "rbw"),
        ("overlay", {"super_options": ["fsync=volatile"]}, "rbw"),
        ("ext4", {"super_options": ["nobarrier"], "devices": disk(write_cache="write back")}, "rbw"),
        ("ext4", {"super_options": ["nobarrier"], "devices": disk(write_cache="write through")}, "rbwf"),
        ("xfs", {"devices": disk(loop_direct="0")}, "f"),
        ("fuse.rclone", {}, ""),
        ("fuse.juicefs", {}, ""),
        ("fuse", {}, ""),
        ("fuse", {"source": "mountpoint-s3"}, "f"),
        ("fuse.s3fs", {}, "f"),
        ("fuse.fuse-overlayfs", {}, ""),
        ("zfs", {}, ""),
        ("9p", {"super_options": ["cache=loose"]}, "f"),
        ("virtiofs", {}, "f"),
    ],
)
def test_what_each_mount_is_believed_on(kind, mount, believed):
    claims = zip("rbwf", Claim, strict=True)
    assert "".join(key for key, claim in claims if not why_cached(evidence(kind, **mount), claim, GB, GB)) == believed


@pytest.mark.parametrize(
    ("kind", "claim", "traffic", "believed"),
    [
        ("fuse.juicefs", Claim.FLUSHES, {"sent": 1.03 * GB}, True),
        ("fuse.rclone", Claim.FLUSHES, {"sent": 0.9 * GB}, False),
        ("fuse.rclone", Claim.FLUSHES, {"written": GB}, False),  # its cache is on a disk
        ("fuse.rclone", Claim.FLUSHES, {"sent": 9 * GB}, False),  # another's traffic
        ("fuse.gcsfuse", Claim.DIRECT_READS, {"received": 1.03 * GB}, True),
        ("fuse.gcsfuse", Claim.DIRECT_READS, {"sent": 1.03 * GB}, False),
        ("zfs", Claim.FLUSHES, {"written": 2 * GB}, True),
        ("zfs", Claim.FLUSHES, {"written": 0.1 * GB}, False),
        ("virtiofs", Claim.DIRECT_READS, {"read": GB, "received": GB}, False),
    ],
)
def test_the_hosts_counters_clear_a_mount_whose_bytes_did_move(kind, claim, traffic, believed):
    assert (why_cached(evidence(kind), claim, GB, GB, traffic=QUIET | traffic) is None) == believed


def test_a_large_working_set_settles_reads_but_no_flush():
    small_host = evidence("fuse.rclone", memory=GB / 4)
    assert why_cached(small_host, Claim.DIRECT_READS, GB, GB) is None
    assert why_cached(small_host, Claim.FLUSHES, GB, GB).code == "fuse_write_back"


def checkpoint(kind):
    phase = {"seconds": 10, "bytes": GB, "late": 0, "faults": [], "direct": True, "device_read_bytes": 0}
    recorded = evidence(kind, facts={"save": phase, "load": phase})
    return MEASURE.read_round(CheckpointMethod(path="/d", size=GB), recorded)


def test_a_save_into_a_write_cache_cannot_pass():
    assert checkpoint("fuse.rclone")["save_time"].high == float("inf")


def test_a_pass_on_nfs_says_what_it_covers():
    found = checkpoint("nfs4")
    assert (found["save_time"].high, found["load_time"].high) == (10, 10)
    assert all(found[name].note.has("flushed_to_server") for name in ("save_time", "write_bandwidth"))
    assert all(found[name].note.has("cold_on_host") for name in ("load_time", "read_bandwidth"))
    assert found["read_bandwidth"].note.find("covers").values == {"time": "10.0 s", "data": "1.00 GB"}


AT_WORK, ASLEEP = Use(ticks=1, wakes=300, closed=True), Use(closed=True)


@pytest.mark.parametrize(
    ("ours", "root", "volume", "changes", "theirs"),
    [
        (Use(read=GB), AT_WORK, (2 * GB, 0), {}, 0.95),
        (Use(read=GB), AT_WORK, (GB, GB), {}, 0.98),
        (Use(written=GB), AT_WORK, (0, 2 * GB), {}, 0.93),
        (Use(read=GB), ASLEEP, (2 * GB, 0), {}, 0),
        (Use(read=GB), AT_WORK, (1.02 * GB, MIB), {}, 0),
        (Use(read=GB), AT_WORK, (GB, GB), {"dirty": GB}, 0),
        (Use(written=80 * MIB, write_calls=20_000), AT_WORK, (0, GB), {}, 0),
        (Use(written=GB), AT_WORK, (GB, 4 * GB), {"type": "btrfs"}, 0),
        (Use(written=GB), AT_WORK, (0, 2 * GB), {"super_options": ["data=journal"]}, 0),
    ],
    ids=["reads", "writes", "both write", "neighbour", "overhead", "write-back", "journal", "copies", "data=journal"],
)
def test_another_users_load_is_told_from_our_own(ours, root, volume, changes, theirs):
    before = Snapshot({"1": ASLEEP}, (0, 0), changes.get("dirty", 0))
    now = Snapshot({"1": root, "9": ours._replace(ours=True)}, volume, 0)
    moved = moved_by_other_users(before, now, {"type": "xfs", "super_options": []} | changes)
    assert round(moved / GB, 2) == theirs


def test_an_nfs_mount_has_counters_of_its_own():
    stats = (
        "device /dev/vda mounted on / with fstype ext4\n"
        "device s:/a mounted on /mnt/a with fstype nfs4 statvers=1.1\n\tage:\t5\n\tbytes:\t1 2 3 4 50 60 7 8 \n"
        "device s:/b mounted on /mnt/a\\040b with fstype nfs statvers=1.1\n\tbytes:\t1 2 3 4 70 80 7 8 \n"
    )
    assert [nfs_bytes(stats, point) for point in ("/mnt/a", "/mnt/a b", "/")] == [(50, 60), (70, 80), None]


def test_requests_queue_at_the_lowest_disks():
    members = [{"name": f"sda{number}", "under": disk()} for number in (1, 2)] + disk(name="sdb")
    assert lowest_disks([{"name": "md0", "under": members}]) == ["sda", "sdb"]


@pytest.mark.parametrize(
    ("submit_share", "at_the_disk", "doubted"),
    [(0.98, None, True), (0.98, 1, True), (0.98, 8, False), (0.98, 0.05, False), (0.1, 1, False), (0.1, None, False)],
    ids=["no disk to see", "one at a time", "saturated", "held by a limiter", "queued", "slow server"],
)
def test_a_wait_to_submit_is_doubted_unless_the_disk_explains_it(submit_share, at_the_disk, doubted):
    job = FioJob("timed", 1000 * MIB, 10, 100 * MIB, 0.01, {16: 1.0}, 0.16, 0.2, 0, {})
    waits = 10_000 * (at_the_disk or 0)
    disks = {"requests": 1000, "request_ms": waits, "queue_ms": waits}
    method = IoMethod(path="/d", jobs=1, queue_depth=16)
    assert bool(_why_serial(method, replace(job, submit_share=submit_share), disks, 10)) == doubted
