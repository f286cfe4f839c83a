"""What the recorded mount behind a path says about a reading."""

from collections.abc import Iterator

from ...evidence.record import Device, Mount
from ...reasons import Reason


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
