"""One connection to the server, on which the kernel stamps what arrives."""

from __future__ import annotations

import contextlib
import errno
import os
import socket
import struct
from typing import Any

from ..basics import Refusal

SO_TIMESTAMPNS = 35
READ_BYTES = 1 << 16
_TIMESPEC = struct.Struct("ll")
_STAMP_BYTES = socket.CMSG_SPACE(_TIMESPEC.size)
_OUR_LIMITS = (errno.EMFILE, errno.ENFILE, errno.EADDRNOTAVAIL, errno.ENOBUFS, errno.ENOMEM)


class Link:
    """Any call may raise `OSError`. TLS runs over memory buffers, as a wrapped socket would hide the stamps."""

    def __init__(self, family: int, address: Any, tls: Any, name: str) -> None:
        try:
            self._socket = socket.socket(family, socket.SOCK_STREAM | socket.SOCK_NONBLOCK)
        except OSError as error:
            raise _our_limit(error.errno or 0) from None
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        with contextlib.suppress(OSError):  # some sandboxes have no stamps
            self._socket.setsockopt(socket.SOL_SOCKET, SO_TIMESTAMPNS, 1)
        self._failure = self._socket.connect_ex(address)
        if self._failure in _OUR_LIMITS:
            self._socket.close()
            raise _our_limit(self._failure)
        self.handle = self._socket.fileno()
        self.connected = self.ready = False
        self.owed = b""  # a request that waits for the connection
        self.unsent: Any = b""
        self.exchange: Any = None
        self.served = 0
        self.idle_since = 0.0
        self.interest = 0
        self.resting_since = 0.0
        self._tls = None
        if tls:
            import ssl

            self._incoming, self._outgoing, self._needs_more = ssl.MemoryBIO(), ssl.MemoryBIO(), ssl.SSLWantReadError
            self._tls = tls.wrap_bio(self._incoming, self._outgoing, server_hostname=name)

    def writable(self) -> None:
        if not self.connected:
            failure = self._socket.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR)
            if failure or self._failure not in (0, errno.EINPROGRESS):
                raise OSError(failure or self._failure, os.strerror(failure or self._failure))
            self.connected, self.ready = True, not self._tls
            self._shake_hands()
        self._flush()

    def sealed(self, data: bytes) -> bytes:
        """What `send` takes. Encrypting is the client's own work, so it is done before the clock starts."""
        if not self._tls:
            return data
        self._tls.write(data)
        return self._outgoing.read()

    def send(self, data: bytes) -> None:
        self.unsent = bytes(self.unsent) + data if self.unsent else data
        self._flush()

    def receive(self) -> tuple[bytes | None, float]:
        """None at the end. The stamp is on the wall clock, and is that of the last packet read; 0 if there is none."""
        try:
            data, extras, _, _ = self._socket.recvmsg(READ_BYTES, _STAMP_BYTES)
        except BlockingIOError:
            return b"", 0.0
        seconds, nanoseconds = _TIMESPEC.unpack(extras[0][2]) if extras else (0, 0)
        return (self._opened(data) if self._tls and data else data or None), seconds + nanoseconds * 1e-9

    def close(self) -> None:
        self._socket.close()

    def _flush(self) -> None:
        if self.unsent:
            with contextlib.suppress(BlockingIOError):
                sent = self._socket.send(self.unsent)
                self.unsent = memoryview(self.unsent)[sent:] if sent < len(self.unsent) else b""

    def _shake_hands(self) -> None:
        if self._tls and not self.ready:
            with contextlib.suppress(self._needs_more):
                self._tls.do_handshake()
                self.ready = True
            self.send(self._outgoing.read())

    def _opened(self, data: bytes) -> bytes:
        assert self._tls
        self._incoming.write(data)
        self._shake_hands()
        parts = []
        with contextlib.suppress(self._needs_more):
            while self.ready and (self._incoming.pending or self._tls.pending()):
                part = self._tls.read(READ_BYTES)
                if not part:
                    break
                parts.append(part)
        return b"".join(parts)


def _our_limit(number: int) -> Refusal:
    return Refusal(
        "connection_limit",
        "the host cannot open another connection ({said}); raise its limits, or send less",
        said=os.strerror(number),
    )
