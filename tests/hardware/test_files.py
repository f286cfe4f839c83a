import json
import random

import pytest
from support import clause

from pytest_gpuaccept.errors import Mistakes
from pytest_gpuaccept.evidence.round import Round
from pytest_gpuaccept.measures.catalog.storage_files import MEASURE, FilesMethod

PHASES = ("create", "stat", "read", "delete")


@pytest.mark.parametrize("size", ["100 B", "4 KiB", "70 kB"])
def test_on_a_real_volume(lease, size):
    folder = lease.volume / "a 'b': $c"
    folder.mkdir()
    (folder / "0").write_text("the tenant's")
    method = {"path": str(folder), "files": 103, "jobs": 3, "file_size": size}
    outcome = lease.measure(clause("1", "storage.files", method, {f"{phase}_rate": "0.01/s" for phase in PHASES}))
    assert list(outcome.verdicts.values()) == ["pass", "inconclusive", "pass", "pass"]
    assert "host's memory" in outcome.case(metric="stat_rate")["reason"]
    assert [(path.name, path.read_text()) for path in folder.iterdir()] == [("0", "the tenant's")]


def test_files_that_would_not_fit_are_not_begun(lease):
    method = {"path": str(lease.volume), "files": "10 million", "file_size": "16 MiB"}
    case = lease.measure(clause("1", "storage.files", method, {"create_rate": "1/s"})).case()
    assert case["verdict"] == "error"
    assert "test with" in case["reason"]
    assert not list(lease.volume.iterdir())


def test_too_few_files(lease):
    with pytest.raises(Mistakes, match="at least 80 `files`"):
        lease.measure(clause("1", "storage.files", {"path": "/mnt", "files": 79}, {"read_rate": "1/s"}))


def read(seconds, kind="nfs4", direct=True, cpu_seconds=0.1, device_read_bytes=0):
    """A round of 1,000 files whose batches took these times."""
    local = kind == "xfs"
    mount = {"type": kind, "path": "/d", "mount_point": "/d", "network": not local, "devices": [{"under": []}] * local}
    step = {"exit": 0, "seconds": sum(seconds), "cpu_seconds": cpu_seconds, "device_read_bytes": device_read_bytes}
    record = {
        "facts": {"mount": mount, "cpus": 2, "memory": 1 << 36, "counts_device_bytes": True},
        "steps": [{"name": phase, **step} for phase in PHASES],
    }
    report = {"batches": [[100, each] for each in seconds], "direct": direct, "forced": True}
    files = {f"{phase}.stdout": report for phase in PHASES} | {"job.json": record}
    evidence = Round.of({name: json.dumps(content).encode() for name, content in files.items()})
    return MEASURE.read_round(FilesMethod(path="/d", files=1000), evidence)


def test_only_what_reached_the_storage_is_a_floor():
    steady = [1] * 10
    assert [rate.low for rate in read(steady).values()] == [100] * 4
    assert "refuses direct I/O" in str(read(steady, direct=False)["read_rate"].doubt)
    assert "a cache answered" in str(read(steady, "xfs")["read_rate"].doubt)
    assert read(steady, "xfs", direct=False, device_read_bytes=4096_000)["read_rate"].low == 100
    assert read(steady, "lustre")["stat_rate"].low < 0
    assert read(steady, cpu_seconds=19)["create_rate"].high == float("inf")


def test_a_stall_counts_in_full():
    rate = read([0.1] * 9 + [99.1])["create_rate"]
    assert rate.low < rate.value == pytest.approx(10)


def test_the_interval_covers_the_true_rate():
    dice = random.Random(1)
    rates = [read([dice.gauss(1, 0.2) for _ in range(10)])["create_rate"] for _ in range(300)]
    assert 0.91 < sum(rate.low <= 100 <= rate.high for rate in rates) / len(rates) < 0.99
