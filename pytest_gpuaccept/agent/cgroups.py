"""The CPU and memory limits of this process's control groups, in both versions."""

from __future__ import annotations

import os
import re
from typing import Any

from .basics import read_text


def own_limits() -> dict[str, Any]:
    return limits(read_text("/proc/self/cgroup"), read_text("/proc/self/mountinfo"))


def limits(membership: str, mountinfo: str) -> dict[str, Any]:
    """The lowest limit on the way to the root; None where there is none. `hidden` names those that cannot be seen."""
    folders = {controller: _folders(controller, membership, mountinfo) for controller in ("cpu", "memory")}
    return {
        "cpu": min((cpus for folder in folders["cpu"] or () for cpus in _cpu_limits(folder)), default=None),
        "memory": min((size for folder in folders["memory"] or () for size in _memory_limits(folder)), default=None),
        "hidden": [controller for controller, found in folders.items() if found is None],
    }


def _folders(controller: str, membership: str, mountinfo: str) -> list[str] | None:
    groups = [line.split(":", 2) for line in membership.splitlines() if line.count(":") >= 2]
    first_version = [path for _, names, path in groups if controller in names.split(",")]
    paths = first_version or [path for _, names, path in groups if not names]
    if not paths:
        return []
    for line in mountinfo.splitlines():
        ours, _, theirs = line.partition(" - ")
        kind, options = theirs.split(" ")[0], theirs.split(" ")[-1].split(",")
        if (kind == "cgroup" and controller in options) if first_version else kind == "cgroup2":
            # systemd's names hold backslashes, which mountinfo escapes.
            root, point = (field.replace("\\134", "\\").replace("\\040", " ") for field in ours.split(" ")[3:5])
            steps = [step for step in os.path.relpath(paths[0], root).split("/") if step != "."]
            folders = [os.path.join(point, *steps[:depth]) for depth in range(len(steps) + 1)]
            if ".." not in steps and os.path.exists(folders[-1] + "/cgroup.procs"):
                return folders
    return None


def _cpu_limits(folder: str) -> list[float]:
    first_version = f"{read_text(folder + '/cpu.cfs_quota_us')} {read_text(folder + '/cpu.cfs_period_us')}"
    quota = re.fullmatch(r"(\d+) ([1-9]\d*)", read_text(folder + "/cpu.max") or first_version)
    return [int(quota[1]) / int(quota[2])] if quota else []


def _memory_limits(folder: str) -> list[int]:
    # Above memory.high a process is stalled until it shrinks, so that memory is not there to be used either.
    texts = [read_text(f"{folder}/memory.{name}") for name in ("max", "high", "limit_in_bytes")]
    texts += re.findall(r"^hierarchical_memory_limit (\d+)", read_text(folder + "/memory.stat"), re.MULTILINE)
    return [int(text) for text in texts if text.isdigit() and int(text) < 1 << 62]
