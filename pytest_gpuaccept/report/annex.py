"""The acceptance annex: what will be measured, how, and what counts as a pass. It is signed with the lease."""

from collections import Counter, defaultdict

from ..contract.model import Clause, Contract, Methods
from ..language.metrics import Metric
from ..language.units import SIZE, show_exactly
from ..lease.attempts import COUNTING_RULE
from ..measures.describe import procedure
from ..verdict.rule import RULE
from . import terms, wording
from .pages import render


def annex_page(contract: Contract, methods: Methods) -> str:
    by_measure = defaultdict(list)
    for clause in contract.clauses:
        by_measure[clause.variants[0].measure].append(clause)
    uses = Counter((key.name, key.meaning) for own in by_measure.values() for key in terms.method_keys(own[0]))
    return render(
        "annex.html",
        kind="Acceptance annex",
        title=contract.title,
        footer=f"Acceptance annex. Contract SHA-256 {contract.sha256[:16]}…",
        contract=contract,
        top=contract.keys,
        traffic_cap=show_exactly(contract.keys.traffic_cap, SIZE),
        methods=methods,
        by_measure=by_measure,
        rules=[RULE, COUNTING_RULE],
        shared_keys=[key for key, count in uses.items() if count > 1],
        limits_of=_limits_of,
        procedure=procedure,
        wording=wording,
        terms=terms,
    )


def _limits_of(clause: Clause) -> list[tuple[Metric, dict[str, list[str]]]]:
    """Each metric's limits, with the variants that each is for."""
    limits: dict[str, tuple[Metric, dict[str, list[str]]]] = {}
    for variant in clause.variants:
        name = wording.variant_name(variant.variant)
        for each in variant.requirements:
            limits.setdefault(each.metric.name, (each.metric, {}))[1].setdefault(str(each.limit), []).append(name)
    return list(limits.values())
