"""Reads files from end to end, cold, as a model's loader does. It never writes to them."""

from __future__ import annotations

import contextlib
import errno
import functools
import mmap
import os
import threading
import time
from typing import Any, Callable, Iterator, Sequence

from ..basics import Refusal
from . import buffers, cold
from .threads import ThreadGroup, ThreadTally

MIB = 1 << 20
BLOCK = 4 * MIB
LONGEST_STRETCH = 256 * MIB


def read_files(
    files: Sequence[tuple[str, int]], access: str, streams: int, start: Callable[[], float] = time.time
) -> dict[str, Any]:
    direct = access == "read" and buffers.reads_directly(max(files, key=lambda file: file[1])[0])
    coldness = {} if direct else {"cached_share": cold.make_cold(files)}
    total = sum(size for _, size in files)
    # The kernel reads ahead only of a reader that goes on in a straight line.
    stretch = BLOCK if direct else min(max(total // streams // 4 // BLOCK, 1) * BLOCK, LONGEST_STRETCH)
    threads = ThreadGroup()
    work = _Stretches(files, stretch, direct, threads)
    if access == "mmap":
        tasks = [functools.partial(_by_mmap, work) for _ in range(streams)]
    else:
        tasks = [functools.partial(_by_read, work, buffers.Buffer(BLOCK)) for _ in range(streams)]
    return {**threads.run(tasks, start), **coldness, "direct": direct}


class _Stretches:
    def __init__(self, files: Sequence[tuple[str, int]], length: int, direct: bool, threads: ThreadGroup) -> None:
        self._left = ((path, at, min(length, size - at)) for path, size in files for at in range(0, size, length))
        self._direct = direct
        self._lock = threading.Lock()
        self.threads = threads

    def take(self) -> Iterator[tuple[str, int, int, int]]:
        """One thread's share: the path, a handle of its own, the offset and the length."""
        current, handle = "", -1
        with contextlib.ExitStack() as open_file:
            while not self.threads.called_off:
                with self._lock:
                    path, offset, length = next(self._left, ("", 0, 0))
                if not path:
                    return
                if path != current:
                    open_file.close()
                    current, handle = path, buffers.open_file(path, self._direct)
                    open_file.callback(os.close, handle)
                yield path, handle, offset, length


def _by_read(work: _Stretches, buffer: buffers.Buffer, tally: ThreadTally) -> None:
    for path, handle, offset, length in work.take():
        for at in range(offset, offset + length, BLOCK):
            wanted = min(BLOCK, offset + length - at)
            if buffer.read(handle, at, wanted) < wanted:
                raise Refusal("file_shrank", "{path} became shorter while it was read", path=path)
            tally.moved += wanted
            if work.threads.called_off:
                return


def _by_mmap(work: _Stretches, tally: ThreadTally) -> None:
    with cold.sink() as target:
        for path, handle, offset, length in work.take():
            try:
                with mmap.mmap(handle, length, prot=mmap.PROT_READ, offset=offset) as pages:
                    _copy(pages, target, work.threads, tally)
            except (OSError, ValueError) as error:
                if isinstance(error, OSError) and error.errno != errno.EFAULT:
                    raise Refusal(
                        "cannot_map",
                        "{path} cannot be mapped ({said}); use `access: read`",
                        path=path,
                        said=error.strerror,
                    ) from None
                raise Refusal(
                    "mapped_file_shrank", "{path} became shorter, or could not be read, while it was mapped", path=path
                ) from None


def _copy(pages: mmap.mmap, target: int, threads: ThreadGroup, tally: ThreadTally) -> None:
    at = 0
    with memoryview(pages) as view:
        while at < len(view) and not threads.called_off:
            with view[at : at + MIB] as piece:
                copied = os.pwrite(target, piece, 0)
            at += copied
            tally.moved += copied
            if not at % (8 * MIB):
                pages.madvise(mmap.MADV_DONTNEED, 0, at)  # or the job would seem to hold all that it has read
