"""Receives a folder of tools from the controller, for a host that cannot install them."""

from __future__ import annotations

import hashlib
import os
import tarfile

from .basics import Refusal
from .spool import remove_tree


def receive(folder: str, offset: int, piece: bytes) -> None:
    with open(folder + ".tar", "ab" if offset else "wb") as archive:
        archive.write(piece)


def unpack(folder: str, sha256: str) -> None:
    if os.statvfs(os.path.dirname(folder)).f_flag & os.ST_NOEXEC:
        raise Refusal(
            "workdir_noexec",
            "programs cannot run from {folder}; set `workdir` in the hosts file",
            folder=os.path.dirname(folder),
        )
    digest = hashlib.sha256()
    with open(folder + ".tar", "rb") as file:
        for piece in iter(lambda: file.read(1 << 20), b""):
            digest.update(piece)
    if digest.hexdigest() != sha256:
        raise Refusal("tools_changed", "the tools folder changed on its way to the host")
    remove_tree(folder + ".part")
    with tarfile.open(folder + ".tar") as archive:
        archive.extractall(folder + ".part")
    os.remove(folder + ".tar")
    os.rename(folder + ".part", folder)
