"""Turns a stop request or a deadline into an exception, except where that would leak something."""

from __future__ import annotations

import contextlib
import signal
from typing import Any, Iterator

from .basics import Interrupted


class _State:
    holds = 0
    pending: Interrupted | None = None
    raised = False


def install() -> None:
    signal.signal(signal.SIGHUP, _ignore)
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGALRM):
        signal.signal(number, _interrupt)


def set_deadline(seconds: float) -> None:
    signal.alarm(min(int(seconds) + 1, 2**31 - 1))


@contextlib.contextmanager
def held() -> Iterator[None]:
    _State.holds += 1
    try:
        yield
    finally:
        _State.holds -= 1
    _raise_if_due()


def _ignore(*_: Any) -> None:
    """Unlike SIG_IGN, a handler is not inherited by the tools."""


def _interrupt(number: int, _: Any) -> None:
    overdue = Interrupted("job_past_deadline", "the job passed its deadline on the host")
    stopped = Interrupted("job_stopped", "the job was stopped on the host")
    _State.pending = _State.pending or (overdue if number == signal.SIGALRM else stopped)
    _raise_if_due()


def _raise_if_due() -> None:
    # Only once, so that a second Ctrl-C cannot cut the clean-up short.
    if _State.pending and not _State.holds and not _State.raised:
        _State.raised = True
        raise _State.pending
