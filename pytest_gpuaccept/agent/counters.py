"""The kernel's running counts of CPU, disk and network use, and the GPUs' gauges."""

from __future__ import annotations

import glob
import os
import re
from typing import Any

from .basics import list_folder, read_text

NVIDIA_QUERY = ["--query-gpu=index,utilization.gpu,memory.used,power.draw", "--format=csv,noheader,nounits"]


def cpu_ticks() -> tuple[int, int]:
    """Busy and all, over the CPUs that the tenant may use."""
    allowed, busy, total = {f"cpu{number}" for number in os.sched_getaffinity(0)}, 0, 0
    for line in read_text("/proc/stat").split("\n"):
        name, *fields = line.split() or [""]
        if name in allowed:
            ticks = [int(field) for field in fields[:8]]
            total += sum(ticks)
            busy += sum(ticks) - ticks[3] - ticks[4]
    return busy, total


def disks_of(mount: dict[str, Any] | None) -> list[str]:
    """The device under a mount; with none, every real disk."""
    if mount is not None:
        return [device["name"] for device in mount["devices"]]
    return [name for name in list_folder("/sys/block") if os.path.exists(f"/sys/block/{name}/device")]


def lowest_disks(devices: list[dict[str, Any]]) -> list[str]:
    """The disks at the bottom of a mount's devices, where requests queue."""
    return sorted({name for device in devices for name in lowest_disks(device["under"]) or [device["name"]]})


def volume_bytes(mount: dict[str, Any] | None) -> tuple[int, int] | None:
    """What anybody on this host has read from the volume and written to it; None where nothing counts that.

    A device is counted at the top, where RAID has not yet multiplied the writes.
    """
    if disks := disks_of(mount):
        counts = disk_counts(disks)
        return counts["read"], counts["written"]
    return nfs_bytes(read_text("/proc/self/mountstats"), mount["mount_point"]) if mount else None


def nfs_bytes(mountstats: str, mount_point: str) -> tuple[int, int] | None:
    """The bytes that an NFS mount has read from its server, and written to it."""
    for section in reversed(("\n" + mountstats).split("\ndevice ")):
        counts = re.search(r"^\s*bytes:\s*(?:\d+ ){4}(\d+) (\d+)", section, re.MULTILINE)
        if counts and f" mounted on {mount_point} with fstype nfs" in section.replace("\\040", " "):
            return int(counts[1]), int(counts[2])
    return None


def dirty_bytes() -> int:
    """Written already, as processes count it, but yet to reach a device."""
    sizes = re.findall(r"^(?:Dirty|Writeback): +(\d+) kB", read_text("/proc/meminfo"), re.MULTILINE)
    return 1024 * sum(map(int, sizes))


def disk_counts(disks: list[str]) -> dict[str, int]:
    counts = dict.fromkeys(("read", "written", "requests", "request_ms", "queue_ms"), 0)
    for disk in disks:
        fields = [int(field) for field in read_text(f"/sys/class/block/{disk}/stat").split()]
        if len(fields) >= 11:
            counts["read"] += fields[2] * 512
            counts["written"] += fields[6] * 512
            counts["requests"] += fields[0] + fields[4]
            counts["request_ms"] += fields[3] + fields[7]
            counts["queue_ms"] += fields[10]
    return counts


def network_counts() -> dict[str, int]:
    counts = dict.fromkeys(("received", "sent", "drops", "retransmits"), 0)
    for line in read_text("/proc/net/dev").split("\n")[2:]:
        name, _, rest = line.partition(":")
        fields = [int(field) for field in rest.split()]
        # A bond's or a bridge's traffic is also its members'.
        if name.strip() != "lo" and len(fields) >= 12 and not os.path.exists(f"/sys/class/net/{name.strip()}/master"):
            counts["received"] += fields[0]
            counts["sent"] += fields[8]
            counts["drops"] += fields[3] + fields[11]
    tcp = [line.split() for line in read_text("/proc/net/snmp").split("\n") if line.startswith("Tcp:")]
    if len(tcp) == 2 and "RetransSegs" in tcp[0]:
        counts["retransmits"] = int(tcp[1][tcp[0].index("RetransSegs")])
    return counts


class Traffic:
    """What the disks, by default all, and the network have done since it was made."""

    def __init__(self, disks: list[str] | None = None) -> None:
        self._disks = disks_of(None) if disks is None else disks
        self._before = self._counts()

    def since(self) -> dict[str, int]:
        return {name: count - self._before[name] for name, count in self._counts().items()}

    def _counts(self) -> dict[str, int]:
        return {**disk_counts(self._disks), **network_counts()}


def nvidia_gauges(text: str) -> dict[str, dict[str, float]]:
    """The latest line of each GPU. A field that is not a number is left out."""
    gpus = {}
    for line in text.split("\n"):
        index, *fields = (field.strip() for field in line.split(","))
        if index.isdigit() and len(fields) == 3:
            scales = zip(("gpu", "gpu_memory", "gpu_power"), fields, (0.01, 1 << 20, 1))
            gpus[index] = {name: float(field) * scale for name, field, scale in scales if _is_number(field)}
    return gpus


def amd_gauges() -> dict[str, dict[str, float]]:
    gpus = {}
    for path in glob.glob("/sys/class/drm/card*/device/gpu_busy_percent"):
        device = os.path.dirname(path)
        power = next(iter(glob.glob(device + "/hwmon/*/power1_[ai][vn]*")), "")
        files = {"gpu": (path, 0.01), "gpu_memory": (device + "/mem_info_vram_used", 1), "gpu_power": (power, 1e-6)}
        texts = {name: (read_text(file), scale) for name, (file, scale) in files.items()}
        gpus[device] = {name: float(text) * scale for name, (text, scale) in texts.items() if _is_number(text)}
    return gpus


def _is_number(text: str) -> bool:
    return bool(re.fullmatch(r"[0-9]+(\.[0-9]+)?", text))
