import json

import pytest
from support import clause, command

FASTER = "at least 2x faster than baseline"


def timed(id, run, limit, **rest):
    return command(id, run, limit, method={"unit": "s", **rest.pop("method", {})}, **rest)


def test_the_arms_alternate_each_after_its_own_setup(lease):
    log = lease.folder / "log"
    arm = {"run": "echo 12", "setup": f"printf B >> {log}"}
    case = lease.measure(timed("1", "echo 4", FASTER, method={"setup": f"printf A >> {log}"}, baseline=arm)).case()
    assert (case["verdict"], case["value"], case["measured"], case["baseline"]) == ("pass", 1 / 3, 4, 12)
    assert log.read_text() == "BABABA"


def test_a_broken_baseline_arm_never_makes_a_pass(lease):
    for arm in ({"run": "exit 1"}, {"run": "echo 12", "setup": "exit 1"}, {"run": "echo 0"}):
        case = lease.measure(timed("1", "echo 4", FASTER, baseline=arm)).case()
        assert (case["verdict"], "baseline arm" in case["reason"]) == ("error", True), case["reason"]


def test_a_recorded_baseline_comes_from_an_earlier_run_and_is_copied_in(lease):
    def contract(before):
        first = timed("3.1", before, "1 min", gate="G1")
        second = timed("3.2", "echo 4", FASTER, gate="G2", baseline={"clause": "3.1"})
        lease.write(first, second, gates=[{"id": "G1"}, {"id": "G2"}])

    contract("echo 12")
    assert "run it first" in lease.pytest("--contract-gate=G2").case("3.2")["reason"]
    earlier = lease.pytest("--contract-gate=G1")
    run = lease.pytest("--contract-gate=G2")
    assert (run.case("3.1")["verdict"], run.case("3.2")["verdict"], run.case("3.2")["baseline"]) == (
        "not_run",
        "pass",
        12,
    )
    (note,) = run.folder.glob("evidence/3.1/*/borrowed.json")
    assert json.loads(note.read_text()) == {"run": earlier.folder.name}

    contract("echo 120")
    assert lease.pytest("--contract-gate=G2").case("3.2")["verdict"] == "error"


@pytest.mark.usefixtures("distinct_machines")
def test_a_total_starts_together_despite_skewed_clocks(lease):
    # An agent whose clock is an hour ahead.
    skew = "import sys, time; real = time.time; time.time = lambda: real() + 3600; exec(sys.argv[-1])"
    python = lease.tool("python", f"#!/bin/sh\nexec python3 -c '{skew}' \"$6\"\n", "skewed")
    lease.hosts("a", "b", entries={"b": {"python": str(python)}})
    run = lease.measure(command("1", f"date +%s.%N >> {lease.folder}/starts; echo 4", "8", scope="total"))
    assert run.case(host="total")["verdict"] == "pass", run.case()["reason"]
    clocks = [json.loads(path.read_text())["started"] for path in sorted(run.folder.glob("evidence/1/*/*/job.json"))]
    starts = [float(line) for line in (lease.folder / "starts").read_text().split()]
    assert clocks[1] - clocks[0] > 3000
    assert abs(starts[1] - starts[0]) < 60


def test_a_total_with_a_broken_host_is_an_error_that_names_it(lease):
    lease.hosts("a", "b", entries={"b": {"python": "/absent"}})
    case = lease.measure(command("1", "echo 4", "at least 1", scope="total")).case()
    assert (case["verdict"], case["reason"][:12]) == ("error", "b: no Python")


def test_a_host_behind_its_group_is_pointed_out_though_it_passes(lease):
    lease.hosts("a", "b", "c")
    for host, rate in zip("abc", (100, 99, 90), strict=True):
        lease.tool("rate", f"#!/bin/sh\necho {rate}", host)
    run = lease.write(clause("1", "command", {"run": "rate", "unit": "MB/s"}, {"value": "50 MB/s"})).pytest()
    assert (run.status, [bool(case["behind"]) for case in run.results["cases"]]) == (0, [False, False, True])
    assert "on c: passed, but 9% behind" in run.output
