"""A rate over time, and its mean, peak, sustained level and burst."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from ..errors import Unmeasurable
from ..language.units import TIME, show
from ..reasons import Reason
from .intervals import PIECES, mean_over_time
from .reading import Curve, Reading

BATCHES = 5
STRETCH_DEVIATIONS = 2
STAMP_ERROR = 0.005  # seconds, at each end of a stretch
START_SKEW = 0.25  # seconds by which hosts that start together may differ
SMALLEST_FALL = 0.85  # a lower level is below this share of the first
CURVE_POINTS = 600

Floats = NDArray[np.float64]


class Windows(Protocol):
    """The keys of a method that cut up a time series, all in seconds."""

    @property
    def duration(self) -> float: ...
    @property
    def warmup(self) -> float: ...
    @property
    def window(self) -> float: ...
    @property
    def peak_window(self) -> float: ...
    @property
    def sustain_window(self) -> float: ...


@dataclass(frozen=True)
class Series:
    """A running total: `totals[i]` had been moved at `times[i]`. Both begin at 0, and a stall is a flat stretch."""

    times: Floats
    totals: Floats
    grain: float = 0.0  # the amount that is counted in one piece, such as a block for each stream
    unplaced: float = 0.0  # moved, but at no known time
    lump: float = 0.0  # the amount that was seen to complete at once, where that is a whole queue

    @classmethod
    def of(cls, times: Sequence[float], amounts: Sequence[float], grain: float = 0.0) -> Series:
        """From the amount moved in each stretch that ends at `times[i]`."""
        return cls(np.array([0.0, *times]), np.cumsum([0.0, *amounts]), grain)

    @property
    def seconds(self) -> float:
        return float(self.times[-1])

    @property
    def total(self) -> float:
        return float(self.totals[-1])

    def scaled(self, factor: float) -> Series:
        return Series(self.times, self.totals * factor, self.grain * factor, self.unplaced * factor, self.lump * factor)

    def until(self, seconds: float) -> Series:
        times = np.append(self.times[self.times < seconds], min(seconds, self.seconds))
        return replace(self, times=times, totals=np.interp(times, self.times, self.totals))

    def then(self, later: Series) -> Series:
        times = np.concatenate([self.times, later.times[1:] + self.seconds])
        totals = np.concatenate([self.totals, later.totals[1:] + self.total])
        return Series(times, totals, later.grain, self.unplaced + later.unplaced)

    def rates(self, starts: Floats, length: float) -> Floats:
        """The mean rate over `length` seconds from each of `starts`."""
        moved = np.interp(starts + length, self.times, self.totals) - np.interp(starts, self.times, self.totals)
        return np.asarray(moved / length)


def added(parts: Sequence[Series], starts: Sequence[float] | None = None) -> Series:
    """The sum of streams that ran together, over the time in which all of them ran."""
    offsets = starts or [0.0] * len(parts)
    begin = max(offsets)
    seconds = min(offset + part.seconds for offset, part in zip(offsets, parts, strict=True)) - begin
    if seconds <= 0:
        raise Unmeasurable("loads_apart", t"the hosts' loads did not overlap in time")
    times = np.linspace(0, seconds, 2 * max(len(part.times) for part in parts))
    totals = sum(
        (
            np.interp(times + begin - offset, part.times, part.totals)
            for offset, part in zip(offsets, parts, strict=True)
        ),
        np.zeros(len(times)),
    )
    return Series(times, totals - totals[0], sum(part.grain for part in parts), sum(part.unplaced for part in parts))


def across_hosts(parts: Sequence[Series], starts: Sequence[float], method: Windows) -> Series:
    """The total of several hosts. A host that ran alone for a moment had the whole resource, so that is cut off."""
    whole = added(parts, starts)
    if whole.seconds < 0.8 * method.duration:
        raise Unmeasurable("short_overlap", t"the hosts' loads overlapped for only {show(whole.seconds, TIME)}")
    edge = min(START_SKEW, whole.seconds / 20)
    times = np.linspace(edge, whole.seconds - edge, len(whole.times))
    totals = np.interp(times, whole.times, whole.totals)
    return replace(whole, times=times - edge, totals=totals - totals[0])


def rate_readings(series: Series, method: Windows, name: str) -> dict[str, Reading]:
    """`name`, `peak_name` and `sustained_name`."""
    end = min(series.seconds, method.duration)
    if end <= method.warmup:
        raise Unmeasurable("ended_in_warmup", t"the load ended during its warm-up")
    curve = _curve(series, method.window, end)
    peak = _peak(series, method, end)
    # A burst that ends is no noise, so the margins follow from the level after it.
    fall = _fall(series, method, end) or 0.0
    settled = max(method.warmup, fall + method.window) if fall + 3 * method.window < end else method.warmup
    level = _level(series, settled, end, method.window)
    scatter = max(level.high - level.value, level.value - level.low)
    sustained = _sustained(series, method, settled, end, scatter)
    return {
        name: replace(_mean(series, method, end), over_time=curve, window_scatter=scatter),
        f"peak_{name}": replace(peak, over_time=curve),
        f"sustained_{name}": replace(sustained, over_time=curve),
    }


def burst_duration(series: Series, method: Windows) -> Reading:
    end = min(series.seconds, method.duration)
    if fall := _fall(series, method, end):
        return Reading.around(fall, max(method.window / 2, end / 4000))
    looked = show(end, TIME)
    doubt = Reason("burst_outlasted", t"a longer `duration` than {looked} would show when it falls")
    note = Reason("rate_never_fell", t"the rate did not fall in {looked}")
    return Reading(end, max(end - method.window, 0), math.inf, doubt, note=note)


def _fall(series: Series, method: Windows, end: float) -> float | None:
    """The time of the one step down that fits the series best; None if the rate did not plainly fall."""
    step = max(method.window / 4, end / 4000)
    rates = series.rates(_starts(0, end, step, step), step)
    before = np.arange(1, len(rates))
    sums = np.cumsum(rates)[:-1]
    first, second = sums / before, (rates.sum() - sums) / (len(rates) - before)
    fit = (first - second) * np.sqrt(before * (len(rates) - before) / len(rates))
    # A level lasts a window at least; anything shorter is the load starting or ending.
    fit[(before * step < method.window) | (end - before * step < method.window)] = 0
    if len(fit) and fit[best := int(fit.argmax())] > 0:
        scatter = np.concatenate([rates[: best + 1] - first[best], rates[best + 1 :] - second[best]]).std()
        if second[best] < SMALLEST_FALL * first[best] and fit[best] > 4 * scatter:
            return (best + 1) * step
    return None


def _starts(begin: float, end: float, length: float, step: float) -> Floats:
    """Whole stretches, a step apart, and a last one that reaches the end."""
    last = max(end - length, begin)
    starts = np.arange(begin, last + step * 1e-6, step, dtype=np.float64)
    return np.append(starts, last) if last - starts[-1] > step / 10 else starts


def _resolution(series: Series, rate: float, length: float) -> float:
    return (series.grain + series.unplaced + 2 * STAMP_ERROR * rate) / length


def _peak(series: Series, method: Windows, end: float) -> Reading:
    length = min(method.peak_window, end)
    rate = float(series.rates(_starts(0, end, length, method.window), length).max())
    return Reading.around(rate, _resolution(series, rate, length))


def _sustained(series: Series, method: Windows, settled: float, end: float, scatter: float) -> Reading:
    """A stretch that was seen below a floor is a breach. A pass needs room for the lowest stretch of another run."""
    length = min(method.sustain_window, end - method.warmup)
    starts = _starts(method.warmup, end, length, method.window)
    rates = series.rates(starts, length)
    rate, later = float(rates.min()), rates[starts >= settled]
    resolution = _resolution(series, rate, length)
    margin = max(resolution, scatter, STRETCH_DEVIATIONS * float(later.std()) if len(later) else 0.0)
    # In proportion, so that a noisy volume far above its floor still passes.
    low = min(rate * math.exp(-margin / rate), rate - resolution) if rate > resolution else 0.0
    return Reading(rate, low, rate + resolution)


def _level(series: Series, begin: float, end: float, window: float) -> Reading:
    """Pieces are whole windows. Others would beat against a limiter's own period, which looks like slow noise."""
    span = end - begin
    length = window * max(span // (PIECES * window), 1) if span >= BATCHES * window else span / BATCHES
    starts = begin + np.arange(int(span / length + 1e-6)) * length
    pieces = mean_over_time(series.rates(starts, length).tolist(), series.lump / length)
    rate = float(series.rates(np.array([begin]), span)[0])  # with the last, partial piece
    return Reading(rate, min(pieces.low, rate), max(pieces.high, rate))


def _mean(series: Series, method: Windows, end: float) -> Reading:
    span, level = end - method.warmup, _level(series, method.warmup, end, method.window)
    rate = level.value
    resolved = Reading.around(rate, _resolution(series, rate, span))
    window = min(method.window, span)
    windows = series.rates(_starts(method.warmup, end, window, window), window)
    return replace(
        Reading(rate, min(level.low, resolved.low), max(level.high, resolved.high)),
        windows=tuple(windows.tolist()),
        window_error=_resolution(series, rate, window),
    )


def _curve(series: Series, window: float, end: float) -> Curve:
    length = min(max(window, end / CURVE_POINTS), end)
    starts = _starts(0, end, length, length)
    return Curve(tuple((starts + length / 2).tolist()), tuple(series.rates(starts, length).tolist()))
