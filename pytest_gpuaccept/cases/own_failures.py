"""Gives each failure of ours, or of another plugin, an exit status other than 1, which means a breach."""

import contextlib
import traceback
from collections.abc import Generator

import pytest

from ..streams import Streams


def guarding(config: pytest.Config) -> Generator[None, int, int]:
    """Wraps all of pytest's work."""
    streams = Streams()
    with streams.guarded():
        try:
            status = yield
        except (Exception, KeyboardInterrupt) as error:
            status = _explain(error, streams)
            # pytest would do this next, where a log file that fails to close would be nobody's to catch.
            with contextlib.suppress(Exception, KeyboardInterrupt):
                config._ensure_unconfigure()
        is_mistake = status in (pytest.ExitCode.USAGE_ERROR, pytest.ExitCode.INTERNAL_ERROR)
        return pytest.ExitCode.INTERRUPTED if streams.lost_output() and not is_mistake else status


def _explain(error: BaseException, streams: Streams) -> pytest.ExitCode:
    match error:
        case pytest.UsageError():
            streams.complain("\n".join(f"ERROR: {message}\n" for message in error.args))
            return pytest.ExitCode.USAGE_ERROR
        case KeyboardInterrupt():
            return pytest.ExitCode.INTERRUPTED
        case OSError():
            streams.complain(unwritten(error))
            return pytest.ExitCode.INTERRUPTED
    streams.complain("".join(traceback.format_exception(error)))
    return pytest.ExitCode.INTERNAL_ERROR


def unwritten(error: OSError) -> str:
    return f"{error.filename or 'a report or a log'} cannot be written ({error.strerror or error})"
