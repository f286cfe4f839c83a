"""Large runs without the hosts: one real run on this machine, its evidence copied for each host, and then resumed."""

import gzip
import json
import shutil
import sys
from pathlib import Path

from common import clause, timed

from pytest_gpuaccept.collect.session import new_record
from pytest_gpuaccept.run.folder import RunFolder, runs_in
from pytest_gpuaccept.run.plan import open_plan

sys.path.append(str(Path(__file__).parent.parent / "tests"))
from fake_gpus import answering, nvidia_xml

# Each job logs as many rows in this time as it does in the default minute.
IO = {"path": "/var/tmp", "working_set": "256 MiB", "duration": "24 s", "window": "0.4 s"}
GPU = {"count": "8", "model": "H100*", "memory": "80 GB", "power_limit": "700 W", "driver": "at least 535"}
GPU |= {"pcie_width": "16", "ecc": "yes", "uncorrected_errors": "0", "needs_repair": "no", "partitioned": "no"}
READS = clause("4", "storage.io", IO, dict.fromkeys(("bandwidth", "peak_bandwidth", "sustained_bandwidth"), "1 MB/s"))
FORTY_CASES = [
    clause("1", "gpu", {}, GPU),
    clause("2", "host", {}, {"cpus": "1", "memory": "1 GB", "shared_memory": "1 MB", "kernel": "at least 4"}),
    clause("3", "storage.capacity", {"path": "/var/tmp"}, {"filesystem": "*", "inodes": "1", "free": "1 PB"}),
    READS,
    clause("5", "storage.io", IO | {"pattern": "randread"}, {"iops": "1", "sustained_iops": "1", "latency_p99": "1 s"}),
    *(clause(f"6.{number}", "command", {"run": f"echo {number}"}, {"value": "at least 1"}) for number in range(1, 18)),
]


def write_lease(folder, clauses, hosts):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "lease.yaml").write_text(json.dumps({"contract": "Generated", "clauses": clauses}))
    (folder / "hosts.yaml").write_text(json.dumps({"hosts": hosts}))


def real_evidence(folder, clauses):
    write_lease(folder, clauses, {"here": {"local": True, "path": str(folder)}})
    (folder / "nvidia-smi").write_text(answering({"-q -x": nvidia_xml(*[{}] * 8)}))
    (folder / "nvidia-smi").chmod(0o755)
    timed(folder, "pytest", "--contract=lease.yaml")
    return next(runs_in(folder / "acceptance")).evidence


def unfinished_run(folder, clauses, hosts, evidence):
    """All its evidence is there. Its hosts cannot be reached, and need not be."""
    write_lease(folder, clauses, {f"gpu-[001-{hosts:03}]": {"via": ["false"]}})
    plan, run = open_plan(folder / "lease.yaml", None)[0], RunFolder.new_in(folder / "acceptance")
    run.write(new_record(run, plan, plan.cases))
    (run.path / "contract.yaml").write_bytes((folder / "lease.yaml").read_bytes())
    for directory in evidence.glob("*/here"):
        for host in plan.roster.hosts:
            shutil.copytree(directory, run.evidence / directory.parent.name / host)
            for record in (run.evidence / directory.parent.name / host).glob("*/job.json"):
                record.write_text(json.dumps(json.loads(record.read_text()) | {"copy": host}))  # or `verify` objects
    return run


def soak_of(duration, every):
    limits = {"rounds_passed": "99%", "coverage": "95%", "longest_outage": "30 min", "restarts": "0", "drift": "99%"}
    return [READS, clause("7", "soak", {"repeat": "4", "duration": duration, "every": every}, limits)]


def three_days(folder, hosts):
    """A real soak of one round, repeated every ten minutes for 72 hours. Returns the bytes that a host keeps."""
    evidence = real_evidence(folder / "real", soak_of("30 s", "30 s"))
    leg = evidence / "7" / "here" / "main-1.leg1"
    log = (leg / "rounds.jsonl.gz").read_bytes()
    state, entry = json.loads((leg / "leg.json").read_text()), json.loads(gzip.decompress(log))
    starts = [state["origin"] + 600 * number for number in range(432)]
    lines = (json.dumps(entry | {"started": start, "ended": start + 30}) + "\n" for start in starts)
    (leg / "rounds.jsonl.gz").write_bytes(b"".join(gzip.compress(line.encode(), 6) for line in lines))
    (leg / "leg.json").write_text(json.dumps(state | {"alive": state["origin"] + 72 * 3600, "rounds": len(starts)}))
    unfinished_run(folder, soak_of("72 h", "10 min"), hosts, evidence)
    return (leg / "rounds.jsonl.gz").stat().st_size
