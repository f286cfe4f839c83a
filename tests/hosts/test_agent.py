import ast
import io
import json
import os
import random
import shutil
import subprocess
import sys
import time
from pathlib import Path

import pytest
from model_server import ModelServer
from support import ROOT, clause, command, oldest_python, printing

from pytest_gpuaccept.agent import frames, scratch
from pytest_gpuaccept.errors import Unmeasurable
from pytest_gpuaccept.evidence.directory import Delivery, EvidenceDir

AGENT = sorted((ROOT / "pytest_gpuaccept" / "agent").rglob("*.py"))


@pytest.fixture(params=["oldest", "the controller's"])
def python(request):
    return oldest_python() if request.param == "oldest" else sys.executable


def test_the_agent_is_python_38_with_only_the_standard_library():
    for path in AGENT:
        depth = len(path.relative_to(ROOT / "pytest_gpuaccept").parts) - 1
        for node in ast.walk(ast.parse(path.read_text(), feature_version=(3, 8))):
            if isinstance(node, ast.ImportFrom) and node.level:
                assert node.level <= depth, f"{path} imports from outside the agent"
            elif isinstance(node, (ast.Import, ast.ImportFrom)):
                names = [node.module] if isinstance(node, ast.ImportFrom) else [each.name for each in node.names]
                # What the host's own PyTorch runs is sent as text, and never imported by the agent.
                assert {name.partition(".")[0] for name in names} <= {*sys.stdlib_module_names, "torch", "torch_npu"}, (
                    path
                )


def test_every_module_of_the_agent_can_be_imported(python):
    modules = [".".join(path.relative_to(ROOT / "pytest_gpuaccept").with_suffix("").parts) for path in AGENT]
    load = "import importlib, sys; sys.path.append(sys.argv[1]); list(map(importlib.import_module, sys.argv[2:]))"
    subprocess.run([python, "-IB", "-Werror", "-c", load, ROOT / "pytest_gpuaccept", *modules], check=True)


def test_the_agent_runs_each_kind_of_job(lease, sshd, python):
    volume, once = {"path": str(lease.volume)}, {"repeats": 1}
    timed = {"working_set": "16 MiB", "duration": "1 s", "warmup": "0 s"}
    tokens = {"prompt_tokens": 1024, "requests": 4, "concurrency": 2, **once}
    lease.hosts("gpu-01", sshd=sshd, python=python)
    with ModelServer() as server:
        run = lease.measure(
            command("1", "readlink /proc/$PPID/exe", os.path.realpath(executable_of(python))),
            clause("2", "storage.io", volume | timed, {"peak_bandwidth": "1 B/s"}),
            clause("3", "soak", {"repeat": "1", "duration": "0.5 s", "every": "0.5 s"}, {"restarts": "0"}),
            clause("4", "host", {}, {"kernel": "at least 3.10"}),
            clause("5", "storage.capacity", volume, {"filesystem": "*"}),
            clause("6", "storage.files", volume | {"files": 80}, {"create_rate": "0.01/s"}),
            clause("7", "checkpoint", volume | {"size": "2 x 1 MB"}, {"data": "kept"}),
            clause(
                "8", "kv_replay", volume | tokens | {"bytes_per_token": "1 kB", "cache": "primed"}, {"data": "kept"}
            ),
            clause("9", "model_load", volume | {"size": "2 MB"}, {"load_time": "1 h"}),
            clause(
                "10", "inference", tokens | {"endpoint": server.endpoint, "output_tokens": 4}, {"error_rate": "50%"}
            ),
        )
    assert {case["id"]: case["reason"] for case in run.results["cases"] if case["verdict"] != "pass"} == {}
    assert run.verdict == "accepted"


def executable_of(python):
    """The program itself, where `python` is a shim."""
    return subprocess.check_output([python, "-c", "import sys; print(sys.executable)"], text=True).strip()


def test_a_host_without_python_says_how_to_name_one(lease):
    lease.hosts("gpu-01", python="/no/such/python")
    assert "name one as `python`" in lease.measure(command("1", "true", "1")).case()["reason"]


def test_a_chatty_login_is_ignored(lease):
    chatter = r"""printf 'Willkommen {"x": 1}\377\n'; echo hint >&2; LC_ALL=de_DE.UTF-8 exec "$0" """
    lease.hosts(entries={"chatty": {"via": ["sh", "-c", chatter]}})
    assert lease.measure(command("1", "echo $LC_ALL", "C")).verdict == "accepted"


def test_a_tools_folder_is_handed_over_hashed_and_removed(lease, sshd):
    tools = lease.folder / "tools"
    (tools / "bin").mkdir(parents=True)
    shutil.copy(lease.tool("cards", printing("8"), host="elsewhere"), tools / "bin" / "cards-1.0")
    (tools / "bin" / "cards").symlink_to("cards-1.0")
    run = lease.hosts("gpu-01", sshd=sshd, tools="tools").measure(command("1", "cards", "8"))
    assert run.verdict == "accepted"
    (listing,) = run.folder.glob("evidence/tools-*.json")
    assert list(json.loads(listing.read_text())) == ["bin/cards-1.0"]
    assert not list((lease.folder / "spool").glob("*/*@*"))


def test_only_our_own_expired_folders_are_removed_from_a_volume(tmp_path):
    old, live = Path(scratch.new_name(str(tmp_path), -3 * 86400)), Path(scratch.new_name(str(tmp_path), 60))
    tenants, link = tmp_path / ".gpuaccept-notes", Path(scratch.new_name(str(tmp_path), -3 * 86400))
    for folder in (old, live, tenants):
        folder.mkdir()
        (folder / "file").write_text(str(time.time()))
    link.symlink_to(tenants)
    scratch.remove_abandoned(str(tmp_path))
    scratch.remove(str(tenants))
    assert [(folder / "file").exists() for folder in (old, live, tenants)] == [False, True, True]


@pytest.mark.parametrize("name", ["../escape", "main-1/../../escape", "main-1/.hidden", "other/job.json", "/etc/x"])
def test_a_host_cannot_write_outside_its_evidence(tmp_path, name):
    with pytest.raises(Unmeasurable):
        Delivery(EvidenceDir(tmp_path / "directory"), ["main-1"]).receive(name, b"x")
    assert not list(tmp_path.rglob("*"))


def test_a_damaged_frame_is_an_error_or_a_frame():
    dice, sound = random.Random(1), frames.encode({"op": "job", "list": [1, "é"]}, b"payload")
    assert frames.decode(frames.reader_of(io.BytesIO(sound))) == ({"op": "job", "list": [1, "é"]}, b"payload")
    for _ in range(3000):
        damaged = bytearray(sound)
        damaged[dice.randrange(len(damaged))] = dice.randrange(256)
        try:
            header, _ = frames.decode(frames.reader_of(io.BytesIO(damaged)), 1 << 20)
        except frames.BadFrame, EOFError:
            continue
        assert isinstance(header, dict)
