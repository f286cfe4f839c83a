"""What is behind a path: its mount, its space and its block devices."""

from __future__ import annotations

import contextlib
import os
import re
from typing import Any, Iterator, Mapping

from . import devices, patience, thin
from .basics import Refusal, read_text
from .site import Site

MEMORY_FILESYSTEMS = ("tmpfs", "ramfs", "devtmpfs", "hugetlbfs", "rootfs")
NETWORK_FILESYSTEMS = (
    "nfs", "cifs", "smb", "ceph", "lustre", "gpfs", "beegfs", "wekafs", "glusterfs", "panfs", "pvfs", "afs", "daos",
    "fuse.", "9p", "virtiofs", "gfs2", "ocfs2",
)  # fmt: skip
FSTAB = "/etc/fstab"
# Those that may hold a secret, and an overlay's long list of layers.
_OMITTED_OPTION = re.compile(r"[^=]*(pass|secret|key|token|cred|auth|lowerdir)[^=]*=", re.IGNORECASE)


def ask(site: Site, args: dict[str, Any]) -> dict[str, Any]:
    return describe(args["path"])


def describe(path: str) -> dict[str, Any]:
    """The `Mount` of evidence/record.py."""
    return patience.within(path, lambda: _describe(path))


def check_mounted(mount: dict[str, Any], elsewhere: dict[str, Any] | None) -> None:
    """Refuse a folder that stands where a volume should be. `elsewhere` names a host that has one there."""
    if mount["unmounted"] or mount["type"] == "autofs":
        raise Refusal(
            "volume_missing",
            "the volume is missing: the host is set up to mount one at {point}, and has not; have it mounted",
            point=mount["unmounted"] or mount["mount_point"],
        )
    if elsewhere and stands_in_for(mount, elsewhere["mount_point"]):
        raise Refusal(
            "volume_missing_here",
            "the volume is missing: {path} is only a folder here, where {host} has a volume at {point}; "
            "have it mounted, or state `mount_point: /*` if either will do",
            path=mount["path"],
            host=elsewhere["host"],
            point=elsewhere["mount_point"],
        )


def stands_in_for(mount: Mapping[str, Any], point: str) -> bool:
    """Whether the path is a plain folder of the root disk or of an outer volume, where another host mounts `point`."""
    own = mount["mount_point"]
    return len(own) < len(point) and (own == "/" or _is_under(mount["path"], point))


def _describe(path: str) -> dict[str, Any]:
    named = os.path.abspath(os.path.expanduser(path))
    real = os.path.realpath(os.path.expanduser(path))
    try:
        handle = _open(real)
    except OSError as error:
        raise Refusal(
            "path_unusable",
            "{path}: {said}; check `path`, and that the volume is mounted",
            path=path,
            said=error.strerror,
        ) from None
    try:
        space = os.fstatvfs(handle)
        mount = _mount_of(real, read_text(f"/proc/self/fdinfo/{handle}"))
    finally:
        os.close(handle)
    below = devices.under(mount)
    mount.update(
        path=real,
        network=mount["type"].startswith(NETWORK_FILESYSTEMS) or mount["type"] == "fuse",
        memory=mount["type"] in MEMORY_FILESYSTEMS or any(map(devices.in_memory, below)),
        size=space.f_blocks * space.f_frsize,
        used=_used(space),
        available=space.f_bavail * space.f_frsize,
        inodes=space.f_files,
        free_inodes=space.f_favail,
        devices=below,
        unmounted=_unmounted(named, real, mount["mount_point"]),
    )
    mount["thin"] = thin.Survey(mount, _describe, _used_on).result() or _thin_under_overlay(mount)
    if mount["network"]:
        mount["stamp"] = _stamp(real)
    return mount


def _open(path: str) -> int:
    try:
        return os.open(path, os.O_PATH | os.O_DIRECTORY)  # O_PATH alone does not set off an automount
    except NotADirectoryError:
        return os.open(path, os.O_PATH)


def _used(space: os.statvfs_result) -> int:
    return (space.f_blocks - space.f_bfree) * space.f_frsize


def _used_on(device: str) -> int | None:
    for _, mount in _mounts():
        with contextlib.suppress(OSError):
            if mount["device"] == device == devices.number(os.stat(mount["mount_point"]).st_dev):
                return _used(os.statvfs(mount["mount_point"]))
    return None


def _thin_under_overlay(mount: dict[str, Any]) -> dict[str, Any] | None:
    for option in mount["super_options"]:
        key, _, folder = option.partition("=")
        if key == "upperdir" and os.path.isabs(folder) and not _is_under(folder, mount["mount_point"]):
            with contextlib.suppress(Refusal):
                found: dict[str, Any] | None = _describe(folder)["thin"]
                return found
    return None


def _stamp(path: str) -> str:
    try:
        handle = os.open(path, os.O_RDONLY | os.O_DIRECTORY)  # NFS renews its cached attributes on an open
    except OSError:
        return ""
    try:
        status = os.fstat(handle)
    finally:
        os.close(handle)
    return f"{status.st_ino} {status.st_ctime_ns}"


def _is_under(path: str, folder: str) -> bool:
    return (path + "/").startswith(folder.rstrip("/") + "/")


def _unmounted(named: str, real: str, mount_point: str) -> str | None:
    """A mount point that fstab lists between the path and the mount that it is in fact on."""
    for line in read_text(FSTAB).split("\n"):
        fields = line.split()
        if len(fields) < 3 or fields[0].startswith("#") or not fields[1].startswith("/"):
            continue
        point = os.path.normpath(_unescaped(fields[1]))
        if _is_under(named, point):  # others are not looked at, as their servers may be dead
            point = os.path.realpath(point)
        if _is_under(real, point) and len(point) > len(mount_point):
            return point
    return None


def _mounts() -> Iterator[tuple[str, dict[str, Any]]]:
    """Each mount, with its id."""
    for line in read_text("/proc/self/mountinfo").split("\n"):
        ours, _, theirs = line.partition(" - ")
        fields, filesystem = ours.split(" "), theirs.split(" ")
        if len(fields) < 6 or len(filesystem) < 2:
            continue
        options, super_options = _options(fields[5]), _options(filesystem[-1])
        mount = {
            "mount_point": _unescaped(fields[4]),
            "mount_root": _unescaped(fields[3]),
            "type": filesystem[0],
            "source": _without_password(_unescaped(filesystem[1])),
            "device": fields[2],
            "read_only": "ro" in options or "ro" in super_options,
            "quota": bool(re.search(r"\b(usr|grp|prj|[ugp])?j?quota\b", filesystem[-1])),
            "options": options,
            "super_options": super_options,
        }
        yield fields[0], mount


def _options(text: str) -> list[str]:
    return [_without_password(_unescaped(each)) for each in text.split(",") if not _OMITTED_OPTION.match(each)]


def _without_password(text: str) -> str:
    return re.sub(r"//[^/@]*@", "//", text)


def _mount_of(real: str, fdinfo: str) -> dict[str, Any]:
    mount_id = re.search(r"mnt_id:\s*(\d+)", fdinfo)
    best: dict[str, Any] | None = None
    for number, mount in _mounts():
        if mount_id and number == mount_id[1]:
            return mount
        point = mount["mount_point"]
        if _is_under(real, point) and (not best or len(point) >= len(best["mount_point"])):
            best = mount
    if best is None:
        raise Refusal("mount_not_listed", "the mount behind {path} is not in /proc/self/mountinfo", path=real)
    return best


def _unescaped(field: str) -> str:
    return re.sub(r"\\([0-7]{3})", lambda match: chr(int(match[1], 8)), field)
