"""Every command at a usual size and at ten times that, and the largest runs: python benchmarks/scale.py [PART ...]"""

import json
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import yaml
from common import print_table, timed
from generated import FORTY_CASES, real_evidence, three_days, unfinished_run

from pytest_gpuaccept.traces import load_trace

EXAMPLE = Path(__file__).parent.parent / "specs" / "h100-cluster" / "lease.yaml"
RESUME = ("pytest", "--contract=lease.yaml", "--contract-resume")
COSTS = ("--throughput=2400 tokens/s", "--gpus=8", "--utilization=60%", "--rent=2.50 USD per GPU-hour")


def median(folder, *arguments):
    return f"{statistics.median(timed(folder, 'gpuaccept', *arguments)[0] for _ in range(3)):.2f} s"


def before_a_run(folder, times):
    contract = yaml.load(EXAMPLE.read_text(), yaml.BaseLoader)
    copies = [each | {"id": f"{each['id']}-{copy}"} for copy in range(1, times) for each in contract["clauses"]]
    contract["clauses"] += copies
    (folder / "signed.yaml").write_text(json.dumps(contract))
    (folder / "example-hosts.yaml").write_text(EXAMPLE.with_name("hosts.yaml").read_text())
    rows = {name: median(folder, name, "signed.yaml", "--hosts=example-hosts.yaml") for name in ("check", "plan")}
    rows |= {"annex": median(folder, "annex", "signed.yaml"), "cost": median(folder, "cost", *COSTS)}
    seconds, _ = timed(folder, "gpuaccept", "init", "all", f"--host=gpu-[1-{8 * times}]", "--contract=new/lease.yaml")
    rows["init"] = f"{seconds:.2f} s"
    return {"--help": median(folder, "--help"), **rows}


def around_a_run(folder, hosts, evidence):
    run = unfinished_run(folder, FORTY_CASES, hosts, evidence).path
    rows = {"status": median(folder, "status"), "stop": median(folder, "stop")}
    timed(folder, *RESUME)
    subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", folder / "key"], check=True)
    rows |= {"verify": median(folder, "verify", run), "sign": median(folder, "sign", run, "--key=key")}
    rows |= {"bundle": median(folder, "bundle", run), "report": median(folder, "report")}
    (folder / "here.yaml").write_text(json.dumps({"hosts": {f"gpu-[1-{hosts}]": {"local": True}}}))
    return rows | {"doctor": median(folder, "doctor", "--hosts=here.yaml")}


def commands(folder):
    evidence, columns = real_evidence(folder / "real", FORTY_CASES), []
    for times in (1, 10):
        rows = around_a_run(folder / str(times), 8 * times, evidence)
        columns.append(before_a_run(folder / str(times), times) | rows)
    print_table(("command", "usual", "ten times"), [(f"`{name}`", *(c[name] for c in columns)) for name in columns[0]])


def large(folder):
    unfinished_run(folder, FORTY_CASES, 512, real_evidence(folder / "real", FORTY_CASES))
    seconds, memory = timed(folder, *RESUME)
    print(f"512 hosts x 40 cases, planned, judged and reported: {seconds:.1f} s, {memory >> 20} MiB\n")


def soak(folder):
    kept = three_days(folder, 64)
    seconds, memory = timed(folder, *RESUME)
    verdict = json.loads(next(folder.glob("acceptance/*/results.json")).read_text())["verdict"]
    print(f"72 hours on 64 hosts, {verdict}: {seconds:.0f} s, {memory >> 20} MiB; {kept / 1e6:.1f} MB on each host\n")


def trace(folder):
    rows = ({"timestamp": n, "input_length": 2048, "output_length": 99, "hash_ids": [0, 1, 2, n]} for n in range(10**6))
    (folder / "trace.jsonl").write_text("\n".join(map(json.dumps, rows)))
    (folder / "trace.csv").write_text("arrival,prompt_tokens,output_tokens\n" + "0.5,2048,99\n" * 10**6)
    for name in ("trace.jsonl", "trace.csv"):
        began = time.monotonic()
        print(f"{len(load_trace(folder / name)):,} rows of {name}: {time.monotonic() - began:.1f} s\n")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (commands, large, soak, trace)}
    for name in sys.argv[1:] or parts:
        with tempfile.TemporaryDirectory(dir="/var/tmp") as scratch:
            parts[name](Path(scratch))
