"""The only place where the agent writes on a tenant's volume, and the only thing that it removes there."""

from __future__ import annotations

import contextlib
import itertools
import os
import re
import shutil
import time
from typing import Any

from . import patience
from .basics import Refusal

_NAME = re.compile(r"\.gpuaccept-(\d+)-[0-9a-f]{16}")
CLOCK_SKEW_SECONDS = 86400  # other hosts may share the volume
MOST_ENTRIES_SEARCHED = 20_000


def new_name(parent: str, lifetime: float) -> str:
    """The name holds the time after which the folder is certainly abandoned."""
    return os.path.join(parent, f".gpuaccept-{int(time.time() + lifetime)}-{os.urandom(8).hex()}")


def reserve(mount: dict[str, Any]) -> int:
    """Space that is always left for the tenant."""
    return int(min(mount["size"] // 20, 10 << 30))


def room(mount: dict[str, Any]) -> int:
    """How much a load may write."""
    free = mount["available"] - reserve(mount)
    return int(min(free, mount["thin"]["room"]) if mount["thin"] else free)


def check_space(mount: dict[str, Any], needed: int) -> None:
    if needed and mount["size"] and needed > mount["available"] - reserve(mount):
        raise Refusal(
            "too_little_space",
            "{path} has {free:,.2f} GB free, and the test needs {needed:,.2f} GB while leaving {reserve:,.2f} GB for "
            "the tenant; free some space or test with less",
            path=mount["path"],
            free=mount["available"] / 1e9,
            needed=needed / 1e9,
            reserve=reserve(mount) / 1e9,
        )
    if mount["thin"] and needed > mount["thin"]["room"]:
        raise Refusal(
            "thin_space_unknown",
            "{path} is on a thin volume ({device}), and the test needs {needed:,.2f} GB where only {room:,.2f} GB is "
            "known to be free behind it; test with less, or have the volume trimmed or its pool enlarged",
            path=mount["path"],
            device=mount["thin"]["device"],
            needed=needed / 1e9,
            room=mount["thin"]["room"] / 1e9,
        )


def check_size_is_known(mount: dict[str, Any]) -> None:
    """For a load that sizes itself by the free space."""
    if mount["network"] or mount["quota"]:
        raise Refusal(
            "free_space_unknown",
            "{path} may show its pool's free space, and not your quota's; state `working_set`",
            path=mount["path"],
        )


def create(folder: str) -> None:
    try:
        os.mkdir(folder, 0o700)
    except OSError as error:
        parent = os.path.dirname(folder)
        raise Refusal(
            "path_unwritable",
            "cannot write in {path}: {said}; `path` must be a folder of the tenant's",
            path=parent,
            said=error.strerror,
        ) from None


def is_gone(folder: str) -> bool:
    """Whether it was removed. A broken volume gives another error, and may show it again once it is mended."""
    try:
        patience.within(os.path.dirname(folder), lambda: os.lstat(folder))
    except (OSError, Refusal) as error:
        return isinstance(error, FileNotFoundError)
    return False


def remove(folder: str) -> None:
    if _NAME.fullmatch(os.path.basename(folder)) and _answers(os.path.dirname(folder)) and not os.path.islink(folder):
        shutil.rmtree(folder, ignore_errors=True)


def _answers(path: str) -> bool:
    try:
        patience.within(path, lambda: os.statvfs(path))  # no client answers this from its cache
    except (OSError, Refusal) as error:
        return isinstance(error, OSError)
    return True


def remove_abandoned(parent: str) -> None:
    """Remove expired scratch folders. A rebuilt host has lost its list of them, but the volume still holds them."""
    with contextlib.suppress(OSError), os.scandir(parent) as entries:
        for entry in itertools.islice(entries, MOST_ENTRIES_SEARCHED):
            match = _NAME.fullmatch(entry.name)
            expired = match and int(match[1]) + CLOCK_SKEW_SECONDS < time.time()
            if expired and entry.stat(follow_symlinks=False).st_uid == os.getuid():
                remove(entry.path)
