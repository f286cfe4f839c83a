"""Real fio, on whatever disk this machine has; a wrapper around it stands in for each kind of fault."""

import json
import shutil
import subprocess
from types import SimpleNamespace

import pytest
from support import clause

from pytest_gpuaccept.agent.basics import Refusal
from pytest_gpuaccept.agent.jobs import fio as fio_job
from pytest_gpuaccept.agent.scratch import check_size_is_known
from pytest_gpuaccept.contract.load import read_contract
from pytest_gpuaccept.language.yamlfile import YamlFile

FIO = shutil.which("fio")


def io(lease, require, **keys):
    method = {"path": str(lease.volume), "working_set": "16 MiB", "queue_depth": 4, "duration": "1 s", "warmup": "0 s"}
    return clause(keys.pop("id", "1"), "storage.io", method | keys, require)


def wrap_fio(lease, timed_run, host="gpu-01"):
    lease.tool("fio", f'#!/bin/sh\ncase "$*" in *--name=timed*) {timed_run};; *) exec {FIO} "$@";; esac\n', host)


def test_a_known_rate_is_read_and_nothing_of_the_tenants_is_touched(lease, sshd):
    volume = lease.volume / """it's a "path": $x"""
    volume.mkdir()
    (volume / "weights").write_text("mine")
    lease.hosts("gpu-01", sshd=sshd)
    wrap_fio(lease, f'exec {FIO} --rate_iops=400 "$@"')
    limits = {"iops": "200", "peak_iops": "1M IOPS", "bandwidth": "1 B/s, 50% of the time", "latency_p50": "10 s"}
    run = lease.measure(
        io(lease, limits, path=str(volume), pattern="randrw", queue_depth=1, duration="2.5 s", warmup="0.5 s")
    )
    assert run.case(metric="iops")["value"] == pytest.approx(800, rel=0.2)  # each direction is limited
    assert run.case(metric="peak_iops")["verdict"] != "pass"
    assert run.case(metric="latency_p50")["verdict"] == run.case(metric="bandwidth")["verdict"] == "pass"
    assert [path.name for path in lease.volume.rglob("*") if path != volume] == ["weights"]
    assert '"fio version"' in (run.folder / "evidence/1/gpu-01/main-1/fio.stdout").read_text()


def test_the_working_set_is_written_in_full_and_does_not_compress(lease):
    copy = lease.folder / "data"
    wrap_fio(lease, f'cat {lease.volume}/.gpuaccept-*/data.0 > {copy}; exec {FIO} "$@"')
    lease.measure(io(lease, {"bandwidth": "1 B/s"}))
    assert len(subprocess.run(["gzip", "-1c", copy], capture_output=True).stdout) >= 0.98 * (16 << 20)


def test_a_stall_that_logs_nothing_lowers_the_sustained_rate(lease):
    wrap_fio(lease, f'exec {FIO} --rate=20m --thinktime=1500ms --thinktime_blocks=12 "$@"')
    limits = {"sustained_bandwidth": "5 MB/s"}
    case = lease.measure(
        io(lease, limits, queue_depth=1, duration="2.5 s", sustain_window="0.5 s", window="0.2 s")
    ).case()
    assert case["verdict"] != "pass"
    assert case["value"] < 1e6


@pytest.mark.parametrize(
    ("fault", "verdict", "said"),
    [
        (f'exec {FIO} $(echo "$@" | sed s/--direct=1/--invalidate=0/)', "inconclusive", "a cache answered"),
        (f'exec {FIO} "$@" --runtime=300ms', "error", "cut short"),
        (f'exec timeout -s KILL 0.5 {FIO} "$@"', "error", "fio "),
        (f'rm {{volume}}/.gpuaccept-*/data.0; exec {FIO} "$@"', "error", "fio ended with status"),
    ],
    ids=["page cache", "short run", "killed", "file gone"],
)
def test_a_fault_never_passes(lease, fault, verdict, said):
    wrap_fio(lease, fault.replace("{volume}", str(lease.volume)))
    case = lease.measure(io(lease, {"bandwidth": "1 B/s"})).case()
    assert (case["verdict"], said in case["reason"]) == (verdict, True), case["reason"]
    assert not list(lease.volume.iterdir())


def test_an_engine_that_ignores_the_depth_can_neither_fail_a_rate_nor_pass_a_latency(lease):
    run = lease.measure(io(lease, {"iops": "900M IOPS", "latency_p99": "10 s"}, engine="psync", queue_depth=32))
    assert set(run.verdicts.values()) == {"inconclusive"}
    assert "queue depth of 32 was not reached" in run.case(metric="iops")["reason"]


@pytest.mark.parametrize(
    ("keys", "said"),
    [
        ({"path": "/dev/shm"}, "in memory"),
        ({"path": "/no/such/volume"}, "No such file"),
        ({"path": "/proc"}, "cannot write"),
        ({"working_set": "900 PB"}, "free some space"),
        ({"filesystem": "lustre"}, "is the volume mounted?"),
    ],
)
def test_what_cannot_be_measured_is_refused_before_any_write(lease, keys, said):
    case = lease.measure(io(lease, {"bandwidth": "1 B/s"}, **keys)).case()
    assert (case["verdict"], said in case["reason"]) == ("error", True), case["reason"]


def test_hosts_on_one_volume_take_turns_unless_the_scope_is_total(lease):
    lease.hosts("a", "b")
    for host in "ab":
        wrap_fio(lease, f'exec {FIO} --rate=30m "$@"', host)
    each = io(lease, {"bandwidth": "1 B/s"}, duration="1.5 s")
    run = lease.measure(each, each | {"id": "2", "scope": "total"})

    def starts(id):
        records = (json.loads(path.read_text()) for path in run.folder.glob(f"evidence/{id}/*/main-1/job.json"))
        return sorted(record["steps"][-1]["started"] for record in records)

    assert starts("1")[1] - starts("1")[0] >= 1.5 > starts("2")[1] - starts("2")[0]
    assert run.case("2", host="total")["value"] == pytest.approx(2 * 30 * 2**20, rel=0.3)


def test_a_miss_beside_the_tenants_own_load_is_inconclusive_and_a_retest_gives_way(lease):
    wrap_fio(lease, f'exec {FIO} --rate=10m "$@"')
    training = [FIO, "--name=own", f"--directory={lease.volume}", "--size=8m", "--direct=1", "--time_based", "--thread"]
    # Large blocks, so that it keeps its rate on a busy machine too.
    with subprocess.Popen([*training, "--runtime=300", "--bs=4m", "--rate=50m"], stdout=subprocess.DEVNULL) as load:
        try:
            case = lease.measure(io(lease, {"bandwidth": "1 GB/s"})).case()
            retest = lease.pytest("--contract-periodic")
        finally:
            load.terminate()
    assert (case["verdict"], "other processes" in case["reason"]) == ("inconclusive", True), case["reason"]
    assert (retest.status, retest.case()["verdict"], retest.case()["reason"][:8]) == (10, "not_run", "deferred")


@pytest.mark.parametrize(
    ("limits", "jobs"),
    [
        ({"sustained_bandwidth": "100 MB/s"}, 1),
        ({"sustained_bandwidth": "100 MB/s", "peak_bandwidth": "250 MB/s"}, 3),
        ({"bandwidth": "5 GB/s"}, 8),
        ({"bandwidth": "100 MB/s", "burst_duration": "10 s"}, 8),
        ({"bandwidth": "at most 100 MB/s"}, 8),
    ],
)
def test_the_default_load_suits_the_promised_rate(limits, jobs):
    clause = {"id": "1", "measure": "storage.io", "method": {"path": "/mnt", "duration": "1 min"}, "require": limits}
    contract = read_contract(YamlFile("", json.dumps({"contract": "x", "clauses": [clause]}).encode()))
    assert contract.by_id["1"].variants[0].method.jobs == jobs


def test_our_own_defaults_fail_neither_iops_nor_a_peak(lease):
    limits = {"bandwidth": "9000 GB/s", "iops": "900M IOPS", "peak_bandwidth": "9000 GB/s"}
    run = lease.measure(io(lease, limits, queue_depth=1))
    reasons = [run.case(metric=name)["reason"] for name in ("iops", "peak_bandwidth")]
    assert ("default blocks of 1 MiB" in reasons[0], "spent the burst credit" in reasons[1]) == (True, True)


def test_hosts_that_share_a_volume_must_fit_on_it_together(lease):
    lease.hosts("a", "b", "c")
    for host in "abc":
        lease.tool("fio", '#!/bin/sh\n[ "$1" = --version ] && echo fio-3.33', host)  # it writes nothing
    half = f"{shutil.disk_usage(lease.volume).free // 2 >> 20} MiB"
    total = io(lease, {"bandwidth": "1 MB/s"}, working_set=half) | {"scope": "total"}
    assert "for the tenant; free some space" in lease.measure(total).case()["reason"]


def test_a_pools_free_space_sizes_no_working_set():
    with pytest.raises(Refusal, match="state `working_set`"):
        check_size_is_known({"path": "/mnt/nfs", "network": True, "quota": False})


def test_a_fill_that_was_frozen_is_not_waited_for(monkeypatch):
    class Stuck:
        def ended_within(self, seconds):
            return False

    clock = iter([0, 0.05, 0.05, 60])
    monkeypatch.setattr(fio_job, "time", SimpleNamespace(monotonic=lambda: next(clock)))
    with pytest.raises(Refusal, match="was frozen"):
        fio_job._wait_unless_frozen(Stuck())


def test_a_warm_up_too_short_to_log_a_row_is_no_error_and_a_pass_says_what_it_saw(lease):
    case = lease.measure(io(lease, {"bandwidth": "1 B/s"}, warmup="10 ms", duration="1.2 s", queue_depth=1)).case()
    assert (case["verdict"], "measured for 1.20 s, over " in case["reason"]) == ("pass", True), case["reason"]
