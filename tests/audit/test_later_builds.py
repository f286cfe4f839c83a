"""A stored run in the hands of a later build: a copy of the package with one honest change in it."""

import csv
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from filed_runs import Page
from support import ROOT, clause, command, printing

from pytest_gpuaccept.run.manifest import seal

FORMAT_1 = Path(__file__).parent / "format-1" / "run"
REMEDY = {"claim_within": "30 days", "credits": [{"shortfall": "5%", "credit": "10%"}]}
MAIN = "from pytest_gpuaccept.cli.app import main; main()"
CHANGES = {
    "comment": ("errors.py", "# nothing else"),
    "parser": (
        "measures/catalog/host.py",
        "_read = Host.read_round\nHost.read_round = lambda *given: _read(*given) | {'cpus': Reading.exact(0.5)}",
    ),
    "rounding": (
        "language/units.py",
        "_show_number = show_number\nshow_number = lambda value, digits=3: _show_number(value, digits + 1)",
    ),
    "stricter key": (
        "measures/catalog/command.py",
        "def _complete(self, method, limits):\n"
        "    if method.unit:\n        raise BadKey('unit', 'no longer allowed')\n    return method\n"
        "Command.complete = _complete",
    ),
    "stricter file": ("language/yamlfile.py", "LARGEST_FILE = 10"),
    "revision": (
        "measures/catalog/host.py",
        "from ...reasons import Reason\nHost.revisions += (Reason('counts_cores', t'it counts cores'),)",
    ),
}


@pytest.fixture
def later(tmp_path):
    def build(change):
        package = tmp_path / change / "pytest_gpuaccept"
        shutil.copytree(ROOT / package.name, package)
        name, code = CHANGES[change]
        with (package / name).open("a") as file:
            file.write(f"\n{code}\n")

        def run(*words, program=("-c", MAIN), cwd=tmp_path):
            environment = os.environ | {"PYTHONPATH": str(package.parent)}
            done = subprocess.run(
                [sys.executable, *program, *map(str, words)], cwd=cwd, env=environment, capture_output=True, text=True
            )
            return done.returncode, done.stdout + done.stderr

        return run

    return build


def measured(lease):
    """As the run of format 1, it has a pass in clauses 1 and 5, and a breach worth 100 USD in clause 6."""
    return lease.measure(
        clause("1", "host", {}, {"cpus": "at least 1"}),
        command("5", "echo 7.53", "at most 9 s", method={"unit": "s"}),
        command("6", "echo 4.1", "at least 5.23 GB/s", method={"unit": "GB/s"}, remedy=REMEDY),
        fee="1,000 USD/month",
    ).folder


@pytest.fixture(params=["format 1", "today's format"])
def stored(request, lease):
    return shutil.copytree(FORMAT_1, lease.out / "run") if request.param == "format 1" else measured(lease)


def counted_verdicts(runs):
    with (runs / "signoff.csv").open(encoding="utf-8-sig") as file:
        return {f"{row['clause']}::{row['metric']}": row["verdict"] for row in csv.DictReader(file)}


@pytest.mark.parametrize(
    ("change", "doubt", "unproven"),
    [
        ("parser", "`verdict` as pass; the evidence gives fail", "1::cpus"),
        ("rounding", "the figures agree and the words do not", None),
        ("stricter key", "this build refuses", "5::value"),
    ],
)
def test_an_honest_change_leaves_a_run_open_reported_and_claimed(later, stored, change, doubt, unproven):
    gpuaccept, runs = later(change), stored.parent
    status, said = gpuaccept("verify", stored)
    assert (status, doubt in said, "fault" in said) == (10, True, False), said
    status, said = gpuaccept("report", runs)
    assert (status, "REJECTED" in said) == (1, True), said
    verdicts = counted_verdicts(runs)
    expected = {"1::cpus": "pass", "5::value": "pass", "6::value": "fail"} | dict.fromkeys([unproven], "inconclusive")
    assert [verdicts[case] for case in filter(None, expected)] == [expected[case] for case in filter(None, expected)]
    assert "Service credit" in Page(runs / "signoff.html").text
    status, said = gpuaccept("history", runs, "--html", "history.html")
    assert (status, "a credit of 100" in said, "measure it again" in said) == (0, True, bool(unproven)), said
    assert gpuaccept("bundle", stored, "--out", "run.zip")[0] == 0


def test_the_results_are_enough_where_the_contract_cannot_be_read_at_all(later, lease):
    gpuaccept, run = later("stricter file"), measured(lease)
    assert gpuaccept("verify", run)[0] == 10
    assert gpuaccept("report", lease.out)[0] == 1
    assert counted_verdicts(lease.out) == {"1::cpus": "inconclusive", "5::value": "inconclusive", "6::value": "fail"}
    assert "a credit of 100" in gpuaccept("history", lease.out)[1]
    assert gpuaccept("bundle", run, "--out", "run.zip")[0] == 0


def test_a_build_that_agrees_confirms_the_run(later, lease):
    run = measured(lease)
    assert lease.gpuaccept("verify", run).stdout.splitlines()[-1].startswith("VERIFIED")
    status, said = later("comment")("verify", run)
    assert (status, said.splitlines()[-1].partition(":")[0]) == (0, "CONFIRMED")


@pytest.mark.parametrize(
    "forge",
    [
        lambda cases, record: cases[-1].update(verdict="pass"),
        lambda cases, record: cases[-1].update(verdict="not_run"),
        lambda cases, record: cases[-1].update(force="target"),
        lambda cases, record: cases.pop(),
        lambda cases, record: cases.append(cases[-1] | {"force": "target"}),
        lambda cases, record: (cases.pop(), record.update(selected=[case["id"] for case in cases])),
        lambda cases, record: (cases[-1].update(verdict="pass"), record["methods"]["6"][0]["main"].update(repeats=0)),
        lambda cases, record: (cases[-1].update(force="target"), record["methods"]["6"][0]["main"].update(repeats=0)),
        lambda cases, record: (cases.pop(), record["methods"]["6"][0]["main"].update(repeats=0)),
    ],
)
def test_a_forger_who_names_another_build_is_neither_verified_nor_accepted(lease, forge):
    run = measured(lease)
    record, results = (json.loads((run / name).read_text()) for name in ("run.json", "results.json"))
    forge(results["cases"], record)
    (run / "run.json").write_text(json.dumps(record | {"build": "another"}))
    (run / "results.json").write_text(json.dumps(results | {"build": "another", "verdict": "accepted"}))
    seal(run)
    assert lease.gpuaccept("verify", run).returncode in (1, 10)
    report = lease.gpuaccept("report")
    assert report.returncode in (4, 10), report.stdout + report.stderr


@pytest.mark.parametrize(("change", "status"), [({"build": "another"}, 1), ({"format": 0}, 4), ({"format": 1}, 4)])
def test_a_total_that_claims_more_hosts_lifts_no_failure(lease, change, status):
    lease.hosts("a", "b").write(command("1", "figure", "at most 7", scope="total"))
    for host in "ab":
        lease.tool("figure", printing(9), host)
    assert lease.measure().verdict == "rejected"
    lease.tool("figure", printing(5), "a")
    run = lease.hosts("a").measure().folder
    record, results = (json.loads((run / name).read_text()) for name in ("run.json", "results.json"))
    results["agreement"]["clauses"][0]["total_of"] = ["a", "b"]
    (run / "run.json").write_text(json.dumps(record | {"build": change.get("build", record["build"])}))
    (run / "results.json").write_text(json.dumps(results | change))
    seal(run)
    assert lease.gpuaccept("report").returncode == status


def test_an_edited_run_does_not_speak_for_the_next(lease):
    first = measured(lease)
    results = json.loads((first / "results.json").read_text())
    results["agreement"]["clauses"][-1]["remedy"] = None
    (first / "results.json").write_text(json.dumps(results))
    seal(first)
    measured(lease)
    assert "a credit of 100" in lease.gpuaccept("history").stdout


def test_a_run_says_what_a_measure_does_otherwise_than_at_the_annex(later, lease):
    lease.write(clause("1", "host", {}, {"cpus": "at least 1"}))
    assert lease.gpuaccept("annex").returncode == 0
    build, sentence = later("revision"), "since the annex was made, host has changed: it counts cores"
    status, said = build("--contract=lease.yaml", program=("-m", "pytest"), cwd=lease.folder)
    assert (status, sentence in said) == (0, True), said
    assert sentence in Page(next(lease.out.glob("*/signoff.html"))).text
    (lease.folder / "lease.methods.json").unlink()
    assert build("annex", cwd=lease.folder)[0] == 0
    assert "since the annex" not in build("--contract=lease.yaml", program=("-m", "pytest"), cwd=lease.folder)[1]


def test_a_buyer_without_posix_can_check_a_run(lease):
    runs = shutil.copytree(FORMAT_1, lease.folder / "received" / "run").parent
    windows = f"import sys, subprocess; sys.modules.update(fcntl=None, resource=None, pwd=None, termios=None); {MAIN}"
    for status, *words in (
        (0, "verify", measured(lease)),
        (0, "annex"),
        (1, "report", runs),
        (0, "history", runs, "--html", "history.html"),
        (0, "cost", "--throughput", "1000 tokens/s", "--rent", "20 USD/h", "--gpus", "8", "--utilization", "60%"),
    ):
        done = subprocess.run([sys.executable, "-c", windows, *words], cwd=lease.folder, capture_output=True, text=True)
        assert (done.returncode, done.stderr) == (status, ""), words
