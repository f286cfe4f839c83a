"""Counts TCP connections' traffic as the kernel does, and spreads an allowance over a test's length."""

from __future__ import annotations

import contextlib
import socket
import struct
import threading
import time

from .basics import Refusal, read_text

# Of struct tcp_info: segment size, retransmitted segments, bytes acknowledged and received, segments out and in.
COUNTERS = struct.Struct("=16xI80xI16xQQII")
HEADERS = 90  # bytes around a segment, at most: Ethernet, IPv6, TCP and its options
HANDSHAKES = 32 << 10  # what TCP and TLS may move for one connection before it is looked at
PIECE = 256 << 10
SMALLEST_BUFFER = 16 << 10


class Over(Exception):
    """The test's time is up."""


class Meter:
    """The kernel moves a buffer's worth without being asked, so that much of the allowance is held back."""

    def __init__(self, allowance: float, streams: int, seconds: float, sending: bool) -> None:
        self._sending, self._seconds = sending, seconds
        largest = read_text(f"/proc/sys/net/ipv4/tcp_{'w' if sending else 'r'}mem").split()
        usual, affordable = int(largest[-1]) if largest else 32 << 20, int(allowance / 10 / streams)
        if affordable < 2 * HANDSHAKES + SMALLEST_BUFFER:
            raise Refusal(
                "traffic_share_too_small",
                "this test's share of the contract's `traffic_cap` is too small to measure with; raise it",
            )
        self.buffer = affordable if affordable < usual else None
        self.piece = min(PIECE, affordable // 4)
        self._spendable = allowance - streams * (1.2 * (min(affordable, usual) + self.piece) + HANDSHAKES)
        self._open: set[socket.socket] = set()
        self._closed = (0, 0)
        self._lock = threading.Lock()
        self.began = time.monotonic()
        self.over = threading.Event()
        self.held = 0.0  # seconds for which streams were held back, all together

    def watch(self, channel: socket.socket) -> socket.socket:
        """Call before connecting. Returns a second handle, which outlives TLS's wrapping and HTTP's closing."""
        if self.buffer:  # the kernel doubles it
            channel.setsockopt(
                socket.SOL_SOCKET, socket.SO_SNDBUF if self._sending else socket.SO_RCVBUF, self.buffer // 2
            )
        channel.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))  # closing sends no more data
        handle = channel.dup()
        with self._lock:
            self._open.add(handle)
        return handle

    def close(self, handle: socket.socket) -> None:
        with self._lock:
            moved, charged = self._count(handle)
            self._closed = (self._closed[0] + moved, self._closed[1] + charged)
            self._open.remove(handle)
            handle.close()

    def totals(self) -> tuple[int, int]:
        """The bytes that have reached the receiver, and all the traffic both ways."""
        with self._lock:
            counts = [self._closed, *map(self._count, self._open)]
        return sum(moved for moved, _ in counts), sum(charged for _, charged in counts)

    def pace(self) -> None:
        """Call before each piece. It returns when the allowance has room for one."""
        while not self.over.is_set():
            now = time.monotonic()
            if self.totals()[1] <= self._spendable * min((now - self.began) / self._seconds, 1):
                return
            self.over.wait(0.002)
            self.held += time.monotonic() - now
        raise Over

    def end(self) -> None:
        self.over.set()
        with self._lock:
            for handle in self._open:
                with contextlib.suppress(OSError):
                    handle.shutdown(socket.SHUT_RDWR)

    def _count(self, handle: socket.socket) -> tuple[int, int]:
        info = handle.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, COUNTERS.size)
        if len(info) < COUNTERS.size:
            raise Refusal(
                "traffic_not_counted",
                "this kernel does not count a connection's bytes, so the traffic cap could not be kept",
            )
        segment, again, acknowledged, received, segments_out, segments_in = COUNTERS.unpack(info)
        charged = acknowledged + received + again * segment + HEADERS * (segments_out + segments_in)
        return acknowledged if self._sending else received, charged
