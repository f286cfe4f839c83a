"""Every error that a user may see."""

from collections.abc import Iterable
from dataclasses import dataclass
from string.templatelib import Template
from typing import Self

from .reasons import Reason

MOST_MISTAKES_SHOWN = 100


class GpuacceptError(Exception):
    """Its message is complete: show it without a traceback."""


@dataclass(frozen=True, order=True)
class Mistake:
    file: str
    line: int
    message: str

    def __str__(self) -> str:
        return f"{self.file}:{self.line}: {self.message}" if self.line else f"{self.file}: {self.message}"


class Mistakes(GpuacceptError):
    """Everything wrong with the user's files."""

    def __init__(self, mistakes: Iterable[Mistake]) -> None:
        self.mistakes = sorted(set(mistakes))
        lines = [str(mistake) for mistake in self.mistakes[:MOST_MISTAKES_SHOWN]]
        if len(self.mistakes) > len(lines):
            lines.append(f"and {len(self.mistakes) - len(lines)} more")
        super().__init__("\n".join(lines))


class BadKey(ValueError):
    """One key of a method does not fit the others, or the limits."""

    def __init__(self, key: str, message: str) -> None:
        super().__init__(message)
        self.key = key


class Unmeasurable(GpuacceptError):
    """There is no valid reading. This is never the provider's breach, and never a pass."""

    def __init__(self, code: str, wording: Template) -> None:
        super().__init__()
        self.why = Reason(code, wording)

    @classmethod
    def because(cls, why: Reason) -> Self:
        error = cls(why.code, t"")
        error.why = why
        return error

    def __str__(self) -> str:
        return str(self.why)


class HostError(Unmeasurable):
    """A host cannot be used, and trying again would not help."""

    def __init__(self, code: str, wording: Template, complaints: str = "") -> None:
        super().__init__(code, wording)
        self.complaints = complaints  # all that the transport printed, of which the message has room for little


class Unreachable(HostError):
    """A host does not answer, or its link dropped. It may come back."""


class Stopped(GpuacceptError):
    """The user interrupted the run."""
