"""Records the size of a volume and, where asked, proves its space by writing it."""

from __future__ import annotations

import contextlib
import errno
import os
import threading
from typing import Any

from .. import counters, scratch
from ..basics import Refusal
from ..job import Job
from ..mounts import describe
from ..thin import take

PIECE_BYTES = 4 << 20
FILE_BYTES = 1 << 30  # below any filesystem's limit for one file
MOST_FILES_COUNTED = 1_000_000
CACHE_PLACES = ("~", "/var", "/tmp")


def run(job: Job) -> None:
    mount = job.volume()
    if job.args["prove"] and not mount["memory"]:
        if thin := mount["thin"]:
            unused = mount["size"] - mount["used"]  # root may write more than is `available`
            amount = min(job.args["prove"], unused or job.args["prove"]) * job.task.sharers
            if amount > thin["room"]:
                job.facts["proof_withheld"] = True
                return
            take(thin, job.site.root(), amount)
        held, whole = _tenant_bytes(mount)
        job.facts["proof"] = {"held": held, "held_is_whole": whole}
        folder = job.scratch(mount, 0)  # it is meant to find the filesystem's end
        traffic = counters.Traffic()
        try:
            job.facts["proof"].update(_Filler(folder, job.args["prove"], _floors(mount)).fill())
            job.facts["proof"]["traffic"] = traffic.since()
        finally:
            scratch.remove(folder)
        if job.facts["proof"]["full"]:  # the tenant may have been writing too
            job.facts["proof"].update(held_after=_tenant_bytes(mount)[0], used_after=describe(mount["path"])["used"])


def _floors(mount: dict[str, Any]) -> dict[str, int]:
    """The free space to leave on the host's own disks, where a FUSE program may keep its write cache."""
    floors = {}
    for place in CACHE_PLACES if mount["type"].startswith("fuse") else ():
        with contextlib.suppress(Refusal):
            own = describe(place)
            if own["device"] != mount["device"] and not own["network"]:
                floors[own["path"]] = min(scratch.reserve(own), own["available"] // 2)
    return floors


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

    def __init__(self, folder: str, amount: int, floors: dict[str, int]) -> None:
        self._floors = floors
        self._folder = folder
        self._files = iter(range(0, amount, FILE_BYTES))
        self._amount = amount
        self._written: list[int] = []
        self._errors: list[OSError] = []
        self._crowded = ""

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
        if self._crowded:
            raise Refusal(
                "fill_crowds_host",
                "proving the space was filling {place} on the host; turn the mount's write cache off",
                place=self._crowded,
            )
        for error in failures:
            if error.errno not in (errno.ENOSPC, errno.EDQUOT):
                raise Refusal("fill_failed", "writing to prove the space failed: {said}", said=error.strerror)
        # A network filesystem refuses late, so the last unflushed pieces may or may not have fitted.
        return {"written": sum(self._written), "full": bool(failures), "unsure": len(failures) * 16 * PIECE_BYTES}

    def _spare_host(self) -> None:
        for place, floor in self._floors.items():
            space = os.statvfs(place)
            if space.f_bavail * space.f_frsize < floor:
                self._crowded = place
                raise OSError("stopped")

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
                        self._spare_host()
                        file.write(os.urandom(min(PIECE_BYTES, goal - file.tell())))
                finally:
                    os.fsync(file.fileno())
                    self._written.append(file.tell() - flushed)
                    flushed = file.tell()
                    os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
