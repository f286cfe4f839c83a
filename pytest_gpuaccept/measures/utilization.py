"""What the host was doing during a round: `watch.jsonl`, which the agent writes beside every load."""

import json
from dataclasses import dataclass

from ..evidence.round import Round

COLUMNS = {
    "cpu": "CPU use, as a share of the tenant's CPUs",
    "gpu": "GPU use, as a share, averaged over the GPUs that hold data",
    "gpu_memory": "GPU memory in use, in bytes",
    "gpu_power": "GPU power, in watts",
    "disk_read": "Disk reads, in bytes a second",
    "disk_write": "Disk writes, in bytes a second",
    "disk_queue": "Disk requests in flight",
    "disk_latency": "Mean time of a disk request, in seconds",
    "net_received": "Network bytes received a second",
    "net_sent": "Network bytes sent a second",
    "retransmits": "TCP retransmits a second",
    "drops": "Dropped packets a second",
}


@dataclass(frozen=True)
class Utilization:
    """Sample `i` covers the time up to `times[i]`, in seconds since 1970 on the host's clock."""

    times: list[float]
    columns: dict[str, list[float | None]]  # only those of COLUMNS that the host could give

    @classmethod
    def of(cls, evidence: Round) -> Utilization:
        rows = [json.loads(line) for line in evidence.text("watch.jsonl").splitlines(keepends=True) if "\n" in line]
        columns = {name: [row.get(name) for row in rows] for name in COLUMNS if any(name in row for row in rows)}
        return cls([row["t"] for row in rows], columns)
