"""Records the size of a volume and, where asked, proves its space by writing it."""

from __future__ import annotations

import errno
import os
import threading
from typing import Any

from .. import scratch
from ..basics import Refusal
from ..job import Job
from ..mounts import describe

PIECE_BYTES = 4 << 20
FILE_BYTES = 1 << 30  # below any filesystem's limit for one file
MOST_FILES_COUNTED = 1_000_000


def run(job: Job) -> None:
    mount = job.volume()
    if job.args["prove"] and not mount["memory"]:
        held, whole = _tenant_bytes(mount)
        job.facts["proof"] = {"held": held, "held_is_whole": whole}
        folder = job.scratch(mount, 0)
        try:
            job.facts["proof"].update(_Filler(folder, job.args["prove"]).fill())
        finally:
            scratch.remove(folder)
        if job.facts["proof"]["full"]:  # the tenant may have been writing too
            job.facts["proof"].update(held_after=_tenant_bytes(mount)[0], used_after=describe(mount["path"])["used"])


def _tenant_bytes(mount: dict[str, Any]) -> tuple[int, bool]:
    """The space that files under the path take, and whether that is all of the volume's."""
    seen: set[int] = set()
    unreadable: list[OSError] = []
    total = 0
    device = os.stat(mount["path"]).st_dev
    for parent, folders, files in os.walk(mount["path"], onerror=unreadable.append):
        folders[:] = [name for name in folders if not os.path.ismount(os.path.join(parent, name))]
        for name in files:
            try:
                info = os.lstat(os.path.join(parent, name))
            except OSError:
                continue
            if info.st_dev == device and info.st_ino not in seen:
                seen.add(info.st_ino)
                total += min(info.st_blocks * 512, info.st_size)
            if len(seen) >= MOST_FILES_COUNTED:
                return total, False
    return total, not unreadable and mount["path"] == mount["mount_point"]


class _Filler:
    """Writes data that cannot be compressed or shared, until the amount is flushed or the space runs out."""

    def __init__(self, folder: str, amount: int) -> None:
        self._folder = folder
        self._files = iter(range(0, amount, FILE_BYTES))
        self._amount = amount
        self._written: list[int] = []
        self._errors: list[OSError] = []

    def fill(self) -> dict[str, Any]:
        writers = [threading.Thread(target=self._write_files, daemon=True) for _ in range(min(os.cpu_count() or 1, 16))]
        try:
            for writer in writers:
                writer.start()
            for writer in writers:
                writer.join()
        finally:
            failures = list(self._errors)
            self._errors.append(OSError("stopped"))
        for error in failures:
            if error.errno not in (errno.ENOSPC, errno.EDQUOT):
                raise Refusal("fill_failed", "writing to prove the space failed: {said}", said=error.strerror)
        # A network filesystem refuses late, so the last unflushed pieces may or may not have fitted.
        return {"written": sum(self._written), "full": bool(failures), "unsure": len(failures) * 16 * PIECE_BYTES}

    def _write_files(self) -> None:
        try:
            for offset in self._files:
                if self._errors:
                    return
                self._write_file(os.path.join(self._folder, str(offset)), min(FILE_BYTES, self._amount - offset))
        except OSError as error:
            self._errors.append(error)

    def _write_file(self, path: str, size: int) -> None:
        with open(path, "xb", buffering=0) as file:
            flushed = 0
            while flushed < size and not self._errors:
                goal = min(size, flushed + 16 * PIECE_BYTES)
                try:
                    while file.tell() < goal:
                        file.write(os.urandom(min(PIECE_BYTES, goal - file.tell())))
                finally:
                    os.fsync(file.fileno())
                    self._written.append(file.tell() - flushed)
                    flushed = file.tell()
                    os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
