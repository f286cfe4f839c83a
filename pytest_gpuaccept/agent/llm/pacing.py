"""Decides when each request goes: as soon as a stream is free, or at its own time."""

from __future__ import annotations

import gc
import time
from collections import deque
from typing import Callable, Iterable

from .client import Client, Exchange

LEAD_SECONDS = 0.1  # by which a request's text and its connection are made ready
MOST_PREPARED_BYTES = 64 << 20
LONGEST_WAIT = 0.002  # a stamp that may be a later packet's is known to within about this
MOST_CONNECT_SECONDS = 1.0


class Load:
    """With a `concurrency` the loop is closed. Without, each request's `due` is its time from the start."""

    def __init__(self, client: Client, requests: Iterable[Exchange], concurrency: int | None) -> None:
        self.began = 0.0
        self.abandoned = False
        self._client, self._requests, self._concurrency = client, iter(requests), concurrency
        self._upcoming = next(self._requests, None)
        self._prepared: deque[Exchange] = deque()
        self._prepared_bytes = 0
        self._free_since: deque[float] = deque()
        self._last_success = 0.0

    def run(self, record: Callable[[Exchange], None]) -> None:
        gc.disable()  # a collection would stop every stream, and nothing here makes cycles
        try:
            self._get_ready()
            while self._prepared or self._upcoming or self._client.in_flight:
                self._client.turn(self._send_what_is_due())
                while self._client.ended:
                    exchange = self._client.ended.popleft()
                    self._note(exchange)
                    record(exchange)
        finally:
            self._client.hang_up()
            gc.enable()

    def _get_ready(self) -> None:
        while self._prepare_one(0.0):
            pass
        self._client.prepare(len(self._prepared))
        deadline = time.monotonic() + MOST_CONNECT_SECONDS
        while self._client.connecting and time.monotonic() < deadline:
            self._client.turn(LONGEST_WAIT)
        self.began = self._last_success = time.monotonic()
        self._free_since.extend([self.began] * (self._concurrency or 0))

    def _send_what_is_due(self) -> float:
        """Returns how long it may wait. Sending stops after a while, so that replies are read during a burst too."""
        entered = now = time.monotonic()
        while now - entered < LONGEST_WAIT:
            due = self._next_due()
            if due <= now:
                exchange = self._prepared.popleft()
                exchange.due = self._free_since.popleft() if self._concurrency else due
                self._prepared_bytes -= len(exchange.data)
                self._client.start(exchange)
            elif not self._prepare_one(now - self.began):
                return min(due - now, LONGEST_WAIT)
            elif not self._concurrency:
                self._client.prepare(len(self._prepared))
            now = time.monotonic()
        return 0.0

    def _next_due(self) -> float:
        if self._prepared and not self._concurrency:
            return self.began + self._prepared[0].due
        return self._free_since[0] if self._prepared and self._free_since else float("inf")

    def _prepare_one(self, elapsed: float) -> bool:
        upcoming = self._upcoming
        if not upcoming or self._prepared_bytes > MOST_PREPARED_BYTES:
            return False
        if len(self._prepared) >= self._concurrency if self._concurrency else upcoming.due > elapsed + LEAD_SECONDS:
            return False
        self._prepared.append(upcoming)
        self._prepared_bytes += len(upcoming.data)
        self._upcoming = next(self._requests, None)
        return True

    def _note(self, exchange: Exchange) -> None:
        end = exchange.reply.end
        if self._concurrency:
            self._free_since.append(end)
        if exchange.outcome == "ok":
            self._last_success = end
        elif exchange.outcome == "timeout" and exchange.began - self._last_success > self._client.timeout / 2:
            # A server that hangs would otherwise take a timeout for every request that is left.
            self.abandoned = self.abandoned or bool(self._prepared or self._upcoming)
            self._upcoming = None
            self._prepared.clear()
