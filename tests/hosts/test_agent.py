import ast
import io
import json
import random
import shutil
import subprocess
import sys
import time
from pathlib import Path

import pytest
from support import ROOT, clause, command, printing

from pytest_gpuaccept.agent import frames, scratch
from pytest_gpuaccept.errors import Unmeasurable
from pytest_gpuaccept.evidence.directory import Delivery, EvidenceDir

AGENT = sorted((ROOT / "pytest_gpuaccept" / "agent").rglob("*.py"))


def oldest_python():
    candidates = [shutil.which("python3.8"), *Path.home().glob(".pyenv/versions/3.8*/bin/python")]
    works = (each for each in candidates if each and not subprocess.run([each, "-V"], capture_output=True).returncode)
    return next(works, None) or pytest.skip("there is no Python 3.8 here")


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


def test_the_agent_runs_under_python_38(lease, sshd):
    python = oldest_python()
    load = "import importlib, pkgutil, sys; sys.path.append(sys.argv[1]); import agent\n"
    load += "for each in pkgutil.walk_packages(agent.__path__, 'agent.'): importlib.import_module(each.name)"
    subprocess.run([python, "-IB", "-c", load, ROOT / "pytest_gpuaccept"], check=True)
    io = {"path": str(lease.volume), "working_set": "16 MiB", "duration": "1 s", "warmup": "0 s"}
    lease.hosts("gpu-01", sshd=sshd, python=str(python))
    run = lease.measure(
        command("1", "readlink /proc/$PPID/exe", "*python3.8"),
        clause("2", "storage.io", io, {"peak_bandwidth": "1 B/s"}),
        clause("3", "soak", {"repeat": "1", "duration": "0.5 s", "every": "0.5 s"}, {"restarts": "0"}),
    )
    assert run.verdict == "accepted", run.results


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
