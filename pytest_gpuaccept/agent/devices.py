"""The block devices under a filesystem, as sysfs shows them to any user."""

from __future__ import annotations

import os
import re
import stat
from typing import Any, Iterator

from .basics import list_folder, read_text

SYS = "/sys"
_DETAILS = {
    "raid_level": "md/level", "raid_missing": "md/degraded", "mapper_name": "dm/name", "mapper_uuid": "dm/uuid",
    "loop_direct": "loop/dio", "model": "device/model", "serial": "device/serial", "partition": "partition",
    "write_cache": "queue/write_cache",
}  # fmt: skip


def folder_of(name: str) -> str:
    return f"{SYS}/class/block/{name}"


def size_of(folder: str) -> int:
    return 512 * int(read_text(folder + "/size") or 0)


def number(device: int) -> str:
    return f"{os.major(device)}:{os.minor(device)}"


def under(mount: dict[str, Any]) -> list[dict[str, Any]]:
    """The tree of devices under the filesystem; empty where there is none to see."""
    folder = f"{SYS}/dev/block/{mount['device']}"
    if not os.path.isdir(folder) and mount["source"].startswith("/dev/"):
        folder = folder_of(os.path.basename(os.path.realpath(mount["source"])))
    return [_device(folder, 0)] if os.path.isdir(folder) else []


def _device(link: str, depth: int, state: str = "") -> dict[str, Any]:
    folder = os.path.realpath(link)
    name = os.path.basename(folder)
    found = {key: read_text(f"{folder}/{file}") for key, file in _DETAILS.items()}
    found["raid_state"] = state
    lower = [f"{folder}/slaves/{each}" for each in list_folder(folder + "/slaves")]
    if found["partition"]:
        lower = [os.path.dirname(folder)]
    for path, status in _opened_by(folder):
        if stat.S_ISREG(status.st_mode):
            found.update(image=path, image_on=number(status.st_dev))
        else:
            lower = [f"{SYS}/dev/block/{number(status.st_rdev)}"]
    states = {each: read_text(f"{folder}/md/dev-{os.path.basename(each)}/state") for each in lower}
    return {
        "name": name,
        "size": size_of(folder),
        **{key: value for key, value in found.items() if value},
        "under": [_device(each, depth + 1, states[each]) for each in lower] if depth < 12 else [],
    }


def _opened_by(folder: str) -> Iterator[tuple[str, os.stat_result]]:
    """The file or device behind a loop device or qemu-nbd, if this user can see it."""
    paths = [read_text(folder + "/loop/backing_file")]
    if server := read_text(folder + "/pid"):
        program, *words = read_text(f"/proc/{server}/cmdline").split("\0")
        paths = [word for word in words if not word.startswith("/dev/nbd")] if program.endswith("qemu-nbd") else []
    for path in filter(os.path.isabs, paths):
        try:
            status = os.stat(path)
        except OSError:
            continue
        if stat.S_ISREG(status.st_mode) or stat.S_ISBLK(status.st_mode):
            yield path, status
            return


def in_memory(device: dict[str, Any]) -> bool:
    return bool(re.fullmatch(r"z?ram\d+", device["name"])) or any(map(in_memory, device["under"]))
