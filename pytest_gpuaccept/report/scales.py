"""A chart's axis: where a value falls on it, and its ticks."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime

from ..language.units import COUNT, NUMBER, Dimension, show_number, unit_for

_CLOCK_STEPS = (1, 5, 15, 60, 300, 900, 3600, 3 * 3600, 6 * 3600, 12 * 3600)
_DAY = 86400


@dataclass(frozen=True)
class Axis:
    """Values are in the dimension's base unit. The axis begins at zero unless it is of dates or logarithmic."""

    title: str = ""
    dimension: Dimension = NUMBER
    unit: str | None = None  # such as the limit's own; by default the handiest
    dates: bool = False  # values are seconds since 1970
    log: bool = False
    names: Sequence[str] = ()  # values are indexes into these


@dataclass(frozen=True)
class Scale:
    title: str
    low: float
    high: float
    ticks: Sequence[tuple[float, str]]
    log: bool = False

    def share(self, value: float) -> float:
        """From 0 to 1. What lies beyond an end is drawn at that end."""
        value = min(max(value, self.low), self.high)
        if self.log:
            return math.log(value / self.low) / math.log(self.high / self.low)
        return (value - self.low) / (self.high - self.low)


def scale_of(axis: Axis, values: Sequence[float], most_ticks: int, tight: bool = False) -> Scale:
    """A `tight` scale ends at the largest value, and not at the next tick."""
    finite = [value for value in values if math.isfinite(value) and (value > 0 or not axis.log)] or [1.0]
    low, high = min(finite), max(finite)
    if axis.names:
        every = math.ceil(len(axis.names) / (2 * most_ticks))
        return Scale(axis.title, -0.5, len(axis.names) - 0.5, list(enumerate(axis.names))[::every])
    if axis.dates:
        return _dates(axis.title, low, high, most_ticks)
    unit = unit_for(max(-low, high), axis.dimension, axis.unit)
    factor = float(axis.dimension.units[unit])
    if axis.log:
        ticks = _decades(low / factor, high / factor, most_ticks)
    else:
        ticks = _steps(min(low, 0) / factor, max(high, 0) / factor, most_ticks, whole=axis.dimension is COUNT)
    end = high if tight and high > 0 and not axis.log else ticks[-1] * factor
    labelled = [(tick * factor, _trimmed(tick)) for tick in ticks if tick * factor <= end + abs(end) * 1e-9]
    shown = "µs" if unit == "us" else unit
    title = f"{axis.title} ({shown})" if axis.title and shown else axis.title or shown
    return Scale(title, ticks[0] * factor, end, labelled, axis.log)


def _steps(low: float, high: float, most: int, whole: bool) -> list[float]:
    rough = max((high - low or 1) / most, 1 if whole else 1e-12)
    power = 10.0 ** math.floor(math.log10(rough))
    step = next(power * each for each in (1, 2, 5, 10) if power * each >= rough * (1 - 1e-9))
    first = math.floor(low / step + 1e-9)
    return [index * step for index in range(first, max(math.ceil(high / step - 1e-9), first + 1) + 1)]


def _decades(low: float, high: float, most: int) -> list[float]:
    first, last = math.floor(math.log10(low)), math.floor(math.log10(high)) + 1
    if last - first > most:
        every = math.ceil((last - first) / most)
        return [10.0**power for power in range(first, last + every, every)]
    marks = (1, 2, 5) if math.log10(high / low) * 3 <= most else (1,)
    ticks = [mark * 10.0**power for power in range(first - 1, last + 2) for mark in marks]
    start, end = max(tick for tick in ticks if tick <= low), min(tick for tick in ticks if tick > high)
    return [tick for tick in ticks if start <= tick <= end]


def _dates(title: str, low: float, high: float, most: int) -> Scale:
    if high - low < 1:
        low, high = low - 1, high + 1
    rough = (high - low) / most
    step = next((each for each in _CLOCK_STEPS if each >= rough), math.ceil(rough / _DAY) * _DAY)
    form = "%Y-%m-%d" if step >= _DAY else "%m-%d %H:%M" if step >= 3600 else "%H:%M" if step >= 60 else "%H:%M:%S"
    moments = range(math.ceil(low / step) * step, math.floor(high) + 1, step)
    return Scale(title or "UTC", low, high, [(each, f"{datetime.fromtimestamp(each, UTC):{form}}") for each in moments])


def _trimmed(tick: float) -> str:
    text = show_number(tick, 6)
    return text.rstrip("0").rstrip(".") if "." in text else text
