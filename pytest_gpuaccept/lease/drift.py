"""Tells a lasting change for the worse from noise and from one bad day."""

import itertools
import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass

from ..language.limits import Range

FIRST, LATEST = 5, 3  # how many figures stand for the start, and for now
SMALLEST = 0.05
DEVIATIONS = 3
_MEDIAN_STEP = 0.6745 * math.sqrt(2)  # between two draws of normal noise, in deviations


@dataclass(frozen=True)
class Drift:
    before: float
    now: float


def drift_in(values: Sequence[float], limit: Range) -> Drift | None:
    """Each of the latest figures must have moved towards the limit's nearer end, by over 5% and over the noise."""
    if len(values) <= LATEST:
        return None
    before, latest = statistics.median(values[: min(FIRST, len(values) - LATEST)]), values[-LATEST:]
    now = statistics.median(latest)
    nearer_floor = now - limit.low < limit.high - now
    change = before - max(latest) if nearer_floor else min(latest) - before
    if change <= SMALLEST * abs(before):
        return None
    # Steps between neighbours measure the noise, and are blind to a single jump. Their median is the trend.
    steps = [after - first for first, after in itertools.pairwise(values)]
    trend = statistics.median(steps) if len(steps) > LATEST else 0.0
    noise = statistics.median(abs(step - trend) for step in steps) / _MEDIAN_STEP
    return Drift(before, now) if change > DEVIATIONS * noise else None
