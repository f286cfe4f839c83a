import http.server
import shutil
import subprocess
import threading
import time
from contextlib import closing

import pytest
from loopback_sshd import Sshd, new_key
from restartable import restartable
from support import clause, command, wait_until

from pytest_gpuaccept.collect.transport.absence import shows_absence
from pytest_gpuaccept.collect.transport.link import Link
from pytest_gpuaccept.collect.transport.pipes import CommandPipe
from pytest_gpuaccept.collect.transport.ssh import Ssh
from pytest_gpuaccept.collect.transport.ssh_config import resolve
from pytest_gpuaccept.errors import Unreachable
from pytest_gpuaccept.measures.catalog.recovery import _mount_doubts
from pytest_gpuaccept.verdict.reading import Label, Reading


def drill(lease, require, id="1", **keys):
    return clause(id, "recovery", {"event": "reboot", "path": str(lease.volume), "size": "1 MB", **keys}, require)


def with_event(lease, before="true", sshd=None, **event):
    python, restart = restartable(lease)
    lease.hosts(
        "gpu-01",
        sshd=sshd,
        python=python,
        events={
            "reboot": event
            if "run" in event or "http" in event or "manual" in event
            else {"run": f"{before}; {restart}", **event}
        },
    )
    return restart


def test_nothing_happens_without_leave(lease):
    with_event(lease)
    assert lease.measure(drill(lease, {"data": "kept"})).case()["verdict"] == "not_run"
    assert ((lease.folder / "boot_id").read_text(), list(lease.volume.iterdir())) == ("first", [])


def test_the_clauses_of_a_gate_share_one_event_and_each_stage_is_timed(lease):
    with_event(lease, f"echo >> {lease.folder}/events; (sleep 1.5; touch {lease.folder}/up) & true")
    times = dict.fromkeys(("reachable_time", "mounted_time", "verified_time", "recovery_time"), "1 min")
    run = lease.measure(
        drill(lease, {"data": "kept", **times}, ready=f"test -e {lease.folder}/up"),
        drill(lease, {"reachable_time": "at least 0.4 s"}, "2", size="2 MB"),
        command("3", f"cat {lease.folder}/uptime", "0", after="reboot"),
        disrupt=True,
    )
    assert {case["verdict"] for case in run.results["cases"] if case["clause"] != "2"} == {"pass"}, run.results
    stages = [run.case("1", name)["value"] for name in times]
    assert (stages == sorted(stages), stages[0] >= 0.5, stages[-1] >= 1.5) == (True, True, True)
    assert ((lease.folder / "events").read_text(), list(lease.volume.iterdir())) == ("\n", [])


@pytest.mark.parametrize(
    ("damage", "data"),
    [
        ("rm -r {volume}/.gpuaccept-*", "erased"),
        ("rm {volume}/.gpuaccept-*/data-3", "corrupted"),
        ("printf 'not random' | dd conv=notrunc of=$(ls {volume}/.gpuaccept-*/data-5)", "corrupted"),
    ],
)
def test_lost_data(lease, damage, data):
    with_event(lease, damage.replace("{volume}", str(lease.volume)))
    case = lease.measure(drill(lease, {"data": "kept"}), disrupt=True).case()
    assert (case["verdict"], case["value"]) == ("fail", data)


@pytest.mark.parametrize(("run", "said"), [("true", "left no trace"), ("echo s3cret >&2; exit 9", "status 9")])
def test_an_event_that_did_not_happen_proves_nothing(lease, run, said):
    with_event(lease, run=run)
    outcome = lease.measure(drill(lease, {"data": "kept"}, timeout="1 s"), disrupt=True)
    assert (outcome.case()["verdict"], said in outcome.case()["reason"]) == ("error", True)
    assert not list(lease.volume.iterdir())
    assert subprocess.run(["grep", "-rq", "s3cret", outcome.folder]).returncode == 1


def test_a_host_that_stays_away_fails_its_time_limit(lease):
    with_event(lease, run=f"touch {lease.folder}/down")
    limits = {"data": "kept", "recovery_time": "1 s"}
    run = lease.measure(drill(lease, limits, timeout="2 s"), command("2", "echo 1", "1", after="reboot"), disrupt=True)
    assert list(run.verdicts.values()) == ["error", "fail", "error"]


@pytest.mark.parametrize(
    ("said", "verdict"),
    [
        ("error: You must be logged in to the server (Unauthorized)", "inconclusive"),
        ("dial tcp: connect: network is unreachable", "inconclusive"),
        ("Unauthorized access is forbidden. Connection closed", "fail"),
    ],
)
def test_our_own_lost_way_in_is_not_a_host_that_stays_away(lease, said, verdict):
    python, _ = restartable(lease)
    way_in = f"if [ -e down ]; then (seq 200; echo '{said}'; seq 200) >&2; exit 1; fi; exec sh"
    entries = {"pod": {"via": ["sh", "-c", way_in]}}
    lease.hosts(entries=entries, python=python, events={"reboot": {"run": f"touch {lease.folder}/down"}})
    run = lease.measure(drill(lease, {"recovery_time": "1 s"}, timeout="3 s"), disrupt=True)
    assert run.case()["verdict"] == verdict


@pytest.mark.parametrize(
    ("said", "absent"),
    [
        ("", True),
        ("No route to host", True),
        ("ssh: connect to host gpu port 22: Connection timed out", True),
        ("channel 0: open failed: connect failed: No route to host\nConnection closed by UNKNOWN port 65535", True),
        ('Error from server (NotFound): pods "gpu" not found', True),
        ("ssh: connect to host bastion port 22: Connection refused\nConnection closed by UNKNOWN port 65535", False),
        ("The connection to the server localhost:8080 was refused", False),
        ("ERROR: Reauthentication failed.\nConnection closed", False),
        ("Name or service not known", False),
        ("Please sign in again", False),
    ],
)
def test_only_some_failures_show_that_the_host_is_away(said, absent):
    assert shows_absence(Unreachable("ssh_unreachable", t"cannot reach it", said)) == absent


def test_a_host_that_turns_users_away_while_it_boots_is_not_back(tmp_path):
    (tmp_path / "banner").write_text("System is booting up. Unprivileged users are not permitted to log in yet.")
    with Sshd(tmp_path / "sshd", f"Banner {tmp_path}/banner\n") as sshd:
        (sshd.folder / "authorized_keys").write_text("")
        with pytest.raises(Unreachable) as raised:
            Ssh(sshd.ssh_config).open(resolve("gpu-01", sshd.ssh_config), 15, None, False)
    assert shows_absence(raised.value)


@pytest.mark.parametrize(("reached", "greeting"), [(True, "true"), (False, "echo Welcome"), (False, "true")])
def test_a_host_that_has_answered_is_not_away_however_slow_the_login(reached, greeting):
    with (
        closing(CommandPipe(["sh", "-c", f"{greeting}; cat > /dev/null; true"])) as pipe,
        pytest.raises(Unreachable) as raised,
    ):
        Link(pipe, None, {}, 0.3, reached)
    assert shows_absence(raised.value) == (not reached and greeting == "true")


@pytest.mark.parametrize("ours", ["trigger", "locate", "proxy"])
def test_our_own_time_cannot_fail_a_limit(lease, ours):
    """The host is away for half a second."""
    late, config = f"{lease.folder}/late", lease.folder / "sshd" / "ssh_config"
    with Sshd(lease.folder / "sshd") as sshd:
        if ours == "trigger":
            with_event(lease, "sleep 2.5")
        else:
            locate = {"locate": f"test ! -e {late} && echo 127.0.0.1:{sshd.port}"} if ours == "locate" else {}
            with_event(lease, f"touch {late}; (sleep 3; rm {late}) & sleep 0.1", sshd=sshd, **locate)
        if ours == "proxy":
            relay = f"ssh -F {shutil.copy(config, lease.folder / 'direct')} -W %h:%p gpu-01"
            proxy = lease.tool("proxy", f'#!/bin/sh\n[ -e {late} ] && echo sign in >&2 && exit 1\nexec "$@"', "proxy")
            config.write_text(f"ProxyCommand {proxy} {relay}\n{config.read_text()}")
        case = lease.measure(drill(lease, {"reachable_time": "2 s"}), disrupt=True).case()
    assert (case["verdict"], case["value"] > 2.5) == ("inconclusive", True)


@pytest.mark.parametrize(
    ("kind", "received", "doubted"), [("fuse.rclone", 0, True), ("fuse.rclone", 105, False), ("zfs", 0, False)]
)
def test_data_that_came_from_a_copy_on_the_host_is_not_shown_to_be_kept(kind, received, doubted):
    findings = {"data": Label("kept"), "verified_time": Reading.exact(1), "recovery_time": Reading.exact(1)}
    mount = {"type": kind, "source": "store:", "devices": []}
    findings |= _mount_doubts(findings, mount, 100, {"received": received, "sent": 0})
    assert (bool(findings["data"].doubt), findings["recovery_time"].high > 1) == (doubted, doubted)


@pytest.mark.parametrize("replaces_host", [True, False])
def test_a_new_key_and_address_are_taken_only_from_an_event_that_replaces_the_host(lease, replaces_host):
    with Sshd(lease.folder / "old") as old, Sshd(lease.folder / "new") as new:
        (new.folder / "authorized_keys").write_text((old.folder / "authorized_keys").read_text())
        with_event(lease, sshd=old, replaces_host=replaces_host, locate=f"echo 127.0.0.1:{new.port}")
        run = lease.measure(drill(lease, {"data": "kept"}), disrupt=True)
        if not replaces_host:
            assert (run.case()["verdict"], "replaces_host" in run.case()["reason"]) == ("error", True)
            boot_id = lease.folder / "boot_id"  # the restart outlasts the run, and would write during the clean-up
            wait_until(lambda: boot_id.read_text() != "first" and not (lease.folder / "down").exists())
            return
        assert run.verdict == "accepted"
        keys = [(server.folder / "host_key.pub").read_text().split()[1] for server in (old, new)]
        records = [next(run.folder.glob(f"evidence/@*/gpu-01/{when}/job.json")) for when in ("before", "after")]
        assert all(key in record.read_text() for key, record in zip(keys, records, strict=True))
        assert lease.measure(command("1", "echo $SSH_CONNECTION", f"* {new.port}")).verdict == "accepted"
        new.stop()
        (new.folder / "host_key").unlink()
        new_key(new.folder / "host_key")
        new.start()
        assert "has changed" in lease.measure(command("1", "echo 1", "1")).case()["reason"]


def test_an_http_event_takes_its_token_from_the_environment(lease, monkeypatch):
    calls = []

    class Provider(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            calls.append((self.path, self.headers["Authorization"]))
            subprocess.run(restart, shell=True)
            self.send_response(202)
            self.end_headers()

    with http.server.HTTPServer(("127.0.0.1", 0), Provider) as provider:
        threading.Thread(target=provider.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{provider.server_port}/servers/{{host}}/reboot"
        restart = with_event(lease, http={"url": url, "headers": {"Authorization": "Bearer ${PROVIDER_TOKEN}"}})
        assert "PROVIDER_TOKEN" in lease.measure(drill(lease, {"data": "kept"}), disrupt=True).case()["reason"]
        monkeypatch.setenv("PROVIDER_TOKEN", "t0ken")
        run = lease.measure(disrupt=True)
        provider.shutdown()
    assert (run.verdict, calls) == ("accepted", [("/servers/gpu-01/reboot", "Bearer t0ken")])
    assert subprocess.run(["grep", "-rq", "t0ken", lease.out]).returncode == 1


def test_a_manual_event_pauses_the_run_until_it_has_happened(lease):
    restart = with_event(lease, manual="Stop and start {host} in the console.")
    lease.write(drill(lease, {"data": "kept", "recovery_time": "0.001 s"}), command("2", "echo 1", "1"))
    paused = lease.pytest("--contract-disrupt")
    assert (paused.status, set(paused.verdicts.values())) == (10, {"not_run"})
    assert "Stop and start gpu-01 in the console." in paused.output
    assert "has not restarted yet" in lease.pytest("--contract-resume").output
    subprocess.run(restart, shell=True)
    assert list(lease.pytest("--contract-resume").verdicts.values()) == ["pass", "inconclusive", "pass"]


def test_an_event_that_lacks_its_token_can_be_resumed(lease, monkeypatch):
    with_event(lease, http={"url": "http://127.0.0.1:1/${PROVIDER_TOKEN}"})
    run = lease.write(drill(lease, {"data": "erased"}), command("2", "echo 1", "1")).pytest("-x", "--contract-disrupt")
    assert ("PROVIDER_TOKEN" in run.case("1")["reason"], list(run.folder.glob("evidence/1/*/*.planting"))) == (True, [])
    with_event(lease)
    assert lease.pytest("--contract-resume", "--contract-disrupt").case("1")["value"] == "kept"


def test_data_written_after_the_event_proves_nothing(lease):
    with_event(lease, f"rm -r {lease.volume}/.gpuaccept-*")
    drills = drill(lease, {"data": "kept"}, "one"), drill(lease, {"data": "kept"}, "two", size="2 MB")
    lease.write(command("0", "echo 1", "2"), *drills).pytest("-x")
    lease.pytest("--contract-resume", "--contract-disrupt", "-k", "one")
    run = lease.pytest("--contract-resume")
    assert (run.case("one")["verdict"], run.case("two")["verdict"]) == ("fail", "error")


def test_the_controllers_absence_is_not_recovery_time(lease):
    with_event(lease, f"touch {lease.folder}/triggered")
    service = {"restore": f"(sleep 0.5; touch {lease.folder}/up) &", "ready": f"test -e {lease.folder}/up"}
    controller = lease.write(drill(lease, {"recovery_time": "3 s"}, **service)).start("--contract-disrupt")
    wait_until((lease.folder / "triggered").exists)
    controller.kill()
    controller.wait()
    time.sleep(3)
    assert lease.pytest("--contract-resume").case()["verdict"] == "inconclusive"
