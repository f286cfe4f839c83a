"""Ctrl-C, again and again, at each stage of a run."""

import contextlib
import signal
import threading
import time
from pathlib import Path

import pytest
from support import command, wait_until

from pytest_gpuaccept.audit.verify import verify
from pytest_gpuaccept.collect.live_run import LiveRun
from pytest_gpuaccept.evidence.directory import Delivery
from pytest_gpuaccept.run.folder import RunFolder, runs_in
from pytest_gpuaccept.run.manifest import differences


def interrupt_until_sealed(lease, controller):
    while controller.poll() is None and not (next(runs_in(lease.out)).path / "SHA256SUMS").exists():
        controller.send_signal(signal.SIGINT)
        time.sleep(0.02)
    run = lease.finish(controller)
    assert (run.status, differences(run.folder)) == (2, []), run.output


def resume(lease):
    run = LiveRun.open(lease.contract, None, lease.out, resume=True)
    results = run.measure(run.plan.cases)
    assert verify(run.folder).faults == []
    return results


def test_in_a_total_that_one_host_has_finished(lease):
    pid, go = lease.folder / "pid", lease.folder / "go"
    lease.hosts("a", "b").tool("work", "#!/bin/sh\necho 1", "a")
    lease.tool("work", f"#!/bin/sh\n[ -e {go} ] || {{ echo $$ > {pid}; sleep 60; }}; echo 1", "b")
    controller = lease.write(command("1", "work", "at least 1", scope="total")).start()
    wait_until(lambda: pid.exists() and list(lease.out.glob("*/evidence/1/a/main-1/job.json")))
    interrupt_until_sealed(lease, controller)
    assert not Path("/proc", pid.read_text().strip()).exists()
    go.touch()
    (case,) = resume(lease).cases
    assert (case.verdict, case.high) == ("pass", 2)  # the two names are one machine, which is the lower end
    for host in "ab":
        assert sorted(path.name for path in lease.out.glob(f"*/evidence/1/{host}/*")) == ["main-1", "stopped-1"]
    assert not list(lease.folder.glob("spool/*/*@*"))


def test_during_a_login(lease):
    began = lease.folder / "began"
    lease.hosts(entries={"slow": {"via": ["sh", "-c", f"touch {began}; sleep 0.5; exec sh"]}})
    controller = lease.write(command("1", "sleep 0.2; echo 1", "1")).start()
    wait_until(began.exists)
    interrupt_until_sealed(lease, controller)
    assert resume(lease).verdict == "accepted"


@pytest.mark.parametrize(
    ("owner", "step", "is_finished"),
    [(RunFolder, "write", False), (Delivery, "store", False), (RunFolder, "seal", True)],
    ids=["beginning and ending", "fetching", "sealing"],
)
def test_at_a_step_of_the_controller(lease, monkeypatch, owner, step, is_finished):
    real, starts = getattr(owner, step), lease.folder / "starts"

    def interrupted(*arguments, **keys):
        for _ in range(3):
            signal.pthread_kill(main, signal.SIGINT)
            time.sleep(0.05)
        return real(*arguments, **keys)

    main, before = threading.get_ident(), signal.signal(signal.SIGINT, signal.default_int_handler)
    with monkeypatch.context() as patch, contextlib.suppress(KeyboardInterrupt):
        patch.setattr(owner, step, interrupted)
        lease.measure(command("1", f"echo >> {starts}; echo 1", "1"))
    signal.signal(signal.SIGINT, before)
    (folder,) = runs_in(lease.out)
    assert folder.record().finished == is_finished
    assert ((folder.results() if is_finished else resume(lease)).verdict, starts.read_text()) == ("accepted", "\n")
