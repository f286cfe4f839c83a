"""Finds a model's files, and refuses a set that would load faster than the model does."""

from __future__ import annotations

import collections
import fnmatch
import os
import re
import stat
from typing import Any, Iterator, Sequence

from .. import mounts
from ..basics import Refusal

MOST_FILES = 100_000
SMALLEST_MODEL = 1 << 20
_NUMBERED = re.compile(r"(.*\D)(\d+)-of-(\d+)(\.\w+)")
_POINTER = b"version https://git-lfs"


def find_weights(mount: dict[str, Any], patterns: Sequence[str]) -> list[tuple[str, int]]:
    root = mount["path"]
    named = [
        (path, status)
        for path, status in _files_under(root)
        if path == root or any(fnmatch.fnmatchcase(os.path.relpath(path, root), pattern) for pattern in patterns)
    ]
    # Hugging Face's cache names each file twice. Some FUSE filesystems give every file the same inode number.
    links_last = sorted(named, key=lambda file: os.path.islink(file[0]))  # only they tell the format
    files = list({os.path.realpath(path): (path, status) for path, status in links_last}.values())
    for path, status in named:
        _check_not_pointer(path, status.st_size)
    if sum(status.st_size for _, status in files) < SMALLEST_MODEL:
        raise Refusal(
            "weights_too_small",
            "{root} holds less than 1 MiB of weights; check `path` and `files`, or state `size`",
            root=root,
        )
    if os.path.isdir(root):
        _check_complete([path for path, _ in named])
    for path in {status.st_dev: path for path, status in files}.values():
        if (other := mounts.describe(path))["device"] != mount["device"]:
            raise Refusal(
                "weights_other_volume",
                "{path} is on {mount}, not on the volume of {root}; name one volume's files",
                path=path,
                mount=other["mount_point"],
                root=root,
            )
    return sorted((path, status.st_size) for path, status in files if status.st_size)


def _files_under(root: str) -> Iterator[tuple[str, os.stat_result]]:
    """Regular files that are not hidden, through links, with no folder visited twice."""
    waiting, seen, count = [root], set(), 0
    while waiting:
        path = waiting.pop()
        status = os.stat(path)
        if stat.S_ISREG(status.st_mode):
            yield path, status
        elif stat.S_ISDIR(status.st_mode) and (real := os.path.realpath(path)) not in seen:
            seen.add(real)
            with os.scandir(path) as entries:
                for entry in entries:
                    if (count := count + 1) > MOST_FILES:
                        raise Refusal(
                            "weights_too_many",
                            "{root} holds more than the limit of {limit:,} files; name one model",
                            root=root,
                            limit=MOST_FILES,
                        )
                    if not (entry.name.startswith(".") or entry.name == "lost+found"):
                        waiting.append(entry.path)


def _check_not_pointer(path: str, size: int) -> None:
    if size < 1024:
        with open(path, "rb") as file:
            if file.read(len(_POINTER)) == _POINTER:
                raise Refusal(
                    "weights_lfs_pointer",
                    "{path} is a Git LFS pointer; run `git lfs pull`, or leave it out with `files`",
                    path=path,
                )


def _check_complete(paths: Sequence[str]) -> None:
    found = collections.Counter((m[1], int(m[3]), m[4]) for m in map(_NUMBERED.fullmatch, paths) if m)
    for (stem, expected, suffix), count in found.items():
        if count < expected:
            raise Refusal(
                "weights_incomplete",
                "only {count} of the {expected} files {stem}*{suffix} are there; finish the download",
                count=count,
                expected=expected,
                stem=stem,
                suffix=suffix,
            )
