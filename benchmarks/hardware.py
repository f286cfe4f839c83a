"""An arrival check against a slow nvidia-smi, and cold small files on a volume with a known limit. Needs root."""

import statistics
import sys
from pathlib import Path

from common import accept, clause, print_table
from lab import Host, Lab

sys.path.append(str(Path(__file__).parent.parent / "tests"))
from fake_gpus import NVLINKS, TOPOLOGY, answering, nvidia_xml

ARRIVAL = [
    clause("1", "host", {}, {"cpus": "1", "memory": "1 GB", "shared_memory": "1 MB", "kernel": "at least 4"}),
    clause("2", "gpu", {}, {"count": "2", "model": "H100*", "memory": "80 GB", "power_limit": "700 W"}),
    clause("3", "gpu", {}, {"uncorrected_errors": "0", "needs_repair": "no", "partitioned": "no"}),
    clause("4", "gpu", {}, {"nvlinks": "1", "linked_peers": "1"}),
    clause("5", "storage.capacity", {"path": "/mnt/data"}, {"usable": "1 GB"}),
]


def arrival():
    tool = answering({"-q -x": nvidia_xml({}, {}), "nvlink -s": NVLINKS, "topo -m": TOPOLOGY})
    slow = tool.replace('echo "$*" >> "$0.calls"', "sleep 1")
    with Lab(Host("gpu-01", tools={"nvidia-smi": slow})) as lab:
        runs = [accept(lab, ARRIVAL) for _ in range(3)]
    return len(runs[0].cases), runs[0].verdict, f"{statistics.median(run.seconds for run in runs):.1f} s"


def small_files(iops):
    reads = clause("1", "storage.files", {"path": "/mnt/data", "files": 10 * iops}, {"read_rate": "1/s"})
    with Lab(Host("gpu-01", read_iops=iops)) as lab:
        (case,) = accept(lab, [reads]).cases
    return f"{iops:,}", case["shown"], case["interval"], f"{case['value'] / iops - 1:+.1%}"


if __name__ == "__main__":
    print_table(("cases", "verdict", "whole run"), [arrival()])
    print_table(("volume's reads a second", "read_rate", "interval", "error"), map(small_files, (500, 2000)))
