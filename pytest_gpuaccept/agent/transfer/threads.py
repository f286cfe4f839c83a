"""Threads that start at one instant, and the record of how they spent their time."""

from __future__ import annotations

import resource
import threading
import time
from typing import Any, Callable, Sequence

from ..basics import Refusal
from ..counters import Traffic

FIRST_STEP = 0.01  # seconds between looks at the progress; it doubles as the run grows long
MOST_POINTS = 1000
PATIENCE_SECONDS = 30  # for requests in flight, once the group is called off


class ThreadTally:
    """What one thread has done so far."""

    def __init__(self) -> None:
        self.moved = 0  # bytes
        self.data_seconds = 0.0  # spent on making or checking data, when it had no request in flight
        self.ended = 0.0


def _moved(tallies: list[ThreadTally]) -> int:
    return sum(tally.moved for tally in tallies)


class Clock:
    """One timed phase. `start` gives the instant that the hosts of a total share."""

    def __init__(self, start: Callable[[], float] = time.time) -> None:
        instant = start()
        self._traffic = Traffic()
        self.began = time.monotonic()
        self._late = time.time() - instant
        self._usage = resource.getrusage(resource.RUSAGE_SELF)

    def record(self, moved: int, ended: float | None = None) -> dict[str, Any]:
        before, after = self._usage, resource.getrusage(resource.RUSAGE_SELF)
        return {
            "seconds": (ended or time.monotonic()) - self.began,
            "bytes": moved,
            "late": self._late,
            "cpu_seconds": after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime,
            "user_seconds": after.ru_utime - before.ru_utime,
            "peak_memory": 1024 * after.ru_maxrss,
            "device_read_bytes": 512 * (after.ru_inblock - before.ru_inblock),
            "device_write_bytes": 512 * (after.ru_oublock - before.ru_oublock),
            "traffic": self._traffic.since(),
        }


class ThreadGroup:
    """Threads that start together. The first error calls off the rest."""

    clock: Clock

    def __init__(self) -> None:
        self.called_off = False
        self._errors: list[BaseException] = []
        self._go = threading.Event()

    def run(
        self, tasks: Sequence[Callable[[ThreadTally], None]], start: Callable[[], float] = time.time
    ) -> dict[str, Any]:
        """Run each task in a thread, and return the record. A task must look at `called_off` between requests."""
        tallies = [ThreadTally() for _ in tasks]
        threads = []
        try:
            for task, tally in zip(tasks, tallies):
                threads.append(self._start_thread(task, tally))
            self.clock = Clock(start)
            self._go.set()
            progress = self._watch(threads, tallies)
        finally:
            self.called_off = True
            self._go.set()
            deadline = time.monotonic() + PATIENCE_SECONDS
            for thread in threads:
                thread.join(max(deadline - time.monotonic(), 0))
        if self._errors:
            raise self._errors[0]
        record = self.clock.record(_moved(tallies), max(tally.ended for tally in tallies))
        record["threads"] = len(tallies)
        record["thread_seconds"] = sum(tally.ended - self.clock.began for tally in tallies)
        record["data_seconds"] = sum(tally.data_seconds for tally in tallies)
        record["progress"] = [point for point in progress if point[0] < record["seconds"]]
        return record

    def _start_thread(self, task: Callable[[ThreadTally], None], tally: ThreadTally) -> threading.Thread:
        def work() -> None:
            self._go.wait()
            try:
                if not self.called_off:
                    task(tally)
            except BaseException as error:
                self._errors.append(error)
                self.called_off = True
            tally.ended = time.monotonic()

        thread = threading.Thread(target=work, daemon=True)
        try:
            thread.start()
        except RuntimeError:
            raise Refusal("few_threads", "this host allows too few threads; ask for fewer requests at once") from None
        return thread

    def _watch(self, threads: list[threading.Thread], tallies: list[ThreadTally]) -> list[tuple[float, int]]:
        progress: list[tuple[float, int]] = []
        step = FIRST_STEP
        for thread in threads:
            while thread.is_alive() and not self._errors:
                thread.join(step)
                if thread.is_alive():
                    progress.append((round(time.monotonic() - self.clock.began, 6), _moved(tallies)))
                if len(progress) > MOST_POINTS:
                    progress, step = progress[1::2], 2 * step
        return progress
