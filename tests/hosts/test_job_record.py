import json
import subprocess
import sys
from types import SimpleNamespace

import pytest
from support import ROOT, clause

from pytest_gpuaccept.agent.basics import Names, Refusal, program_failure
from pytest_gpuaccept.agent.job import Task
from pytest_gpuaccept.agent.rounds import run_round
from pytest_gpuaccept.agent.site import Site
from pytest_gpuaccept.agent.spool import JobFolder
from pytest_gpuaccept.errors import Unmeasurable
from pytest_gpuaccept.evidence.directory import EvidenceDir
from pytest_gpuaccept.evidence.record import on_host
from pytest_gpuaccept.evidence.round import Round
from pytest_gpuaccept.measures.arms import read_arm
from pytest_gpuaccept.reasons import Reason, joined


def failed(**keys):
    return Round.of({"job.json": json.dumps({"status": "error", **keys}).encode()}).failure


def test_a_refusal_on_the_host_arrives_as_a_code_with_values(lease):
    missing = str(lease.folder / "absent")
    run = lease.measure(clause("1", "storage.capacity", {"path": missing}, {"usable": "1 GB"}))
    why = Round.at(run.folder / "evidence/1/gpu-01/main-1").failure
    assert (why.code, why.values["path"]) == ("path_unusable", missing)
    assert str(why) in run.case()["reason"]


def test_a_failure_keeps_the_failures_and_names_within_it():
    why = failed(**program_failure("fio", -9, "", "{out} of memory").as_record())
    assert str(why) == "fio was killed by signal 9: {out} of memory"
    assert why.has("program_killed")
    why = failed(**Refusal("busy", "using the {busy: and }", busy=Names(["cpu", "gpu"])).as_record())
    assert (str(why), why.values) == ("using the cpu and gpu", {"busy": ["cpu", "gpu"]})


@pytest.mark.parametrize(
    ("sentence", "code"),
    [
        ("deferred: the tenant's own processes are using the gpu", "deferred"),
        ("gpu-01: deferred: the tenant's own processes are using the gpu", "deferred"),
        ("another host could not take part, so there is no total", "no_total"),
        ("fio is not on this host", "unspecified"),
    ],
)
def test_a_sentence_of_format_1_is_given_a_code(tmp_path, sentence, code):
    (tmp_path / "trouble.json").write_text(json.dumps([{"utc": "", "error": sentence}]))
    for why in (failed(error=sentence), EvidenceDir(tmp_path).trouble):
        assert (why.code, str(why)) == (code, sentence)


def test_trouble_is_read_back_as_it_was_noted(tmp_path):
    directory, noted = EvidenceDir(tmp_path), on_host("gpu-01", Reason("slow", t"it took {3} s"))
    assert directory.trouble is None
    directory.note_trouble(noted)
    assert (directory.trouble, str(directory.trouble)) == (noted, "gpu-01: it took 3 s")


def test_a_hosts_reason_is_bounded_and_safe_to_print():
    text, nested = "\x1b[2J" + "x" * 9000, []
    for _ in range(100):
        nested = [nested]
    values = {"text": text, "many": [text] * 900, "nested": nested, "odd": float("nan")}
    why = failed(error=text, why={"code": "several", "values": values})
    stored = json.dumps(joined(why, Reason("other", t"other")).as_explanation(), allow_nan=False)
    assert "\\u001b" not in stored
    assert len(stored) < 40_000


@pytest.mark.parametrize(
    "record",
    [[], {}, {"status": "done"}]
    + [
        {"status": "done", "started": 1} | wrong
        for wrong in ({"status": "fine"}, {"started": "1"}, {"steps": [{}]}, {"facts": []}, {"why": {"code": 1}})
    ],
)
def test_a_record_of_the_wrong_shape_is_refused(tmp_path, record):
    (tmp_path / "job.json").write_text(json.dumps(record))
    with pytest.raises(Unmeasurable, match=r"job\.json is missing or damaged"):
        Round.at(tmp_path)


def test_the_agents_own_crash_keeps_its_traceback(tmp_path):
    site = Site({"run": "r", "host": "h", "workdir": str(tmp_path)})
    task = Task(site, JobFolder(str(tmp_path)), {"limit": 9}, {})
    assert not run_round(task, str(tmp_path / "main-1"), {"kind": "command", "arm": "main", "args": {}})
    why = Round.at(tmp_path / "main-1").failure
    assert (why.code, why.values["exception"]) == ("agent_crashed", "KeyError")
    assert why.values["traceback"][-1].startswith("pytest_gpuaccept.agent.jobs.command:")


def test_a_misreading_names_its_place_and_keeps_its_traceback():
    measure = SimpleNamespace(read=lambda method, rounds, context: rounds[0].mount)
    terms = SimpleNamespace(measure=measure, method=None, rounds=[SimpleNamespace(arm="main")])
    with pytest.raises(Unmeasurable) as raised:
        read_arm(terms, "main", {"a": [Round.of({"job.json": b'{"status": "done"}'})]}, SimpleNamespace(host="a"))
    why = raised.value.why
    frames = why.values["traceback"]
    assert why.code == "misread"
    assert frames[-1].startswith("pytest_gpuaccept.evidence.round:")
    assert f"KeyError('mount') at {frames[-1]}" in str(why)
    assert any(frame.endswith(" in read_arm") for frame in frames)
    assert "/" not in "".join(frames)


def test_what_the_controller_imports_of_the_agent_needs_no_posix():
    script = (
        "import os, signal, sys\n"
        "sys.modules.update(dict.fromkeys(['fcntl', 'resource', 'pwd', 'grp', 'termios']))\n"
        "del os.fork, os.getuid, os.uname, os.sysconf, os.statvfs, os.killpg, signal.SIGKILL, signal.SIGALRM\n"
        "from pytest_gpuaccept.agent import basics, frames, mounts\n"
    )
    subprocess.run([sys.executable, "-c", script], cwd=ROOT, check=True)
