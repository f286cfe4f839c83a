"""What the benchmarks share: running the product in a lab, and peers installed outside the project."""

import json
import os
import shutil
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

from lab import Lab

PEERS = Path.home() / ".cache" / "gpuaccept-benchmarks"


@dataclass
class Run:
    seconds: float
    peak_memory: int  # bytes, of the controller
    cases: list[dict]
    verdict: str


def clause(id, measure, method, require, **rest):
    return {"id": id, "measure": measure, "method": method, "require": require, **rest}


def start(lab: Lab, clauses, *options, **site) -> subprocess.Popen:
    (lab.dir / "lease.yaml").write_text(json.dumps({"contract": "Benchmark", "clauses": clauses}))
    hosts = {"ssh_config": str(lab.ssh_config), "hosts": list(lab.hosts), **site}
    (lab.dir / "hosts.yaml").write_text(json.dumps(hosts))
    command = lab.inside(sys.executable, "-m", "pytest", "--contract=lease.yaml", *options)
    with (lab.dir / "output").open("w") as output:
        return subprocess.Popen(command, cwd=lab.dir, stdout=output, stderr=output)


def accept(lab: Lab, clauses, *options, **site) -> Run:
    began, earlier = time.monotonic(), set(lab.dir.glob("acceptance/*/results.json"))
    usage = os.wait4(start(lab, clauses, *options, **site).pid, 0)[2]
    seconds = time.monotonic() - began
    written = sorted(set(lab.dir.glob("acceptance/*/results.json")) - earlier)
    if not written:
        raise SystemExit((lab.dir / "output").read_text())
    results = json.loads(written[-1].read_text())
    return Run(seconds, usage.ru_maxrss * 1024, results["cases"], results["verdict"])


def timed(folder: Path, program: str, *arguments: object) -> tuple[float, int]:
    """The seconds and the bytes of memory that one of this environment's programs took."""
    with (folder / "output").open("w") as output:
        began = time.monotonic()
        command = [Path(sys.executable).with_name(program), *arguments]
        _, status, usage = os.wait4(subprocess.Popen(command, cwd=folder, stdout=output, stderr=output).pid, 0)
    seconds, printed = time.monotonic() - began, (folder / "output").read_text()
    if os.waitstatus_to_exitcode(status) not in (0, 1, 10) or "Traceback" in printed:
        raise SystemExit(printed)
    return seconds, usage.ru_maxrss * 1024


def serve_tokens(lab: Lab, host: str, ttft: float, per_token: float) -> None:
    """A model server of known timing, on port 8000 of the host's own loopback."""
    shutil.copy(Path(__file__).with_name("timed_server.py"), lab.dir / host / "bin")
    server = f"python3 /usr/local/bin/timed_server.py {ttft} {per_token} 0 0 8000"
    lab.ssh(host, f"pkill -f '^python3 .*timed_server'; sleep 0.1; (setsid -f {server} 2>/dev/null) | head -1")


def peer(name: str, *requirements: str) -> Path:
    """The `bin` folder of a virtual environment that has the peer."""
    home = PEERS / name
    if not (home / "installed").exists():
        subprocess.run([sys.executable, "-m", "venv", home], check=True)
        subprocess.run([home / "bin" / "pip", "install", "-q", *requirements], check=True)
        (home / "installed").touch()
    return home / "bin"


def print_table(headings, rows):
    for row in (headings, ["---"] * len(headings), *rows):
        print(f"| {' | '.join(map(str, row))} |", flush=True)
    print()
