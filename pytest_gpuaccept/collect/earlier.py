"""What a run takes from the earlier runs beside it: gates that were failed, and recorded results."""

import contextlib
import shutil
from collections.abc import Iterator
from pathlib import Path

from ..errors import GpuacceptError
from ..evidence.files import UNFINISHED, write_json
from ..measures.base import Terms
from ..run.folder import RunFolder, runs_in
from ..run.plan import Plan
from ..run.record import RunRecord
lazy from ..lease.timeline import Timeline


class EarlierRuns:
    def __init__(self, folder: RunFolder, plan: Plan) -> None:
        self._folder = folder
        self._plan = plan
        self._records: dict[Path, RunRecord | None] = {folder.path: None}

    def failed(self, keys: set[str]) -> tuple[set[str], list[Path]]:
        """The cases among `keys` whose failure under this very contract stands, and the runs that cannot be read."""
        if not keys:
            return set(), []
        timeline, damaged = Timeline(), []
        for run, record in reversed(list(self._runs)):
            if record.contract.sha256 == self._plan.contract.sha256:
                timeline.add_if_sound(run, record)
                damaged += [run.path] if record.ended and run.path.name in timeline.left_out else []
        return {key for key in keys & timeline.tracks.keys() if timeline.tracks[key].failure}, damaged

    def latest(self) -> str | None:
        """The id of the run before this one, of the same lease."""
        return next((record.id for _, record in self._runs if record.contract.title == self._plan.contract.title), None)

    def borrow(self, terms: Terms, hosts: list[str]) -> None:
        """Copy in the latest evidence of a clause that this run does not measure, so that the run stands alone."""
        measurement = self._plan.measurement_of[terms]
        names = [planned.name for planned in terms.rounds]
        directories = {
            host: [self._folder.evidence_dir(measurement.id, host, each) for each in (False, True)] for host in hosts
        }
        wanted = [host for host in hosts if not any(directory.folder.exists() for directory in directories[host])]
        if not wanted:
            return
        for run, earlier_id in self._same_measurement(terms):
            found = [host for host in wanted if run.evidence_dir(earlier_id, host).has(names)]
            if measurement.clause.total and len(found) < len(wanted):
                continue  # a total is of hosts that ran together
            for host in found:
                target = directories[host][1].folder
                draft = target.with_name(target.name + UNFINISHED)
                shutil.copytree(run.evidence_dir(earlier_id, host).folder, draft, dirs_exist_ok=True)
                write_json(draft / "borrowed.json", {"run": run.path.name})
                draft.rename(target)
                wanted.remove(host)
            if not wanted:
                return

    def _same_measurement(self, terms: Terms) -> Iterator[tuple[RunFolder, str]]:
        """An amended contract may still use a result, but only one measured in the very same way."""
        contract = self._plan.contract
        method = contract.methods[terms.clause_id][contract.terms(terms.clause_id).index(terms)]
        for run, record in self._runs:
            recorded = record.methods.get(terms.clause_id, [])
            if record.contract.title == contract.title and method in recorded:
                plan = run.plan()
                if not (variants := plan.contract.terms(terms.clause_id)):
                    continue  # this build refuses the clause as it was written then
                then = variants[recorded.index(method)]
                ours, theirs = self._plan.measurement_of[terms], plan.measurement_of[then]
                company = [each.clause.total and each.hosts for each in (ours, theirs)]
                if then.measure is terms.measure and company[0] == company[1]:
                    yield run, theirs.id

    @property
    def _runs(self) -> Iterator[tuple[RunFolder, RunRecord]]:
        """Newest first."""
        for run in runs_in(self._folder.path.parent):
            if run.path not in self._records:
                self._records[run.path] = None
                with contextlib.suppress(GpuacceptError):  # a damaged folder of another run must not stop this one
                    self._records[run.path] = run.record()
            if record := self._records[run.path]:
                yield run, record
