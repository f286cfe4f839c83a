"""Looks at a path without hanging on it: a hard network mount whose server has gone blocks whoever touches it."""

from __future__ import annotations

import threading
import time
from typing import Callable, TypeVar

from .basics import Refusal

Result = TypeVar("Result")
SECONDS = 20.0
_silent_at: dict[str, float] = {}  # by path


def within(path: str, look: Callable[[], Result]) -> Result:
    """What `look` returns or raises. One that hangs is left behind in its thread."""
    results: list[Result] = []
    errors: list[Exception] = []

    def run() -> None:
        try:
            results.append(look())
        except Exception as error:
            errors.append(error)

    thread = threading.Thread(target=run, daemon=True)
    thread.start()
    # One job looks several times, and need not wait in full for each.
    just_silent = path in _silent_at and time.monotonic() - _silent_at[path] < SECONDS
    thread.join(SECONDS / 10 if just_silent else SECONDS)
    if errors:
        raise errors[0]
    if not results:
        _silent_at[path] = time.monotonic()
        raise Refusal("path_silent", "{path} does not answer; check its server, and mount it again", path=path)
    return results[0]
