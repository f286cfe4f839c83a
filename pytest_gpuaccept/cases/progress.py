"""What is being measured, and how long is left."""

import contextlib
import threading
import time
from collections.abc import Iterator

import pytest

from ..collect.session import Session
from ..language.text import counted, one_line
from ..run.plan import Measurement

WORTH_A_LINE = 2.0  # seconds
LINE_EVERY = 300  # seconds, in a log


class Progress:
    def __init__(self, config: pytest.Config, session: Session) -> None:
        self._terminal: pytest.TerminalReporter | None = config.pluginmanager.get_plugin("terminalreporter")
        self._session = session
        self._expected = {each: sum(part.seconds for part in session.plan.footprints(each)) for each in session.pending}

    @contextlib.contextmanager
    def showing(self, measurement: Measurement) -> Iterator[None]:
        if measurement not in self._session.pending or self._terminal is None:
            yield
            return
        over = threading.Event()
        ticker = threading.Thread(target=self._tick, args=(self._terminal, measurement, over), daemon=True)
        ticker.start()
        try:
            yield
        finally:
            over.set()
            ticker.join()

    def _tick(self, terminal: pytest.TerminalReporter, measurement: Measurement, over: threading.Event) -> None:
        began, live = time.monotonic(), bool(terminal.isatty)
        clause, hosts = measurement.clause, counted(len(self._session.pending[measurement]), "host")
        what = f"{clause.id} {one_line(clause.keys.title or clause.keys.measure, 40)} on {hosts}"
        later = sum(self._expected[each] for each in self._session.pending if each is not measurement)
        if over.wait(0.5 if self._expected[measurement] >= WORTH_A_LINE else WORTH_A_LINE):
            return
        terminal.ensure_newline()
        if terminal.config.get_terminal_writer().width_of_current_line:  # dots, with -q
            terminal.write("\n")
        while True:
            elapsed = time.monotonic() - began
            left = max(self._expected[measurement] - elapsed, 0) + later
            line = f"measuring {what}: {_clock(elapsed)} gone, " + (
                f"about {_clock(left)} left in all" if left else "waiting"
            )
            terminal.write(f"\r\x1b[K{line}" if live else f"{line}\n", flush=True)
            if over.wait(1 if live else LINE_EVERY):
                break
        if live:
            terminal.write("\r\x1b[K", flush=True)


def _clock(seconds: float) -> str:
    minutes, seconds = divmod(round(seconds), 60)
    return f"{minutes // 60}:{minutes % 60:02}:{seconds:02}" if minutes >= 60 else f"{minutes}:{seconds:02}"
