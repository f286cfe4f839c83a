"""What the tenant's other processes are doing with the resource under test.

Our own jobs do not count, nor do the provider's other tenants, whose processes cannot be seen.
"""

from __future__ import annotations

import os
import re
import subprocess
import time
from typing import Any, Callable, NamedTuple

from . import counters
from .basics import list_folder, read_text
from .site import Site

# Shares for CPU and GPU, bytes a second for the rest. An idle model server may spin on a CPU or two.
BUSY_FROM = {"cpu": 0.6, "gpu": 0.1, "network": 2e6, "disk": 2e6}
GLANCE_SECONDS = 0.1
SECOND_LOOK_SECONDS = 1.0
SIGNS_OF_WORK = 5  # CPU ticks and wake-ups
# What a filesystem may add to our own load, from threads of the kernel's that no process is charged for.
OVERHEAD = 0.05
JOURNAL_FOR_A_WRITE = 128 << 10  # as each of our writes may make a file and flush it
LATE_METADATA = 16 << 20
_WRITE_IN_PLACE = ("ext", "xfs", "nfs")
_KERNEL_THREAD = 0x200000


class Use(NamedTuple):
    """One process's running counts. Those of storage include its ended children, and are 0 where it is `closed`."""

    ticks: int = 0
    read: int = 0
    written: int = 0
    write_calls: int = 0
    wakes: int = 0  # only where it is closed
    closed: bool = False  # it is another user's, so its use of storage cannot be read
    ours: bool = False


class Snapshot(NamedTuple):
    processes: dict[str, Use]
    volume: tuple[int, int] | None  # bytes read and written
    dirty: int


class Tally:
    """Use since it was made. With `alone`, all of our own load on `mount` is done by our own processes."""

    def __init__(self, mount: dict[str, Any] | None, alone: bool = True) -> None:
        self._mount = mount
        # Without the kernel's count of our own I/O, all of it would seem to be another's.
        self._alone = alone and bool(read_text("/proc/self/io"))
        self.restart()

    def restart(self) -> None:
        self._began = time.monotonic()
        self._before = self._snapshot()
        self._network = counters.network_counts()

    def rates(self) -> dict[str, float]:
        before, now, network = self._before, self._snapshot(), counters.network_counts()
        seconds = time.monotonic() - self._began
        others, own = _used(before, now, lambda pid, use: not use.ours), _used(before, now, _is_this_process)
        moved, ours = others.read + others.written, own.read + own.written
        if before.volume and now.volume:  # a process's own count does not say which volume
            moved = max(min(moved, sum(now.volume) - sum(before.volume) - ours), 0)
        if self._mount and self._alone:
            moved = max(moved, moved_by_other_users(before, now, self._mount))
        return {
            "cpu": others.ticks / os.sysconf("SC_CLK_TCK") / seconds / len(os.sched_getaffinity(0)),
            "disk": moved / seconds,
            "own_disk": ours / seconds,
            "network": max(network[way] - self._network[way] for way in ("received", "sent")) / seconds,
        }

    def _snapshot(self) -> Snapshot:
        return Snapshot(_processes(), counters.volume_bytes(self._mount), counters.dirty_bytes())


def moved_by_other_users(before: Snapshot, now: Snapshot, mount: dict[str, Any]) -> int:
    """The bytes that the volume counted and that our own load does not explain, such as those of a job run by Docker.

    It is 0 unless another user's process was at work here: in a container, the rest is the provider's other tenants'.
    """
    closed = _used(before, now, lambda pid, use: use.closed and not use.ours)
    hidden = "1" not in now.processes  # /proc is mounted with hidepid
    if not (before.volume and now.volume and (hidden or closed.ticks + closed.wakes >= SIGNS_OF_WORK)):
        return 0
    ours = _used(before, now, lambda pid, use: use.ours)
    read = now.volume[0] - before.volume[0] - ours.read * (1 + OVERHEAD)
    written = now.volume[1] - before.volume[1] - ours.written * (1 + OVERHEAD)
    written -= max(before.dirty - now.dirty, 0) + LATE_METADATA + JOURNAL_FOR_A_WRITE * ours.write_calls
    writes_once = mount["type"].startswith(_WRITE_IN_PLACE) and "data=journal" not in mount.get("super_options", ())
    if ours.written > LATE_METADATA and not writes_once:
        return 0  # copying on write, it both reads and writes for us, and by no known amount
    return int(max(read, 0) + max(written, 0))


def _is_this_process(pid: str, use: Use) -> bool:
    return pid == str(os.getpid())


def _used(before: Snapshot, now: Snapshot, chosen: Callable[[str, Use], bool]) -> Use:
    """What the chosen processes used in between, together."""
    pairs = [(before.processes.get(pid, Use()), use) for pid, use in now.processes.items() if chosen(pid, use)]
    ticks, read, written, write_calls, wakes = (sum(max(new[n] - old[n], 0) for old, new in pairs) for n in range(5))
    return Use(ticks, read, written, write_calls, wakes)


def look(site: Site, resources: list[str], mount: dict[str, Any] | None, thorough: bool) -> dict[str, float]:
    """The resources that are busy before we begin. Twice, since our own last job may still show."""
    busy: dict[str, float] = {}
    for seconds in (SECOND_LOOK_SECONDS if thorough else GLANCE_SECONDS, SECOND_LOOK_SECONDS):
        if not resources:
            break
        tally = Tally(mount)
        time.sleep(seconds)
        use = {**tally.rates(), "gpu": _busiest_gpu(site) if "gpu" in resources else 0}
        busy = {name: use[name] for name in resources if use[name] >= BUSY_FROM[name]}
        resources = list(busy)
    return busy


def _busiest_gpu(site: Site) -> float:
    gpus = counters.amd_gauges()
    if path := site.find("nvidia-smi"):
        try:
            done = subprocess.run([path, *counters.NVIDIA_QUERY], capture_output=True, timeout=20)
            gpus = counters.nvidia_gauges(done.stdout.decode(errors="replace"))
        except (OSError, subprocess.TimeoutExpired):
            pass
    return max((gpu.get("gpu", 0) for gpu in gpus.values()), default=0)


def _processes() -> dict[str, Use]:
    """Each process that is not the kernel's."""
    parents, ticks, ours = {}, {}, set()
    for pid in filter(str.isdigit, list_folder("/proc")):
        head, _, tail = read_text(f"/proc/{pid}/stat").rpartition(")")
        fields = tail.split()
        if len(fields) > 12 and not int(fields[6]) & _KERNEL_THREAD:
            parents[pid], ticks[pid] = fields[1], int(fields[11]) + int(fields[12])
            if "python" in head and str(__package__) in read_text(f"/proc/{pid}/cmdline"):
                ours.add(pid)

    def is_ours(pid: str) -> bool:
        for _ in range(64):
            if pid in ours or pid not in parents:
                break
            pid = parents[pid]
        return pid in ours

    return {pid: _use_of(pid, ticks[pid], is_ours(pid) or pid == str(os.getpid())) for pid in ticks}


def _use_of(pid: str, ticks: int, ours: bool) -> Use:
    if io := dict(re.findall(r"(\w+): (\d+)", read_text(f"/proc/{pid}/io"))):
        read, written, write_calls = (int(io.get(name, 0)) for name in ("read_bytes", "write_bytes", "syscw"))
        return Use(ticks, read, written, write_calls, ours=ours)
    status = dict(re.findall(r"^(\w+):\s+(\d+)", read_text(f"/proc/{pid}/status"), re.MULTILINE))
    # The sshd of our own login hides its counts too, but it runs as this user.
    closed = status.get("Uid", str(os.getuid())) != str(os.getuid())
    return Use(ticks, wakes=int(status.get("voluntary_ctxt_switches", 0)), closed=closed, ours=ours)
