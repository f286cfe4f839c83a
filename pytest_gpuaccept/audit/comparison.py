"""A run's stored results against those that this build derives from its evidence."""

import math
from collections.abc import Iterator
from typing import Any

from ..language.text import counted, quoted
from ..reasons import Reason
from ..run.agreement import Agreement
from ..run.assessment import Assessment
from ..run.formats import NOT_IN_FORMAT_1
from ..run.record import CaseResult, Results, decision

_WORDS = ("reason", "shown", "interval", "limit", "subject", "why", "note")
_FIGURES = ("verdict", "value", *(name for name in CaseResult.model_fields if name not in _WORDS))


def contradictions(stored: Results, derived: Results, assessment: Assessment) -> Iterator[str]:
    """Differences in anything but words. A clause that this build refuses has nothing to compare."""
    whole = not assessment.plan.contract.file.mistakes
    for name in ("run", "version", "build", "contract", "started", "ended", "periodic", *["verdict"] * whole):
        if getattr(stored, name) != getattr(derived, name):
            yield f"results.json has `{name}` as {getattr(stored, name)}, but it is {getattr(derived, name)}"
    if whole and stored.identity != derived.identity:
        yield "results.json: the hosts' identity is not that in the evidence"
    if whole and stored.format > 1 and stored.agreement.model_dump() != derived.agreement.model_dump():
        yield "results.json: its `agreement` is not what the contract says"
    cases = {case.id: case for case in derived.cases}
    for case in stored.cases:
        if case.id not in cases:
            if whole or assessment.plan.contract.terms(case.clause):
                yield f"results.json lists {case.id} twice, or the contract has no such case"
        elif key := _first_difference(case, truth := cases.pop(case.id), _FIGURES):
            said, given = getattr(case, key), getattr(truth, key)
            figures = f" ({case.shown or 'no figure'} against {truth.shown or 'no figure'})" * (key == "verdict")
            yield f"{case.id}: results.json has `{key}` as {said}; the evidence gives {given}{figures}"
    if cases:
        yield f"results.json leaves out {counted(len(cases), 'case')}, such as {next(iter(cases))}"


def rewordings(stored: Results, derived: Results) -> Iterator[str]:
    """One line for all cases whose verdict and figures agree, and whose words do not."""
    cases, examples = {case.id: case for case in derived.cases}, []
    words = tuple(name for name in _WORDS if stored.format > 1 or name not in NOT_IN_FORMAT_1)
    for case in stored.cases:
        truth = cases.get(case.id)
        if truth and not _first_difference(case, truth, _FIGURES) and (key := _first_difference(case, truth, words)):
            said, given = (quoted(str(getattr(each, key))) for each in (case, truth))
            examples.append(f"{case.id} has `{key}` as {said}, and this build writes {given}")
    if examples:
        yield f"in {counted(len(examples), 'case')} the figures agree and the words do not: {examples[0]}"


def with_disputes_open(stored: Results, derived: Results | None, trusted: bool) -> Results:
    """Another build's results, with every case inconclusive that could flatter the provider and is not confirmed."""
    today = {case.id: case for case in derived.cases} if derived else {}
    then = stored.agreement.by_id
    clauses = then | {each.id: each for each in (derived.agreement.clauses if derived else ()) if each.limits}
    cases = []
    for case in stored.cases:
        now = today.pop(case.id, None)
        same_hosts = case.clause in then and then[case.clause].total_of == clauses[case.clause].total_of
        cases.append(_confirmed(case, now if (trusted and same_hosts) or case.verdict != "pass" else None))
    absent = Reason("not_stored", t"the run's results lack this case; measure it again")
    cases += (case.ending("inconclusive", absent) for case in today.values())
    agreement = Agreement(**dict(stored.agreement) | {"clauses": list(clauses.values())})
    return stored.model_copy(update={"cases": cases, "verdict": decision(cases), "agreement": agreement})


def _confirmed(case: CaseResult, today: CaseResult | None) -> CaseResult:
    if today is None:
        why = Reason("not_derived", t"it passed under another build, and this one cannot derive it; measure it again")
        return case.ending("inconclusive", why) if case.verdict == "pass" else case
    if case.verdict in (today.verdict, "fail") or {case.verdict, today.verdict} <= {"error", "inconclusive"}:
        return case
    then, now = (f"{each.verdict} {each.shown}".strip() for each in (case, today))
    why = Reason("disputed", t"the build that measured it gave '{then}', and this one gives '{now}'; measure it again")
    return today.ending("inconclusive", why)


def _first_difference(stored: CaseResult, derived: CaseResult, names: tuple[str, ...]) -> str | None:
    return next((name for name in names if not _alike(getattr(stored, name), getattr(derived, name))), None)


def _alike(stored: Any, derived: Any) -> bool:
    """JSON holds an open end as null, and processors differ in their last digits."""
    if isinstance(derived, float) and not math.isfinite(derived):
        return stored is None
    if isinstance(stored, float) and isinstance(derived, float):
        return math.isclose(stored, derived, rel_tol=1e-9, abs_tol=1e-12)
    return bool(stored == derived)
