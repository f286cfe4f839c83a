"""What must be read together with the decision, on the page and in the terminal."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

from ..language.text import counted, listed
from ..lease.acceptance import Acceptance
from ..run.record import CaseResult
from .fleet import Identity
from .folding import host_ranges


def cautions(acceptance: Acceptance, hardware: Identity) -> list[str]:
    return [
        *_on_waivers(acceptance),
        *_on_attempts(acceptance),
        *_on_runs(acceptance),
        *_on_changes(acceptance, hardware),
    ]


def clauses_named(ids: Iterable[str], most: int = 6) -> str:
    distinct = list(dict.fromkeys(ids))
    return f"clause{'s' if len(distinct) > 1 else ''} {listed(distinct, most)}"


def _cases(cases: list[CaseResult]) -> str:
    return f"{counted(len(cases), 'case')} ({clauses_named(case.clause for case in cases)})"


def _on_waivers(acceptance: Acceptance) -> Iterator[str]:
    if waived := [case for case in acceptance.cases if case.id in acceptance.waived]:
        first = min(waiver.keys.expires for waiver in acceptance.waived.values())
        yield f"Waived, and not passed: {_cases(waived)}. The first waiver expires after {first}."
    for waiver in acceptance.waivers:
        if waiver.expired and any(case.id not in acceptance.waived for case in waiver.cases):
            yield f"The waiver of clause {waiver.keys.clause} expired after {waiver.keys.expires}, and is not applied."


def _on_attempts(acceptance: Acceptance) -> Iterator[str]:
    guaranteed = [each for each in acceptance.standings.values() if len(each.attempts) > 1 and each.result.guaranteed]
    retested = [each for each in guaranteed if each.passed_on_retest]
    failed = {each.result.id for each in retested if any(one.result.verdict == "fail" for one in each.attempts)}
    if cases := [each.result for each in retested if each.result.id in failed]:
        yield f"Failed at an earlier attempt, and passed on a re-test: {_cases(cases)}."
    if cases := [each.result for each in retested if each.result.id not in failed]:
        yield f"Unproven at an earlier attempt, and passed on a re-test: {_cases(cases)}."


def _on_runs(acceptance: Acceptance) -> Iterator[str]:
    if acceptance.lost:
        yield f"Declared lost, so that its attempts are unknown: run {listed(acceptance.lost)}."
    for runs, noun, rest in (
        (acceptance.other_versions, "run", " under another version of this contract"),
        (acceptance.later_retests, "later periodic re-test", ""),
    ):
        if runs:
            failed = [clause for each in runs for clause in each.failed or ()]
            outcome = f", in which {clauses_named(failed)} failed" if failed else ""
            outcome += "; some results cannot be read" * any(each.failed is None for each in runs)
            yield f"Not counted: {counted(len(runs), noun)}{rest}{outcome}."
    remarked = defaultdict(list)
    for run in acceptance.runs if acceptance.joined else ():
        for remark in run.remarks:
            remarked[remark].append(str(run.number))
        if not run.record.ended:
            yield f"Run {run.number} was killed or is still going on. Its passes do not count; its other results do."
    yield from (f"Run{'s' if runs[1:] else ''} {listed(runs)}: {remark}." for remark, runs in remarked.items())
    if not (acceptance.joined or acceptance.periodic) and (previous := acceptance.runs[0].record.previous):
        yield (
            f"This page covers one run, and another came before it ({previous}). "
            "Sign the page that `gpuaccept report` writes, which shows every attempt."
        )


def _on_changes(acceptance: Acceptance, hardware: Identity) -> Iterator[str]:
    if hardware.changes:
        hosts = host_ranges(host for hosts in hardware.changes.values() for host in hosts)
        facts = listed(dict.fromkeys(fact for fact, *_ in hardware.changes), 3)
        yield f"The identity of {hosts} changed between runs ({facts}), so results may be of different equipment."
    if dropped := acceptance.groups.keys() - acceptance.runs[-1].record.roster.hosts.keys():
        yield f"The latest run's hosts file leaves out {host_ranges(dropped)}, whose cases still count."
    if any(run.record.roster.hosts != acceptance.groups for run in acceptance.runs):
        yield "The hosts or their groups were not the same in every run, so a total may be of fewer than are listed."
    methods = defaultdict(list)
    for run in acceptance.runs if len(acceptance.runs) > 1 else ():
        for clause in dict.fromkeys(case.clause for case in run.results.cases if case.verdict != "not_run"):
            methods[clause].append(run.record.methods.get(clause))
    if unlike := [clause for clause, used in methods.items() if any(_differ(used[0], each) for each in used)]:
        yield f"The method of {clauses_named(unlike)} was not the same in every run; see each run's run.json."


def _differ(one: Any, other: Any) -> bool:
    """A key that a later release added is no difference."""
    if isinstance(one, dict) and isinstance(other, dict):
        return any(_differ(one[key], other[key]) for key in one.keys() & other.keys())
    if isinstance(one, list) and isinstance(other, list) and len(one) == len(other):
        return any(map(_differ, one, other, strict=False))
    return bool(one != other)
