"""Drops files from the page cache, and shows that they are gone. It needs no root, and touches no other file."""

from __future__ import annotations

import bisect
import contextlib
import ctypes
import itertools
import mmap
import os
import random
import resource
from typing import Iterator, Sequence

from . import buffers

WINDOW = 1 << 30
SAMPLES = 300  # none cached of these bounds the cached share at 1%
buffers.libc.mincore.argtypes = (ctypes.c_void_p, ctypes.c_size_t, ctypes.c_char_p)
_LOWEST_BIT = bytes(byte & 1 for byte in range(256))


def make_cold(files: Sequence[tuple[str, int]]) -> float | None:
    """The share that is still cached, as are pages that a running server has mapped. None if there is no telling."""
    for path, _ in files:
        with contextlib.suppress(OSError):
            buffers.flush(path)  # dirty pages cannot be dropped
        _evict(path)
    try:
        cached = sum(_resident(path, size) for path, size in files) / sum(size for _, size in files)
        # For a file that the user may not write to, the kernel says that every page is cached.
        if cached and not all(os.access(path, os.W_OK) or os.stat(path).st_uid == os.geteuid() for path, _ in files):
            return _sampled(files)
    except (OSError, ValueError):
        return None
    return min(cached, 1.0)


@contextlib.contextmanager
def opened(path: str) -> Iterator[int]:
    handle = os.open(path, os.O_RDONLY)
    try:
        yield handle
    finally:
        os.close(handle)


def _evict(path: str) -> None:
    with opened(path) as handle:
        os.posix_fadvise(handle, 0, 0, os.POSIX_FADV_DONTNEED)


def _resident(path: str, size: int) -> int:
    pages = 0
    with opened(path) as handle:
        for offset in range(0, size, WINDOW):
            length = min(WINDOW, size - offset)
            states = ctypes.create_string_buffer(-(-length // mmap.PAGESIZE))
            # ctypes gives the address only of a writable map; a private one never reaches the file.
            with mmap.mmap(handle, length, access=mmap.ACCESS_COPY, offset=offset) as pages_of_file:
                if buffers.libc.mincore(ctypes.addressof(ctypes.c_char.from_buffer(pages_of_file)), length, states):
                    raise OSError(ctypes.get_errno(), "mincore failed")
            pages += states.raw.translate(_LOWEST_BIT).count(1)
    return pages * mmap.PAGESIZE


def _sampled(files: Sequence[tuple[str, int]]) -> float:
    """Touches pages at random: one that takes a major fault was not cached."""
    ends = list(itertools.accumulate(size // mmap.PAGESIZE for _, size in files))
    pages = random.sample(range(ends[-1]), min(SAMPLES, ends[-1]))
    cached, touched = 0, set()
    with sink() as target:
        for page in pages:
            number = bisect.bisect_right(ends, page)
            path, offset = files[number][0], (page - (ends[number - 1] if number else 0)) * mmap.PAGESIZE
            touched.add(path)
            with opened(path) as handle, mmap.mmap(handle, mmap.PAGESIZE, prot=mmap.PROT_READ, offset=offset) as one:
                one.madvise(mmap.MADV_RANDOM)  # or reading ahead would cache later samples
                before = resource.getrusage(resource.RUSAGE_THREAD).ru_majflt
                os.pwrite(target, one, 0)
                cached += resource.getrusage(resource.RUSAGE_THREAD).ru_majflt == before
    for path in touched:
        _evict(path)
    return cached / len(pages) if pages else 1.0


@contextlib.contextmanager
def sink() -> Iterator[int]:
    """A file in memory to copy mapped pages to. The kernel then reports a bad page as an error, not as SIGBUS."""
    with open(buffers.libc.memfd_create(b"gpuaccept", 1), "r+b", buffering=0) as file:
        yield file.fileno()
