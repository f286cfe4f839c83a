"""Every attempt at a case, and the one that counts."""

from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property

from ..run.record import CaseResult
from ..verdict.rule import Verdict
from .runs import AgreedCase, Run

COUNTING_RULE = (
    "Where a case was tried in several runs, the latest attempt counts, whether it is better or worse, except that a "
    "failure stands until a later attempt passes, and for a total with at least as many hosts. The joined sign-off "
    "shows every attempt."
)


@dataclass(slots=True, eq=False)
class Attempt:
    """One case in one run that selected it."""

    run: Run
    case: AgreedCase
    at: datetime
    verdict: Verdict
    value: float | str | None
    low: float | None
    high: float | None

    @property
    def result(self) -> CaseResult:
        return self.run.by_id[self.case.id]

    @property
    def passed(self) -> bool:
        """A pass that this build does not confirm is unproven."""
        return self.verdict == "pass" and not self.run.doubt_on_pass(self.case.id)

    @property
    def reason(self) -> str:
        return (self.verdict == "pass" and self.run.doubt_on_pass(self.case.id)) or self.result.reason

    def lifts(self, failure: Attempt) -> bool:
        """A pass with fewer hosts in its total, or of a resumed run under an older contract, lifts no failure."""
        ours, theirs = self.run, failure.run
        current = ours.started >= theirs.started or ours.record.contract.sha256 == theirs.record.contract.sha256
        return current and len(self.case.hosts) >= len(failure.case.hosts) and self.passed


@dataclass(eq=False)
class Track:
    """One case through all runs."""

    case: AgreedCase  # as the latest run to list it had it
    listed_in: Run  # that run
    attempts: list[Attempt] = field(default_factory=list)  # oldest first, with those that were withheld or deferred

    @cached_property
    def tried(self) -> list[Attempt]:
        return [each for each in self.attempts if each.verdict != "not_run"]

    @cached_property
    def failure(self) -> Attempt | None:
        """The latest that no later pass has lifted. An error or a deferral lifts none."""
        passes = []
        for attempt in reversed(self.attempts):
            if attempt.verdict == "pass":
                passes.append(attempt)
            elif attempt.verdict == "fail" and not any(each.lifts(attempt) for each in passes):
                return attempt
        return None

    @property
    def counted(self) -> Attempt | None:
        """The attempt that decides; None if no run selected the case."""
        return self.failure or next(reversed(self.tried or self.attempts), None)

    @property
    def run(self) -> Run:
        """The one whose result counts."""
        return self.counted.run if self.counted else self.listed_in

    @cached_property
    def result(self) -> CaseResult:
        return self.run.by_id[self.case.id]
