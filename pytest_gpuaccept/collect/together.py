"""The instants at which all hosts of a total start, each told in its own clock."""

import threading
import time
from collections import Counter
from pathlib import Path

from ..evidence.files import read_json, write_json
from .transport.connection import Connection

NOTICE_SECONDS = 0.3


class StartAgain(Exception):
    """A job of a total was stopped in an earlier session. It cannot run alone, so all hosts must start again."""


class StartingLine:
    def __init__(self, path: Path, hosts: int, stopping: threading.Event) -> None:
        self._path = path
        self._hosts = hosts
        self._stopping = stopping
        self._instants: dict[str, float] = read_json(path, {})  # a resumed run keeps to those already given
        self._arrived: Counter[int] = Counter()
        self._slowest_trip = 0.0
        self._called_off = False
        self._changed = threading.Condition()

    def wait(self, connection: Connection, number: int) -> float | None:
        """None if the start was called off."""
        began = time.monotonic()
        offset = connection.clock_offset()
        with self._changed:
            self._slowest_trip = max(self._slowest_trip, time.monotonic() - began)
            self._arrived[number] += 1
            if self._arrived[number] == self._hosts and str(number) not in self._instants:
                self._instants[str(number)] = time.time() + NOTICE_SECONDS + self._slowest_trip + self._hosts / 200
                write_json(self._path, self._instants)
                self._changed.notify_all()
            while str(number) not in self._instants:
                if self._called_off or self._stopping.is_set():
                    return None
                self._changed.wait(0.2)
            return self._instants[str(number)] + offset

    def leave(self) -> None:
        """A host's job has ended, so no later start can have all of them."""
        with self._changed:
            self._called_off = True
            self._changed.notify_all()
