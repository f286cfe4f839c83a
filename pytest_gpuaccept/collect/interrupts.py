"""Ctrl-C stops a run's measuring. It never cuts short what begins or ends a run, however often it is pressed."""

import contextlib
import os
import signal
import threading
from collections.abc import Iterator

_ENDING = b"\nThe run is ending: its hosts clean up and its results are written, which takes a few seconds.\n"


class Interrupts:
    def __init__(self, stopping: threading.Event) -> None:
        """Once `stopping` is set nothing interrupts, so every wait on a host after that needs a limit."""
        self._stopping = stopping
        self._begun = self._came_early = False

    @contextlib.contextmanager
    def handled(self) -> Iterator[None]:
        """Takes over the signals that would raise KeyboardInterrupt: Ctrl-C, and that of `gpuaccept stop`."""
        numbers = [
            number
            for number in (signal.SIGINT, signal.SIGUSR1)
            if signal.getsignal(number) is signal.default_int_handler
            and threading.current_thread() is threading.main_thread()
        ]
        try:
            for number in numbers:
                signal.signal(number, self._on_signal)
            yield
        finally:
            for number in numbers:
                signal.signal(number, signal.default_int_handler)

    def allow(self) -> None:
        """The run is on record, and can be resumed. An interruption that came before now takes effect."""
        self._begun = True
        if self._came_early:
            raise KeyboardInterrupt

    def _on_signal(self, *_: object) -> None:
        if self._stopping.is_set():
            with contextlib.suppress(OSError):
                os.write(2, _ENDING)
        elif self._begun:
            raise KeyboardInterrupt
        else:
            self._came_early = True
