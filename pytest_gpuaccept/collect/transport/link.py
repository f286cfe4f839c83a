"""One conversation with an agent, over one pipe."""

import contextlib
import time
from collections.abc import Callable, Iterator
from typing import Any

from ...agent import frames
from ...errors import HostError, Unmeasurable, Unreachable
from ...evidence.record import reason_in
from ...language.text import one_line
from ...reasons import Reason
from . import bootstrap
from .pipes import Pipe

LONGEST_GREETING = 1 << 20
LARGEST_PIECE = 2 << 20
SILENCE_SECONDS = 30.0

OnFile = Callable[[str, bytes], None]


class Link:
    def __init__(self, pipe: Pipe, python: str | None, settings: dict[str, Any], timeout: float, reached: bool) -> None:
        """`reached` says that the host has let us in already, which a command such as kubectl does not show."""
        self._pipe = pipe
        self._received = bytearray()
        self._silence = max(timeout, SILENCE_SECONDS)
        with self._guarded():
            pipe.stream.settimeout(timeout)
            with contextlib.suppress(OSError):  # one that has gone already may have said why
                pipe.stream.sendall(bootstrap.script(python))
            try:
                self._skip_greeting(time.monotonic() + 4 * timeout)
                reached = True
                pipe.stream.sendall(bootstrap.bundle() + frames.encode(settings))
                self.hello = frames.decode(self._read, 0)[0]
            except TimeoutError:
                if reached or self._received:
                    raise Unreachable(
                        "login_slow", t"the host stopped answering during the login; raise `timeout` if it is just slow"
                    ) from None
                raise Unreachable("login_silent", t"the host did not answer in time", pipe.complaints()) from None

    def request(self, header: dict[str, Any], payload: bytes = b"", on_file: OnFile | None = None) -> dict[str, Any]:
        with self._guarded():
            self._pipe.stream.settimeout(self._silence + header.get("wait", 0))
            self._pipe.stream.sendall(frames.encode(header, payload))
        while True:
            with self._guarded():
                reply, piece = frames.decode(self._read, LARGEST_PIECE)
            if "file" not in reply:
                break
            if on_file:
                on_file(str(reply["file"]), piece)
        if "refused" in reply:
            raise Refused.because(reason_in(reply, "refused"))
        return reply

    def close(self) -> None:
        self._pipe.close()

    def _skip_greeting(self, deadline: float) -> None:
        """A login shell may print anything first."""
        while (at := self._received.find(bootstrap.READY)) < 0:
            if bootstrap.NO_PYTHON in self._received:
                raise HostError(
                    "no_python", t"no Python 3.8 or later was found on the host; name one as `python` in the hosts file"
                )
            if len(self._received) > LONGEST_GREETING or time.monotonic() > deadline:
                raise HostError(
                    "endless_greeting",
                    t"the login shell does not stop printing; quieten it for sessions without a terminal",
                )
            try:
                self._fill()
            except EOFError, ConnectionError:
                complaints = self._pipe.complaints() or self._received[-2000:].decode(errors="replace")
                ended = Reason("login_ended", t"the login ended without running our command")
                if said := one_line(complaints):
                    ended = Reason("login_ended_saying", t"{ended} ({said})")
                raise Unreachable(
                    "login_without_shell",
                    t"{ended}; if this is a provider's SSH proxy, use the host's direct port",
                    complaints,
                ) from None
        del self._received[: at + len(bootstrap.READY)]

    def _fill(self) -> None:
        if not (data := self._pipe.stream.recv(1 << 18)):
            raise EOFError
        self._received += data

    def _read(self, size: int) -> bytes:
        while len(self._received) < size:
            self._fill()
        data = bytes(self._received[:size])
        del self._received[:size]
        return data

    @contextlib.contextmanager
    def _guarded(self) -> Iterator[None]:
        try:
            yield
        except TimeoutError:
            raise Unreachable("link_silent", t"the host stopped answering") from None
        except EOFError, OSError:
            raise Unreachable("link_lost", t"the connection to the host was lost") from None
        except frames.BadFrame as error:
            raise Unreachable("link_garbled", t"something else wrote into the connection ({error})") from None


class Refused(Unmeasurable):
    """The agent declined one request. The link is still good."""
