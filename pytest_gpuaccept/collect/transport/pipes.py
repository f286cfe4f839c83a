"""A transport gives one thing: a byte pipe to a shell on the host."""

import contextlib
import os
import signal
import socket
import subprocess
import tempfile
from typing import Protocol

from ...errors import HostError


class Stream(Protocol):
    def sendall(self, data: bytes, /) -> None: ...
    def recv(self, size: int, /) -> bytes: ...
    def settimeout(self, seconds: float | None, /) -> None: ...


class Pipe(Protocol):
    @property
    def stream(self) -> Stream: ...

    def complaints(self) -> str:
        """What the other end printed on stderr."""

    def close(self) -> None: ...


class CommandPipe:
    """To a command's standard input and output."""

    def __init__(self, argv: list[str], cwd: os.PathLike[str] | None = None) -> None:
        self.stream, theirs = socket.socketpair()
        self._stderr = tempfile.TemporaryFile()  # noqa: SIM115  # lives as long as the pipe
        try:
            # In a session of its own, so that Ctrl-C reaches only us and we can still stop the host's work.
            self._process = subprocess.Popen(
                argv,
                stdin=theirs.fileno(),
                stdout=theirs.fileno(),
                stderr=self._stderr,
                cwd=cwd,
                start_new_session=True,
            )
        except OSError as error:
            self.stream.close()
            self._stderr.close()
            raise HostError(
                "login_command_missing", t"{argv[0]} cannot be started on the controller: {error.strerror}"
            ) from None
        finally:
            theirs.close()

    def complaints(self) -> str:
        size = os.fstat(self._stderr.fileno()).st_size
        return os.pread(self._stderr.fileno(), 2000, max(size - 2000, 0)).decode(errors="replace")

    def close(self) -> None:
        with contextlib.suppress(OSError):
            self.stream.shutdown(socket.SHUT_RDWR)
        self.stream.close()
        try:
            self._process.wait(1)
        except subprocess.TimeoutExpired:
            with contextlib.suppress(OSError):
                os.killpg(self._process.pid, signal.SIGKILL)
            self._process.wait()
        self._stderr.close()
