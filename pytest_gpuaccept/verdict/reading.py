"""What a measure found out about one metric."""

import math
from dataclasses import dataclass, replace

from ..reasons import Reason, joined


@dataclass(frozen=True)
class Curve:
    """A reading's samples, for a chart. Times are seconds from the start; values are in the metric's base unit."""

    x: tuple[float, ...]
    y: tuple[float, ...]


@dataclass(frozen=True)
class Span:
    """A stretch of a soak, in seconds since 1970."""

    start: float
    end: float
    kind: str  # good, bad, outage or missing
    why: Reason | None = None


@dataclass(frozen=True)
class Reading:
    """An amount and its 95% interval. A possible bias opens one end, and `doubt` says what would settle it."""

    value: float
    low: float
    high: float
    doubt: Reason | None = None
    subject: str = ""  # "GPU 3", where the metric has several
    note: Reason | None = None  # shown after the verdict's sentence
    counted: bool = False  # a counted share, which meets "at most 0%" or "at least 100%" by its value
    one_sided: bool = False  # the interval is an allowance for a bias, and no scatter
    windows: tuple[float, ...] = ()  # for "99% of the time"
    window_error: float = 0.0  # the log's resolution over one window
    window_scatter: float = 0.0  # how far another run's windows may lie from these
    over_time: Curve | None = None
    distribution: Curve | None = None  # x is a value, y the share of samples at or below it
    spans: tuple[Span, ...] = ()
    spelled: str = ""  # as it was printed, where it may be a version and no amount
    likely_version: bool = False

    @classmethod
    def exact(cls, value: float, subject: str = "", note: Reason | None = None) -> Reading:
        return cls(value, value, value, subject=subject, note=note)

    @classmethod
    def around(cls, value: float, error: float) -> Reading:
        return cls(value, max(value - error, 0.0) if value >= 0 else value - error, value + error)

    def may_be_higher(self, why: Reason | None) -> Reading:
        """The instrument can only have read too low."""
        return replace(self, high=math.inf, doubt=joined(self.doubt, why))

    def may_be_lower(self, why: Reason | None) -> Reading:
        """The instrument can only have read too high."""
        return replace(self, low=-math.inf, doubt=joined(self.doubt, why))

    def noting(self, note: Reason | None) -> Reading:
        return replace(self, note=joined(self.note, note))


@dataclass(frozen=True)
class Label:
    """Text, a version, or yes or no. With a `doubt` it is inconclusive, whatever it says."""

    value: str
    doubt: Reason | None = None
    subject: str = ""
    note: Reason | None = None

    @classmethod
    def yes_no(cls, answer: bool, subject: str = "", note: Reason | None = None) -> Label:
        return cls("yes" if answer else "no", subject=subject, note=note)


@dataclass(frozen=True)
class Unknown:
    """No value, and why. It is judged as an error."""

    why: Reason
    subject: str = ""


Part = Reading | Label | Unknown
Finding = Part | list[Part]
"""A list holds one part for each GPU or port, and the worst of them is the verdict."""
Findings = dict[str, Finding]
