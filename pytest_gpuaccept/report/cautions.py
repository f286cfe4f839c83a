"""What must be read together with the decision, on the page and in the terminal."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from ..audit.verify import Verification
from ..language.text import counted, first_lines, listed
from ..lease.acceptance import Acceptance
from ..lease.amendments import changes_of_method
from ..run.record import CaseResult
from .folding import host_ranges

MOST_DOUBTS = 5  # of one run; `gpuaccept verify` lists more


def cautions(acceptance: Acceptance) -> list[str]:
    return [
        *_on_waivers(acceptance),
        *_on_attempts(acceptance),
        *_on_runs(acceptance),
        *_on_changes(acceptance),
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
    guaranteed = [each for each in acceptance.tracks.values() if len(each.tried) > 1 and each.result.guaranteed]
    retested = [
        each
        for each in guaranteed
        if each.result.verdict == "pass" and any(one.verdict != "pass" for one in each.tried)
    ]
    failed = {each.result.id for each in retested if any(one.verdict == "fail" for one in each.tried)}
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
    for run in acceptance.runs:
        found = run.verification or Verification()
        revised = (each["text"] for each in run.record.revised)
        for remark in dict.fromkeys([*first_lines(found.doubts, MOST_DOUBTS, " doubts"), *found.notes, *revised]):
            remarked[remark].append(str(run.number))
        if not run.record.ended:
            yield f"Run {run.number} was killed or is still going on. Its passes do not count; its other results do."
    yield from (f"Run{'s' if runs[1:] else ''} {listed(runs)}: {remark}." for remark, runs in remarked.items())
    if not (acceptance.joined or acceptance.periodic) and (previous := acceptance.runs[0].record.previous):
        yield (
            f"This page covers one run, and another came before it ({previous}). "
            "Sign the page that `gpuaccept report` writes, which shows every attempt."
        )


def _on_changes(acceptance: Acceptance) -> Iterator[str]:
    if swaps := acceptance.timeline.swaps:
        hosts, facts = host_ranges(swap.host for swap in swaps), listed(dict.fromkeys(swap.what for swap in swaps), 3)
        yield f"The identity of {hosts} changed between runs ({facts}), so results may be of different equipment."
    if dropped := acceptance.groups.keys() - acceptance.runs[-1].record.roster.hosts.keys():
        yield f"The latest run's hosts file leaves out {host_ranges(dropped)}, whose cases still count."
    if any(run.record.roster.hosts != acceptance.groups for run in acceptance.runs):
        yield "The hosts or their groups were not the same in every run, so a total may be of fewer than are listed."
    if unlike := [change.clause for change in changes_of_method(acceptance.runs)]:
        yield f"The method of {clauses_named(unlike)} was not the same in every run; see each run's run.json."
