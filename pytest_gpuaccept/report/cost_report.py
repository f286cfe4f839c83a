"""Unit costs against utilization, in the terminal and as a page."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

from ..language.money import HOURS_A_MONTH, money, show_money
from ..language.text import counted
from ..language.units import SHARE, TOKEN_RATE, show
from ..measures.costing import Costs
from ..verdict.reading import Reading
from .columns import columns
lazy from .charts import Axis, Line, Rule, chart
lazy from .pages import render

STEPS = (0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 1.0)


@dataclass(frozen=True)
class CostReport:
    costs: Costs
    utilization: float
    throughput: Reading
    origin: str  # of the throughput
    tokens_per_request: float | None = None
    waiting: float | None = None  # the share of their busy time in which the GPUs wait
    promised: float | None = None  # tokens a second

    def money(self, amount: float) -> str:
        return show_money(amount, self.costs.currency)

    @property
    def basis(self) -> str:
        rate = f"{show(self.throughput.value, TOKEN_RATE)} on {counted(self.costs.gpus, 'GPU')}"
        return f"{rate} ({self.origin}), used {_percent(self.utilization)} of the time"

    @property
    def parts(self) -> list[tuple[str, str, str]]:
        """Each part's cost for a month at this utilization, and its share."""
        saved, total = self.costs.variable * (1 - self.utilization), self.costs.hourly(self.utilization)
        hourly = {name: cost - saved * (name == "power") for name, cost in self.costs.parts.items()}
        hourly |= {"total": total} if len(hourly) > 1 else {}
        return [(name, self.money(cost * HOURS_A_MONTH), f"{cost / total:.0%}") for name, cost in hourly.items()]

    @property
    def headings(self) -> list[str]:
        return [
            "utilization",
            "per million tokens",
            "per GPU-hour used",
            *["per request"] * bool(self.tokens_per_request),
        ]

    @property
    def rows(self) -> list[list[str]]:
        rows = []
        for share in sorted({*STEPS, self.utilization}):
            million = self.costs.per_million_tokens(self.throughput.value, share)
            request = [million * self.tokens_per_request / 1e6] if self.tokens_per_request else []
            rows.append([_percent(share), *map(self.money, (million, self.costs.per_gpu_hour(share), *request))])
        return rows

    def sentences(self) -> Iterator[str]:
        costs, rate, share = self.costs, self.throughput, self.utilization
        million = self.money(costs.per_million_tokens(rate.value, share))
        yield f"A million output tokens cost {million}{self._interval()}."
        if costs.price is not None:
            point, sale = costs.break_even(rate.value), f"At {self.money(costs.price)} a million"
            yield f"{sale}, it " + (f"breaks even at {point:.1%} utilization." if point <= 1 else "never breaks even.")
        if self.waiting is not None:
            waste = self.money(costs.monthly_waiting(self.waiting, share))
            yield f"GPUs that wait for {_percent(self.waiting)} of their busy time waste {waste} a month."
        if self.promised and rate.value < self.promised:
            short = f"{1 - rate.value / self.promised:.1%} against the promised {show(self.promised, TOKEN_RATE)}"
            loss = self.money(costs.monthly_shortfall(rate.value, self.promised, share))
            proof = "" if rate.high < self.promised else ", but is not proven"
            yield f"The shortfall of {short} costs {loss} a month{proof}."
        elif self.promised and rate.low < self.promised:
            yield f"The promised {show(self.promised, TOKEN_RATE)} is neither proven nor proven missed."
        elif self.promised:
            yield f"There is no shortfall against the promised {show(self.promised, TOKEN_RATE)}."

    def lines(self) -> Iterator[str]:
        yield from (self.basis, "", *columns(("part", "a month", "share"), self.parts, right=(1, 2)), "")
        yield from (*columns(self.headings, self.rows, right=range(4)), "", *self.sentences())

    def page(self, title: str) -> str:
        costs, rate = self.costs, self.throughput.value
        shares = [percent / 100 for percent in range(min(10, math.ceil(100 * self.utilization)), 101)]
        lines = [
            Line("at this throughput", shares, [costs.per_million_tokens(rate, share) for share in shares]),
            Line("as used", [self.utilization], [costs.per_million_tokens(rate, self.utilization)], False, tone="main"),
        ]
        if self.promised and rate < self.promised:
            promised = [costs.per_million_tokens(self.promised, share) for share in shares]
            lines.append(Line("at the promised throughput", shares, promised, tone="other"))
        rules = [] if costs.price is None else [Rule("price", costs.price)]
        if costs.price is not None and costs.break_even(rate) <= 1:
            rules.append(Rule("break-even", costs.break_even(rate), vertical=True, limit=False))
        axes = Axis("utilization", SHARE), Axis("", money(costs.currency))
        figure = chart("The cost of a million output tokens", *axes, lines, rules, size=(680, 260))
        return render("cost.html", kind="Cost", title=title, report=self, figure=figure)

    def _interval(self) -> str:
        rate = self.throughput
        if rate.low == rate.high:
            return ""
        least, most = (self.costs.per_million_tokens(end, self.utilization) for end in (rate.high, rate.low))
        if least and math.isfinite(most):
            return f" (95% interval {self.money(least)} to {self.money(most)})"
        open_end = "or less" if math.isfinite(most) else "or more" if least else "more or less"
        return f", {open_end}{f': {rate.doubt}' if rate.doubt else ''}"


def _percent(share: float) -> str:
    return show(share, SHARE, trim=True)
