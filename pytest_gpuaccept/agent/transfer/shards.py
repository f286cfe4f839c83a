"""Files of generated data: saved as ranks save a checkpoint, and loaded with a check of every byte."""

from __future__ import annotations

import contextlib
import functools
import os
import threading
import time
from typing import Any, Callable, Iterator

from . import buffers
from .keystream import Keystream, new_recipe
from .threads import ThreadGroup, ThreadTally


def plan_shards(folder: str, size: int, shards: int, block_size: int, queue_depth: int) -> dict[str, Any]:
    """The shards to write, with all that another host needs to check them. Their sizes differ by a byte at most."""
    sizes = [size // shards + (number < size % shards) for number in range(shards)]
    block_size = min(block_size, buffers.aligned(sizes[0]))
    return {"folder": folder, "sizes": sizes, "block_size": block_size, "depth": queue_depth, "data": new_recipe()}


def shard_paths(plan: dict[str, Any]) -> list[str]:
    return [os.path.join(plan["folder"], f"shard-{number}") for number in range(len(plan["sizes"]))]


def save(plan: dict[str, Any], direct: bool, start: Callable[[], float] = time.time) -> dict[str, Any]:
    return _transfer(_Saved, plan, direct, start)[0]


def load(plan: dict[str, Any], direct: bool, start: Callable[[], float] = time.time) -> dict[str, Any]:
    record, shards = _transfer(_Loaded, plan, direct, start)
    return {**record, "faults": [shard.fault for shard in shards if shard.fault][:10]}


def _transfer(
    kind: type[_Shard], plan: dict[str, Any], direct: bool, start: Callable[[], float]
) -> tuple[dict[str, Any], list[_Shard]]:
    threads = ThreadGroup()
    shards = [kind(plan, number, path, direct) for number, path in enumerate(shard_paths(plan))]
    tasks = [
        functools.partial(shard.work, threads, Keystream(plan["data"], plan["block_size"]))
        for shard in shards
        for _ in range(shard.workers)
    ]
    try:
        record = threads.run(tasks, start)
    finally:
        for shard in shards:
            shard.abandon()
    record.update(direct=direct, cipher=plan["data"]["cipher"])
    return {**record, "shard_seconds": [shard.ended - threads.clock.began for shard in shards]}, shards


class _Shard:
    """Its first worker opens it, all take its blocks in order, and the last one finishes it."""

    def __init__(self, plan: dict[str, Any], number: int, path: str, direct: bool) -> None:
        self.number, self.path, self.direct = number, path, direct
        self.size: int = plan["sizes"][number]
        self._block: int = plan["block_size"]
        self._offsets: Iterator[int] = iter(range(0, self.size, self._block))
        self.workers = self._left = min(plan["depth"], -(-self.size // self._block))
        self._lock = threading.Lock()
        self._inside = 0
        self.handle = -1
        self.ended = 0.0
        self.fault = ""

    def work(self, threads: ThreadGroup, data: Keystream, tally: ThreadTally) -> None:
        with self._lock:
            if self.handle < 0:
                self.handle = self.open()
            self._inside += 1
        try:
            while not threads.called_off:
                with self._lock:
                    offset = next(self._offsets, None)
                if offset is None:
                    break
                length = min(self._block, self.size - offset)
                self.move(data, offset, length, tally)
                tally.moved += length
        finally:
            with self._lock:
                self._inside -= 1
                self._left -= 1
                last = not self._left
        if last and not threads.called_off:
            self.finish()
            self.ended = time.monotonic()

    def close(self) -> None:
        handle, self.handle = self.handle, -1
        os.close(handle)

    def abandon(self) -> None:
        # A stuck worker may yet use the handle, whose number must then not have gone to another file.
        if self.handle >= 0 and not self._inside:
            with contextlib.suppress(OSError):
                self.close()

    def open(self) -> int:
        raise NotImplementedError

    def move(self, data: Keystream, offset: int, length: int, tally: ThreadTally) -> None:
        raise NotImplementedError

    def finish(self) -> None:
        raise NotImplementedError


class _Saved(_Shard):
    def open(self) -> int:
        return buffers.create(self.path + ".part", self.size, self.direct)

    def move(self, data: Keystream, offset: int, length: int, tally: ThreadTally) -> None:
        began = time.monotonic()
        data.fill(self.number, offset, length)
        tally.data_seconds += time.monotonic() - began
        data.buffer.write(self.handle, offset, length)

    def finish(self) -> None:
        if self.size % buffers.ALIGNMENT:
            os.ftruncate(self.handle, self.size)
        os.fsync(self.handle)
        self.close()
        os.rename(self.path + ".part", self.path)
        buffers.flush(os.path.dirname(self.path))


class _Loaded(_Shard):
    def open(self) -> int:
        return buffers.open_file(self.path, self.direct)

    def move(self, data: Keystream, offset: int, length: int, tally: ThreadTally) -> None:
        whole = data.buffer.read(self.handle, offset, length) == length
        began = time.monotonic()
        if not (whole and data.matches(self.number, offset, length)):
            self.fault = self.fault or f"shard {self.number} differs in the block at byte {offset:,}"
        tally.data_seconds += time.monotonic() - began

    def finish(self) -> None:
        if (size := os.fstat(self.handle).st_size) != self.size:
            self.fault = f"shard {self.number} has {size:,} bytes instead of {self.size:,}"
        self.close()
