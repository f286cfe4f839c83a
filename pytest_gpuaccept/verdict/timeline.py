"""A soak's rounds and reboots as one unbroken timeline, and the figures that say whether it was stable."""

import math
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

from ..reasons import Reason
from .intervals import mean_of, ratio_of
from .reading import Part, Reading, Span, Unknown

FEWEST_FOR_DRIFT = 6
SLACK = 0.1  # of `every`: a round that starts this late leaves no gap


def timeline(known: Iterable[Span], start: float, end: float, every: float) -> list[Span]:
    """`known` is in order. Each span lasts until the next begins at the latest, and what none covers is missing."""
    spans: list[Span] = []

    def add(span: Span) -> None:
        if spans and spans[-1].kind == span.kind:
            spans[-1] = replace(spans[-1], end=span.end)
        elif span.end > span.start:
            spans.append(span)

    for span in (*known, Span(end, end, "missing")):
        begins, reached = min(max(span.start, start), end), spans[-1].end if spans else start
        slack = 0 if spans and spans[-1].kind == "outage" else SLACK * every  # an outage holds only what is known
        if begins - reached > slack:
            add(Span(reached, begins, "missing", Reason("no_round", t"no round ran")))
        elif spans:
            begins = max(begins, spans[-1].start)
            spans[-1] = replace(spans[-1], end=begins)
        else:
            begins = start
        add(replace(span, start=begins, end=max(min(span.end, end), begins)))
    return spans


def with_holes(spans: Sequence[Span], holes: Iterable[Span]) -> list[Span]:
    """The timeline, with each hole in place of what it overlaps. Failed rounds and outages stay."""
    waiting, pieces = deque(sorted(holes, key=lambda hole: hole.start)), []
    for span in spans:
        reached = span.start
        while span.kind in ("good", "missing") and waiting and waiting[0].start < span.end:
            hole = waiting[0]
            start, end = max(hole.start, reached), min(hole.end, span.end)
            if end > start:
                pieces += [replace(span, start=reached, end=start), replace(hole, start=start, end=end)]
                reached = end
            if hole.end > span.end:
                break
            waiting.popleft()
        pieces.append(replace(span, start=reached))
    return timeline(pieces, spans[0].start, spans[-1].end, 0)


def seconds_of(spans: Iterable[Span], *kinds: str) -> float:
    return sum(span.end - span.start for span in spans if span.kind in kinds)


def longest_outage(spans: Sequence[Span], every: float) -> Reading:
    """A failed round stands for the time until the next; the fault may have begun or ended up to a round earlier."""
    longest = _longest(spans, lambda span: span.kind in ("bad", "outage"))
    possible = _longest(spans, lambda span: span.kind != "good")
    value = seconds_of(longest, "bad", "outage")
    low = value - every * bool(longest and longest[-1].kind == "bad")
    high = seconds_of(possible, "bad", "outage", "missing") + every * any(span.kind == "bad" for span in possible)
    doubt = Reason("coarse_rounds", t"a shorter `every` would narrow it")
    if unseen := [span for span in possible if span.kind == "missing"]:
        why = max(unseen, key=lambda span: span.end - span.start).why
        doubt = Reason("outage_unseen", t"an outage may lie in the time that was not covered ({why})")
    return Reading(value, max(low, 0), max(high, value), doubt)


def _longest(spans: Sequence[Span], counts: Callable[[Span], bool]) -> list[Span]:
    runs: list[list[Span]] = [[]]
    for span in spans:
        runs[-1].append(span) if counts(span) else runs.append([])
    return max(runs, key=lambda run: sum(span.end - span.start for span in run))


def drift_of(values: Sequence[float], better: str | None, subject: str) -> Part:
    """How much worse the last fifth of the rounds is than the first."""
    if len(values) < FEWEST_FOR_DRIFT:
        return Unknown(Reason("few_for_drift", t"drift takes at least {FEWEST_FOR_DRIFT} measured rounds"), subject)
    count = max(len(values) // 5, FEWEST_FOR_DRIFT // 2)
    first, last = mean_of(values[:count]), mean_of(values[-count:])
    if first.value == last.value == 0:
        return Reading.exact(0, subject)
    ratio = ratio_of(last, first) if first.value else Reading.exact(math.inf)
    if not isinstance(ratio, Reading):
        return replace(ratio, subject=subject)
    falling = better == "higher" or (better is None and ratio.value < 1)
    value, *ends = (1 - each if falling else each - 1 for each in (ratio.value, ratio.low, ratio.high))
    widest = max(map(abs, ends)) if better is None else max(ends)
    return Reading(max(value, 0), max(min(ends), 0), max(widest, 0), subject=subject)
