"""Aligned memory, and reads and writes that go past the page cache."""

from __future__ import annotations

import contextlib
import ctypes
import errno
import mmap
import os
import threading
import time

from ..basics import Refusal

ALIGNMENT = 4096
HUGE_PAGE = 2 << 20
THROTTLE_MEMORY = 0.22  # seconds; Linux's throttle would grant the time since a trial read to the timed ones, as credit
libc = ctypes.CDLL(None, use_errno=True)
libc.fallocate.argtypes = (ctypes.c_int, ctypes.c_int, ctypes.c_int64, ctypes.c_int64)
libc.memcmp.argtypes = (ctypes.c_void_p, ctypes.c_void_p, ctypes.c_size_t)
_FULL = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


def aligned(size: int) -> int:
    return -(-size // ALIGNMENT) * ALIGNMENT


def _mapped(size: int, huge: bool) -> memoryview:
    memory = mmap.mmap(-1, size, mmap.MAP_PRIVATE)
    with contextlib.suppress(OSError, AttributeError):
        memory.madvise(mmap.MADV_DONTFORK)
        if huge:
            memory.madvise(mmap.MADV_HUGEPAGE)
    return memoryview(memory)


class _Slab:
    """Small buffers share a huge page, so that a request reaches the device in one piece."""

    def __init__(self) -> None:
        self._lock, self._rest, self._owner = threading.Lock(), memoryview(b""), 0

    def cut(self, size: int) -> memoryview:
        with self._lock:
            if len(self._rest) < size or self._owner != os.getpid():  # a forked child does not have the memory
                self._rest, self._owner = _mapped(HUGE_PAGE, True), os.getpid()
            piece, self._rest = self._rest[:size], self._rest[size:]
        return piece


_SLAB = _Slab()


class Buffer:
    def __init__(self, size: int, resident: bool = True) -> None:
        """One that is not `resident` and is only read costs no memory: each page is the kernel's page of zeros."""
        self.view = _SLAB.cut(aligned(size)) if resident and size < HUGE_PAGE else _mapped(aligned(size), resident)
        self.address = ctypes.addressof(ctypes.c_char.from_buffer(self.view))
        if resident:
            ctypes.memset(self.address, 0, len(self.view))

    def write(self, handle: int, offset: int, length: int) -> None:
        """Whole pages, as direct I/O needs."""
        done, whole = 0, aligned(length)
        while done < whole:
            done += os.pwrite(handle, self.view[done:whole], offset + done)

    def read(self, handle: int, offset: int, length: int) -> int:
        """How much of `length` the file holds."""
        done, whole = 0, aligned(length)
        while done < length:
            more = os.preadv(handle, [self.view[done:whole]], offset + done)
            done += more
            if not more or (done % ALIGNMENT and offset + done >= os.fstat(handle).st_size):
                break
        return min(done, length)


def open_file(path: str, direct: bool, flags: int = os.O_RDONLY) -> int:
    return os.open(path, flags | (os.O_DIRECT if direct else 0), 0o600)


def create(path: str, size: int, direct: bool) -> int:
    """At its full length, since writes that extend a file take turns."""
    handle = open_file(path, direct, os.O_RDWR | os.O_CREAT | os.O_EXCL)
    try:
        # Not posix_fallocate, which writes to every block where the filesystem cannot reserve space.
        if libc.fallocate(handle, 0, 0, aligned(size)):
            if ctypes.get_errno() in _FULL:
                raise Refusal(
                    "cannot_allocate",
                    "{folder}: {said}; test with less",
                    folder=os.path.dirname(path),
                    said=os.strerror(ctypes.get_errno()),
                )
            with contextlib.suppress(OSError):  # the writes will tell whether it matters
                os.ftruncate(handle, aligned(size))
    except BaseException:
        os.close(handle)
        raise
    return handle


def flush(path: str) -> None:
    """A file, or a folder's list of names. Some network filesystems have no flush for the second."""
    handle = os.open(path, os.O_RDONLY)
    try:
        os.fsync(handle)
    except OSError as error:
        if error.errno not in (errno.EINVAL, errno.ENOTSUP, errno.EROFS):
            raise
    finally:
        os.close(handle)


def reads_directly(path: str) -> bool:
    accepted = _accepted(path, os.O_RDONLY)
    time.sleep(THROTTLE_MEMORY)
    return accepted


def writes_directly(folder: str) -> bool:
    probe = os.path.join(folder, "probe")
    try:
        return _accepted(probe, os.O_WRONLY | os.O_CREAT)
    finally:
        with contextlib.suppress(FileNotFoundError):
            os.remove(probe)


def _accepted(path: str, flags: int) -> bool:
    """Some filesystems take the flag, and refuse the request."""
    buffer = Buffer(ALIGNMENT)
    try:
        handle = open_file(path, True, flags)
        try:
            (buffer.write if flags & os.O_WRONLY else buffer.read)(handle, 0, ALIGNMENT)
        finally:
            os.close(handle)
    except OSError as error:
        if error.errno not in (errno.EINVAL, errno.ENOTSUP):
            raise
        return False
    return True
