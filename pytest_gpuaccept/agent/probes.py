"""Probes that time a round trip without root, and the echo that answers them."""

from __future__ import annotations

import contextlib
import errno
import selectors
import socket
import struct
import threading
import time

from . import network
from .basics import Refusal

SO_TIMESTAMPNS = 35
PACKET = struct.Struct("!16sId28x")  # token, number, seconds spent in the echo; as long as ping's
RTT_AND_RETRANSMITS = struct.Struct("=68xI28xI")  # of struct tcp_info; the first is in microseconds


class Prober:
    """Probes leave on schedule, answered or not, so that an outage loses all that fall into it."""

    def __init__(self, address: str, port: int, ttl: int) -> None:
        self.target, self.ttl = (address, port), ttl
        self.selector = selectors.DefaultSelector()
        self.waiting: dict[int, float] = {}  # when each unanswered probe left, oldest first
        self.answers: dict[int, float] = {}

    def send(self, number: int) -> None:
        raise NotImplementedError

    def receive(self, key: selectors.SelectorKey) -> None:
        raise NotImplementedError

    def give_up(self, number: int) -> None:
        del self.waiting[number]

    def open(self, kind: socket.SocketKind) -> socket.socket:
        family = network.family_of(self.target[0])
        channel = socket.socket(family, kind)
        channel.setblocking(False)
        if family == socket.AF_INET:
            channel.setsockopt(socket.IPPROTO_IP, socket.IP_TTL, self.ttl)
        else:
            channel.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_UNICAST_HOPS, self.ttl)
        return channel

    def times(self, count: int, interval: float, patience: float) -> list[float | None]:
        sent, due = 0, time.monotonic()
        while sent < count or self.waiting:
            if sent < count and time.monotonic() >= due:
                self.send(sent)
                sent, due = sent + 1, max(due + interval, time.monotonic())
            now = time.monotonic()
            ready = self.selector.select(max(due - now, 0) if sent < count else 0.01)
            for key, _ in ready:
                self.receive(key)
            # Only with nothing left to read, so that a pause of our own loses no probe.
            if not ready:
                for number in [each for each, left in self.waiting.items() if now - left > patience]:
                    self.give_up(number)
        for key in list(self.selector.get_map().values()):
            key.data[0].close()
        self.selector.close()
        return [self.answers.get(number) for number in range(count)]


class Echoes(Prober):
    def __init__(self, address: str, port: int, token: bytes, ttl: int) -> None:
        super().__init__(address, port, ttl)
        self._token = token
        self._channel = stamping(self.open(socket.SOCK_DGRAM))
        self.selector.register(self._channel, selectors.EVENT_READ, (self._channel,))

    def send(self, number: int) -> None:
        packet = PACKET.pack(self._token, number, 0)
        self.waiting[number] = time.monotonic()
        with contextlib.suppress(OSError):  # the link is down, and the probe is lost
            self._channel.sendto(packet, self.target)

    def receive(self, key: selectors.SelectorKey) -> None:
        with contextlib.suppress(OSError):
            packet, arrived, _ = _receive(self._channel)
            if len(packet) == PACKET.size:
                token, number, in_echo = PACKET.unpack(packet)
                if token == self._token and number in self.waiting:
                    left = self.waiting.pop(number)
                    seconds = arrived - left - in_echo
                    # It is positive unless a clock was set meanwhile.
                    self.answers[number] = seconds if seconds > 0 else time.monotonic() - left


class Handshakes(Prober):
    """The kernel's own time from SYN to its answer."""

    def __init__(self, address: str, port: int, ttl: int) -> None:
        super().__init__(address, port, ttl)
        self._channels: dict[int, socket.socket] = {}

    def send(self, number: int) -> None:
        channel = self._channels[number] = self.open(socket.SOCK_STREAM)
        self.selector.register(channel, selectors.EVENT_WRITE, (channel, number))
        self.waiting[number] = time.monotonic()
        if channel.connect_ex(self.target) not in (0, errno.EINPROGRESS):
            self.give_up(number)

    def receive(self, key: selectors.SelectorKey) -> None:
        channel, number = key.data
        failure = channel.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR)
        if failure == errno.ECONNREFUSED:
            raise Refusal(
                "tcp_port_closed",
                "nothing listens on TCP port {port} of {address}; correct the peer's `port`",
                port=self.target[1],
                address=self.target[0],
            )
        info = channel.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, RTT_AND_RETRANSMITS.size)
        microseconds, retransmits = RTT_AND_RETRANSMITS.unpack(info)
        if failure in (0, errno.ECONNRESET, errno.EPIPE) and not retransmits:
            self.answers[number] = microseconds / 1e6 or time.monotonic() - self.waiting[number]
        self.give_up(number)

    def give_up(self, number: int) -> None:
        super().give_up(number)
        self.selector.unregister(self._channels[number])
        self._channels.pop(number).close()


def stamping(channel: socket.socket) -> socket.socket:
    with contextlib.suppress(OSError):
        channel.setsockopt(socket.SOL_SOCKET, SO_TIMESTAMPNS, 1)
    return channel


def _receive(channel: socket.socket) -> tuple[bytes, float, tuple[str, int]]:
    """A packet, when it reached the kernel by the monotonic clock, and its sender."""
    packet, notes, _, sender = channel.recvmsg(2 * PACKET.size, 64)
    wall, arrived = time.time_ns(), time.monotonic()
    for _, kind, data in notes:
        if kind == SO_TIMESTAMPNS:
            seconds, nanoseconds = struct.unpack("@ll", data)
            arrived -= max(wall - seconds * 10**9 - nanoseconds, 0) / 1e9
    return packet, arrived, sender


def echo(channel: socket.socket, token: bytes, done: threading.Event) -> None:
    """Answers only its own client, and says how long it took, so that Python's share can be taken off."""
    while not done.is_set():
        with contextlib.suppress(OSError):
            packet, arrived, sender = _receive(channel)
            if len(packet) == PACKET.size and packet.startswith(token):
                channel.sendto(PACKET.pack(token, PACKET.unpack(packet)[1], time.monotonic() - arrived), sender)
