"""A KV cache on a volume: numbered slots in a few large files, and the requests that read and write them."""

from __future__ import annotations

import functools
import os
import threading
import time
from array import array
from typing import Any, Callable, Iterator, Sequence

from ..basics import Refusal
from . import buffers
from .keystream import Keystream, new_recipe
from .threads import ThreadGroup, ThreadTally

FILES = 64  # on some filesystems a write holds up every other request on its file
STREAMS = 16


class Script:
    """Operations are numbered, and a write's number picks its data. The first `firsts[0]` prime the cache.

    Request `n` reads from `firsts[n]` up to `misses[n]`, and writes from there up to `firsts[n + 1]`.
    """

    def __init__(self, column: Callable[[str], bytes]) -> None:
        self.firsts, self.misses, self.slots, self.lengths, self.after = (
            memoryview(column(name)).cast("q") for name in ("firsts", "misses", "slots", "lengths", "after")
        )
        self.due = memoryview(column("due")).cast("d")

    def primed(self) -> list[tuple[int, int, int]]:
        return [self.block(number) for number in range(self.firsts[0])]

    def last_written(self) -> list[tuple[int, int, int]]:
        """What each slot that was ever read holds in the end."""
        last = {self.slots[number]: number for number in range(self.firsts[0])}
        read: set[int] = set()
        for request, miss in enumerate(self.misses):
            read.update(self.slots[self.firsts[request] : miss])
            last.update((self.slots[number], number) for number in range(miss, self.firsts[request + 1]))
        return [self.block(last[slot]) for slot in sorted(read)]

    def block(self, number: int) -> tuple[int, int, int]:
        return number, self.slots[number], self.lengths[number]


class Store:
    def __init__(self, folder: str, slots: int, slot_size: int, io_size: int) -> None:
        self.folder, self.slot_size, self.io_size = folder, slot_size, io_size
        self._files = min(FILES, slots)
        self._slots = slots
        self.recipe = new_recipe()
        self._handles: list[int] = []

    def create(self) -> None:
        for number in range(self._files):
            size = len(range(number, self._slots, self._files)) * self.slot_size
            self._handles.append(buffers.create(self._path(number), size, True))

    def open(self) -> None:
        for number in range(self._files):
            self._handles.append(buffers.open_file(self._path(number), True, os.O_RDWR))

    def close(self) -> None:
        while self._handles:
            os.close(self._handles.pop())

    def keystream(self) -> Keystream:
        return Keystream(self.recipe, self.io_size)

    def read(self, buffer: buffers.Buffer, slot: int, length: int) -> None:
        handle, start = self._handles[slot % self._files], slot // self._files * self.slot_size
        for at in range(0, length, self.io_size):
            size = min(self.io_size, length - at)
            if buffer.read(handle, start + at, size) < size:
                raise Refusal("cache_file_shrank", "a file of the cache became shorter during the replay")

    def write(self, data: Keystream, number: int, slot: int, length: int, tally: ThreadTally) -> None:
        handle, start = self._handles[slot % self._files], slot // self._files * self.slot_size
        for at in range(0, length, self.io_size):
            size, began = min(self.io_size, length - at), time.monotonic()
            data.fill(number, at, size)
            tally.data_seconds += time.monotonic() - began
            data.buffer.write(handle, start + at, size)

    def fill(self, blocks: Sequence[tuple[int, int, int]]) -> dict[str, Any]:
        began = time.monotonic()
        self._for_each(blocks, self.write)
        return {"seconds": time.monotonic() - began, "bytes": sum(length for _, _, length in blocks)}

    def faults(self, blocks: Sequence[tuple[int, int, int]]) -> list[str]:
        faults: list[str] = []

        def check(data: Keystream, number: int, slot: int, length: int, tally: ThreadTally) -> None:
            handle, start = self._handles[slot % self._files], slot // self._files * self.slot_size
            for at in range(0, length, self.io_size):
                size = min(self.io_size, length - at)
                if data.buffer.read(handle, start + at, size) < size or not data.matches(number, at, size):
                    faults.extend([f"block {slot:,} differs from what was written"] if len(faults) < 10 else [])
                    return

        self._for_each(blocks, check)
        return faults

    def _for_each(self, blocks: Sequence[tuple[int, int, int]], act: Callable[..., None]) -> None:
        """Act on each block in parallel, untimed, and then flush the files."""
        threads = ThreadGroup()

        def work(data: Keystream, share: Sequence[tuple[int, int, int]], tally: ThreadTally) -> None:
            for block in share:
                if not threads.called_off:
                    act(data, *block, tally)

        threads.run([functools.partial(work, self.keystream(), blocks[n::STREAMS]) for n in range(STREAMS)])
        for handle in self._handles:
            os.fsync(handle)

    def _path(self, number: int) -> str:
        return os.path.join(self.folder, f"blocks-{number}")


class Replay:
    def __init__(self, store: Store, script: Script, paced: bool) -> None:
        self._store, self._script, self._paced = store, script, paced
        self._threads = ThreadGroup()
        requests = len(script.misses)
        self._waiting: Iterator[int] = iter(range(requests))
        self._taking = threading.Lock()
        self._written = bytearray(len(script.slots))
        self._changed = threading.Condition()
        self._began, self._restored, self._ended = (array("d", bytes(8 * requests)) for _ in range(3))

    def run(self, workers: int, start: Callable[[], float]) -> dict[str, Any]:
        tasks = [functools.partial(self._work, self._store.keystream()) for _ in range(workers)]
        record = self._threads.run(tasks, start)
        del record["progress"]
        busy = reached = 0.0
        for began, ended in sorted(zip(self._began, self._ended)):
            busy += max(ended - max(began, reached), 0)
            reached = max(reached, ended)
        return {**record, "busy_seconds": busy, "cipher": self._store.recipe["cipher"]}

    def write_log(self, path: str) -> None:
        """Seconds from the start. In a closed loop a request is due when it begins."""
        script, zero = self._script, self._threads.clock.began
        with open(path, "w") as log:
            log.write("request,due,began,restored,bytes\n")
            for request, miss in enumerate(script.misses):
                if size := sum(script.lengths[script.firsts[request] : miss]):
                    began, restored = self._began[request] - zero, self._restored[request] - zero
                    due = script.due[request] if self._paced else began
                    log.write(f"{request},{due:.7f},{began:.7f},{restored:.7f},{size}\n")

    def _work(self, data: Keystream, tally: ThreadTally) -> None:
        script, store, threads = self._script, self._store, self._threads
        while (request := self._take()) is not None:
            first, miss = script.firsts[request], script.misses[request]
            self._await(script.after[first:miss])
            self._began[request] = time.monotonic()
            for slot, length in zip(script.slots[first:miss], script.lengths[first:miss]):
                if threads.called_off:
                    return
                store.read(data.buffer, slot, length)
            self._restored[request] = time.monotonic()
            for number in range(miss, script.firsts[request + 1]):
                self._await([script.after[number]])
                if threads.called_off:
                    return
                store.write(data, *script.block(number), tally)
                with self._changed:
                    self._written[number] = 1
                    self._changed.notify_all()
            self._ended[request] = time.monotonic()

    def _take(self) -> int | None:
        # One worker at a time waits for the next arrival, so a free one is always there to take it.
        with self._taking:
            request = next(self._waiting, None)
            while request is not None and self._paced and not self._threads.called_off:
                early = self._threads.clock.began + self._script.due[request] - time.monotonic()
                if early <= 0:
                    break
                time.sleep(min(early, 0.1))
        return None if self._threads.called_off else request

    def _await(self, writes: Sequence[int]) -> None:
        """A block is not read, or replaced, while an earlier request is still writing it."""
        for number in writes:
            while number >= 0 and not self._written[number] and not self._threads.called_off:
                with self._changed:
                    if not self._written[number]:
                        self._changed.wait(0.1)
