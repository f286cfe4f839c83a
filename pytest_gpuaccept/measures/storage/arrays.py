"""What the devices under a filesystem add up to: their raw size, their RAID level and its health."""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

from ...evidence.record import Device, Mount
from ...language.text import listed
from ...language.units import SIZE, show
from ...reasons import Reason
from ...verdict.reading import Label, Part, Reading, Unknown
from .volumes import devices_of

_RAID_UNSEEN = Reason(
    "raid_unseen", t"RAID in a controller, a volume manager or a remote array cannot be seen; use `attestation`"
)
_MAY_SHARE_A_DRIVE = Reason(
    "members_may_share_drive",
    t"two members have one serial number or are files on one filesystem, so may be on one drive; use `attestation`",
)


def raw_size(mount: Mount) -> Part:
    sizes: dict[str, int] = {}
    given: dict[str, float] = defaultdict(float)
    for disk, share in (each for device in mount["devices"] for each in _disks(device)):
        sizes[disk["name"]] = disk["size"]
        given[disk["name"]] += share * disk["size"]
    if not sizes or not all(sizes.values()):
        kind = mount["type"]
        why = Reason("no_disks", t"no disks can be seen behind this {kind} filesystem; put the limit on `usable`")
        return Unknown(why)
    if (thin := mount.get("thin")) and list(sizes) == [thin["device"]]:
        return Reading.exact(thin["most"])
    whole = sum(sizes.values())
    raw = Reading.exact(
        sum(size if given[name] >= size - _labels(size) else given[name] for name, size in sizes.items())
    )
    if raw.value < whole:
        why = Reason(
            "part_of_disks",
            t"the filesystem has only part of disks of {show(whole, SIZE)}, and the rest may be another's; "
            t"put the limit on `usable`",
        )
        return replace(raw, high=whole, doubt=why)
    if len(sizes) == 1 and not next(iter(sizes)).startswith(("nvme", "loop", "vd", "xvd")):
        return raw.noting(Reason("raid_hides_disks", t"a hardware RAID controller, if there is one, hides its disks"))
    return raw


def _labels(size: int) -> float:
    """What partition tables, boot partitions and headers may take of a disk that still counts as whole."""
    return min(0.01 * size + (16 << 20), 0.04 * size)


def _disks(device: Device, share: float = 1.0) -> Iterator[tuple[Device, float]]:
    """Each working disk under a device, with the share of it that the device takes."""
    if _has_failed(device):
        return
    lower = device["under"]
    # Multipath shows one disk through several paths.
    if not lower or device.get("mapper_uuid", "").startswith("mpath-"):
        yield device, share
        return
    redundant = "raid_level" in device or any(re.search(r"_[rm]image_\d+$", _mapper_name(each)) for each in lower)
    if not redundant and (available := sum(each["size"] for each in lower)):
        share *= min(device["size"] / available, 1)
    for each in lower:
        yield from _disks(each, share)


def _mapper_name(device: Device) -> str:
    return device.get("mapper_name", "")


def _has_failed(device: Device) -> bool:
    # LVM puts a device that gives only errors in a lost disk's place.
    return "faulty" in device.get("raid_state", "") or bool(re.search(r"-missing_\d+_\d+$", _mapper_name(device)))


def why_degraded(mount: Mount) -> Reason | None:
    names = [
        device["name"]
        for device in devices_of(mount)
        if device.get("raid_missing", "0") != "0" or any(map(_has_failed, device["under"]))
    ]
    if not names:
        return None
    return Reason("array_degraded", t"the array {listed(names)} is degraded; have it repaired")


def raid_level(mount: Mount) -> Label:
    """A fault comes first in the label, so that no pattern for the level, such as `raid*`, matches it."""
    arrays = [device for device in devices_of(mount) if "raid_level" in device]
    if not arrays:
        return Label("none", _RAID_UNSEEN)
    level = "+".join(dict.fromkeys(array["raid_level"] for array in arrays))
    if degraded := why_degraded(mount):
        return Label(f"degraded {level}", note=degraded)
    if disk := _shared(arrays, "name"):
        return Label(f"same-drive {level}", note=Reason("members_on_one_drive", t"two members are on {disk}"))
    # A controller's namespaces, or one filesystem's files, may or may not lie on separate drives.
    redundant = [array for array in arrays if array["raid_level"] not in ("raid0", "linear")]
    if _shared(redundant, "serial") or _shared(redundant, "image_on"):
        return Label(level, _MAY_SHARE_A_DRIVE)
    return Label(level)


def _shared(arrays: list[Device], key: str) -> str | None:
    """A value of `key` that the disks of two members of one array have in common."""
    for array in arrays:
        seen: set[str] = set()
        for member in array["under"]:
            own = {str(value) for disk, _ in _disks(member) if (value := disk.get(key))}
            if member.get("raid_state", "").startswith(("spare", "journal")):
                continue
            if own & seen:
                return min(own & seen)
            seen |= own
    return None
