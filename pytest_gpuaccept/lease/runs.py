"""One run as the lease sees it: its stored results, and how far this build believes them."""

import hashlib
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cache, cached_property
from typing import Any, NotRequired, TypedDict

from pydantic import TypeAdapter, ValidationError

from ..errors import GpuacceptError
from ..reasons import Reason
from ..run.agreement import AgreedClause, Agreement, Bounds
from ..run.assessment import Assessment
from ..run.build import build_id
from ..run.folder import RunFolder
from ..run.manifest import read_manifest
from ..run.record import CaseResult, Results, RunRecord
from ..run.stored import MALFORMED
from ..verdict.rule import Verdict
lazy from ..audit.verify import Verification, verify


class Outcome(TypedDict):
    """As much of a case's result as a history needs. Reading no more is what makes a year of runs load quickly."""

    id: str
    force: str
    verdict: Verdict
    value: float | str | None
    shown: str
    low: float | None
    high: float | None
    measured_at: datetime | None


class Outcomes(TypedDict):
    identity: dict[str, dict[str, str]]
    agreement: NotRequired[Any]
    cases: list[Outcome]


@dataclass(frozen=True, eq=False)
class AgreedCase:
    """One limit on one host."""

    id: str
    clause: AgreedClause
    metric: str
    variant: dict[str, int | str]
    host: str
    guaranteed: bool
    limit: str
    bounds: Bounds | None

    @property
    def hosts(self) -> list[str]:
        """Whose evidence it rests on."""
        return self.clause.total_of or [self.host]


@dataclass(frozen=True, eq=False)
class Scope:
    """What a run's contract promised, and on which hosts. Most runs of a lease share one."""

    agreement: Agreement
    cases: dict[str, AgreedCase]

    @classmethod
    def of(cls, results: Results) -> Scope:
        cases = {}
        for each in results.cases:
            if not (clause := results.agreement.by_id.get(each.clause)):
                raise GpuacceptError("results.json is damaged")
            bounds = clause.bounds(each.metric, each.variant)
            cases[each.id] = AgreedCase(
                each.id, clause, each.metric, each.variant, each.host, each.guaranteed, each.limit, bounds
            )
        return cls(results.agreement, cases)


class Run:
    scope: Scope  # set by the timeline, as is its number
    number: int

    def __init__(self, folder: RunFolder, record: RunRecord, verification: Verification | None = None) -> None:
        """A sealed run that has not been verified is taken at its word, if this very build made it."""
        self.folder, self.record, self.verification = folder, record, verification
        last_written = folder.evidence if folder.evidence.exists() else folder.path
        ended = record.ended or datetime.fromtimestamp(last_written.stat().st_mtime, UTC)
        self.started, self.ended = record.started.astimezone(UTC), max(ended, record.started).astimezone(UTC)
        self.measured: set[str] = set()  # the ids of clauses

    @cached_property
    def assessment(self) -> Assessment | None:
        """This build's reading of the evidence. None where it cannot read the contract at all."""
        return self.verification.assessment if self.verification else Assessment.of(self.folder)

    @cached_property
    def results(self) -> Results:
        if self.verification and self.verification.results:
            return self.verification.results
        return self.folder.results() if self.record.ended else self._unsealed_results()

    @cached_property
    def by_id(self) -> dict[str, CaseResult]:
        return {case.id: case for case in self.results.cases}

    @cached_property
    def digest(self) -> str:
        """The SHA-256 of its SHA256SUMS; empty if it was never sealed."""
        return hashlib.sha256(read_manifest(self.folder.path)).hexdigest() if self.record.ended else ""

    def outcomes(self) -> Outcomes:
        if self.verification or not self.record.ended:
            cases: list[Any] = [vars(case) for case in self.results.cases]
            return {"identity": self.results.identity, "cases": cases}
        manifest = read_manifest(self.folder.path)
        self._sealed("run.json", manifest)
        if hashlib.sha256(self.folder.contract.read_bytes()).hexdigest() != self.record.contract.sha256:
            raise GpuacceptError("contract.yaml has changed since the run")
        try:
            return _outcomes_reader().validate_json(self._sealed("results.json", manifest))
        except ValidationError:
            raise GpuacceptError("results.json is damaged") from None

    def doubt_on_pass(self, case_id: str) -> str:
        """Why this build does not confirm a stored pass; empty if it does."""
        if self.verification or self.record.build == build_id():
            return ""
        case = self._as_confirmed.get(case_id)
        return "its run does not verify" if case is None else "" if case.verdict == "pass" else case.reason

    @cached_property
    def _as_confirmed(self) -> dict[str, CaseResult]:
        found = verify(self.folder)
        return {case.id: case for case in found.results.cases} if found.results and not found.faults else {}

    def _unsealed_results(self) -> Results:
        """A run that was killed, or is still going on, proves no pass. The breaches that it saw must not be lost."""
        assert self.assessment
        try:
            results = self.assessment.results()
        except MALFORMED:
            raise GpuacceptError(f"{self.folder.path} has not ended, and its evidence is damaged") from None
        why = Reason("unsealed", t"it passed in a run that was never sealed; finish that run with --contract-resume")
        cases = [case.ending("not_run", why) if case.verdict == "pass" else case for case in results.cases]
        return results.model_copy(update={"cases": cases})

    def _sealed(self, name: str, manifest: bytes) -> bytes:
        content = (self.folder.path / name).read_bytes()
        if manifest.rfind(f"{hashlib.sha256(content).hexdigest()}  {name}\n".encode()) < 0:
            raise GpuacceptError(f"{name} has changed since the run was sealed; see `gpuaccept verify`")
        return content


@cache
def _outcomes_reader() -> TypeAdapter[Outcomes]:
    return TypeAdapter(Outcomes)
