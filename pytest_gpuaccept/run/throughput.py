"""The token rate that a run measured, and the costs that its contract states."""

import math
from dataclasses import dataclass, field
from typing import Any

from ..contract.model import Clause
from ..errors import GpuacceptError
from ..language.limits import Range
from ..language.text import listed, quoted
from ..measures.base import Terms
from ..measures.costing import CostKeys
from ..verdict.reading import Finding, Reading
from .assessment import Assessment
from .plan import Case

_RATES = ("goodput", "output_throughput")


@dataclass(frozen=True)
class Throughput:
    rate: Reading
    origin: str
    stated: dict[str, Any] = field(default_factory=dict)  # the keys of the cost clause, if there is one
    tokens_per_request: float | None = None
    gpu_wait: float | None = None
    promised: float | None = None


def throughput_in(assessment: Assessment, clause_id: str | None) -> Throughput:
    """Of the slowest host, in the clause's best variant: a server is run at the concurrency that suits it."""
    plan, clause = assessment.plan, _clause(assessment, clause_id)
    keys = clause.variants[0].method.model_dump(exclude_none=True)
    source = plan.contract.by_id[keys.get("throughput_from", clause.id)]
    name = keys.get("throughput", "goodput" if "ttft_limit" in keys else "output_throughput")
    slowest = []
    for terms in source.variants:
        hosts = {case.host: case for case in plan.cases if case.terms is terms}.values()
        found = [(assessment.recorded(case), case) for case in hosts]
        rates = [(rate, each, case) for each, case in found if isinstance(rate := each.get(name), Reading)]
        slowest += [min(rates, key=lambda each: each[0].value)] if rates else []
    if not slowest:
        why = next(assessment.result(case).reason for case in plan.cases if case.clause is clause)
        raise GpuacceptError(f"clause {source.id} gives no {name} in this run ({why})")
    rate, findings, case = max(slowest, key=lambda each: each[0].value)
    return Throughput(
        rate,
        _origin(name, case, len(plan.subjects(source))),
        {key: value for key, value in keys.items() if key in CostKeys.model_fields and clause is not source},
        _largest(findings.get("output_tokens_mean", [])),
        _largest(findings.get("gpu_wait", [])),
        _promised(case.terms, name),
    )


def _largest(finding: Finding) -> float | None:
    parts = finding if isinstance(finding, list) else [finding]
    return max((part.value for part in parts if isinstance(part, Reading)), default=None)


def _clause(assessment: Assessment, clause_id: str | None) -> Clause:
    clauses = [each for each in assessment.plan.contract.clauses if each.variants]
    costs = [each for each in clauses if each.keys.measure == "cost"]
    rates = [each for each in clauses if any(metric.name in _RATES for metric in each.variants[0].measure.metrics)]
    if not rates:
        raise GpuacceptError("this run's contract has no `inference` clause; give --throughput instead of a run")
    fitting = [each for each in (*costs, *rates) if each.id == clause_id] if clause_id else costs or rates
    if len(fitting) != 1:
        trouble = f"clause {quoted(clause_id)} has no token rate" if clause_id else "several clauses have a token rate"
        raise GpuacceptError(f"{trouble}; give --clause with one of {listed((each.id for each in costs + rates), 20)}")
    return fitting[0]


def _origin(metric: str, case: Case, hosts: int) -> str:
    variant = "".join(f" at {key} {value}" for key, value in case.terms.variant.items())
    return f"{metric} of clause {case.clause.id}{variant} on {case.host}{', the slowest measured' if hosts > 1 else ''}"


def _promised(terms: Terms, metric: str) -> float | None:
    limits = (each.limit for each in terms.requirements if each.metric.name == metric)
    floors = (each.low for each in limits if isinstance(each, Range) and not each.relative and math.isfinite(each.low))
    return next(floors, None)
