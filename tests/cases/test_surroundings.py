"""Other plugins, other settings and other systems around a run."""

import subprocess
import sys

import pytest
from support import command

WITHOUT_POSIX = """
import os, signal, sys
sys.modules.update(fcntl=None, resource=None)
del signal.SIGUSR1, signal.SIGKILL, os.killpg
"""
IN_PROCESS = """
import gc, logging, resource, signal, sys
import pytest

def state():
    handlers = {number: signal.getsignal(number) for number in signal.valid_signals()}
    collector = gc.isenabled(), gc.get_threshold(), gc.get_freeze_count()
    limits = resource.getrlimit(resource.RLIMIT_NOFILE), sys.getrecursionlimit(), sys.getswitchinterval()
    return list(sys.meta_path), collector, handlers, limits, logging.getLogger("paramiko").propagate

resource.setrlimit(resource.RLIMIT_NOFILE, (256, resource.getrlimit(resource.RLIMIT_NOFILE)[1]))
signal.signal(signal.SIGUSR1, lambda *_: None)
before = state()
assert pytest.main(["--contract=lease.yaml"]) == 0
assert state() == before, [pair for pair in zip(before, state()) if pair[0] != pair[1]]
"""


def python(lease, program, *arguments):
    return subprocess.run([sys.executable, "-c", program, *arguments], cwd=lease.folder, capture_output=True, text=True)


def test_a_run_leaves_the_process_as_it_found_it(lease, sshd):
    done = python(lease.hosts("gpu-01", sshd=sshd).write(command("1", "echo 1", "1")), IN_PROCESS)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.parametrize("method", ["signal", "thread"])
def test_the_users_timeout_does_not_cut_a_measurement_short(lease, method):
    (lease.folder / "pytest.ini").write_text(f"[pytest]\ntimeout = 0.2\ntimeout_method = {method}\n")
    run = lease.write(command("1", "sleep 1; echo 1", "1")).pytest()
    assert "timeout: 0.2s" in run.output
    assert (run.status, run.verdict) == (0, "accepted")


@pytest.mark.parametrize(("limit", "status", "verdict"), [("1", 0, "accepted"), ("2", 1, "rejected")])
def test_a_run_needs_no_terminal(lease, limit, status, verdict):
    run = lease.write(command("1", "echo 1", limit)).pytest("-p", "no:terminal")
    assert (run.status, run.output) == (status, "")
    assert run.verdict == verdict
    assert lease.gpuaccept("verify", run.folder).returncode == 0


def test_a_plugin_that_runs_a_case_itself_gets_no_pass(lease):
    (lease.folder / "taker.py").write_text(
        "import pytest\n@pytest.hookimpl(tryfirst=True)\ndef pytest_runtestloop(session):\n"
        "    session.items[0].runtest()\n    return True\n"
    )
    run = lease.write(command("1", "echo 1", "1")).pytest("-p", "taker")
    assert "another plugin tried to run" in run.output
    assert (run.status, run.verdict) == (3, "incomplete")


@pytest.mark.parametrize("root", [".", "..", "volume"])
def test_ids_and_last_failed_do_not_depend_on_the_root_folder(lease, root):
    lease.write(command("1", "echo 1", "1"), command("2", "echo 1", "2"))
    options = [f"--rootdir={root}", "-o", f"cache_dir={lease.folder / 'cache'}"]
    assert lease.pytest(*options).status == 1
    lines = lease.pytest(*options, "--lf", "--collect-only", "-q").output.splitlines()
    assert [line for line in lines if "::" in line] == ["lease.yaml::2::value[gpu-01]"]
    assert "rerun previous 1 failure" in lease.pytest(*options, "--lf", "--collect-only").output


@pytest.mark.parametrize("arguments", ["status", "stop", "doctor", "init --from local --contract new.yaml"])
def test_a_command_that_needs_posix_names_wsl(lease, arguments):
    program = WITHOUT_POSIX + "from pytest_gpuaccept.cli.app import main; main()"
    done = python(lease.write(command("1", "echo 1", "1")), program, *arguments.split())
    (sentence,) = done.stderr.splitlines()
    assert (done.returncode, "WSL" in sentence) == (4, True)


def test_a_run_without_posix_names_wsl_and_leaves_nothing(lease):
    program = WITHOUT_POSIX + "import pytest; sys.exit(pytest.main(['--contract=lease.yaml']))"
    done = python(lease.write(command("1", "echo 1", "1")), program)
    (sentence,) = done.stderr.strip().splitlines()
    assert (done.returncode, "WSL" in sentence, lease.out.exists()) == (4, True, False)
