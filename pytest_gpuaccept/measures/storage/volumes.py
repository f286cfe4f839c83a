"""What the recorded mount behind a path says about a reading."""

from collections.abc import Iterator

from ...evidence.record import Device, Mount
from ...reasons import Reason

_POOLED_TYPES = ("overlay", "zfs", "btrfs", "aufs")


def devices_of(mount: Mount) -> Iterator[Device]:
    """Every layer under the filesystem, from the top."""
    layer = mount["devices"]
    while layer:
        yield from layer
        layer = [lower for device in layer for lower in device["under"]]


def root_disk_note(mount: Mount) -> Reason | None:
    """A note where the path lies on the root disk, as /data does when its volume is not mounted."""
    if mount["mount_point"] != "/" or mount["path"] == "/":
        return None
    return Reason("on_root_disk", t"{mount['path']} is a folder on the root filesystem, not a mount of its own")


def hidden_cache(mount: Mount, working_set: float, memory: float) -> Reason | None:
    """Why direct or cold reads of this volume may still have come from the host's memory; None if they cannot."""
    if working_set >= 2 * memory:
        return None
    remedy = Reason("larger_working_set", t"a working set of twice the host's memory would settle it")
    if mount["type"] == "zfs":
        return Reason("zfs_cache", t"ZFS may serve direct I/O from its own cache; {remedy}")
    if mount["type"].startswith("fuse"):
        return Reason("fuse_cache", t"the program behind a FUSE mount may keep a cache on this host; {remedy}")
    if any(device.get("loop_direct") == "0" for device in devices_of(mount)):
        return Reason("loop_cache", t"the volume is a loop device over a cached file; {remedy}")
    return None


def why_pooled(mount: Mount) -> Reason | None:
    if mount["network"] or mount["type"] in _POOLED_TYPES or not mount["devices"]:
        return Reason("pool_size", t"{mount['type']} reports the size of its pool, not of the tenant's share")
    if mount["mount_root"] != "/":
        return Reason("shared_filesystem", t"the path is one folder of a larger filesystem, which others may share")
    if mount["quota"]:
        return Reason("under_quota", t"a quota may allow less than the filesystem's size")
    if any(device.get("mapper_name", "").endswith(("-tpool", "-pool", "_tdata")) for device in devices_of(mount)):
        return Reason("thin_volume", t"the volume is thinly provisioned")
    return None
