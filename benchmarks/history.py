"""Times `gpuaccept history` on a year of daily runs: python benchmarks/history.py [HOSTS [CLAUSES [FOLDER]]]

One real run is made on this machine. Its results are then copied for each day, with noise, a host that drifts, a
breach and a swap. The history never opens the evidence, so the copies have none, but their manifests list it.
"""

import json
import random
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from datetime import UTC, datetime, timedelta
from pathlib import Path

from pytest_gpuaccept.run.folder import RunFolder, runs_in
from pytest_gpuaccept.run.manifest import MANIFEST, seal

DAYS = 365
PROGRAMS = Path(sys.executable).parent
REMEDY = {"claim_within": "30 days", "credits": [{"shortfall": "5%", "credit": "10%"}]}


def real_run(folder: Path, hosts: int, clauses: int) -> RunFolder:
    terms = {"measure": "command", "method": {"run": "echo 6", "unit": "GB/s"}, "require": {"value": "5 GB/s"}}
    contract = {"contract": "A year of re-tests", "fee": "14,600 USD/month per server"}
    contract["clauses"] = [{"id": number + 1, **terms, "remedy": REMEDY} for number in range(clauses)]
    (folder / "lease.yaml").write_text(json.dumps(contract))
    (folder / "hosts.yaml").write_text(json.dumps({"hosts": {f"gpu-[001-{hosts:03}]": {"local": True}}}))
    subprocess.run(
        [PROGRAMS / "pytest", "--contract=lease.yaml", "--contract-out=real"], cwd=folder, capture_output=True
    )
    return next(runs_in(folder / "real"))


def copy_for_each_day(real: RunFolder, out: Path) -> None:
    chance, record, results = random.Random(1), real.record(), real.results()
    evidence = "".join(line for line in (real.path / MANIFEST).open() if "  evidence/" in line)
    for day in range(DAYS):
        record.started = results.started = datetime.now(UTC) - timedelta(DAYS - day)
        record.id = results.run = f"{record.started:%Y-%m-%dT%H%M%SZ}"
        results.identity["gpu-001"]["driver"] = "550.90.07" if day < 200 else "570.86.15"
        for index, case in enumerate(results.cases):
            level = {0: 6e9 - 1.8e6 * day, len(results.cases) - 1: 4e9 if day > DAYS - 10 else 6e9}.get(index, 6e9)
            case.value = chance.gauss(level, 4e7)
            case.low, case.high = case.value - 5e7, case.value + 5e7
            case.verdict = "pass" if case.low >= 5e9 else "fail"
            case.reason = f"{case.value / 1e9:.2f} GB/s is {case.value / 5e9 - 1:+.1%} from the guaranteed 5 GB/s"
        copy = RunFolder(out / record.id)
        copy.write(results)
        copy.write(record)
        shutil.copyfile(real.contract, copy.contract)
        seal(copy.path)
        (copy.path / MANIFEST).write_text(evidence + (copy.path / MANIFEST).read_text())


def seconds(*options: object) -> float:
    began = time.monotonic()
    subprocess.run([PROGRAMS / "gpuaccept", "history", *map(str, options)], check=True, stdout=subprocess.DEVNULL)
    return time.monotonic() - began


def main(hosts: str = "48", clauses: str = "12", keep: str = "") -> None:
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(keep or scratch)
        out = folder / "acceptance"
        if not out.exists():
            folder.mkdir(parents=True, exist_ok=True)
            copy_for_each_day(real_run(folder, int(hosts), int(clauses)), out)
        print(f"{DAYS} runs of {hosts} hosts and {clauses} cases each; the median of 3")
        everything = ("--html", folder / "history.html", "--prometheus", folder / "lease.prom")
        for name, options in (("terminal", ()), ("with the page and the metrics", everything)):
            print(f"{name}: {statistics.median(seconds(out, *options) for _ in range(3)):.2f} s")


if __name__ == "__main__":
    main(*sys.argv[1:])
