"""The unit of a trace's times. A `timestamp` counts milliseconds in Mooncake's traces and seconds in Bailian's, under
the same keys, so a format's usual unit is believed only where the times themselves bear it out."""

from collections.abc import Collection

import numpy as np
from numpy.typing import NDArray

from .model import Certainty

MOONCAKES = {"timestamp", "input_length", "output_length", "hash_ids", "text_input"}
SINCE_1970 = (1e9, 4e9)  # seconds; the years 2001 to 2096
USUAL_RATES = (0.5, 20)  # requests a second, which would be absurd if they were a thousand times more, or fewer
MOST_RATE = 500


class Clock:
    def __init__(self, stated: int | None) -> None:
        self._stated = stated  # units in a second
        self._guessed: int | None = None
        self._mooncakes_keys = True

    def per_second(self, time_name: str, names: Collection[str]) -> int | None:
        """The units in a second of the column `time_name`, which stands among `names`. None if nothing hints at it."""
        if time_name.endswith("_ms"):
            return 1000
        if self._stated or time_name != "timestamp" or "request_tokens" in names:  # BurstGPT's
            return self._stated or 1
        self._mooncakes_keys &= MOONCAKES.issuperset(names)
        self._guessed = 1000 if "input_length" in names or "text_input" in names else 1
        return 1000 if self._guessed == 1000 else None

    def has_dates(self) -> None:
        self._guessed = None

    def certainty(self, seconds: NDArray[np.float64]) -> Certainty:
        """Whether these times were read in the right unit."""
        if not self._guessed or not len(seconds) or not (span := float(np.ptp(seconds))):
            return "sure"
        first, rate = float(seconds.min()), (len(seconds) - 1) / span
        if SINCE_1970[0] < first < SINCE_1970[1]:
            return "sure"
        if self._guessed == 1:
            return "sure" if rate >= USUAL_RATES[0] else "unknown"
        if SINCE_1970[0] < first * 1000 < SINCE_1970[1] or span < 1 or rate > MOST_RATE:
            return "unknown"
        whole = np.abs(seconds * 1000 - np.rint(seconds * 1000)).max() < 1e-4
        if whole and rate <= USUAL_RATES[1]:
            return "sure"
        return "likely" if self._mooncakes_keys else "unknown"
