"""A verdict on an amount, as a reason."""

import math
from dataclasses import dataclass

from ..language.limits import Range
from ..language.metrics import Metric
from ..language.units import COUNT, SHARE, show, show_number
from ..reasons import Reason
from .reading import Reading

FORCES = {"guaranteed": Reason("guaranteed", t"guaranteed"), "target": Reason("target", t"target")}


@dataclass(frozen=True)
class Wording:
    limit: Range
    metric: Metric
    force: str

    def bound(self, value: float) -> float:
        """The end of the limit that decides for this value."""
        ends = [end for end in (self.limit.low, self.limit.high) if math.isfinite(end)]
        return ends[-1] if value == math.inf else min(ends, key=lambda end: abs(end - value))

    def margin(self, value: float) -> float | None:
        bound = self.bound(value)
        if not bound or not math.isfinite(value):
            return None
        gap = abs(value - bound) / abs(bound)
        return gap if self.limit.holds(value) else -gap

    def amount(self, value: float) -> str:
        """With enough figures that a miss never looks equal to its limit."""
        bound = self.bound(value)
        tries = range(3, 13) if value != bound else ()
        apart = (digits for digits in tries if self._show(value, digits) != self._show(bound, digits))
        return self._show(value, next(apart, 3))

    def interval(self, reading: Reading) -> str:
        low, high = math.isfinite(reading.low), math.isfinite(reading.high)
        if reading.low == reading.high or not (low or high):
            return ""
        if low and high:
            return f"{self.amount(reading.low)} to {self.amount(reading.high)}"
        return f"{self.amount(reading.low)} or more" if low else f"{self.amount(reading.high)} or less"

    def reason(self, verdict: str, reading: Reading, arms: tuple[float, float] | None) -> Reason:
        found = self._against_baseline(reading.value, arms) if arms else self._found(reading.value)
        limit, force, interval = str(self.limit), FORCES[self.force], self.interval(reading)
        if verdict == "inconclusive":
            why = reading.doubt or Reason(
                "straddles",
                t"its interval ({interval}) straddles the limit; a longer run or more repeats would narrow it",
            )
            return Reason("undecided", t"{found} neither proves nor breaches '{limit}': {why}")
        if not arms:
            return self._against_limit(found, verdict, reading.value)
        if verdict == "pass":
            return Reason("meets_ratio", t"{found} meets the {force} '{limit}'")
        return Reason("misses_ratio", t"{found} misses the {force} '{limit}'")

    def _show(self, value: float, digits: int = 3) -> str:
        if self.limit.relative:
            return f"{show_number(value, digits)}x baseline" if math.isfinite(value) else "unbounded"
        return show(value, self.metric.dimension, self.limit.unit, digits)

    def _found(self, value: float) -> Reason | str:
        if share := self.limit.share_of_time:
            held = show(share, SHARE, digits=6, trim=True)
            return Reason("held", t"{self.amount(value)}, held {held} of the time,")
        return self.amount(value)

    def _against_baseline(self, ratio: float, arms: tuple[float, float]) -> Reason:
        main, baseline, gap = (show(value, self.metric.dimension) for value in (*arms, abs(arms[0] - arms[1])))
        if not math.isfinite(ratio):
            return Reason("arms", t"{main} against the baseline's {baseline}")
        change = f"{ratio:.2f}x" if ratio >= 2 else f"{abs(ratio - 1):.1%}"
        if ratio > 1:
            return Reason("higher_arm", t"{main} against the baseline's {baseline} ({change}, or {gap}, higher)")
        return Reason("lower_arm", t"{main} against the baseline's {baseline} ({change}, or {gap}, lower)")

    def _against_limit(self, found: Reason | str, verdict: str, value: float) -> Reason:
        bound, margin, force = self.bound(value), self.margin(value), FORCES[self.force]
        limit: Reason | str = show(bound, self.metric.dimension, self.limit.unit, 6, trim=True)
        if self.limit.tolerance:
            tolerance = show(self.limit.tolerance, SHARE, trim=True)
            limit = Reason("after_tolerance", t"{limit} (after {tolerance} tolerance)")
        if value == bound and verdict == "pass":
            return Reason("meets", t"{found} meets the {force} {limit}")
        if value == bound:
            return Reason("only_equals", t"{found} only equals the {force} {limit}")
        plain = self.metric.dimension in (COUNT, SHARE) or self.limit.low == self.limit.high
        gap = "" if margin is None or plain or not 0.0005 <= abs(margin) < 10 else f"{abs(margin):.1%} "
        if value > bound:
            return Reason("above", t"{found} is {gap}above the {force} {limit}")
        return Reason("below", t"{found} is {gap}below the {force} {limit}")
