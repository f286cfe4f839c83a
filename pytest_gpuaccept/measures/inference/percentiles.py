"""Percentiles over all repeats of one arm."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ...reasons import Reason, joined
from ...verdict.intervals import mean_of, percentile_of
from ...verdict.reading import Curve, Reading
from ...verdict.series import Floats
from .log import Timing
from .metrics import RANKS

NOTICEABLE = 0.02  # of the value


def percentiles(repeats: Sequence[Timing], why_wider: Reason) -> dict[int, Reading]:
    """By rank; none where no request has such a time.

    Order statistics take requests to be independent, which those of one repeat are not. So the interval also covers
    Student's t over the repeats' own percentiles.
    """
    values = [_sorted(each.value) for each in repeats]
    if not all(map(len, values)):
        return {}
    pooled, lows, highs = (
        _sorted(np.concatenate([getattr(each, part) for each in repeats])).tolist() for part in ("value", "low", "high")
    )
    readings = {}
    for rank in RANKS:
        share = rank / 100
        reading = percentile_of(pooled, share)
        low, high = percentile_of(lows, share).low, percentile_of(highs, share).high
        if low < reading.low * (1 - NOTICEABLE) or high > reading.high * (1 + NOTICEABLE):
            reading = replace(reading, doubt=joined(reading.doubt, why_wider))
        if len(repeats) > 1 and low < math.inf:
            own = [float(each[math.ceil(round(share * len(each), 9)) - 1]) for each in values]
            least, most = _between_repeats(reading.value, own)
            low, high = min(low, least * low / reading.low if 0 < reading.low < math.inf else least), max(high, most)
        readings[rank] = replace(reading, low=low, high=high, distribution=_finite(reading.distribution))
    return readings


def _between_repeats(pooled: float, own: list[float]) -> tuple[float, float]:
    """On a log scale, as times scatter."""
    if not all(0 < value < math.inf for value in (pooled, *own)):
        return min(own), max(own)
    logs = mean_of([math.log(value) + 100 for value in own])  # kept positive, as `mean_of` cuts off at zero
    factor = math.exp(logs.high - logs.value)
    return pooled / factor, pooled * factor


def _sorted(values: Floats) -> Floats:
    return np.sort(values[~np.isnan(values)])


def _finite(curve: Curve | None) -> Curve | None:
    """Failed requests show as a curve that stops short of 100%."""
    count = sum(map(math.isfinite, curve.x)) if curve else 0
    return Curve(curve.x[:count], curve.y[:count]) if curve and count else None
