import json
import math
import os
import shutil
import signal
import subprocess
from pathlib import Path

import pytest
from restartable import restartable
from support import clause, command, wait_until

from pytest_gpuaccept.agent.boots import opened_at
from pytest_gpuaccept.errors import Mistakes
from pytest_gpuaccept.measures.base import Footprint
from pytest_gpuaccept.measures.soaking.legs import Leg
from pytest_gpuaccept.measures.soaking.pace import Lap, pace_of
from pytest_gpuaccept.measures.soaking.tally import new_errors
from pytest_gpuaccept.verdict.reading import Reading, Span
from pytest_gpuaccept.verdict.timeline import drift_of, longest_outage, seconds_of, timeline, with_holes

STABLE = {"rounds_passed": "99%", "coverage": "99%", "longest_outage": "0.1 s", "restarts": "0"}
CHECKPOINT = Footprint(0.016, 8e6)


def soak(require, duration="3 s", every="0.25 s", repeat="1"):
    return clause("soak", "soak", {"repeat": repeat, "duration": duration, "every": every}, require)


def counting(lease, level):
    """`level` is shell arithmetic on n, the number of the round."""
    run = f"echo >> {lease.folder}/rounds; n=$(wc -l < {lease.folder}/rounds); echo $(({level}))"
    return command("1", run, "at least 50 MB/s", method={"unit": "MB/s"})


def rounds(lease):
    return len((lease.folder / "rounds").read_text()) if (lease.folder / "rounds").exists() else 0


def test_a_sag_and_a_drift_have_figures(lease):
    run = lease.measure(counting(lease, "n >= 5 && n < 8 ? 10 : n < 5 ? 100 : 80"), soak(STABLE | {"drift": "10%"}))
    found = {metric: run.case("soak", metric) for metric in (*STABLE, "drift")}
    assert [found[name]["verdict"] for name in ("rounds_passed", "longest_outage", "drift")] == ["fail"] * 3
    assert found["rounds_passed"]["value"] == pytest.approx(0.75, abs=0.2)
    assert found["drift"]["value"] == pytest.approx(0.2)
    assert found["restarts"]["verdict"] == "pass"


def test_rounds_that_prove_nothing_neither_pass_nor_fail(lease):
    run = lease.measure(counting(lease, "100 / (n < 3)"), soak(STABLE, "1.5 s"))
    assert [run.case("soak", metric)["verdict"] for metric in STABLE] == ["inconclusive"] * 3 + ["pass"]


def soak_job(lease):
    (leg,) = (lease.folder / "spool").glob("*/*/job-*/*/leg.json")
    return json.loads(leg.parents[1].with_suffix(".state").read_text())["pid"]


def abandoned(lease):
    """Soaking, with its controller killed."""
    controller = lease.start()
    wait_until(lambda: rounds(lease) >= 3 and list(lease.out.glob("*/running/*")))
    controller.kill()
    controller.wait()


def stability(run):
    return [run.case("soak", metric)["verdict"] for metric in ("rounds_passed", "longest_outage", "restarts")]


def test_a_reboot_is_an_outage_whatever_the_clock_says_afterwards(lease):
    python, restart = restartable(lease)
    controller = lease.hosts("gpu-01", python=python).write(counting(lease, "100"), soak(STABLE, "6 s")).start()
    wait_until(lambda: rounds(lease) >= 3)
    worker = soak_job(lease)
    agent = int(Path(f"/proc/{worker}/stat").read_text().rpartition(")")[2].split()[1])
    (lease.folder / "down").touch()
    (lease.folder / "skew").write_text("28800")
    for pid in (agent, worker):
        os.kill(pid, signal.SIGKILL)
    subprocess.run(f"sleep 0.5; {restart}", shell=True)
    run = lease.finish(controller)
    assert stability(run) == ["fail"] * 3
    assert run.case("soak", "longest_outage")["value"] < 4


def test_status_and_stop_find_a_soak_behind_newer_and_damaged_runs(lease):
    lease.write(counting(lease, "100"), soak(STABLE, "10 min"))
    abandoned(lease)
    job, soaking = Path("/proc", str(soak_job(lease)), "cwd"), next(lease.out.iterdir())
    try:
        assert "soaking for" in lease.gpuaccept("status").stdout
        assert "unfinished" in lease.write(command("1", "echo 1", "2"), command("2", "echo 1", "1")).pytest("-x").output
        shutil.copytree(soaking, damaged := lease.out / "2020-01-01T000000Z-0000000")
        (damaged / "run.json").write_text("")
        renamed = lease.hosts("other").gpuaccept("stop")
        assert (renamed.returncode != 0, "gpu-01" in renamed.stdout + renamed.stderr) == (True, True)
    finally:
        stopped = lease.hosts("gpu-01").gpuaccept("stop")
    assert (stopped.returncode, soaking.name in stopped.stdout) == (0, True)
    wait_until(lambda: not job.exists())
    assert "broken off" in lease.gpuaccept("status").stdout


def test_status_tells_that_an_unwatched_soak_has_ended(lease):
    abandoned(lease.write(counting(lease, "100"), soak(STABLE)))
    wait_until(lambda: "run to the end" in lease.gpuaccept("status").stdout)
    assert lease.pytest("--contract-resume").case("soak", "restarts")["verdict"] == "pass"


def test_a_mistake_in_a_repeated_clause_is_told_once(lease):
    with pytest.raises(Mistakes) as raised:
        lease.measure(command("1", "echo 1", "at least 5 furlongs"), soak(STABLE))
    assert len(raised.value.mistakes) == 1


@pytest.mark.parametrize(("rebooted", "restarts"), [(True, "fail"), (False, "pass")])
def test_a_job_that_ended_unwatched_is_only_missing_time(lease, rebooted, restarts):
    python, restart = restartable(lease)
    abandoned(lease.hosts("gpu-01", python=python).write(counting(lease, "100"), soak(STABLE, "6 s")))
    os.kill(soak_job(lease), signal.SIGKILL)
    subprocess.run(restart if rebooted else "sleep 0.5", shell=True)
    run = lease.pytest("--contract-resume")
    assert stability(run) == ["inconclusive", "inconclusive", restarts]
    assert (run.case("soak", "restarts")["high"] is None) == rebooted


@pytest.mark.parametrize(("logged", "quit", "seconds"), [(True, {}, 95), (True, {"quit": False}, 0), (False, {}, 0)])
def test_an_unwatched_outage_takes_a_sudden_end_and_a_log_of_boots(logged, quit, seconds):
    earlier = Leg(None, {"boot_id": "a", "alive": 100, **quit})
    later = Leg(None, {"boot_id": "b", "boots": [200], "began": 900, "watched_for": 1, "boots_are_logged": logged})
    spans, whole = earlier.outages_before(later, heartbeat=5)
    assert (seconds_of(spans, "outage"), seconds_of(spans, "missing"), whole) == (seconds, 100 - seconds, bool(seconds))


@pytest.mark.parametrize(
    ("signs", "ends"),
    [
        ({"watched_for": 1000, "last_absent": 260, "logins_from": 230}, 260),
        ({"watched_for": 1000, "last_absent": 210, "logins_from": 230}, 230),
        ({"watched_for": 10, "last_absent": 295, "logins_from": 230}, 230),  # it may have been up in between
        ({"watched_for": 10}, 200),
    ],
)
def test_an_outage_ends_at_the_last_sign_that_nobody_could_log_in(signs, ends):
    later = Leg(None, {"boot_id": "b", "boots": [200], "began": 300, "boots_are_logged": True, **signs})
    spans, _ = Leg(None, {"boot_id": "a", "alive": 100}).outages_before(later, heartbeat=5)
    outage = longest_outage(timeline([Span(0, 1000, "good"), *spans, Span(310, 1310, "good")], 0, 1310, 1000), 1000)
    assert (outage.low, outage.high) == (ends - 105, 210)


@pytest.mark.parametrize(
    ("times", "root", "opened"),
    [
        ([5, 40, 20, 30, 30, 0, 0], False, 30),
        ([5, 0, 20, 30, 0, 0, 0], False, 30),  # still booting
        ([5, 40, 20, 9000, 0, 0, 0], False, 20),  # sshd was restarted
        ([5, 40, 20, 35, 0, 4, 0], False, 20),  # sshd started at the first login
        ([5, 40, 20, 10, 0, 0, 0], True, 10),
    ],
)
def test_only_the_steps_of_the_boot_hold_logins_back(times, root, opened):
    assert opened_at(times, root) == opened


def laps(*lengths, every=2):
    started = 0
    for length in lengths:
        yield Lap(started, started + length, "good")
        started += max(length, every)


@pytest.mark.parametrize(
    ("lengths", "part", "seconds", "hung"),
    [
        ((0.2, 14, 0.2, 0.3), CHECKPOINT, 2, 1),
        ((0.2, 6, 6, 6), CHECKPOINT, 2, 3),
        ((6, 6, 6), CHECKPOINT, 2, 3),
        ((20,), Footprint(), 2, 1),
        ((6, 6.5, 7), Footprint(), 6, 0),
        ((6, 6.5), Footprint(5), 6, 0),
    ],
)
def test_a_round_that_hung_is_told_from_rounds_that_are_long(lengths, part, seconds, hung):
    pace = pace_of(list(laps(*lengths)), 2, [part], end=100)
    assert (pace.seconds, len(pace.hangs), bool(pace.overdue)) == (seconds, hung, bool(hung))


def test_writing_the_working_set_is_no_hang():
    rounds = [Lap(0, 200, "good", prepared=True), Lap(600, 660, "good")]
    assert not pace_of(rounds, 600, [Footprint(90, 32e9)], end=1200).hangs


def test_the_rounds_that_were_due_during_a_hang_are_not_forgotten(lease):
    hanging = counting(lease, "100")
    hanging["method"]["run"] += "; [ $n != 4 ] || sleep 2.5"
    run = lease.measure(hanging, soak({**STABLE, "rounds_passed": "60%", "longest_outage": "2 s"}, "3.5 s"))
    assert stability(run) == ["inconclusive", "inconclusive", "pass"]
    assert run.case("soak", "coverage")["value"] < 0.4


def test_rounds_that_outlast_every_are_sound(lease):
    limits = {"rounds_passed": "100%", "longest_outage": "1 s", "restarts": "0"}
    assert (
        stability(lease.measure(command("1", "sleep 0.4; echo 1", "1"), soak(limits, "2 s", "0.1 s"))) == ["pass"] * 3
    )


def test_a_pause_between_two_rounds_is_not_covered():
    spans = with_holes([Span(0, 600, "good"), Span(600, 700, "bad")], Leg(None, {"pauses": [[100, 650]]}).pauses())
    assert [(span.kind, span.end) for span in spans] == [("good", 100), ("missing", 600), ("bad", 700)]


@pytest.mark.parametrize(("clock", "boot", "lost"), [(3049.9, "a", 0), (2750, "a", 300), (10, "b", 0)])
def test_a_clock_that_stood_still_is_noticed(clock, boot, lost):
    leg = Leg(None, {"boot_id": "a", "began": 1000, "clock": 50})
    assert leg.time_lost(4000, {"boot_id": boot, "clock": clock}) == lost


@pytest.mark.parametrize("detour", ["deselected", "unreachable"])
def test_a_sitting_that_does_not_fetch_the_soak_leaves_it_for_the_next(lease, detour):
    python, _ = restartable(lease)
    clauses = counting(lease, "n == 3 ? 10 : 100"), soak(STABLE), command("2", "echo 1", "1")
    abandoned(lease.hosts("gpu-01", python=python).write(*clauses))
    if detour == "unreachable":
        (lease.folder / "down").touch()
    assert "unfinished" in lease.pytest("--contract-resume", "-m", "not soak" if detour == "deselected" else "").output
    (lease.folder / "down").unlink(missing_ok=True)
    run = lease.pytest("--contract-resume")
    assert (run.case("soak", "rounds_passed")["verdict"], run.case("2")["verdict"]) == ("fail", "pass")
    assert ((run.folder / "running").exists(), list((lease.folder / "spool").glob("*/*@*"))) == (False, [])


def test_a_stopped_soak_outlives_a_session_that_cannot_reach_its_host(lease):
    python, _ = restartable(lease)
    controller = lease.hosts("gpu-01", python=python).write(counting(lease, "n == 3 ? 10 : 100"), soak(STABLE)).start()
    wait_until(lambda: rounds(lease) >= 4)
    controller.send_signal(signal.SIGINT)
    (lease.finish(controller).folder / "running").mkdir(exist_ok=True)
    (next(lease.out.iterdir()) / "running" / ".DS_Store").touch()
    (lease.folder / "down").touch()
    assert "unfinished" in lease.pytest("--contract-resume").output
    (lease.folder / "down").unlink()
    assert lease.pytest("--contract-resume").case("soak", "longest_outage")["value"] > 0


def test_a_soak_that_the_host_has_lost_is_not_quietly_begun_again(lease):
    abandoned(lease.write(counting(lease, "100"), soak(STABLE, "2 s")))
    os.kill(soak_job(lease), signal.SIGKILL)
    (lease.folder / "spool").rename(lease.folder / "lost")  # in one step: the dead controller's agent may linger
    assert stability(lease.pytest("--contract-resume")) == ["inconclusive"] * 3


def test_failed_rounds_leave_nothing_on_the_volume(lease):
    save = f"echo >> {lease.folder}/rounds; ls -A {lease.volume} | wc -l >> {lease.folder}/seen; false"
    method = {"path": str(lease.volume), "size": "2 MB", "save": save}
    lease.write(clause("1", "checkpoint", method, {"save_time": "1 s"}), soak(STABLE, "1.5 s")).pytest("-m", "soak")
    assert (rounds(lease) >= 2, set((lease.folder / "seen").read_text().split())) == (True, {"1"})


@pytest.mark.parametrize(
    ("keys", "said"), [({"scope": "total"}, "start its hosts together"), ({"after": "reboot"}, "trigger its event")]
)
def test_a_clause_that_needs_the_controller_is_refused(lease, keys, said):
    with pytest.raises(Mistakes, match=said):
        lease.measure(command("1", "echo 1", "1", **keys), soak(STABLE))


def test_hosts_that_would_have_to_take_turns_are_refused(lease):
    method = {"path": str(lease.volume), "working_set": "8 MiB", "queue_depth": 1, "duration": "1 s", "warmup": "0 s"}
    lease.hosts("a", "b").write(clause("1", "storage.io", method, {"iops": "1"}), soak({"restarts": "0"}))
    assert "share storage" in lease.pytest("-m", "soak").case("soak", host="a")["reason"]


def test_the_timeline_has_no_holes_and_bounds_the_outage():
    known = [Span(0, 10, "good"), Span(10.2, 20.2, "bad"), Span(15, 40, "outage"), Span(70, 80, "good")]
    spans = timeline(known, 0, 100, every=10)
    assert [(span.kind, span.end) for span in spans] == [
        ("good", 10.2), ("bad", 15), ("outage", 40), ("missing", 70), ("good", 80), ("missing", 100),
    ]  # fmt: skip
    assert seconds_of(spans, "good", "bad", "outage", "missing") == 100
    outage = longest_outage(spans, 10)
    assert (outage.value, outage.high) == pytest.approx((29.8, 69.8))


def test_only_a_change_for_the_worse_is_drift():
    rising = [100] * 5 + [150] * 5
    assert [drift_of(rising, better, "").value for better in ("higher", "lower")] == [0, 0.5]
    assert drift_of([0] * 5 + [1] * 5, "lower", "").value == math.inf


def test_only_new_gpu_errors_count():
    looks = [{"uncorrected_errors": [Reading.exact(count, "GPU 0")]} for count in (5, 5, 7, 1)]
    assert new_errors(looks).value == 3
