import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Annotated, Literal

from ...errors import BadKey
from ...evidence.round import Round
from ...language.fields import AnyCase, Name
from ...language.metrics import Metric
from ...language.money import currency_in, money
from ...language.units import SHARE, TOKEN_RATE, show
from ...reasons import Reason
from ...verdict.reading import Finding, Findings, Part, Reading, Unknown
from ..base import Collector, Context, Measure
from ..costing import CostKeys, Costs
from ..method import Limits, Method

_MONEY = replace(money("USD"), name="an amount of money", base="")


class CostMethod(CostKeys, Method):
    throughput_from: Name
    """The id of an earlier `inference` clause. Its recorded result is used, even one from an earlier run."""
    throughput: Annotated[Literal["goodput", "output_throughput"], AnyCase] = "goodput"
    """Which of that clause's token rates counts."""


class Cost(Measure[CostMethod]):
    """Nothing runs on a host. The stated costs of an hour are divided by the output tokens that an hour yields, at the
    stated utilization and the throughput that another clause measured. That throughput's interval carries through; the
    costs are taken as stated. A month is 730 hours."""

    name = "cost"
    method = CostMethod
    metrics = (
        Metric("per_million_tokens", _MONEY, "The cost of a million output tokens, as in `2.50 USD`.", "lower"),
        Metric("per_gpu_hour", _MONEY, "The cost of an hour in which a GPU is used.", "lower"),
        Metric("per_request", _MONEY, "The cost of a request of `tokens_per_request` output tokens.", "lower"),
        Metric(
            "break_even_utilization", SHARE, "The utilization from which tokens earn their cost at `price`.", "lower"
        ),
    )
    tried_on = "worked examples"
    on_hosts = False
    unattended = False

    def metric(self, name: str, method: CostMethod | None, written: str | list[str]) -> Metric | None:
        metric = super().metric(name, method, written)
        if metric is None or metric.dimension is not _MONEY:
            return metric
        try:
            currency = Costs.of(method).currency if method else None
        except BadKey:
            currency = None  # `complete` reports it
        limit_in = currency_in(str(written))
        if currency and limit_in and limit_in != currency:
            raise ValueError(f"this limit is in {limit_in} and the costs are in {currency}; use one currency")
        return replace(metric, dimension=money(currency or limit_in or "USD"))

    def complete(self, method: CostMethod, limits: Limits) -> CostMethod:
        Costs.of(method)
        if "break_even_utilization" in limits and not method.price:
            raise BadKey("price", "a break-even point needs `price`: what a million tokens sell for")
        if method.repeats > 1 or method.setup:
            key = "setup" if method.setup else "repeats"
            raise BadKey(key, f"`cost` runs nothing; put `{key}` in clause {method.throughput_from}")
        return method

    def check(self, method: CostMethod, context: Context) -> None:
        for terms in context.terms(method.throughput_from):
            if all(metric.name != method.throughput for metric in terms.measure.metrics):
                raise BadKey("throughput_from", f"{terms.measure.name} has no token rate; name an `inference` clause")
            if method.throughput == "goodput" and not getattr(terms.method, "ttft_limit", True):
                raise BadKey(
                    "throughput_from",
                    f"clause {terms.clause_id} has no goodput; give it `ttft_limit`, "
                    "or write `throughput: output_throughput` here",
                )

    def sources(self, method: CostMethod) -> dict[str, str]:
        return {method.throughput_from: "throughput_from"}

    def collect(self, collector: Collector) -> None:
        for host in collector.hosts:
            for planned in collector.rounds:
                collector.store(host, planned.name, {"throughput_from": planned.method.throughput_from})

    def read(self, method: CostMethod, rounds: Sequence[Round], context: Context) -> Findings:
        assert context.findings
        costs, source = Costs.of(method), method.throughput_from
        measured = context.findings(source)
        rate = measured.get(method.throughput, Unknown(Reason("cost_unmeasured", t"it was not measured")))
        tokens = method.tokens_per_request or reply_length(measured)

        def per_million(throughput: float) -> float:
            return costs.per_million_tokens(throughput, method.utilization)

        def derived(formula: Callable[[float], float]) -> Finding:
            return [_falling(part, formula, method) for part in (rate if isinstance(rate, list) else [rate])]

        return {
            "per_million_tokens": derived(per_million),
            "per_gpu_hour": Reading.exact(
                costs.per_gpu_hour(method.utilization), note=Reason("stated_costs", t"from the stated costs alone")
            ),
            "per_request": derived(lambda throughput: per_million(throughput) * tokens / 1e6)
            if tokens
            else Unknown(
                Reason("no_reply_length", t"clause {source} measured no length of reply; state `tokens_per_request`")
            ),
            "break_even_utilization": derived(costs.break_even),
        }


def reply_length(measured: Findings) -> float | None:
    length = measured.get("output_tokens_mean")
    return length.value if isinstance(length, Reading) else None


def _falling(rate: Part, formula: Callable[[float], float], method: CostMethod) -> Part:
    """A figure that falls as throughput rises, so the ends of the interval change places."""
    origin = Reason("cost_origin", t"{method.throughput} of clause {method.throughput_from}")
    if not isinstance(rate, Reading):
        why = rate.why if isinstance(rate, Unknown) else rate.doubt
        return Unknown(Reason("no_throughput", t"there is no {origin}: {why}"), rate.subject)
    low = formula(rate.high) if math.isfinite(rate.high) else -math.inf
    utilization, throughput = show(method.utilization, SHARE, trim=True), show(rate.value, TOKEN_RATE)
    at = Reason("cost_basis", t"at {utilization} utilization and {throughput} ({origin})")
    return Reading(formula(rate.value), low, formula(rate.low), rate.doubt, rate.subject, at)


MEASURE = Cost()
