import copy
import json

import pytest
from support import clause

from pytest_gpuaccept.errors import Mistakes
from pytest_gpuaccept.evidence.round import Round
from pytest_gpuaccept.measures.catalog.checkpoint import MEASURE, CheckpointMethod
from pytest_gpuaccept.run.plan import open_plan
from pytest_gpuaccept.verdict.reading import Unknown

TIMES = {"save_time": "at most 1 h", "load_time": "at most 1 h"}
ALL = {**TIMES, "write_bandwidth": "at least 0 B/s", "read_bandwidth": "at least 0 B/s", "data": "kept"}


def checkpoint(lease, require=ALL, rest=None, **keys):
    method = {"path": str(lease.volume), "size": "8 MB", **keys}
    return clause("1", "checkpoint", method, require, **(rest or {}))


def test_a_round_trip_over_ssh_on_an_awkward_path(lease, sshd):
    folder = lease.volume / "a b:c'\"$d"
    folder.mkdir()
    (folder / "tenant").write_text("mine")
    outcome = lease.hosts("gpu-01", sshd=sshd).measure(checkpoint(lease, path=str(folder), size="3 x 2.5 MB"))
    assert outcome.verdict == "accepted", outcome.results
    rounds = [Round.at(path) for path in outcome.folder.glob("evidence/*/gpu-01/main-*")]
    assert [(each.facts["load"]["bytes"], len(each.facts["save"]["shard_seconds"])) for each in rounds] == [
        (7_500_000, 3)
    ] * 3
    assert [path.name for path in folder.iterdir()] == ["tenant"]


def test_a_total_holds_every_hosts_bytes(lease):
    outcome = lease.hosts("a", "b").measure(checkpoint(lease, rest={"scope": "total"}, repeats=2))
    assert outcome.verdict == "accepted", outcome.results
    assert "over 16.0 MB" in outcome.case(metric="save_time", host="total")["reason"]


def test_each_host_is_loaded_from_the_next(lease):
    outcome = lease.hosts("a", "b").measure(checkpoint(lease, load_from="next", repeats=2))
    assert outcome.verdict == "accepted", outcome.results
    assert "loaded on b" in outcome.case(metric="load_time", host="a")["reason"]
    assert "loaded on a" in outcome.case(metric="load_time", host="b")["reason"]
    assert not list(lease.volume.iterdir())


def test_a_loading_host_that_cannot_be_used_spoils_only_the_load(lease):
    lease.hosts("a", "b", entries={"b": {"python": "/nowhere/python"}})
    outcome = lease.measure(checkpoint(lease, rest={"hosts": "a"}, load_from="b", repeats=2))
    assert [outcome.case(metric=name)["verdict"] for name in ("save_time", "load_time", "data")] == [
        "pass", "error", "error",
    ]  # fmt: skip
    assert "loading on b" in outcome.case(metric="data")["reason"]
    assert not list(lease.volume.iterdir())


def test_more_than_the_volume_holds_is_an_error(lease):
    outcome = lease.measure(checkpoint(lease, size="900 PB"))
    assert set(outcome.verdicts.values()) == {"error"}
    assert "free" in outcome.case(metric="data")["reason"]


SAVE = 'mkdir "$CHECKPOINT_DIR/step"; head -c 8000000 /dev/urandom > "$CHECKPOINT_DIR/step/state"'


@pytest.mark.parametrize(
    ("keys", "verdicts", "words"),
    [
        ({"save": SAVE}, ["pass", "pass"], "8.00 MB"),
        ({"save": SAVE, "load": 'cksum "$CHECKPOINT_DIR"/step/*'}, ["pass", "pass"], "8.00 MB"),
        ({"save": SAVE, "load": "true"}, ["pass", "inconclusive"], "must read all of it"),
        ({"save": "true"}, ["error", "error"], "left 0 bytes"),
        ({"save": SAVE + "; false"}, ["error", "error"], "status 1"),
        ({"save": 'truncate -s 8000000 "$CHECKPOINT_DIR/hollow"'}, ["error", "error"], "left 0 bytes"),
        ({"save": 'ln -s /usr/lib "$CHECKPOINT_DIR/"'}, ["error", "error"], "left 0 bytes"),
    ],
)
def test_the_tenants_own_commands(lease, keys, verdicts, words):
    outcome = lease.measure(checkpoint(lease, TIMES, **keys))
    assert list(outcome.verdicts.values()) == verdicts
    assert words in outcome.case(metric="load_time")["reason"]
    assert not list(lease.volume.iterdir())


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"block_size": "1 MB"}, "multiple of 4 KiB"),
        ({"queue_depth": 64}, "512 MiB"),
        ({"load": "cat"}, "goes with `save`"),
        ({"save": "true"}, "only generated shards"),
        ({"load_from": "gpu-9"}, "no host 'gpu-9'"),
        ({"load_from": "gpu-01"}, "also saves"),
        ({"load_from": "next"}, "two hosts"),
        ({"size": "8 x 65,6 GB"}, "65,6"),
    ],
)
def test_mistakes(lease, keys, words):
    with pytest.raises(Mistakes, match=words):
        open_plan(lease.write(checkpoint(lease, **keys)).contract, None)


@pytest.mark.parametrize("shards", [1, 2, 8, 33, 128, 129, 512])
def test_the_defaults_keep_within_the_memory_limit(shards):
    method = MEASURE.complete(CheckpointMethod(path="/data", size="524.8 GB", shards=shards), {})
    assert 16 <= shards * method.queue_depth <= (512 << 20) / method.block_size


PHASE = {
    "seconds": 10, "bytes": 10**10, "late": 0, "cpu_seconds": 4, "user_seconds": 1, "data_seconds": 1, "threads": 10,
    "thread_seconds": 100, "device_read_bytes": 10**10, "device_write_bytes": 10**10, "progress": [], "faults": [],
}  # fmt: skip
MOUNT = {"path": "/data", "mount_point": "/data", "type": "xfs", "network": False, "devices": [{"under": []}]}
FACTS = {"mount": MOUNT, "cpus": 8, "memory": 10**12, "counts_device_bytes": True, "save": PHASE}


def evidence(**load):
    return Round.of({"job.json": json.dumps({"facts": copy.deepcopy(FACTS) | {"load": PHASE | load}}).encode()})


def read(repeats=3, **load):
    return MEASURE.read_round(CheckpointMethod(path="/data", size=10**10, repeats=repeats), evidence(**load))


@pytest.mark.parametrize(
    ("load", "low", "high"),
    [
        ({}, 9.9, 10),
        ({"data_seconds": 30}, 7, 10),
        ({"cpu_seconds": 75}, -float("inf"), 10),
        ({"user_seconds": 9}, -float("inf"), 10),
        ({"device_read_bytes": 10**9}, 9.9, float("inf")),
        ({"cached_share": 0.05}, 9.9, float("inf")),
    ],
)
def test_a_bias_moves_the_right_end_of_time_and_of_rate(load, low, high):
    time, rate = (read(**load)[name] for name in ("load_time", "read_bandwidth"))
    assert (time.value, time.low, time.high) == pytest.approx((10, low, high))
    assert (max(rate.low, 0), rate.high) == pytest.approx((1e10 / high, 1e10 / low if low > 0 else float("inf")))
    assert bool(read(**load)["data"][0].doubt) == (high > 10)


def test_one_repeat_is_as_uncertain_as_its_rate_was_uneven():
    even, uneven = read(1)["load_time"], read(1, progress=[[5, 7e9]])["load_time"]
    assert uneven.low < 8 < even.low <= even.high < 12 < uneven.high


def test_corrupted_data_gives_no_time():
    findings = read(faults=["shard 1 differs"])
    assert findings.pop("data")[0].value == "corrupted"
    assert [type(each) for each in findings.values()] == [Unknown] * 4


def test_hosts_that_took_turns_do_not_add_up():
    method = CheckpointMethod(path="/data", size=10**10)
    together, in_turn = (MEASURE.read_total(method, {"a": evidence(), "b": evidence(late=late)}) for late in (0, 10))
    assert (together["read_bandwidth"].value, in_turn["read_bandwidth"].value) == (2e9, 1e9)
    assert in_turn["read_bandwidth"].high > 2e9
