"""Carries many requests at once on one thread, and times each."""

from __future__ import annotations

import heapq
import select
import time
from collections import deque
from typing import Callable

from .link import Link
from .reply import Reply

LONGEST_IDLE = 1.5  # seconds; inside the usual servers' keep-alive times
SWEEP_SECONDS = 0.1
CROWD = 128  # requests in flight
NAP_SECONDS = 0.001
LAST_FEW = 2  # tokens
LATE_END = 0.01  # seconds
LONGEST_REST = 0.2  # seconds for which a stream in a crowd is left unread, between its first token and its last


class Exchange:
    """One request and its reply. Times are on the monotonic clock.

    A slack is the most by which this client may have made a time too long.
    """

    def __init__(self, data: bytes, tokens: int) -> None:
        self.data = data
        self.tokens, self.events = tokens, 0  # asked for; and about how many have come after the first
        self.row = 0
        self.due = self.began = 0.0
        self.send_slack = self.byte_slack = self.token_slack = self.end_slack = 0.0
        self.reply = Reply()
        self.outcome = ""
        self.trouble = ""  # the system's words for a failed connection


class Client:
    def __init__(self, connect: Callable[[], Link], timeout: float) -> None:
        self.timeout = timeout
        self.in_flight = 0
        self.ended: deque[Exchange] = deque()
        self.kernel_stamps = True
        self._connect = connect
        self._poller = select.epoll()
        self._links: dict[int, Link] = {}
        self._spare: deque[Link] = deque()
        self._resting: list[tuple[float, int]] = []  # until when, and which link
        self._rests = True
        self._reuses: bool | None = None  # llama-server announces keep-alive and then hangs up
        self._looked = self._quiet = self._swept = time.monotonic()
        self._clock_gap = time.time() - time.monotonic()

    @property
    def connecting(self) -> bool:
        return not all(link.ready for link in self._spare)

    def prepare(self, connections: int) -> None:
        """Have this many open for the requests that are about to go. No more: each may hold a thread of the server."""
        while len(self._spare) < connections:
            self._spare.append(self._open())

    def start(self, exchange: Exchange) -> None:
        self.in_flight += 1
        self._assign(exchange, self._spare.popleft() if self._spare else self._open())

    def turn(self, patience: float) -> None:
        """Handle whatever is ready, waiting up to `patience` seconds for something to be."""
        # Whatever this turn reads came after the previous turn began, or that turn would have read it.
        self._quiet, self._looked = self._looked, time.monotonic()
        while self._resting and (self._resting[0][0] <= self._looked or not self._rests):
            rested = self._links.get(heapq.heappop(self._resting)[1])
            if rested and rested.resting_since:
                self._listen(rested, select.EPOLLIN)
        if patience and self.in_flight >= CROWD and self.kernel_stamps:
            # The stamps keep the time, so there is no need to be woken for each token, at both ends' expense.
            time.sleep(min(patience, NAP_SECONDS))
            patience = 0
        events = self._poller.poll(patience, len(self._links) + 1)
        before, wall, now = time.monotonic(), time.time(), time.monotonic()
        if now - before < 50e-6:
            self._clock_gap = wall - now
        # A number that is freed in this turn may be given to a new link, which these events are not about.
        for link, mask in [(self._links[handle], mask) for handle, mask in events]:
            try:
                if mask & select.EPOLLOUT or not link.connected:
                    link.writable()
                    self._proceed(link)
                if mask != select.EPOLLOUT:
                    self._read(link)
            except OSError as error:
                self._lose(link, error.strerror or str(error))
        if now - self._swept > SWEEP_SECONDS:
            self._sweep(now)

    def hang_up(self) -> None:
        for link in list(self._links.values()):
            self._discard(link)

    def close(self) -> None:
        self.hang_up()
        self._poller.close()

    def _open(self) -> Link:
        link = self._connect()
        link.idle_since, link.interest = time.monotonic(), select.EPOLLIN | select.EPOLLOUT
        self._links[link.handle] = link
        self._poller.register(link.handle, link.interest)
        return link

    def _assign(self, exchange: Exchange, link: Link) -> None:
        link.exchange, link.owed = exchange, exchange.data
        if not link.ready:  # a server that is slow to accept must not look fast
            exchange.began = exchange.began or time.monotonic()
            return
        try:
            self._proceed(link)
        except OSError as error:
            self._lose(link, error.strerror or str(error))

    def _proceed(self, link: Link) -> None:
        exchange = link.exchange
        if exchange and link.owed and link.ready:
            data, link.owed = link.sealed(link.owed), b""
            now = time.monotonic()
            exchange.began = exchange.began or now
            exchange.send_slack = now - exchange.began
            link.send(data)
        elif exchange and link.ready and not exchange.reply.first_byte:
            exchange.send_slack = time.monotonic() - exchange.began
        self._listen(link, select.EPOLLIN | (select.EPOLLOUT if link.unsent else 0))

    def _listen(self, link: Link, interest: int) -> None:
        if interest != link.interest:
            link.interest = interest
            self._poller.modify(link.handle, interest)

    def _read(self, link: Link) -> None:
        data, stamp = link.receive()
        exchange = link.exchange
        if data is None:
            self._lose(link, "the server closed the connection")
        elif not data:
            if link.owed or link.unsent:
                self._proceed(link)
        elif not exchange or link.owed:
            self._lose(link, "the server spoke before it was asked")
        elif stamp and exchange.reply.first_token:
            self._read_later_tokens(link, data, stamp)
        else:
            self._read_with_care(link, data, stamp)

    def _read_later_tokens(self, link: Link, data: bytes, stamp: float) -> None:
        exchange, now, rested, link.resting_since = link.exchange, time.monotonic(), link.resting_since, 0.0
        stamped = min(max(stamp - self._clock_gap, rested or self._quiet), now)
        exchange.reply.feed(data, stamped)
        exchange.events += data.count(b"data:")
        if exchange.reply.ended:
            # This server ends sooner than it can be foreseen, and a closed loop must not wait for us.
            self._rests = self._rests and not (rested and now - stamped > LATE_END)
            self._listen(link, select.EPOLLIN)
            self._end(link)
        elif not link.unsent:
            self._rest(link, stamped, now)

    def _rest(self, link: Link, stamped: float, now: float) -> None:
        """Only the first and the last token are timed, so those between may pile up for one read."""
        exchange = link.exchange
        pace = (stamped - exchange.reply.first_token) / max(exchange.events, 1)
        rest = min(pace * (exchange.tokens - exchange.events - LAST_FEW) / 2, LONGEST_REST)
        in_time = now + rest < exchange.began + self.timeout  # or it might end late, and unseen
        if self._rests and self.in_flight >= CROWD and rest > pace and in_time:
            link.resting_since = stamped
            self._listen(link, 0)
            heapq.heappush(self._resting, (now + rest, link.handle))
        else:
            self._listen(link, select.EPOLLIN)

    def _read_with_care(self, link: Link, data: bytes, stamp: float) -> None:
        exchange, now = link.exchange, time.monotonic()
        reply, earliest, stamped = exchange.reply, max(self._quiet, exchange.began), stamp - self._clock_gap
        # A stamp from outside this stretch was taken before the wall clock was set.
        exact = earliest <= stamped <= now
        stamped, awaited = (stamped if exact else now), not reply.first_token
        if not reply.first_byte:
            exchange.byte_slack = stamped - earliest
        reply.feed(data, stamped)
        if awaited and reply.first_token and (reply.first_token_shared or not exact):
            exchange.token_slack = stamped - earliest
        if not stamp:
            exchange.end_slack, self.kernel_stamps = now - earliest, False
        if reply.ended:
            self._end(link)

    def _end(self, link: Link, outcome: str = "") -> None:
        exchange, link.exchange = link.exchange, None
        exchange.outcome, exchange.data = outcome or exchange.reply.outcome, b""
        self.in_flight -= 1
        self.ended.append(exchange)
        if exchange.outcome == "ok" and link.served and self._reuses is None:
            self._reuses = True
        if exchange.outcome == "ok" and exchange.reply.keeps_alive and self._reuses is not False and not link.unsent:
            link.served, link.idle_since = link.served + 1, time.monotonic()
            self._spare.append(link)
        else:
            self._discard(link)

    def _lose(self, link: Link, trouble: str) -> None:
        exchange = link.exchange
        unanswered = not (exchange and exchange.reply.first_byte)
        # Once a second request has worked on a connection, a dropped one is the server's failure and is not retried.
        hangs_up = link.served and unanswered and not self._reuses
        if hangs_up:
            self._reuses = False
        if exchange and not hangs_up:
            exchange.trouble = trouble
            exchange.reply.close(time.monotonic())
            self._end(link, "no_answer" if unanswered else "")
            return
        self._discard(link)
        if exchange:
            self._assign(exchange, self._open())

    def _discard(self, link: Link) -> None:
        if not link.exchange and link in self._spare:
            self._spare.remove(link)
        del self._links[link.handle]
        self._poller.unregister(link.handle)
        link.close()

    def _sweep(self, now: float) -> None:
        self._swept = now
        for link in list(self._links.values()):
            # All that had come by the start of this turn has been read, so a pause of our own times nothing out.
            if link.exchange and self._looked - link.exchange.began > self.timeout:
                link.exchange.reply.close(now)
                self._end(link, "" if link.exchange.reply.outcome == "ok" else "timeout")
            elif not link.exchange and now - link.idle_since > LONGEST_IDLE:
                self._discard(link)
