import json
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest
from support import Lease, clause, command, printing

from pytest_gpuaccept.run.folder import RunFolder
from pytest_gpuaccept.run.manifest import seal


class Copy(RunFolder):
    """A run in the hands of someone who edits it, and knows to recompute SHA256SUMS."""

    def edit(self, name, change):
        content = json.loads((self.path / name).read_text())
        change(content)
        (self.path / name).write_text(json.dumps(content))
        seal(self.path)


@pytest.fixture(scope="session")
def genuine():
    """gpu-02 misses clause 1, and clause 3 misses its target."""
    with tempfile.TemporaryDirectory(dir="/var/tmp", prefix="gpuaccept-test-") as folder:
        lease = Lease(Path(folder)).hosts("gpu-01", "gpu-02")
        lease.tool("rate", printing("120 was 300"))
        lease.tool("rate", printing("80 was 300"), "gpu-02")
        volume = lease.volume / "it's: $odd"
        volume.mkdir()
        io = {"path": str(volume), "working_set": "8 MiB", "queue_depth": 1, "duration": "1.2 s"}
        outcome = lease.measure(
            command("1", "rate | cut -d' ' -f1", "at least 100", method={"repeats": 2}),
            command("2", "echo xfs", "xfs"),
            clause("3", "storage.io", io, {"latency_max": "at most 1 us"}, hosts="gpu-01", force="target"),
        )
        lease.run = outcome.folder
        yield lease


@pytest.fixture
def run(genuine, tmp_path):
    return Copy(shutil.copytree(genuine.run, tmp_path / genuine.run.name))


@pytest.fixture
def keys(tmp_path):
    """A key for each party, and the allowed-signers file that names them."""
    for name in ("customer", "provider", "stranger"):
        subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", tmp_path / name], check=True)
    lines = [f"{name} {(tmp_path / f'{name}.pub').read_text()}" for name in ("customer", "provider")]
    (tmp_path / "allowed").write_text("".join(lines))
    return tmp_path
