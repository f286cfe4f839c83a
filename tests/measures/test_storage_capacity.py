import json
import math
import os

import pytest
from support import clause

from pytest_gpuaccept.evidence.round import Round
from pytest_gpuaccept.measures.catalog.storage_capacity import MEASURE
from pytest_gpuaccept.verdict.reading import Label, Unknown

TB = 10**12


def disk(name, size, *under, **details):
    return {"name": name, "size": size, "under": list(under), **details}


def read(proof=None, **changes):
    mount = {
        "path": "/data", "mount_point": "/data", "mount_root": "/", "type": "xfs", "network": False, "memory": False,
        "quota": False, "size": 8 * TB, "used": TB, "available": 6 * TB, "inodes": 9, "devices": [disk("sda", 8 * TB)],
    }  # fmt: skip
    record = {"status": "done", "facts": {"mount": mount | changes, "proof": proof}}
    return MEASURE.read_round(MEASURE.method(path="/data"), Round.of({"job.json": json.dumps(record).encode()}))


def test_a_real_volume(lease):
    space = os.statvfs(lease.volume)
    run = lease.measure(
        clause("1", "storage.capacity", {"path": str(lease.volume)}, {"free": "900 PB", "filesystem": "*"})
    )
    assert run.case(metric="free")["verdict"] == "fail"
    assert run.case(metric="free")["value"] == pytest.approx(space.f_bavail * space.f_frsize, rel=0.2)
    assert run.case(metric="filesystem")["verdict"] == "pass"


def test_prove_writes_the_space_and_needs_leave_to(lease):
    proving = clause("1", "storage.capacity", {"path": str(lease.volume), "prove": "yes"}, {"free": "20 MB"})
    assert lease.measure(proving).case()["verdict"] == "not_run"
    case = lease.measure(proving, disrupt=True).case()
    assert (case["verdict"], case["value"], case["high"]) == ("pass", 20_000_001, None)
    assert not list(lease.volume.iterdir())


def test_raw_counts_each_disk_under_an_array_once():
    members = [disk(f"nvme{n}n1p1", 4 * TB - 9, disk(f"nvme{n}n1", 4 * TB)) for n in range(4)]
    found = read(devices=[disk("md0", 8 * TB, *members, raid_level="raid10", raid_missing="0")])
    assert (found["raw"].value, found["usable"].value, found["raid_level"].value) == (16 * TB, 7 * TB, "raid10")
    paths = [disk("sda", TB), disk("sdb", TB)]
    assert read(devices=[disk("dm-0", TB, *paths, mapper_uuid="mpath-36")])["raw"].value == TB


def test_a_degraded_or_hidden_array_is_not_the_promised_one():
    assert read(devices=[disk("md0", TB, raid_level="raid5", raid_missing="1")])["raid_level"].value != "raid5"
    assert read()["raid_level"].doubt


@pytest.mark.parametrize(
    "pool",
    [
        {"type": "nfs4", "network": True, "devices": []},
        {"type": "overlay", "devices": []},
        {"mount_root": "/volumes/tenant-7"},
        {"quota": True},
        {"devices": [disk("dm-3", TB, disk("dm-2", TB, mapper_uuid="LVM-a1-tpool"))]},
        {"thin": {"device": "loop0", "most": 8 * TB, "room": TB}},
    ],
)
def test_a_pools_size_can_only_overstate(pool):
    usable = read(**pool)["usable"]
    assert (usable.low, usable.high) == (-math.inf, 7 * TB)


def test_a_quota_that_ran_out_bounds_the_space():
    proof = {"written": 90, "held": 10, "held_is_whole": True, "full": True, "unsure": 1}
    proof |= {"held_after": 10, "used_after": 10}
    usable = read(proof, type="nfs4", network=True, devices=[])["usable"]
    assert (usable.low, usable.high) == (100, 101)
    assert read(proof | {"held_is_whole": False}, network=True)["usable"].high == math.inf


def test_memory_is_not_storage():
    assert isinstance(read(type="tmpfs", memory=True)["usable"], Unknown)


def test_space_that_the_tenant_took_meanwhile_is_not_the_providers_shortfall():
    proof = {"written": 50, "held": 10, "held_is_whole": True, "full": True, "unsure": 1, "held_after": 50}
    usable = read(proof, type="nfs4", network=True, devices=[])["usable"]
    assert (usable.low, usable.high) == (60, 101)


def test_a_thick_volume_is_not_thin_for_its_name():
    volume = disk("dm-0", 8 * TB, disk("sda", 8 * TB), mapper_name="data-pool", mapper_uuid="LVM-a1")
    assert read(devices=[volume])["usable"].low == 7 * TB


def test_a_thin_volume_holds_no_more_than_is_behind_it():
    thin = {"devices": [disk("loop0", 8 * TB)], "thin": {"device": "loop0", "most": 2 * TB, "room": TB}}
    assert [read(**thin)[name].high for name in ("raw", "usable", "free")] == [2 * TB] * 3
    proof = {"written": TB, "held": 0, "held_is_whole": True, "full": False, "unsure": 0}
    assert (read(proof, **thin)["free"].low, read(proof, **thin)["free"].high) == (TB, 2 * TB)


def test_a_pool_that_may_grow_fails_only_where_the_space_is_asked_for_now():
    thin = {"thin": {"device": "dm-4", "most": 2 * TB, "room": TB, "pool": {"id": "LVM-a1"}}}
    proof = {"written": TB, "held": 0, "held_is_whole": True, "full": False, "unsure": 0}
    assert (read(**thin)["usable"].value, read(**thin)["usable"].high) == (2 * TB, 7 * TB)
    assert read(proof, **thin)["usable"].high == 2 * TB


@pytest.mark.parametrize("full", [False, True])
def test_space_in_a_write_cache_proves_nothing(full):
    proof = {"written": 90, "held": 0, "held_is_whole": True, "full": full, "unsure": 1, "held_after": 0}
    rclone = {"type": "fuse.rclone", "network": True, "devices": []}
    kept = read(proof, **rclone)["free"]
    assert (kept.low, kept.high) == (-math.inf, math.inf)
    assert read(proof | {"traffic": {"sent": 95, "received": 1}}, **rclone)["free"].low == 90


@pytest.mark.parametrize("part", [disk("sda1", TB, disk("sda", 8 * TB)), disk("dm-0", TB, disk("sda", 8 * TB))])
def test_a_part_of_a_disk_is_not_the_disk(part):
    raw = read(devices=[part])["raw"]
    assert (raw.low, raw.high) == (TB, 8 * TB)


def test_both_halves_of_an_lvm_mirror_count():
    halves = [disk(f"dm-{n}", TB, disk(f"vd{n}", TB), mapper_name=f"vg-data_rimage_{n}") for n in range(2)]
    assert read(devices=[disk("dm-2", TB, *halves)])["raw"].low == 2 * TB


def test_no_size_passes_with_a_dead_member():
    members = [disk(f"vd{n}", TB, raid_state=state) for n, state in enumerate(["in_sync", "in_sync", "faulty"])]
    found = read(devices=[disk("md0", 2 * TB, *members, raid_level="raid5", raid_missing="1")])
    assert (found["raw"].high, found["usable"].low, found["raid_level"].value) == (2 * TB, -math.inf, "degraded raid5")
    assert found["raw"].note.has("array_degraded")


def test_a_mirror_needs_two_drives():
    def level(*members):
        return read(devices=[disk("md0", TB, *members, raid_level="raid1", raid_missing="0")])["raid_level"]

    assert level(*(disk(f"sda{n}", TB, disk("sda", 2 * TB)) for n in (1, 2))).value == "same-drive raid1"
    assert level(*(disk(f"nvme0n{n}", TB, serial="S1") for n in (1, 2))).doubt
    assert level(*(disk(f"nvme{n}n1", TB, serial=f"S{n}") for n in (1, 2))) == Label("raid1")


def test_a_stripe_may_lie_on_one_controllers_namespaces():
    members = [disk(f"nvme0n{n}", TB, serial="nvme_card") for n in (1, 2)]
    assert read(devices=[disk("md0", 2 * TB, *members, raid_level="raid0")])["raid_level"] == Label("raid0")
