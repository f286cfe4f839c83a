"""A verdict on an amount, as one sentence."""

import math
from dataclasses import dataclass

from ..language.limits import Range
from ..language.metrics import Metric
from ..language.units import COUNT, SHARE, show, show_number
from .reading import Reading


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

    def sentence(self, verdict: str, reading: Reading, arms: tuple[float, float] | None) -> str:
        found = self._against_baseline(reading.value, arms) if arms else self._found(reading.value)
        if verdict == "inconclusive":
            why = reading.doubt or (
                f"its interval ({self.interval(reading)}) straddles the limit; "
                "a longer run or more repeats would narrow it"
            )
            return f"{found} neither proves nor breaches '{self.limit}': {why}"
        if arms:
            return f"{found} {'meets' if verdict == 'pass' else 'misses'} the {self.force} '{self.limit}'"
        return f"{found} {self._against_limit(verdict, reading.value)}"

    def _show(self, value: float, digits: int = 3) -> str:
        if self.limit.relative:
            return f"{show_number(value, digits)}x baseline" if math.isfinite(value) else "unbounded"
        return show(value, self.metric.dimension, self.limit.unit, digits)

    def _found(self, value: float) -> str:
        if share := self.limit.share_of_time:
            return f"{self.amount(value)}, held {show(share, SHARE, digits=6, trim=True)} of the time,"
        return self.amount(value)

    def _against_baseline(self, ratio: float, arms: tuple[float, float]) -> str:
        main, baseline, gap = (show(value, self.metric.dimension) for value in (*arms, abs(arms[0] - arms[1])))
        if not math.isfinite(ratio):
            return f"{main} against the baseline's {baseline}"
        change = f"{ratio:.2f}x" if ratio >= 2 else f"{abs(ratio - 1):.1%}"
        return f"{main} against the baseline's {baseline} ({change}, or {gap}, {'higher' if ratio > 1 else 'lower'})"

    def _against_limit(self, verdict: str, value: float) -> str:
        bound, margin = self.bound(value), self.margin(value)
        promise = f"the {self.force} {show(bound, self.metric.dimension, self.limit.unit, 6, trim=True)}"
        if self.limit.tolerance:
            promise += f" (after {show(self.limit.tolerance, SHARE, trim=True)} tolerance)"
        if value == bound:
            return f"meets {promise}" if verdict == "pass" else f"only equals {promise}"
        side = "above" if value > bound else "below"
        plain = self.metric.dimension in (COUNT, SHARE) or self.limit.low == self.limit.high
        if margin is None or plain or not 0.0005 <= abs(margin) < 10:
            return f"is {side} {promise}"
        return f"is {abs(margin):.1%} {side} {promise}"
