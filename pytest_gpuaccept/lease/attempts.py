"""Every attempt at each case over several runs, and the one that counts."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime

from ..run.assessment import Assessment
from ..run.plan import TOTAL
from ..run.record import CaseResult, Results, RunRecord
from ..verdict.rule import standing_failure

COUNTING_RULE = (
    "Where a case was tried in several runs, the latest attempt counts, whether it is better or worse, except that a "
    "failure stands until a later attempt passes, and for a total with at least as many hosts. The joined sign-off "
    "shows every attempt."
)


@dataclass(frozen=True, eq=False)
class Run:
    number: int  # from 1, in the order in which they began
    assessment: Assessment
    results: Results
    digest: str = ""  # the SHA-256 of its SHA256SUMS
    remarks: Sequence[str] = ()  # what verifying it could not confirm, or found worth telling

    @property
    def record(self) -> RunRecord:
        return self.assessment.record


@dataclass(frozen=True, slots=True)
class Attempt:
    run: Run
    result: CaseResult

    @property
    def at(self) -> datetime:
        """A host's clock may be years out, so its word is taken only within the controller's times."""
        record, told = self.run.record, self.result.measured_at
        ended = record.ended or record.started
        return min(max(told or ended, record.started), ended)

    @property
    def breadth(self) -> int:
        """How many hosts the clause's total was of. Leaving one out must not clear a failure."""
        return len(self.run.assessment.plan.hosts_of[self.result.clause]) if self.result.host == TOTAL else 1


@dataclass(frozen=True, slots=True)
class Standing:
    attempts: list[Attempt]  # oldest first; empty for a case that never ran
    counted: Attempt

    @property
    def result(self) -> CaseResult:
        return self.counted.result

    @property
    def passed_on_retest(self) -> bool:
        return self.result.verdict == "pass" and any(each.result.verdict != "pass" for each in self.attempts)


def standings(runs: Sequence[Run]) -> dict[str, Standing]:
    """By case id. A host that a later hosts file leaves out keeps its cases, so that its failures stay."""
    listed: dict[str, list[Attempt]] = defaultdict(list)
    for run in reversed(runs):
        for result in run.results.cases:
            listed[result.id].insert(0, Attempt(run, result))
    return {key: _standing(entries) for key, entries in listed.items()}


def _standing(entries: list[Attempt]) -> Standing:
    attempts = [each for each in entries if each.result.verdict != "not_run"]
    if not attempts:
        explained = [each for each in entries if each.result.reason != "deselected"]
        return Standing([], (explained or entries)[-1])
    if len(attempts) > 1:
        attempts.sort(key=lambda each: each.at)
    verdicts = [each.result.verdict for each in attempts]
    failure = standing_failure(verdicts, lambda passed, failed: attempts[passed].breadth >= attempts[failed].breadth)
    return Standing(attempts, attempts[-1 if failure is None else failure])
