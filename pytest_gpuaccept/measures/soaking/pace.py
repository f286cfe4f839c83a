"""How long a soak's rounds take when all is well, and so which of them hung."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from ...language.units import TIME, show
from ...reasons import Reason
from ...verdict.reading import Span
from ..base import Footprint

FEWEST_TO_COMPARE = 3
HUNG_RATIO, HUNG_SECONDS = 1.5, 1.0  # a round hung if it took this many times the usual, and this much more
PLAN_RATIO = 3  # a sound round may take this many times what is planned, besides its writing
SLOW_WRITING = 20e6  # bytes a second


@dataclass(frozen=True)
class Lap:
    """One round on the clock."""

    started: float
    ended: float
    kind: str
    prepared: bool = False  # it wrote what later rounds use, such as a working set


@dataclass(frozen=True)
class Pace:
    seconds: float  # from one round to the next: `every`, or the usual round where that is longer
    hangs: list[Span]
    overdue: float  # seconds in which further rounds were due, while one that gave a verdict hung


def pace_of(laps: Sequence[Lap], every: float, parts: Sequence[Footprint], end: float) -> Pace:
    """A hang may come before a round's own clock starts, so the round's verdict does not show it."""
    lengths = sorted(lap.ended - lap.started for lap in [lap for lap in laps if lap.kind == "good"] or laps)
    usual = lengths[(len(lengths) - 1) // 4] if lengths else 0.0  # the lower quartile, as most may have hung
    writing = sum(part.written if part.space is None else part.space for part in parts) / SLOW_WRITING
    # If all of them hung, only the plan shows it. Nobody can plan a command, so its rounds must vouch for each other.
    longest = PLAN_RATIO * sum(part.seconds for part in parts) + 2 * writing
    if not all(part.seconds for part in parts) and len(lengths) >= FEWEST_TO_COMPARE:
        longest = math.inf
    usual = min(usual, max(every, longest))
    pace, hangs, overdue = max(every, usual), [], 0.0
    for earlier, lap in zip([None, *laps], laps, strict=False):
        length = lap.ended - lap.started
        if length > HUNG_RATIO * usual + HUNG_SECONDS + writing * lap.prepared:
            why = Reason("round_hung", t"a round took {show(length, TIME)}, where {show(usual, TIME)} was expected")
            # What held up the next round too may have begun at any time since the round before.
            hangs.append(Span(earlier.ended if earlier and length > pace else lap.started, lap.ended, "missing", why))
            if lap.kind != "missing":
                overdue += max(min(lap.ended, end) - lap.started - pace, 0)
    return Pace(pace, hangs, overdue)
