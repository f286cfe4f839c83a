"""Checks clauses that build on other clauses."""

from ..language.text import quoted, suggest
from ..language.yamlfile import Where
from ..measures.base import EventMeasure, Terms
from .model import Clause, Contract


def check_references(contract: Contract) -> None:
    for position, clause in enumerate(contract.clauses):
        for terms in clause.variants:
            for source, key in terms.measure.sources(terms.method).items():
                _counterpart(contract, position, terms, source, (*clause.where, "method", key))
            for repeated in terms.measure.repeated(terms.method):
                if fault := _why_not_unattended(contract, repeated):
                    contract.file.mistake((*clause.where, "method", "repeat"), fault)
            if clause.keys.after and isinstance(terms.measure, EventMeasure):
                contract.file.mistake((*clause.where, "after"), "this clause has its own `event`; remove `after`")
            if clause.baseline_clause:
                where = (*clause.where, "baseline", "clause")
                other = _counterpart(contract, position, terms, clause.baseline_clause, where)
                if other and (fault := _unlike(clause, terms, contract.by_id[other.clause_id], other)):
                    contract.file.mistake(where, f"clause {other.clause_id} cannot be the baseline: {fault}")


def _counterpart(contract: Contract, position: int, terms: Terms, source: str, where: Where) -> Terms | None:
    other = contract.by_id.get(source)
    if other is None:
        contract.file.mistake(where, f"there is no clause {quoted(source)}; {suggest(source, contract.by_id)}")
    elif contract.clauses.index(other) >= position:
        contract.file.mistake(where, f"clause {source} must run before this one; move it up, or to an earlier gate")
    elif other.variants and not other.counterpart(terms):
        contract.file.mistake(where, f"clause {source} has variants; give this clause the same values in `each`")
    return other.counterpart(terms) if other else None


def _why_not_unattended(contract: Contract, clause_id: str) -> str:
    clause = contract.by_id.get(clause_id)
    if clause is None:
        return f"there is no clause {quoted(clause_id)}; {suggest(clause_id, contract.by_id)}"
    needs = {
        "to trigger its event": bool(clause.keys.after),
        "to start its hosts together": clause.total,
        "for its recorded baseline": bool(clause.baseline_clause),
        f"for each round of {clause.keys.measure}": any(not terms.measure.unattended for terms in clause.variants),
    }
    need = next((why for why, applies in needs.items() if applies), "")
    return need and f"a soak runs with no controller, and clause {clause_id} needs one {need}; leave it out of `repeat`"


def _unlike(clause: Clause, terms: Terms, other_clause: Clause, other: Terms) -> str:
    if other.measure is not terms.measure:
        return f"it measures {other.measure.name}"
    if other_clause.total != clause.total:
        return "its `scope` differs"
    free = {*terms.measure.location_keys, "setup", "repeats"}
    ours, theirs = terms.method.model_dump(exclude=free), other.method.model_dump(exclude=free)
    differing = [key for key in ours if ours[key] != theirs[key]]
    return f"it is measured under a different load; state the same {', '.join(differing)} in both" if differing else ""
