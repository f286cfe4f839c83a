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
    """Each of the latest figures must have moved towards the limit, by more than 5% and more than the noise."""
    if len(values) <= LATEST:
        return None
    before, latest = statistics.median(values[: min(FIRST, len(values) - LATEST)]), values[-LATEST:]
    fall = before - max(latest) if math.isfinite(limit.low) else 0
    rise = min(latest) - before if math.isfinite(limit.high) else 0
    if max(fall, rise) <= SMALLEST * abs(before):
        return None
    # Steps between neighbours measure the noise, and are blind to a trend or a single jump.
    noise = statistics.median(abs(after - first) for first, after in itertools.pairwise(values)) / _MEDIAN_STEP
    return Drift(before, statistics.median(latest)) if max(fall, rise) > DEVIATIONS * noise else None
