import json
import os
import socket
import threading

import pytest
from support import clause, command, printing

from pytest_gpuaccept.advice.doctor import diagnose
from pytest_gpuaccept.advice.opening import in_gates
from pytest_gpuaccept.agent import checkup, mounts
from pytest_gpuaccept.agent.site import Site
from pytest_gpuaccept.run.plan import open_plan


def io(id, path, **method):
    return clause(id, "storage.io", {"path": str(path), "working_set": "64 MiB", **method}, {"bandwidth": "1 MB/s"})


def findings(lease, *clauses, level="obstacle", **top):
    plan, inventory = open_plan(lease.write(*clauses, **top).contract, None)
    return [each for each in diagnose(plan, inventory, in_gates(plan, None), lease.out).findings if each.level == level]


@pytest.fixture
def closed_port():
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield held.getsockname()[1]


def test_a_ready_host_is_left_exactly_as_it_was(lease, sshd):
    touch = f"touch {lease.volume}/touched"
    lease.hosts("gpu-01", sshd=sshd).write(io("1", lease.volume, setup=touch), command("2", touch, "1"))
    before = {path: path.stat().st_mtime_ns for path in [lease.folder, *lease.folder.rglob("*")]}
    done = lease.gpuaccept("doctor")
    assert (done.returncode, done.stdout.splitlines()[-1]) == (0, "1 of 1 host ready; no obstacle found")
    assert {path: path.stat().st_mtime_ns for path in [lease.folder, *lease.folder.rglob("*")]} == before


def test_every_obstacle_is_listed_at_once_with_its_fix(lease, closed_port):
    lease.hosts("gpu-01", "gpu-02", "gpu-03", entries={"dead": {"ssh": f"127.0.0.1:{closed_port}"}})
    lease.tool("fio", printing("fio-2.2.10"), "gpu-02")
    lease.tool("fio", printing("libaio.so.1: cannot open shared object file", 127), "gpu-03")
    lease.write(
        io("missing", "/no/such/folder"),
        io("large", lease.volume, working_set="900 PB"),
        io("memory", "/dev/shm"),
        io("pinned", lease.volume, filesystem="lustre"),
        clause("paper", "attestation", {"document": "letter.pdf"}, {"attested": "yes"}),
        servers=4,
    )
    done = lease.gpuaccept("doctor", "--json")
    assert done.returncode == 1
    diagnosis = json.loads(done.stdout)
    obstacles = [each for each in diagnosis["findings"] if each["level"] == "obstacle"]

    def where(words):
        return next((each["hosts"], each["clauses"]) for each in obstacles if words in each["problem"])

    living = ["gpu-01", "gpu-02", "gpu-03"]
    assert where("No such file") == (living, ["missing"])
    assert where("the test needs")[1] == ["large"]
    assert where("is in memory") == (living, ["memory"])
    assert where("not lustre") == (living, ["pinned"])
    assert where("too old")[0] == ["gpu-02"]
    assert where("libaio.so.1")[0] == ["gpu-03"]
    assert where(str(closed_port)) == (["dead"], [])
    assert where("letter.pdf") == ([], ["paper"])
    assert where("gpu-01, gpu-02, gpu-03 are one") == ([], ["servers"])
    assert all(each["fix"] for each in obstacles)
    assert diagnosis["ready"] == []


def test_a_tool_that_will_be_handed_over_is_not_missing(lease):
    lease.tool("fio", printing("fio-2.2.10"))
    lease.tool("fio", printing("fio-3.41"), "handed")
    assert findings(lease, io("1", lease.volume))
    lease.hosts("gpu-01", tools="bin/handed")
    assert not findings(lease, io("1", lease.volume))


def test_a_workdir_that_cannot_be_made_is_an_obstacle(lease):
    lease.hosts("gpu-01", workdir=str(lease.contract / "spool"))
    (found,) = findings(lease, command("1", "true", "1"))
    assert "workdir" in found.fix


def test_a_model_server_and_its_key_are_looked_for(lease, closed_port, monkeypatch):
    def inference(port):
        method = {"endpoint": f"http://127.0.0.1:{port}/v1", "api_key_env": "DOCTOR_KEY"}
        return clause("1", "inference", method, {"ttft_p50": "1 s"})

    monkeypatch.delenv("DOCTOR_KEY", raising=False)
    assert [each.problem for each in findings(lease, inference(closed_port))] == [
        f"nothing answers at 127.0.0.1:{closed_port} (Connection refused)",
        "the environment variable DOCTOR_KEY is not set",
    ]
    monkeypatch.setenv("DOCTOR_KEY", "secret")
    with socket.create_server(("127.0.0.1", 0)) as server:
        assert not findings(lease, inference(server.getsockname()[1]))


def test_events_are_looked_at_and_never_triggered(lease, closed_port):
    events = {
        "real": {"run": f"touch {lease.volume}/triggered"},
        "absent": {"run": "no-such-provider-cli rebuild {host}"},
        "call": {"http": {"url": f"http://127.0.0.1:{closed_port}/", "headers": {"X-Key": "${UNSET_PROVIDER_KEY}"}}},
    }
    lease.hosts("gpu-01", events=events)
    found = findings(lease, *(command(name, "true", "1", after=name) for name in events))
    assert [each.clauses for each in found] == [["absent"], ["call"]]
    assert not os.listdir(lease.volume)


def test_a_dead_mount_does_not_hide_the_other_answers(monkeypatch):
    released = threading.Event()
    monkeypatch.setattr(mounts, "describe", lambda path: released.wait() and os.stat("/no/such/path"))
    questions = [{"kind": "volume", "path": "/nfs", "timed": True}, {"kind": "tool", "names": ["no-such-tool", "sh"]}]
    hung, tool = checkup.ask(Site({"run": "r", "host": "h"}), {"questions": questions, "patience": 1})["answers"]
    released.set()
    assert hung == {"hung": True}
    assert tool["path"].endswith("/sh")


@pytest.mark.skipif(os.geteuid() != 0, reason="hiding the control groups needs root")
def test_hidden_control_groups_are_an_obstacle_only_to_the_limits_that_they_set(lease):
    hiding = ["unshare", "--mount", "sh", "-c", 'umount -lR /sys/fs/cgroup; exec "$@"', "-"]
    (lease.folder / "hosts.yaml").write_text(json.dumps({"hosts": {"box": {"via": hiding}}}))
    (found,) = findings(lease, clause("1", "host", {}, {"cpus": "1"}))
    assert "/sys/fs/cgroup" in found.fix
    assert findings(lease, clause("1", "host", {}, {"kernel": "at least 4"})) == []


def test_a_low_limit_on_locked_memory_is_an_obstacle_to_rdma_alone(lease):
    limited = {"local": False, "via": ["sh", "-c", 'ulimit -l 64; exec "$@"', "-"]}
    lease.hosts("a", "b", entries={"b": limited})
    found = findings(lease, clause("1", "network.rdma", {}, {"bandwidth": "100 Gbit/s"}), command("2", "true", "1"))
    (low,) = (each for each in found if "only 65.5 kB" in each.problem)
    assert (low.hosts, low.clauses, "limits.conf" in low.fix) == (["b"], ["1"], True)


def test_a_soak_on_shared_storage_is_found_before_it_is_signed(lease):
    soak = clause("2", "soak", {"repeat": ["1"], "duration": "1 h"}, {"restarts": "0"})
    (found,) = findings(lease.hosts("a", "b"), io("1", lease.volume), soak)
    assert ("share storage" in found.problem, found.hosts, found.clauses) == (True, ["a", "b"], ["2"])
    assert findings(lease, io("1", lease.volume), soak | {"hosts": "a"}) == []
