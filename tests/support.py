"""Writes a contract and a hosts file, and runs them as a user would."""

import json
import os
import shutil
import signal
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

import pytest

from pytest_gpuaccept.audit.verify import verify
from pytest_gpuaccept.collect.live_run import LiveRun
from pytest_gpuaccept.run.folder import runs_in

ROOT = Path(__file__).resolve().parent.parent
SAMPLES = Path(os.environ.get("GPUACCEPT_SAMPLES", ROOT.parent / "shared" / "samples"))


def sample(name):
    """Real output of a real tool. These files are not part of the project, so their tests skip without them."""
    if not (SAMPLES / name).exists():
        pytest.skip("the public samples are not here; set GPUACCEPT_SAMPLES")
    return (SAMPLES / name).read_bytes().decode()


def oldest_python():
    named = [os.environ.get("GPUACCEPT_OLDEST_PYTHON"), shutil.which("python3.8")]
    for each in filter(None, [*named, *Path.home().glob(".pyenv/versions/3.8*/bin/python")]):
        if subprocess.run([each, "-V"], capture_output=True).stdout.startswith(b"Python 3.8."):
            return str(each)
    pytest.fail("there is no Python 3.8 here; scripts/test provides one")


def clause(id, measure, method, require, **rest):
    return {"id": id, "measure": measure, "method": method, "require": require, **rest}


def command(id, run, limit, **rest):
    return clause(id, "command", {"run": run, **rest.pop("method", {})}, {"value": limit}, **rest)


def printing(text, status=0):
    """A stand-in for a tool whose hardware is absent."""
    return f"#!/bin/sh\ncat <<'END-OF-OUTPUT'\n{text}\nEND-OF-OUTPUT\nexit {status}\n"


def wait_until(holds, seconds=30):
    deadline = time.monotonic() + seconds
    while not holds():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)


@dataclass
class Outcome:
    folder: Path | None
    status: int | None = None
    output: str = ""

    @property
    def results(self):
        assert self.folder, self.output
        return json.loads((self.folder / "results.json").read_text())

    @property
    def verdict(self):
        return self.results["verdict"]

    def case(self, clause=None, metric=None, host=None):
        """The one case that matches."""
        wanted = {key: value for key, value in {"clause": clause, "metric": metric, "host": host}.items() if value}
        (found,) = (case for case in self.results["cases"] if wanted.items() <= case.items())
        return found

    @property
    def verdicts(self):
        return {case["id"]: case["verdict"] for case in self.results["cases"]}


class Lease:
    def __init__(self, folder):
        self.folder = folder
        self.contract = folder / "lease.yaml"
        self.hosts_file = folder / "hosts.yaml"
        self.out = folder / "acceptance"
        self.volume = folder / "volume"
        self.volume.mkdir()
        self.hosts("gpu-01")

    def write(self, *clauses, **top):
        self.contract.write_text(json.dumps({"contract": "Test lease", **top, "clauses": clauses}, indent=1))
        return self

    def hosts(self, *names, sshd=None, entries=None, **top):
        """This machine under each of `names`: through `sshd` if one is given, and otherwise as a `local` host."""
        way_in = {} if sshd else {"local": True}
        hosts = {name: {**way_in, "path": str(self.folder / "bin" / name)} for name in names}
        for name, keys in (entries or {}).items():
            hosts[name] = {**hosts.get(name, {}), **keys}
        top |= {"ssh_config": str(sshd.ssh_config)} if sshd and "ssh_config" not in top else {}
        self.hosts_file.write_text(json.dumps({"workdir": str(self.folder / "spool"), **top, "hosts": hosts}, indent=1))
        return self

    def tool(self, name, script, host="gpu-01"):
        """Put a program first on one host's PATH."""
        path = self.folder / "bin" / host / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(script)
        path.chmod(0o755)
        return path

    def measure(self, *clauses, disrupt=False, **top):
        """A whole run in this process, without pytest's own start-up."""
        if clauses:
            self.write(*clauses, **top)
        run = LiveRun.open(self.contract, None, self.out)
        run.measure(run.plan.cases, disrupt)
        assert verify(run.folder).faults == []  # or it could never be signed off
        return Outcome(run.folder.path)

    def start(self, *options):
        with (self.folder / "output").open("wb") as output:
            return subprocess.Popen(
                [sys.executable, "-m", "pytest", "--contract=lease.yaml", *options],
                cwd=self.folder,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # a background shell ignores it
            )

    def finish(self, process):
        try:
            status = process.wait(120)
        finally:
            process.kill()
        latest = next(runs_in(self.out), None)
        return Outcome(latest and latest.path, status, (self.folder / "output").read_text())

    def pytest(self, *options):
        return self.finish(self.start(*options))

    def gpuaccept(self, *arguments):
        program = [sys.executable, "-c", "from pytest_gpuaccept.cli.app import main; main()"]
        return subprocess.run([*program, *map(str, arguments)], cwd=self.folder, capture_output=True, text=True)
