"""Points out a host that trails its group, even when it passes."""

import statistics
from collections import defaultdict

from .plan import Plan
from .record import CaseResult

NOTABLE = 0.05
SMALLEST_GROUP = 3


def mark_stragglers(plan: Plan, results: list[CaseResult]) -> list[CaseResult]:
    """`results` are those of `plan.cases`. Hosts are alike when they are in the same groups."""
    alike = defaultdict(list)
    for index, (case, result) in enumerate(zip(plan.cases, results, strict=True)):
        value = result.measured if result.measured is not None else result.value
        if case.requirement.metric.better and isinstance(value, float) and 0 <= value < float("inf"):
            groups = frozenset(plan.roster.hosts.get(case.host, ()))
            alike[case.terms, case.requirement.metric, groups].append((index, value))
    marked = list(results)
    for (_, metric, _), members in alike.items():
        median = statistics.median(value for _, value in members)
        if len(members) < SMALLEST_GROUP or not median:
            continue
        for index, value in members:
            behind = (median - value if metric.better == "higher" else value - median) / median
            if behind > NOTABLE:
                marked[index] = results[index].model_copy(update={"behind": behind})
    return marked
