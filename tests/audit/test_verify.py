import os
import random
import shutil
import subprocess

import pytest
from support import clause, command

from pytest_gpuaccept.audit.verify import verify
from pytest_gpuaccept.contract.agreed import record_methods
from pytest_gpuaccept.run.assessment import Assessment
from pytest_gpuaccept.run.folder import RunFolder
from pytest_gpuaccept.run.manifest import seal

FAILED = "1::value[gpu-02]"


def faults(run, *options):
    return "\n".join(verify(run, *options).faults)


def failed(results):
    return next(case for case in results["cases"] if case["id"] == FAILED)


def derive_again(run):
    """The thorough forger lets the product write the results that go with the edited run.json."""
    run.write(Assessment.of(run).results())
    seal(run.path)
    return run.results()


def test_an_untouched_run_verifies_from_anywhere(genuine, run):
    done = genuine.gpuaccept("verify", run.path, "--contract", genuine.contract)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "derived again from the evidence: rejected" in done.stdout
    assert "signed by   nobody" in done.stdout
    assert subprocess.run(["sha256sum", "--quiet", "-c", "SHA256SUMS"], cwd=run.path).returncode == 0


def test_each_changed_missing_or_added_file_is_named(genuine, run):
    (run.evidence / "1/gpu-02/main-1/command.stdout").write_text("120\n")
    (run.path / "signoff.html").unlink()
    (run.path / "more.txt").touch()
    (run.path / ".DS_Store").touch()
    done = genuine.gpuaccept("verify", run.path)
    assert done.returncode == 1
    assert [line.split(maxsplit=1)[1] for line in done.stdout.splitlines()[:-1]] == [
        "evidence/1/gpu-02/main-1/command.stdout has changed",
        "more.txt was added",
        "signoff.html is missing",
    ]


@pytest.mark.parametrize(
    ("change", "said"),
    [
        (lambda results: failed(results).update(verdict="pass"), "`verdict` as pass; the evidence gives fail"),
        (lambda results: failed(results).update(value=99.0), "`value` as 99.0"),
        (lambda results: failed(results).update(force="target"), "`force`"),
        (lambda results: failed(results).update(reason="all is well"), "`reason`"),
        (lambda results: failed(results).update(limit="at least 10"), "`limit`"),
        (lambda results: results.update(verdict="accepted"), "`verdict` as accepted"),
        (lambda results: results.update(started="2020-01-01T00:00:00Z"), "`started`"),
        (lambda results: results["cases"].remove(failed(results)), "leaves out 1 case"),
        (lambda results: results["cases"].append(results["cases"][0]), "twice"),
        (lambda results: results["identity"]["gpu-01"].update(hostname="other"), "identity"),
        (lambda results: results.pop("identity"), "identity"),
        (lambda results: results["agreement"].update(credit_cap=0.1), "`agreement`"),
        (lambda results: failed(results)["why"].update(code="above"), "`why`"),
    ],
)
def test_forged_results_are_caught_under_a_new_manifest(run, change, said):
    run.edit("results.json", change)
    assert said in faults(run)


def test_claiming_another_release_excuses_nothing_and_another_build_turns_faults_into_doubts(run):
    for name in ("run.json", "results.json"):
        run.edit(name, lambda stored: stored.update(version="0.0.1"))
    run.edit("results.json", lambda results: failed(results).update(shown="180"))
    assert "`shown`" in faults(run)
    for name in ("run.json", "results.json"):
        run.edit(name, lambda stored: stored.update(build="another"))
    assert not faults(run)
    assert "`shown` as '180', and this build writes '80" in verify(run).doubts[0]


@pytest.mark.parametrize(
    ("change", "said"),
    [
        (lambda record: record["roster"]["hosts"].pop("gpu-02"), "evidence/1/gpu-02/main-1 is of a host"),
        (lambda record: record.update(selected=["1::value[gpu-01]"]), "no case of it was selected"),
        (lambda record: record["methods"]["1"][0]["main"].update(repeats=1), "but the contract says 2"),
        (lambda record: record["methods"]["3"][0]["main"].update(jobs=2), "measured with `jobs` as 1"),
        (lambda record: record["contract"].update(title="Another lease"), "not the contract that run.json names"),
        (lambda record: record["roster"]["hosts"].update({"../1/gpu-01": []}), "outside its place"),
    ],
)
def test_a_forged_record_is_caught_though_the_results_agree_with_it(run, change, said):
    run.edit("run.json", change)
    derive_again(run)
    assert said in faults(run)


def test_a_key_slipped_into_the_method_is_verified_only_where_it_was_agreed(genuine, run, tmp_path):
    run.edit("run.json", lambda record: record["methods"]["1"][0]["main"].update(regex="0"))
    derive_again(run)
    done = genuine.gpuaccept("verify", run.path)
    assert done.returncode == 10
    assert "leaves `regex` to its default of None, but run.json has '0'" in done.stdout
    own = shutil.copy(genuine.contract, tmp_path / "own.yaml")
    record_methods(RunFolder(genuine.run).plan().contract, own)
    assert "but None was agreed" in faults(run, own)
    record_methods(run.plan().contract, own)
    assert (verify(run, own).faults, verify(run, own).doubts) == ([], [])


def test_a_good_host_cannot_stand_in_for_a_bad_one(run):
    shutil.copytree(run.evidence / "1/gpu-01", run.evidence / "1/gpu-02", dirs_exist_ok=True)
    assert derive_again(run).verdict == "accepted"
    assert "copies of one round" in faults(run)


def test_evidence_that_was_taken_out_is_not_confirmed(run):
    shutil.rmtree(run.evidence / "1/gpu-02")
    assert derive_again(run).verdict == "incomplete"
    assert f"{FAILED} has no evidence" in verify(run).doubts[0]


def test_a_redated_run_is_not_confirmed(run):
    run.edit("run.json", lambda record: record.update(started="2020-01-01T00:00:00Z", ended="2020-01-01T00:01:00Z"))
    derive_again(run)
    assert "more than a day" in verify(run).doubts[0]


def test_a_weakened_contract_is_caught_by_the_checkers_own_copy(genuine, run):
    run.contract.write_text(run.contract.read_text().replace("at least 100", "at least 10"))
    digest = run.plan().contract.sha256
    run.edit("run.json", lambda record: record["contract"].update(sha256=digest))
    assert derive_again(run).verdict == "accepted"
    assert "the run is not of" in faults(run, genuine.contract)


def test_a_deselected_case_that_the_evidence_fails_is_pointed_out(lease):
    lease.write(command("1", "echo 5", "at least 1"), command("2", "echo 5", "at least 9"))
    found = verify(RunFolder(lease.pytest("--deselect", "lease.yaml::2").folder))
    assert not found.faults
    assert found.notes == ["the run deselected 1 case that its evidence fails: 2::value[gpu-01]"]


def test_errors_open_intervals_and_borrowed_baselines_verify(lease):
    lease.hosts("gpu-01", "gone", entries={"gone": {"local": False, "via": ["false"]}})
    lease.write(
        command("1", "echo 10", "at least 1", gate="A"),
        command("2", "echo 20", "at least 50% above baseline", gate="B", baseline={"clause": "1"}),
        clause("3", "servers", {}, {"count": 3}, hosts="gpu-01", scope="total", gate="A"),
        gates=[{"id": "A"}, {"id": "B"}],
    )
    for gate in ("A", "B"):
        outcome = lease.pytest(f"--contract-gate={gate}")
        found = verify(RunFolder(outcome.folder))
        assert (found.faults, found.doubts, found.notes) == ([], [], [])
    assert outcome.case("2", host="gpu-01")["verdict"] == "pass"


@pytest.mark.parametrize("make", [os.mkfifo, lambda path: path.symlink_to("contract.yaml")])
def test_a_pipe_or_a_link_is_never_followed(run, make):
    make(run.path / "odd")
    assert "'odd' is not a plain file" in faults(run)


def test_a_manifest_with_converted_line_ends_says_so(run):
    manifest = run.path / "SHA256SUMS"
    manifest.write_bytes(manifest.read_bytes().replace(b"\n", b"\r\n"))
    assert "line ends were converted" in faults(run)


def test_the_folder_of_all_runs_gets_the_name_of_one(genuine):
    done = genuine.gpuaccept("verify", genuine.out)
    assert done.returncode == 4
    assert f"such as {genuine.run}" in done.stderr


def mutate(value, chance):
    """Puts something of another shape at one place."""
    while isinstance(value, (dict, list)) and value:
        parent, key = value, chance.choice(list(value) if isinstance(value, dict) else range(len(value)))
        value = parent[key] if chance.random() < 0.8 else None
    parent[key] = chance.choice([None, "", "x", -1, 1e300, [], {}, [[]], True])


def test_no_damage_raises_or_verifies_other_verdicts(run):
    chance, verdicts = random.Random(7), [case.verdict for case in run.results().cases]
    for name in ["run.json", "results.json", "evidence/1/gpu-02/main-1/job.json", "SHA256SUMS"] * 20:
        before = (run.path / name).read_bytes()
        if name.endswith(".json"):
            run.edit(name, lambda content: mutate(content, chance))
        else:
            spot = chance.randrange(len(before))
            (run.path / name).write_bytes(before[:spot] + chance.randbytes(3) + before[spot + 1 :])
        if not verify(run).faults:
            assert name != "SHA256SUMS"
            assert [case.verdict for case in run.results().cases] == verdicts
        (run.path / name).write_bytes(before)
        seal(run.path)
