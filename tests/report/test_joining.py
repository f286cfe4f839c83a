import csv
import hashlib
import itertools
import json
import shutil

import pytest
from filed_runs import Page, file_run
from support import command

from pytest_gpuaccept.errors import GpuacceptError
from pytest_gpuaccept.lease.joining import join
from pytest_gpuaccept.report.export import as_csv
from pytest_gpuaccept.report.signoff import signoff_page
from pytest_gpuaccept.run.manifest import seal

PASS, FAIL, ERROR = 9, 3, None
GATES = [{"id": "G1", "title": "Arrival"}, {"id": "G2", "title": "Baseline"}]


@pytest.fixture
def gated(lease):
    return lease.write(
        command("1", "cards", "at least 8", gate="G1"), command("2", "disks", "at least 4", gate="G2"), gates=GATES
    )


def joined(lease, *places, **options):
    acceptance = join(places or [lease.out], **options)
    return acceptance.decision, Page(signoff_page(acceptance))


def test_real_gates_run_apart_are_accepted_together(lease):
    lease.write(command("1", "echo 8", "8", gate="G1"), command("2", "echo 4", "4", gate="G2"), gates=GATES)
    first = lease.pytest("--contract-gate=G1")
    assert lease.gpuaccept("report").returncode == 10
    second = lease.pytest("--contract-gate=G2")
    assert first.verdict == second.verdict == "incomplete"
    assert f"another came before it ({first.folder.name})" in Page(second.folder / "signoff.html").text
    done = lease.gpuaccept("report")
    assert (done.returncode, "ACCEPTED" in done.stdout) == (0, True), done.stderr
    page = Page(lease.out / "signoff.html")
    assert "Accepted Of 2 guaranteed cases, 2 passed" in page.text
    for run in (first, second):
        assert hashlib.sha256((run.folder / "SHA256SUMS").read_bytes()).hexdigest() in page.text
        assert lease.gpuaccept("verify", run.folder).returncode == 0
    assert "is sealed" in lease.gpuaccept("report", "--out", first.folder).stderr


@pytest.mark.parametrize("history", list(itertools.product([PASS, FAIL, ERROR], repeat=3)), ids=str)
def test_only_a_last_pass_accepts_and_only_a_pass_lifts_a_failure(lease, history):
    lease.write(command("1", "cards", "at least 8"))
    for day, printed in enumerate(history):
        file_run(lease, day, printed)
    decision, page = joined(lease)
    since_last_pass = list(itertools.takewhile(lambda each: each != PASS, reversed(history)))
    assert decision == ("rejected" if FAIL in since_last_pass else "incomplete" if since_last_pass else "accepted")
    attempts = page.between("tried more than once", "Hardware")
    words = {PASS: "Pass, 9", FAIL: "Fail, 3", ERROR: "Error, command ended"}
    for day, printed in enumerate(history):
        assert f"Run {day + 1}, 2026-03-0{day + 2} 09:01 UTC: {words[printed]}" in attempts
    assert attempts.count("(counts)") == 1
    warned = "Failed at an earlier attempt, and passed on a re-test" in page.between("Accepted", "Summary")
    assert warned == (decision == "accepted" and FAIL in history)


def test_naming_the_good_run_brings_the_bad_one_too(gated):
    good = file_run(gated, 0, PASS)
    file_run(gated, 1, FAIL, "G2")
    assert joined(gated, good)[0] == "rejected"


def test_a_hosts_clock_cannot_make_an_old_pass_the_latest(gated):
    file_run(gated, 0, PASS, clock=365 * 86400)
    file_run(gated, 1, FAIL)
    assert joined(gated)[0] == "rejected"


def test_a_failed_host_cannot_be_dropped_from_the_hosts_file(gated):
    file_run(gated.hosts("gpu-01", "gpu-02"), 0, lambda case, arm: FAIL if case.host == "gpu-02" else PASS)
    file_run(gated.hosts("gpu-01"), 1, PASS)
    decision, page = joined(gated)
    assert decision == "rejected"
    assert "leaves out gpu-02, whose cases still count" in page.text


def test_a_run_that_was_moved_away_is_missed(gated):
    bad = file_run(gated, 0, FAIL)
    file_run(gated, 1, PASS)
    elsewhere = gated.folder / "elsewhere"
    shutil.move(bad, elsewhere / bad.name)
    with pytest.raises(GpuacceptError, match=f"{bad.name}.* is missing"):
        joined(gated)
    assert "Failed at an earlier attempt" in joined(gated, gated.out, elsewhere)[1].text
    assert f"attempts are unknown: run {bad.name}" in joined(gated, lost=[bad.name])[1].between("Accepted", "Gates")
    with pytest.raises(GpuacceptError, match="is not lost"):
        joined(gated, gated.out, elsewhere, lost=[bad.name])


def test_a_copied_run_counts_once(gated):
    run = file_run(gated, 0, PASS)
    shutil.copytree(run, gated.out / "copy")
    assert len(join([gated.out]).runs) == 1


@pytest.mark.parametrize(("printed", "decision"), [(FAIL, "rejected"), (PASS, "incomplete")])
def test_a_killed_run_can_fail_but_not_pass(gated, printed, decision):
    file_run(gated, 0, printed, sealed=False)
    found, page = joined(gated)
    assert found == decision
    assert "Run 1 was killed or is still going on" in page.text


def replace_in(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


def forge_results(run):
    replace_in(run / "results.json", '"fail"', '"pass"')
    seal(run)


def unseal(run):
    replace_in(run / "run.json", '"ended": "2026-03-03T09:10:00Z"', '"ended": null')
    shutil.rmtree(run / "evidence/1")


def disown(run):
    replace_in(run / "run.json", json.loads((run / "run.json").read_text())["contract"]["sha256"], "0" * 64)


@pytest.mark.parametrize(
    ("edit", "said"),
    [
        (lambda run: replace_in(run / "results.json", '"fail"', '"pass"'), "results.json has changed"),
        (lambda run: replace_in(run / "evidence/1/gpu-01/main-1/command.stdout", "3", "9"), "stdout has changed"),
        (lambda run: (run / "SHA256SUMS").unlink(), "SHA256SUMS is missing"),
        (lambda run: (run / "run.json").unlink(), "run.json"),
        (unseal, "stdout has changed"),
        (lambda run: replace_in(run / "run.json", '"periodic": false', '"periodic": true'), "run.json has changed"),
        (forge_results, "the evidence gives fail"),
        (disown, "run.json has changed"),
    ],
)
def test_an_edited_run_is_refused(gated, edit, said):
    file_run(gated, 0, PASS)
    edit(file_run(gated, 1, FAIL))
    with pytest.raises(GpuacceptError, match=said):
        joined(gated, contract=gated.contract)


def test_versions_of_a_contract_are_never_mixed_or_hidden(gated):
    file_run(gated, 0, lambda case, arm: PASS if case.clause.id == "1" else FAIL)
    gated.contract.write_text(gated.contract.read_text() + "\n# amended\n")
    file_run(gated, 1, PASS, "G2")
    with pytest.raises(GpuacceptError, match="different contracts"):
        joined(gated)
    decision, page = joined(gated, contract=gated.contract)
    assert decision == "incomplete"
    assert "1 run under another version of this contract, in which clause 2 failed" in page.text
    gated.contract.write_text(gated.contract.read_text() + "# again\n")
    with pytest.raises(GpuacceptError, match="no run is of"):
        joined(gated, contract=gated.contract)


def test_a_later_periodic_retest_is_shown_but_neither_accepts_nor_rejects(gated):
    file_run(gated, 0, PASS)
    retest = file_run(gated, 30, FAIL, "G1", periodic=True)
    decision, page = joined(gated)
    assert decision == "accepted"
    assert "1 later periodic re-test, in which clause 1 failed" in page.text
    assert "Breach Of 1 guaranteed case, 1 failed" in Page(retest / "signoff.html").text


def test_a_swap_between_gates_is_pointed_out(gated):
    file_run(gated, 0, PASS, "G1", hostname="alpha")
    file_run(gated, 1, PASS, "G2", hostname="beta")
    page = joined(gated)[1]
    assert "The identity of gpu-01 changed between runs (hostname)" in page.between("Accepted", "Gates")
    assert "gpu-01 hostname alpha run 1 beta run 2" in page.text


def test_a_method_that_changed_between_runs_is_pointed_out(gated):
    file_run(gated, 0, FAIL)
    gated.gpuaccept("annex", "lease.yaml")
    replace_in(gated.folder / "lease.methods.json", "300.0", "900.0")
    file_run(gated, 1, PASS, "G2")
    assert "The method of clause 2 was not the same in every run" in joined(gated)[1].text


def test_the_csv_has_every_attempt_and_no_formula(lease):
    lease.write(command("4.10", "a", "at least 8", title="=1+1 存储"), command("5", "b", "plain"))
    file_run(lease, 0, lambda case, arm: FAIL if case.clause.id == "4.10" else '@SUM(A1), "x"')
    file_run(lease, 1, lambda case, arm: PASS if case.clause.id == "4.10" else None)
    content = as_csv(join([lease.out]))
    assert content.startswith(b"\xef\xbb\xbf")
    rows = list(csv.DictReader(content.decode("utf-8-sig").splitlines()))
    assert [(row["clause"], row["verdict"], row["counts"], row["value"]) for row in rows] == [
        ("4.10", "fail", "no", "3.0"),
        ("4.10", "pass", "yes", "9.0"),
        ("5", "fail", "yes", '\'@SUM(A1), "x"'),
        ("5", "error", "no", ""),
    ]
    assert (rows[0]["title"], rows[0]["margin"]) == ("'=1+1 存储", "-0.625")


def test_a_folder_with_no_run_is_a_mistake(lease):
    done = lease.gpuaccept("report")
    assert (done.returncode, "holds no run" in done.stderr) == (4, True)


@pytest.mark.usefixtures("distinct_machines")
def test_a_failed_total_is_not_cleared_by_leaving_a_host_out(lease):
    lease.hosts("gpu-01", "gpu-02").measure(command("1", "echo 1", "at most 1", scope="total"))
    assert lease.hosts("gpu-01").measure().verdict == "accepted"
    assert joined(lease)[0] == "rejected"


def test_no_formula_follows_a_semicolon_or_a_line_break(lease):
    file_run(lease.write(command("1", "a", "plain", title="x\n=2+2")), 0, "a;=1+1;b")
    content = as_csv(join([lease.out])).decode()
    assert ("a;'=1+1;b" in content, ";=" in content, "\n=" in content) == (True, False, False)


def test_the_failure_that_a_killed_retest_saw_is_named(lease):
    file_run(lease.write(command("1", "a", "at least 8")), 0, PASS)
    file_run(lease, 1, FAIL, sealed=False, periodic=True)
    assert "re-test, in which clause 1 failed" in Page(signoff_page(join([lease.out]))).text


def test_the_worst_host_is_shown_where_the_limit_is_0(lease):
    lease.hosts("a", "b", "c").write(command("1", "errors", "at most 0"))
    file_run(lease, 0, lambda case, arm: 5000 if case.host == "b" else 1)
    assert "worst b 5,000" in Page(signoff_page(join([lease.out]))).text
    assert "5,000" in lease.gpuaccept("history").stdout
