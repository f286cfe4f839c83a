"""What is behind a path: its mount, its space and its block devices."""

from __future__ import annotations

import os
import re
from typing import Any

from .basics import Refusal, list_folder, read_text
from .site import Site

MEMORY_FILESYSTEMS = ("tmpfs", "ramfs", "devtmpfs", "hugetlbfs", "rootfs")
NETWORK_FILESYSTEMS = (
    "nfs", "cifs", "smb", "ceph", "lustre", "gpfs", "beegfs", "wekafs", "glusterfs", "panfs", "pvfs", "afs", "daos",
    "fuse.", "9p", "virtiofs", "gfs2", "ocfs2",
)  # fmt: skip
# No other option is recorded, since one may hold a secret.
_CACHE_OPTION = re.compile(r"(?<=,)(?:volatile|nobarrier|nostrictsync|fsc|(?:barrier|fsync|fsync_mode|cache)=\w+)\b")


def ask(site: Site, args: dict[str, Any]) -> dict[str, Any]:
    return describe(args["path"])


def describe(path: str) -> dict[str, Any]:
    real = os.path.realpath(os.path.expanduser(path))
    try:
        handle = os.open(real, os.O_PATH)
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
    devices = _devices(mount)
    return {
        **mount,
        "path": real,
        "network": mount["type"].startswith(NETWORK_FILESYSTEMS) or mount["type"] == "fuse",
        "memory": mount["type"] in MEMORY_FILESYSTEMS or any(_in_memory(device) for device in devices),
        "size": space.f_blocks * space.f_frsize,
        "used": (space.f_blocks - space.f_bfree) * space.f_frsize,
        "available": space.f_bavail * space.f_frsize,
        "inodes": space.f_files,
        "free_inodes": space.f_favail,
        "devices": devices,
    }


def _mount_of(real: str, fdinfo: str) -> dict[str, Any]:
    mount_id = re.search(r"mnt_id:\s*(\d+)", fdinfo)
    best: dict[str, Any] | None = None
    for line in read_text("/proc/self/mountinfo").split("\n"):
        ours, _, theirs = line.partition(" - ")
        fields, filesystem = ours.split(" "), theirs.split(" ")
        if len(fields) < 6 or len(filesystem) < 2:
            continue
        mount = {
            "mount_point": _unescaped(fields[4]),
            "mount_root": _unescaped(fields[3]),
            "type": filesystem[0],
            "source": re.sub(r"//[^/@]*@", "//", _unescaped(filesystem[1])),  # a URL may hold a password
            "device": fields[2],
            "read_only": "ro" in fields[5].split(",") or "ro" in filesystem[-1].split(","),
            "quota": bool(re.search(r"\b(usr|grp|prj|[ugp])?j?quota\b", filesystem[-1])),
            "options": _CACHE_OPTION.findall(filesystem[-1]),
        }
        if mount_id and fields[0] == mount_id[1]:
            return mount
        point = _unescaped(fields[4])
        if (real + "/").startswith(point.rstrip("/") + "/") and (not best or len(point) >= len(best["mount_point"])):
            best = mount
    if best is None:
        raise Refusal("mount_not_listed", "the mount behind {path} is not in /proc/self/mountinfo", path=real)
    return best


def _unescaped(field: str) -> str:
    return re.sub(r"\\([0-7]{3})", lambda match: chr(int(match[1], 8)), field)


def _devices(mount: dict[str, Any]) -> list[dict[str, Any]]:
    """The tree of block devices under the filesystem; empty where there is none to see."""
    folder = f"/sys/dev/block/{mount['device']}"
    if not os.path.isdir(folder) and mount["source"].startswith("/dev/"):
        folder = "/sys/class/block/" + os.path.basename(os.path.realpath(mount["source"]))
    return [_device(os.path.realpath(folder), 0)] if os.path.isdir(folder) else []


def _device(folder: str, depth: int) -> dict[str, Any]:
    if os.path.exists(folder + "/partition"):
        under = [os.path.dirname(folder)]
    else:
        under = [os.path.realpath(f"{folder}/slaves/{name}") for name in list_folder(folder + "/slaves")]
    details = {
        "raid_level": "md/level", "raid_missing": "md/degraded", "mapper_name": "dm/name", "mapper_uuid": "dm/uuid",
        "loop_direct": "loop/dio", "model": "device/model", "serial": "device/serial",
        "write_cache": "queue/write_cache",
    }  # fmt: skip
    found = {key: read_text(f"{folder}/{name}") for key, name in details.items()}
    return {
        "name": os.path.basename(folder),
        "size": 512 * int(read_text(folder + "/size") or 0),
        **{key: value for key, value in found.items() if value},
        "under": [_device(each, depth + 1) for each in under] if depth < 8 else [],
    }


def _in_memory(device: dict[str, Any]) -> bool:
    return bool(re.fullmatch(r"z?ram\d+", device["name"])) or any(map(_in_memory, device["under"]))
