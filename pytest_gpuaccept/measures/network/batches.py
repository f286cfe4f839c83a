"""For tools that print one rounded figure a run, and so are run several times."""

from collections.abc import Sequence

from ...verdict.intervals import mean_of
from ...verdict.reading import Reading

BATCHES = 5


def mean_of_printed(figures: Sequence[float], last_digit: float) -> Reading:
    mean = mean_of(figures)
    return Reading.around(mean.value, max(mean.high - mean.value, last_digit / 2))
