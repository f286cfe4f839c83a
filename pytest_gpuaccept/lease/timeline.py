"""The one model of a lease's runs over time. The sign-off, the history, the claims and the stop-loss all ask it."""

import bisect
import json
from collections.abc import Collection
from dataclasses import dataclass
from datetime import date
from pathlib import Path
from typing import Self

from ..errors import GpuacceptError
from ..language.text import one_line, quoted, suggest
from ..language.units import stored_figure
from ..run.folder import RunFolder, runs_in
from ..run.record import RunRecord
from .attempts import Attempt, Track
from .runs import Outcome, Run, Scope


@dataclass(frozen=True)
class Swap:
    run: Run
    host: str
    what: str
    before: str
    after: str
    last_seen_in: Run


class Timeline:
    def __init__(self) -> None:
        self.runs: list[Run] = []
        self.tracks: dict[str, Track] = {}
        self.swaps: list[Swap] = []
        self.identity: dict[str, dict[str, str]] = {}  # by host, the latest word on each fact
        self.left_out: dict[str, str] = {}  # why, by the name of each run that cannot be used
        self.other_titles: list[str] = []
        self._scopes: dict[tuple[str, ...], Scope] = {}
        self._seen_in: dict[tuple[str, str], Run] = {}

    @classmethod
    def of(cls, runs: Collection[Run]) -> Self:
        timeline = cls()
        for run in runs:
            timeline.add(run)
        return timeline

    @classmethod
    def read(cls, out: Path, title: str | None = None, since: date | None = None) -> Self:
        """Of the latest run's contract in this folder, unless `title` names another."""
        timeline = cls()
        records = timeline._records_in(out)
        titles = list(dict.fromkeys(record.contract.title for _, record in reversed(records)))
        if title and title not in titles:
            raise GpuacceptError(f"{out} holds no run of {quoted(title)}; {suggest(title, titles)}")
        title = title or next(iter(titles), "")
        timeline.other_titles = [each for each in titles if each != title]
        for folder, record in records:
            if record.contract.title == title and record.started.date() >= (since or date.min):
                timeline.add_if_sound(folder, record)
        if not timeline.runs:
            why = next(iter(timeline.left_out.values()), "name the folder that --contract-out names")
            raise GpuacceptError(f"{out} holds no finished run{f' since {since}' if since else ''}; {why}")
        return timeline

    @property
    def title(self) -> str:
        return self.runs[-1].record.contract.title

    def _records_in(self, out: Path) -> list[tuple[RunFolder, RunRecord]]:
        """Oldest first."""
        records = []
        for folder in runs_in(out):
            try:
                records.append((folder, folder.record()))
            except GpuacceptError as error:
                self._leave_out(folder, error)
        return sorted(records, key=lambda each: (each[1].started.timestamp(), each[1].id))

    def add_if_sound(self, folder: RunFolder, record: RunRecord) -> None:
        """For what nobody signs: a damaged run is only noted, and a live one adds only its failures."""
        try:
            run = Run(folder, record)
            if record.ended:
                self.add(run)
            elif failures := {case.id for case in run.results.cases if case.verdict == "fail"}:
                self.add(run, failures)
                self.left_out[folder.path.name] = f"run {folder.path.name} has not ended, so only its failures count"
            else:
                raise GpuacceptError("it has not ended (see --contract-resume)")
        except (GpuacceptError, OSError) as error:
            self._leave_out(folder, error)

    def add(self, run: Run, only: set[str] | None = None) -> None:
        """Runs are added in the order in which they began."""
        record, outcomes = run.record, run.outcomes()
        # Reading a scope takes the whole of results.json, so runs that show no difference share one.
        terms = json.dumps([record.contract.sha256, record.build, record.methods, outcomes.get("agreement")])
        likeness = terms, record.roster.model_dump_json(), *(each["id"] + each["force"] for each in outcomes["cases"])
        if run.verification or not record.ended:
            run.scope = Scope.of(run.results)
        else:
            run.scope = self._scopes[likeness] = self._scopes.get(likeness) or Scope.of(run.results)
        self.runs.append(run)
        run.number = len(self.runs)
        if run.number == 1 or run.scope is not self.runs[-2].scope:
            for case in run.scope.cases.values():
                track = self.tracks.setdefault(case.id, Track(case, run))
                track.case, track.listed_in = case, run
        selected = only or (run.scope.cases if record.selected is None else set(record.selected))
        for outcome in outcomes["cases"]:
            if (outcome["id"] in selected or outcome["verdict"] != "not_run") and (not only or outcome["id"] in only):
                self._follow(run, outcome)
        for host, facts in outcomes["identity"].items():
            self._compare(run, host, facts)

    def _follow(self, run: Run, outcome: Outcome) -> None:
        if not (case := run.scope.cases.get(outcome["id"])):
            return
        # A resumed run may span others. A host's clock may be years out, so it is held to the controller's.
        at = min(max(outcome["measured_at"] or run.ended, run.started), run.ended)
        value = stored_figure(outcome["value"], outcome["shown"])
        attempt = Attempt(run, case, at, outcome["verdict"], value, outcome["low"], outcome["high"])
        attempts = self.tracks[case.id].attempts
        if attempts and at < attempts[-1].at:
            bisect.insort(attempts, attempt, key=lambda each: each.at)
        else:
            attempts.append(attempt)
        if attempt.verdict != "not_run":
            run.measured.add(case.clause.id)

    def _compare(self, run: Run, host: str, facts: dict[str, str]) -> None:
        """A light run sees less of a host than a full one, so each fact is held to its last sighting."""
        known = self.identity.setdefault(host, {})
        for what, now in sorted(facts.items()):
            if known.get(what, now) != now:
                self.swaps.append(Swap(run, host, what, known[what], now, self._seen_in[host, what]))
            known[what], self._seen_in[host, what] = now, run

    def _leave_out(self, folder: RunFolder, error: Exception) -> None:
        self.left_out[folder.path.name] = one_line(f"run {folder.path.name} is left out: {error}")
