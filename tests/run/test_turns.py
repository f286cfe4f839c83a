"""Two runs on the same hosts."""

import json
import os
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from support import clause

from pytest_gpuaccept.agent.site import Site
from pytest_gpuaccept.agent.turn import Reservation
from pytest_gpuaccept.collect import turns
from pytest_gpuaccept.collect.live_run import LiveRun


def machines(lease, names):
    """A hosts file in which each name leads to the machine given for it. A machine is told apart by its `workdir`."""
    path = lease.folder / f"{'-'.join(names)}.yaml"
    hosts = {name: {"local": True, "workdir": str(lease.folder / machine)} for name, machine in names.items()}
    path.write_text(json.dumps({"hosts": hosts}))
    return path


def measure(lease, hosts):
    run = LiveRun.open(lease.contract, hosts, lease.out)
    return run.folder, run.measure(run.plan.cases)


def between_hosts(lease, kind):
    on_volume = {"path": str(lease.volume), "size": "2 MB", "repeats": 1}
    return {
        "pairs": clause("1", "network.latency", {"probes": 20, "interval": "2 ms"}, {"rtt_p50": "at most 1 s"}),
        "load_from": clause("1", "checkpoint", on_volume | {"load_from": "next"}, {"data": "kept"}),
        "total": clause(
            "1",
            "storage.io",
            {"path": str(lease.volume), "working_set": "4 MiB", "duration": "1 s", "warmup": "0 s", "queue_depth": 1},
            {"bandwidth": "1 B/s"},
            scope="total",
        ),
    }[kind]


def jobs_of(folder):
    records = (json.loads(path.read_text()) for path in folder.evidence.rglob("job.json"))
    return [record for record in records if record["kind"] != "controller"]


@pytest.mark.parametrize("kind", ["pairs", "load_from", "total"])
def test_two_runs_with_their_hosts_in_opposite_orders_both_finish_one_after_the_other(lease, kind):
    lease.write(between_hosts(lease, kind))
    files = [machines(lease, {"a": "m1", "b": "m2"}), machines(lease, {"x": "m2", "y": "m1"})]
    with ThreadPoolExecutor() as pool:
        runs = [jobs_of(folder) for folder, _ in pool.map(lambda hosts: measure(lease, hosts), files)]
    assert {job["status"] for jobs in runs for job in jobs} == {"done"}
    first, second = sorted(runs, key=lambda jobs: jobs[0]["started"])
    assert max(job["started"] + job["seconds"] for job in first) < min(job["started"] for job in second)
    assert not list(lease.folder.glob("m?/*/*@*"))


def reservation(folder, run):
    return Reservation(Site({"run": run, "host": "h", "workdir": str(folder)}))


def test_a_host_that_another_run_keeps_costs_the_others_nothing(lease, monkeypatch):
    monkeypatch.setattr(turns, "TURN_SECONDS", 0)
    other = reservation(lease.folder / "m3", "other")
    assert other.take() is None
    _, results = measure(lease.write(between_hosts(lease, "pairs")), machines(lease, {"a": "m1", "b": "m2", "c": "m3"}))
    other.give_up()
    cases = {case.host: case for case in results.cases if case.clause == "1"}
    assert [host for host, case in cases.items() if case.value is not None] == ["a", "b"]
    assert (cases["c"].verdict, "run other is loading" in cases["c"].reason) == ("error", True)


def test_the_agent_of_a_lost_link_does_not_keep_a_host(tmp_path):
    stale, rejoined, other = (reservation(tmp_path, run) for run in ("one", "one", "other"))
    assert (stale.take(), rejoined.take(), other.take().code) == (None, None, "host_loaded_by_run")
    rejoined.give_up()
    assert (other.take(), stale.take().code) == (None, "host_loaded_by_run")
    os.utime(next(tmp_path.glob("*/other@h/reserved")), (time.time() - 600,) * 2)
    assert stale.take() is None
    for each in (stale, other):
        each.give_up()
