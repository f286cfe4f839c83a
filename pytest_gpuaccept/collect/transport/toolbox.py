"""A folder of tools on the controller, packed once for all the hosts that get it."""

import fnmatch
import hashlib
import os
import tarfile
import tempfile
from collections.abc import Iterator
from pathlib import Path

from ...errors import HostError
from ...language.text import one_line

LARGEST_FOLDER = 2 << 30
PIECE_BYTES = 1 << 20
# Parts of a conda environment that no program needs in order to run.
_LEFT_OUT = ("conda-meta", "include", "man", "share/man", "share/doc", "share/info", "*.a")


class Toolbox:
    def __init__(self, folder: Path) -> None:
        self.files: dict[str, str] = {}  # the SHA-256 of each
        self._folder = folder.resolve()
        self._size = 0
        self._archive = tempfile.TemporaryFile()  # noqa: SIM115  # lives as long as the run
        try:
            with tarfile.open(fileobj=self._archive, mode="w") as archive:
                archive.add(self._folder, ".", filter=self._admit)
        except OSError as error:
            raise HostError("tools_not_packed", t"the tools folder cannot be packed: {one_line(str(error))}") from None
        self._archive.seek(0)
        self.sha256 = hashlib.file_digest(self._archive, "sha256").hexdigest()

    def pieces(self) -> Iterator[tuple[int, bytes]]:
        offset = 0
        while piece := os.pread(self._archive.fileno(), PIECE_BYTES, offset):
            yield offset, piece
            offset += len(piece)

    def close(self) -> None:
        self._archive.close()

    def _admit(self, member: tarfile.TarInfo) -> tarfile.TarInfo | None:
        name = os.path.normpath(member.name)
        path = self._folder / name
        if member.isdev() or any(fnmatch.fnmatchcase(name, pattern) for pattern in _LEFT_OUT):
            return None
        if member.issym():
            if not path.resolve().is_relative_to(self._folder):
                raise HostError(
                    "tools_link_outside", t"{path} links to outside the tools folder; put a copy there instead"
                )
            member.linkname = os.path.relpath(path.resolve(), path.parent)
        elif not member.isdir():
            self._size += member.size
            if self._size > LARGEST_FOLDER:
                raise HostError(
                    "tools_too_large",
                    t"the tools folder {self._folder} is over the limit of {LARGEST_FOLDER >> 30} GiB",
                )
            with path.open("rb") as file:
                self.files[name] = hashlib.file_digest(file, "sha256").hexdigest()
        member.uid = member.gid = 0
        member.uname = member.gname = ""
        return member
