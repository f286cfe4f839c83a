"""Standard output and error that cannot end the process. Python would end it with status 1, which means a breach."""

import contextlib
import io
import os
import sys
from collections.abc import Buffer, Iterator
from typing import TextIO


class Outlet(io.FileIO):
    """Drops what cannot be written, as on a full disk or into a closed pipe."""

    failure: OSError | None = None

    def write(self, data: Buffer, /) -> int:
        try:
            return super().write(data)
        except OSError as error:
            self.failure = error
            return memoryview(data).nbytes


class Streams:
    def __init__(self) -> None:
        self._outlets: dict[str, Outlet] = {}
        self._ours: dict[str, TextIO] = {}

    @contextlib.contextmanager
    def guarded(self) -> Iterator[None]:
        theirs = {name: getattr(sys, name) for name in ("stdout", "stderr")}
        for name, stream in theirs.items():
            self._ours[name] = self._in_place_of(name, stream)
            setattr(sys, name, self._ours[name])
        try:
            yield
        finally:
            for name, stream in theirs.items():
                self._ours[name].flush()
                setattr(sys, name, stream or self._ours[name])
                if name in self._outlets:
                    _drain(stream)

    def complain(self, text: str) -> None:
        print(text, file=self._ours["stderr"], flush=True)

    def lost_output(self) -> bool:
        """Whether any of the standard output could not be written. If so, it says that on standard error."""
        self._ours["stdout"].flush()
        failure = self._outlets["stdout"].failure if "stdout" in self._outlets else None
        if failure and not isinstance(failure, BrokenPipeError):  # `| head` has seen all that it wanted
            self.complain(f"the standard output cannot be written ({failure.strerror})")
        return failure is not None

    def _in_place_of(self, name: str, stream: TextIO | None) -> TextIO:
        if stream is None:  # closed, as by `>&-`
            return open(os.devnull, "w")
        if stream is not getattr(sys, f"__{name}__") or not isinstance(stream, io.TextIOWrapper):
            return stream  # the calling program's own
        _drain(stream)
        outlet = self._outlets[name] = Outlet(stream.fileno(), "w", closefd=False)
        by_line = stream.line_buffering or stream.write_through
        # A title may be in a script that the locale lacks.
        return io.TextIOWrapper(io.BufferedWriter(outlet), stream.encoding, "backslashreplace", line_buffering=by_line)


def _drain(stream: TextIO) -> None:
    """Empties its buffer, if need be into nothing, so that the flush at exit cannot fail."""
    try:
        stream.flush()
    except OSError:
        number = stream.fileno()
        with open(os.dup(number), "wb") as real, open(os.devnull, "wb") as nowhere:
            os.dup2(nowhere.fileno(), number)
            stream.flush()
            os.dup2(real.fileno(), number)
