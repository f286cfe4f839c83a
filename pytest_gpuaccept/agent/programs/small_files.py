"""One phase of the small-file load, in batches, by processes that start together. It prints each batch's time."""

from __future__ import annotations

import ctypes
import errno
import json
import mmap
import os
import platform
import struct
import sys
import time
from typing import Any, Callable

PAGE = 4096
STATX_CALLS = {"x86_64": 332, "aarch64": 291, "riscv64": 291, "loongarch64": 291, "ppc64le": 383, "s390x": 379}
AT_FDCWD, AT_STATX_FORCE_SYNC, STATX_BASIC_STATS = -100, 0x2000, 0x7FF
REPORT = struct.Struct("dd")
libc = ctypes.CDLL(None, use_errno=True)


class Files:
    def __init__(self, plan: dict[str, Any]) -> None:
        self.size: int = plan["file_size"]
        self.direct = self.forced = True
        self._buffer = mmap.mmap(-1, -(-self.size // PAGE) * PAGE + PAGE, mmap.MAP_PRIVATE)
        self._status = ctypes.create_string_buffer(256)
        self._statx = STATX_CALLS.get(platform.machine())

    def create(self, path: str) -> None:
        data = memoryview(os.urandom(self.size))
        handle = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
        while data:
            data = data[os.write(handle, data) :]
        os.fsync(handle)
        os.close(handle)

    def stat(self, path: str) -> None:
        if not self.forced:
            os.stat(path)
        elif libc.syscall(
            self._statx, AT_FDCWD, os.fsencode(path), AT_STATX_FORCE_SYNC, STATX_BASIC_STATS, self._status
        ):
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))

    def read(self, path: str) -> None:
        handle = os.open(path, os.O_RDONLY | (os.O_DIRECT if self.direct else 0))
        count = os.readv(handle, [self._buffer])
        os.close(handle)
        if count != self.size:
            raise OSError(errno.EIO, f"a file of {self.size} bytes gave {count}")

    def delete(self, path: str) -> None:
        os.unlink(path)

    def try_on(self, path: str) -> None:
        """Whether the host's caches can be bypassed, found on a file that is not timed."""
        self.forced = bool(self._statx)
        try:
            self.stat(path)
        except OSError:
            self.forced = False
        try:
            self.read(path)
        except OSError:
            self.direct = False


def sync_folder(folder: str) -> None:
    handle = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(handle)
    except OSError as error:
        if error.errno not in (errno.EINVAL, errno.ENOTSUP):
            raise
    os.close(handle)


def evict(path: str) -> None:
    handle = os.open(path, os.O_RDONLY)
    os.posix_fadvise(handle, 0, 0, os.POSIX_FADV_DONTNEED)
    os.close(handle)


def work(phase: str, act: Callable[[str], None], folder: str, count: int, wait: Callable[[], None]) -> bytes:
    paths = [os.path.join(folder, str(number)) for number in range(count)]
    if phase == "create":
        os.mkdir(folder)
    if phase == "read":
        for path in paths:
            evict(path)
        paths.sort(key=hash)  # in the order of writing, a disk's own read-ahead would answer
    wait()
    began, parent = time.monotonic(), os.getppid()
    for path in paths:
        act(path)
        if os.getppid() != parent:
            raise OSError(errno.ESRCH, "the job has gone")
    if phase in ("create", "delete"):
        sync_folder(folder)
    return REPORT.pack(began, time.monotonic())


def batch(phase: str, files: Files, shares: dict[str, int]) -> float:
    """From the first process's start to the last one's end. `shares` is the number of files in each one's folder."""
    (ready, all_ready), (gate, opener), (reports, reporter) = os.pipe(), os.pipe(), os.pipe()

    def wait() -> None:
        os.close(all_ready)
        os.read(gate, 1)

    for folder, count in shares.items():
        if os.fork() == 0:
            try:
                os.close(opener)
                os.write(reporter, work(phase, getattr(files, phase), folder, count, wait))
            except OSError as error:
                print(error.strerror, file=sys.stderr, flush=True)
            finally:
                os._exit(0)
    for handle in (all_ready, gate, reporter):
        os.close(handle)
    os.read(ready, 1)
    os.close(ready)
    os.close(opener)
    with open(reports, "rb") as file:
        spans = list(REPORT.iter_unpack(file.read()))
    for _ in shares:
        os.wait()
    if len(spans) < len(shares):
        sys.exit(1)
    return float(max(end for _, end in spans) - min(start for start, _ in spans))


def main(phase: str, plan: dict[str, Any]) -> None:
    files, trial = Files(plan), os.path.join(plan["folder"], "trial")
    if phase == "create":
        files.create(trial)
    files.try_on(trial)
    lanes, batches = plan["batches"] * plan["jobs"], []
    for first in range(0, lanes, plan["jobs"]):
        shares = {
            os.path.join(plan["folder"], str(lane)): len(range(lane, plan["files"], lanes))
            for lane in range(first, first + plan["jobs"])
        }
        batches.append([sum(shares.values()), batch(phase, files, shares)])
    print(json.dumps({"batches": batches, "direct": files.direct, "forced": files.forced}))


if __name__ == "__main__":
    main(sys.argv[1], json.loads(sys.argv[2]))
