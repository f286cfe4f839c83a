"""Hosts that did not load the system together flatter the sum of their rates."""

from collections.abc import Iterable

from ..evidence.round import Round
from ..language.units import TIME, show
from ..reasons import Reason
from ..verdict.reading import Reading

HARMLESS_SECONDS, HARMLESS_SHARE = 0.5, 0.05


def allowing_for_lateness(total: Reading, rounds: Iterable[Round], seconds: float) -> Reading:
    """For a tool that gives one figure for a load of `seconds`, so that the overlap cannot be picked out."""
    late = max(each.facts.get("started_late", 0.0) for each in rounds)
    if late <= max(HARMLESS_SECONDS, HARMLESS_SHARE * seconds):
        return total
    why = Reason("began_late", t"a host began {show(late, TIME)} after the others, as in a resumed run; run it again")
    return total.may_be_lower(why)
