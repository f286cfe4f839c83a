"""One session of a run: what is measured when, on which hosts, and how it ends."""

import contextlib
import os
import threading
from collections import defaultdict
from datetime import UTC, datetime
from pathlib import Path

from .. import __version__
from ..contract.agreed import revised_since_annex
from ..errors import GpuacceptError, Unreachable
from ..evidence.files import write_json, write_whole
from ..hosts.inventory import Inventory
from ..language.text import one_line
from ..reasons import Reason
from ..run.assessment import Assessment
from ..run.build import build_id
from ..run.folder import RunFolder
from ..run.plan import NO_HOST, Case, Measurement, Plan
from ..run.record import FORMAT, CaseResult, ContractRef, Results, RunRecord
from .collector import HostCollector
from .earlier import EarlierRuns
from .lifecycle import Lifecycle
from .rebuilt import rebuilt_hosts
from .running_jobs import RunningJobs
from .transport.connection import Connection
from .transport.fleet import Fleet, run_at_once

RELEASE_SECONDS = 5


def new_record(folder: RunFolder, plan: Plan, selected: list[Case], periodic: bool = False) -> RunRecord:
    contract = plan.contract
    return RunRecord(
        id=folder.path.name,
        version=__version__,
        started=datetime.now(UTC).replace(microsecond=0),
        contract=ContractRef(title=contract.title, file=Path(contract.file.name).name, sha256=contract.sha256),
        previous=EarlierRuns(folder, plan).latest(),
        periodic=periodic,
        roster=plan.roster,
        methods=contract.methods,
        selected=None if len(selected) == len(plan.cases) else [case.key for case in selected],
    )


class Session:
    def __init__(
        self, folder: RunFolder, record: RunRecord, plan: Plan, inventory: Inventory, cases: list[Case], disrupt: bool
    ) -> None:
        self.folder, self.record, self.plan = folder, record, plan
        self.assessment = Assessment(folder, record, plan)
        self.pending: dict[Measurement, dict[str, None]] = defaultdict(dict)  # the hosts of each, in order
        for case in cases:
            self.pending[case.measurement].update(dict.fromkeys(case.hosts))
        self._disrupt = disrupt
        self.notices: list[str] = []
        self._fleet = Fleet(inventory, record.id, rebuilt_hosts(folder.path.parent, inventory))
        self.stopping = self._fleet.stopping
        self._lifecycle = Lifecycle(self._fleet, folder, self.notices)
        self._earlier = EarlierRuns(folder, plan)
        self._running, self._resumed = RunningJobs(folder), folder.contract.exists()
        self._judged: dict[str, CaseResult] = {}
        self._stopped_hosts: dict[str | None, dict[str, Reason]] = {}
        self._lost_hosts: set[str] = set()
        self._releasing: threading.Thread | None = None

    def begin(self) -> None:
        write_whole(self.folder.contract, self.plan.contract.file.content)
        self.record.ended, self.record.withheld = None, {}
        # Whichever build began a resumed run, this one writes its results.
        self.record.format, self.record.version, self.record.build = FORMAT, __version__, build_id()
        self.record.revised = [each.as_explanation() for each in revised_since_annex(self.plan.contract)]
        self.notices += (each["text"] for each in self.record.revised)
        self.record.hosts_file = os.path.relpath(self._fleet.inventory.path, self.folder.path)
        self.folder.write(self.record)
        self._fleet.log_in_ahead({host for hosts in self.pending.values() for host in hosts} - {NO_HOST})

    def result_of(self, case: Case) -> CaseResult:
        """A clause's first case measures it, on all its selected hosts."""
        if case.measurement in self.pending:
            self._measure(case.measurement)
            del self.pending[case.measurement]
        self._borrow_for(case)
        result = self._judged[case.key] = self.assessment.result(case)
        return result

    def end(self, stop_hosts: bool) -> Results:
        """Writes the results whatever has happened. Meanwhile the hosts stop and clean up, which `close` waits for."""
        self.stopping.set()
        unreached = any(self.assessment.is_selected(case) and case.key not in self._judged for case in self.plan.cases)
        stranded = any(self._fleet[host].failure for host in self._running.hosts)
        self.record.finished = not (unreached or self._lost_hosts or self._lifecycle.waiting or stranded)
        if self.record.finished:
            self._running.clear()
        self._releasing = threading.Thread(target=self._release_hosts, args=(stop_hosts,), daemon=True)
        self._releasing.start()
        for toolbox in self._fleet.toolboxes.values():
            write_json(self.folder.evidence / f"tools-{toolbox.sha256[:16]}.json", toolbox.files)
        self.record.ended = datetime.now(UTC).replace(microsecond=0)
        results = self.assessment.results()
        self.folder.write(results)
        return results

    def close(self) -> None:
        if self._releasing:
            self._releasing.join()
        self._fleet.close()

    def _measure(self, measurement: Measurement) -> None:
        if measurement.event:
            self._go_through_event(measurement)
        hosts = self._hosts_for(measurement)
        if measurement.event:
            hosts = self._back_from_event(measurement, hosts) if measurement.clause.keys.after else []
        if hosts:
            self._collector(measurement, hosts).collect()
        self._lost_hosts.update(name for name, each in self._fleet.connections.items() if self._is_lost(each))

    def _is_lost(self, connection: Connection) -> bool:
        """Whether a host that answered, or may have in an earlier session, is gone. The run then stays unfinished."""
        if connection.hello:
            return isinstance(connection.failure, Unreachable)
        return self._resumed and connection.failure is not None

    def _back_from_event(self, measurement: Measurement, hosts: list[str]) -> list[str]:
        """Those that can be measured after the event. A total needs all of them."""
        back = []
        for host in hosts:
            if failure := self._lifecycle.failure(measurement, host):
                self.folder.evidence_dir(measurement.id, host).note_trouble(failure)
            elif self._lifecycle.is_over(measurement, host):
                back.append(host)
        return [] if measurement.clause.total and back != hosts else back

    def _collector(self, measurement: Measurement, hosts: list[str]) -> HostCollector:
        return HostCollector(
            self.plan, measurement, hosts, self._fleet, self.folder, self._running, self.record.periodic
        )

    def _go_through_event(self, first: Measurement) -> None:
        same = (first.event, first.clause.keys.gate)
        collectors = {}
        for each in (each for each in self.pending if (each.event, each.clause.keys.gate) == same):
            if hosts := [host for host in self._hosts_for(each) if not self._lifecycle.is_over(each, host)]:
                collectors[each] = self._collector(each, hosts)
        if collectors:
            self._lifecycle.go_through(collectors)

    def _hosts_for(self, measurement: Measurement) -> list[str]:
        """Those that have no evidence yet and may be measured. Why the others sit out goes on record."""
        names = [planned.name for planned in measurement.terms.rounds]
        hosts = [
            host for host in self.pending[measurement] if not self.folder.evidence_dir(measurement.id, host).has(names)
        ]
        gate, disruption = measurement.clause.keys.gate, None if self._disrupt else self.plan.disruption(measurement)
        if gate not in self._stopped_hosts:
            self._stopped_hosts[gate] = {} if self.record.periodic else self._stop_losses(gate)
        own_disruption = measurement.clause.keys.after and any(
            each.disruption for each in self.plan.footprints(measurement)
        )
        withheld = {}
        for host in hosts:
            # To finish an event that has been triggered disrupts nothing more.
            finishing = measurement.event and not own_disruption and self._lifecycle.has_begun(measurement, host)
            why = self._stopped_hosts[gate].get(host) or self._lifecycle.waiting.get(host)
            if not why and disruption and not finishing:
                why = Reason("needs_disrupt", t"it needs --contract-disrupt: {disruption}")
            if why:
                withheld[host] = why.as_explanation()
        if withheld:
            self.record.withheld[measurement.id] = withheld
        return [] if withheld and measurement.clause.total else [host for host in hosts if host not in withheld]

    def _stop_losses(self, gate: str | None) -> dict[str, Reason]:
        """The hosts that failed an earlier gate, in this run or when that gate last ran."""
        gates = [each.id for each in self.plan.contract.gates]
        earlier = {each.id for each in self.plan.contract.gates[: gates.index(gate) if gate else 0] if each.stop_loss}
        cases = [
            case for case in self.plan.cases if case.clause.keys.gate in earlier and case.terms.force == "guaranteed"
        ]
        ran = {key: result.verdict for key, result in self._judged.items() if result.verdict in ("pass", "fail")}
        failed, damaged = self._earlier.failed({case.key for case in cases} - set(ran))
        notes = (f"{each} is damaged, so a gate that it failed stops nobody" for each in damaged)
        self.notices += [note for note in notes if note not in self.notices]
        return {
            host: Reason("stopped_at_gate", t"stopped at gate {case.clause.keys.gate}: clause {case.clause.id} failed")
            for case in reversed(cases)
            if ran.get(case.key) == "fail" or case.key in failed
            for host in case.hosts
        }

    def _borrow_for(self, case: Case) -> None:
        terms = case.terms
        for clause_id in filter(None, (case.clause.baseline_clause, *terms.measure.sources(terms.method))):
            with contextlib.suppress(GpuacceptError):  # the assessment will say that there is none
                source, subject = self.plan.source(terms, case.host, clause_id)
                measurement = self.plan.measurement_of[source]
                self._earlier.borrow(source, measurement.hosts if measurement.clause.total else [subject])

    def _may_hold_evidence(self, host: str) -> bool:
        """Until the run is finished, a host may hold the evidence of any job that was asked of it and not fetched.
        A resumed session cannot know all that was asked before it, so it assumes this of every host."""
        return not self.record.finished and (self._resumed or self._running.expects_evidence_from(host))

    def _release_hosts(self, stop_hosts: bool) -> None:
        """A host that may hold evidence keeps it, and its jobs go on unless `stop_hosts`. All others are cleared."""

        def release(name: str) -> None:
            keeps = self._may_hold_evidence(name)
            if keeps and not stop_hosts:
                return
            with contextlib.suppress(GpuacceptError):
                request = {"op": "stop" if keeps else "release", "wait": RELEASE_SECONDS, "last": True}
                reply = self._fleet[name].attempt(request)
                unstopped.discard(name)
                for folder in reply["left"]:
                    self.notices.append(f"{name}: {one_line(str(folder))} is left; the next run tries to remove it")

        connections = self._fleet.connections
        # Even while the login is still going on: an earlier session may have left a job there.
        unstopped = {name for name in connections if stop_hosts and self._running.expects_evidence_from(name)}
        names = [name for name, each in connections.items() if (each.hello or name in unstopped) and not each.failure]
        run_at_once(release, names, self.stopping, patience=RELEASE_SECONDS + 1)
        for name in sorted(unstopped.copy()):
            if connections[name].hello or name in self._running.hosts:
                self.notices.append(f"{name} did not answer, so its job may go on; `gpuaccept stop` tries again")
