"""One contract's runs in order of time, and each case through them."""

import bisect
import hashlib
import json
from dataclasses import dataclass, field
from datetime import UTC, date, datetime
from functools import cache
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter, ValidationError
from typing_extensions import TypedDict

from ..contract.model import Contract
from ..errors import GpuacceptError
from ..language.text import one_line, quoted, suggest
from ..language.units import stored_figure
from ..run.assessment import Assessment
from ..run.folder import RunFolder, runs_in
from ..run.manifest import read_manifest
from ..run.plan import Case, Plan
from ..run.record import RunRecord
from ..verdict.rule import Verdict


class Outcome(TypedDict):
    """As much of a case's result as a history needs. Reading no more is what makes a year of runs load quickly."""

    id: str
    verdict: Verdict
    reason: str
    value: float | str | None
    shown: str
    low: float | None
    high: float | None
    measured_at: datetime | None


class _Results(TypedDict):
    identity: dict[str, dict[str, str]]
    cases: list[Outcome]


@dataclass(frozen=True, eq=False)
class Run:
    folder: RunFolder
    started: datetime
    ended: datetime
    contract: Contract
    cases: dict[str, Case]
    measured: set[str]  # the ids of clauses

    def time_of(self, outcome: Outcome) -> datetime:
        """A resumed run may span others. A host's word is taken only within the controller's times."""
        return min(max(outcome["measured_at"] or self.started, self.started), self.ended)


@dataclass(eq=False)
class Track:
    """One case, in the runs that selected it. The lists are in step."""

    case: Case  # as the latest of them had it
    runs: list[Run] = field(default_factory=list)
    times: list[datetime] = field(default_factory=list)
    verdicts: list[Verdict] = field(default_factory=list)
    values: list[float | str | None] = field(default_factory=list)
    unbiased: list[bool] = field(default_factory=list)
    troubles: dict[Run, Outcome] = field(default_factory=dict)  # all but the passes

    def time_in(self, run: Run) -> datetime:
        return self.times[self.runs.index(run)]


@dataclass(frozen=True)
class Swap:
    run: Run
    host: str
    what: str
    before: str
    after: str


class Timeline:
    def __init__(self, out: Path, title: str | None = None, since: date | None = None) -> None:
        """Of the latest run's contract, unless `title` names another."""
        self.runs: list[Run] = []
        self.tracks: dict[str, Track] = {}
        self.swaps: list[Swap] = []
        self.left_out: dict[str, str] = {}  # why, by the name of each run that cannot be used
        self._plans: dict[str, tuple[Contract, dict[str, Case]]] = {}
        self._contracts: dict[str, Contract] = {}
        self._identity: dict[str, dict[str, str]] = {}
        records = self._records(out)
        titles = list(dict.fromkeys(record.contract.title for _, record in reversed(records)))
        if title and title not in titles:
            raise GpuacceptError(f"{out} holds no run of {quoted(title)}; {suggest(title, titles)}")
        self.title = title or next(iter(titles), "")
        self.other_titles = [each for each in titles if each != self.title]
        for folder, record in records:
            if record.contract.title == self.title and record.started.astimezone(UTC).date() >= (since or date.min):
                try:
                    self._add(folder, record) if record.ended else self._add_failures(folder, record)
                except (GpuacceptError, OSError) as error:
                    self._leave_out(folder, error)
        if not self.runs:
            why = next(iter(self.left_out.values()), "name the folder that --contract-out names")
            raise GpuacceptError(f"{out} holds no finished run{f' since {since}' if since else ''}; {why}")

    def _records(self, out: Path) -> list[tuple[RunFolder, RunRecord]]:
        records = []
        for folder in runs_in(out):
            try:
                records.append((folder, folder.record()))
            except GpuacceptError as error:
                self._leave_out(folder, error)
        return sorted(records, key=lambda each: (each[1].started.timestamp(), each[1].id))

    def _leave_out(self, folder: RunFolder, error: Exception) -> None:
        self.left_out[folder.path.name] = one_line(f"run {folder.path.name} is left out: {error}")

    def _add(self, folder: RunFolder, record: RunRecord) -> None:
        manifest = read_manifest(folder.path)
        _sealed(folder, "run.json", manifest)
        try:
            results = _reader().validate_json(_sealed(folder, "results.json", manifest))
        except ValidationError:
            raise GpuacceptError("results.json is damaged") from None
        run = self._run(folder, record)
        selected = run.cases.keys() if record.selected is None else run.cases.keys() & record.selected
        for outcome in results["cases"]:
            if (key := outcome["id"]) in selected:
                self._follow(run, run.cases[key], outcome)
        for host, facts in results["identity"].items():
            # A light run sees less of a host than a full one, so each fact is held to its last sighting.
            known = self._identity.setdefault(host, {})
            for what, now in sorted(facts.items() - known.items()):
                self.swaps += [Swap(run, host, what, known[what], now)] if what in known else []
                known[what] = now

    def _add_failures(self, folder: RunFolder, record: RunRecord) -> None:
        """A run that was killed, or is still going on, proves no pass. The breaches that it saw must not be lost."""
        try:
            results = _reader().validate_json(Assessment.of(folder).results().as_file())
        except LookupError, TypeError, ValueError:
            raise GpuacceptError("it has not ended, and its evidence is damaged") from None
        failures = [outcome for outcome in results["cases"] if outcome["verdict"] == "fail"]
        if not failures:
            raise GpuacceptError("it has not ended (see --contract-resume)")
        run = self._run(folder, record)
        for outcome in failures:
            self._follow(run, run.cases[outcome["id"]], outcome)
        self.left_out[folder.path.name] = f"run {folder.path.name} has not ended, so only its failures count"

    def _run(self, folder: RunFolder, record: RunRecord) -> Run:
        ended = record.ended or datetime.fromtimestamp(folder.evidence.stat().st_mtime, UTC)
        started, ended = record.started.astimezone(UTC), max(ended, record.started).astimezone(UTC)
        self.runs.append(Run(folder, started, ended, *self._plan(folder, record), set()))
        return self.runs[-1]

    def _follow(self, run: Run, case: Case, outcome: Outcome) -> None:
        track = self.tracks.get(outcome["id"]) or self.tracks.setdefault(outcome["id"], Track(case))
        track.case = case
        place = bisect.bisect(track.times, time := run.time_of(outcome))
        track.times.insert(place, time)
        track.runs.insert(place, run)
        track.verdicts.insert(place, outcome["verdict"])
        track.values.insert(place, stored_figure(outcome["value"], outcome["shown"]))
        track.unbiased.insert(place, outcome["low"] is not None and outcome["high"] is not None)
        if outcome["verdict"] != "pass":
            track.troubles[run] = outcome
        if outcome["verdict"] != "not_run":
            run.measured.add(case.clause.keys.id)

    def _plan(self, folder: RunFolder, record: RunRecord) -> tuple[Contract, dict[str, Case]]:
        terms = json.dumps([record.contract.sha256, record.methods])
        if terms not in self._contracts:
            contract = folder.plan().contract
            if contract.sha256 != record.contract.sha256:
                raise GpuacceptError("contract.yaml has changed since the run")
            self._contracts[terms] = contract
        if (key := terms + record.roster.model_dump_json()) not in self._plans:
            plan = Plan(self._contracts[terms], record.roster, folder.path)
            self._plans[key] = plan.contract, {case.key: case for case in plan.cases}
        return self._plans[key]


def _sealed(folder: RunFolder, name: str, manifest: bytes) -> bytes:
    content = (folder.path / name).read_bytes()
    if manifest.rfind(f"{hashlib.sha256(content).hexdigest()}  {name}\n".encode()) < 0:
        raise GpuacceptError(f"{name} has changed since the run was sealed; see `gpuaccept verify`")
    return content


@cache
def _reader() -> TypeAdapter[Any]:
    return TypeAdapter(_Results)
