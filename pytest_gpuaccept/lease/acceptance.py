"""All that one sign-off rests on, and the decision that follows from it."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import cached_property

from ..run.agreement import Agreement
from ..run.record import CaseResult, ContractRef, RunRecord, decision
from .attempts import Track
from .runs import Run
from .timeline import Timeline
from .waivers import Waiver


@dataclass(frozen=True)
class Uncounted:
    """A run that is shown, and has no part in the decision."""

    record: RunRecord
    failed: list[str] | None  # its clauses; None where it has no results


@dataclass
class Acceptance:
    timeline: Timeline
    joined: bool = False  # by `gpuaccept report`; otherwise it is one run's own page
    other_versions: list[Uncounted] = field(default_factory=list)  # of the same title or file name, by another hash
    later_retests: list[Uncounted] = field(default_factory=list)  # periodic, and after the last acceptance run
    other_contracts: int = 0  # runs in the same folders
    lost: list[str] = field(default_factory=list)  # runs that are known to have been made
    waivers: list[Waiver] = field(default_factory=list)
    made: datetime = field(default_factory=lambda: datetime.now(UTC))

    @property
    def runs(self) -> list[Run]:
        return self.timeline.runs

    @property
    def contract(self) -> ContractRef:
        return self.runs[-1].record.contract

    @property
    def agreement(self) -> Agreement:
        return self.runs[-1].scope.agreement

    @property
    def periodic(self) -> bool:
        """A re-test speaks only of the cases that it selected, and accepts nothing."""
        return all(run.record.periodic for run in self.runs)

    @cached_property
    def tracks(self) -> dict[str, Track]:
        """By case id. A host that a later hosts file leaves out keeps its cases, so that its failures stay."""
        tracks, periodic = self.timeline.tracks, self.periodic
        return {
            key: tracks[key] for key in (*self.runs[-1].scope.cases, *tracks) if tracks[key].attempts or not periodic
        }

    @cached_property
    def cases(self) -> list[CaseResult]:
        """The attempts that count."""
        return [track.result for track in self.tracks.values()]

    @cached_property
    def by_clause(self) -> dict[str, list[CaseResult]]:
        cases = defaultdict(list)
        for case in self.cases:
            cases[case.clause].append(case)
        return cases

    @cached_property
    def groups(self) -> dict[str, list[str]]:
        """Of every host that any run knew."""
        return {host: groups for run in self.runs for host, groups in run.record.roster.hosts.items()}

    @cached_property
    def waived(self) -> dict[str, Waiver]:
        """By case id. Of two waivers, the longer one holds."""
        in_force = sorted((each for each in self.waivers if not each.expired), key=lambda each: each.keys.expires)
        return {case.id: waiver for waiver in in_force for case in waiver.cases}

    @property
    def decision(self) -> str:
        return self.decision_on(self.cases)

    def decision_on(self, cases: Iterable[CaseResult]) -> str:
        """`accepted`, `accepted with waivers`, `rejected` or `incomplete`."""
        guaranteed = [case for case in cases if case.guaranteed]
        held = [case for case in guaranteed if case.id not in self.waived]
        if len(held) < len(guaranteed) and all(case.verdict == "pass" for case in held):
            return "accepted with waivers"
        return decision(held)
