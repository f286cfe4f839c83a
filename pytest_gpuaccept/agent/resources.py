"""What tells the reader of the evidence whether a cache or the CPU set the pace."""

from __future__ import annotations

import math
import os
from typing import Any

from . import cgroups
from .basics import read_text


def usable_cpus() -> float:
    quota = cgroups.own_limits()["cpu"]
    return float(min(len(os.sched_getaffinity(0)), quota or math.inf))


def host_facts() -> dict[str, Any]:
    return {
        "cpus": usable_cpus(),
        "memory": os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"),
        "counts_device_bytes": bool(read_text("/proc/self/io")),
    }
