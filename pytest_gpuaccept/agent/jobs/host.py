"""Records the CPUs and memory of the machine, and every limit that holds the tenant to less."""

from __future__ import annotations

import contextlib
import os
import re

from .. import cgroups
from ..basics import list_folder, read_text
from ..job import Job

MEMORY_BLOCKS = "/sys/devices/system/memory"


def run(job: Job) -> None:
    system = os.uname()
    job.facts.update(
        architecture=system.machine,
        kernel=system.release,
        os=_first(r'^PRETTY_NAME="?([^"\n]+)', read_text("/etc/os-release")),
        cpu_model=_cpu_model(job),
        machine_cpus=os.cpu_count(),
        allowed_cpus=_allowed_cpus(),
        machine_memory=1024 * int(_first(r"^MemTotal:\s*(\d+) kB", read_text("/proc/meminfo")) or 0),
        installed_memory=_installed_memory(),
        shared_memory=_shared_memory(),
        cgroups=cgroups.own_limits(),
    )


def _first(pattern: str, text: str) -> str:
    match = re.search(pattern, text, re.MULTILINE)
    return match[1].strip() if match else ""


def _cpu_model(job: Job) -> str:
    name = _first(r"^model name\s*:(.+)", read_text("/proc/cpuinfo"))
    if not name and job.site.find("lscpu"):  # on Arm, the kernel gives only part numbers
        name = _first(r"^\s*Model name:(.+)", job.run("lscpu", ["lscpu"], 20).stdout)
    return name


def _allowed_cpus() -> int:
    """A login may inherit a narrow affinity that the tenant is free to widen; only a cpuset holds."""
    inherited = os.sched_getaffinity(0)
    try:
        with contextlib.suppress(OSError):
            os.sched_setaffinity(0, range(max(os.sysconf("SC_NPROCESSORS_CONF"), max(inherited) + 1)))
        return len(os.sched_getaffinity(0))
    finally:
        with contextlib.suppress(OSError):
            os.sched_setaffinity(0, inherited)


def _installed_memory() -> int:
    """Before the kernel takes its own share; 0 where it does not say."""
    blocks = [name for name in list_folder(MEMORY_BLOCKS) if re.fullmatch(r"memory\d+", name)]
    online = sum(read_text(f"{MEMORY_BLOCKS}/{name}/online") == "1" for name in blocks)
    return online * int(read_text(f"{MEMORY_BLOCKS}/block_size_bytes") or "0", 16)


def _shared_memory() -> int | None:
    try:
        space = os.statvfs("/dev/shm")
    except OSError:
        return None
    return space.f_blocks * space.f_frsize
