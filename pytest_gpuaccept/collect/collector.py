"""Collects one measurement's evidence from its hosts."""

import contextlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from ..errors import Stopped, Unmeasurable
from ..evidence.directory import EvidenceDir
from ..evidence.files import read_json, write_json
from ..evidence.round import Round
from ..measures.base import Footprint, JobSpec
from ..reasons import Reason
from ..run.folder import RunFolder
from ..run.plan import Measurement, Plan
from .jobs import Answer, JobRequest, RemoteJob, RoundRequest
from .running_jobs import RunningJobs
from .sharing import mounted_elsewhere, queues
from .together import StartAgain, StartingLine
from .transport.fleet import Fleet
from .turns import reserving

STOP_SECONDS = 60


class HostCollector:
    """See `measures.base.Collector`."""

    def __init__(
        self,
        plan: Plan,
        measurement: Measurement,
        hosts: list[str],
        fleet: Fleet,
        folder: RunFolder,
        running: RunningJobs,
        defers: bool = False,
    ) -> None:
        self.hosts = hosts
        self.rounds = measurement.terms.rounds
        self.total = measurement.clause.total
        self.context = replace(plan.context(measurement.clause), hosts=measurement.hosts)
        self._measurement, self._fleet, self._folder = measurement, fleet, folder
        self._footprints = plan.footprints(measurement)
        self._running, self._defers = running, defers
        self._loads = self._footprints[0].loads
        self._starts_file = folder.evidence / measurement.id / "starts.json"
        self._restarts_file = self._starts_file.with_name("restarts.json")
        self._line = StartingLine(self._starts_file, len(hosts), fleet.stopping)
        self._restarts: int = read_json(self._restarts_file, 0)
        self._busy: dict[str, Reason] = {}  # the hosts that another run did not let go of

    def collect(self) -> None:
        with reserving(self._fleet, self._needed_together()) as self._busy:
            while True:
                try:
                    return self._measurement.terms.measure.collect(self)
                except StartAgain:
                    self._start_again()

    def _needed_together(self) -> list[str]:
        """The hosts of a load in which one job waits for another. Any other job takes its host's turn by itself."""
        measure = self._measurement.terms.measure
        partners = [host for each in self.rounds for host in measure.partners(each.method, self.context)]
        hosts = [*self.hosts, *partners] if self._loads and (self.total or partners) else []
        return [host for host in dict.fromkeys(hosts) if host in self._fleet.connections]

    def _start_again(self) -> None:
        """What the hosts had measured stays in the evidence, but is not judged."""

        def set_aside(host: str) -> None:
            with contextlib.suppress(Unmeasurable):  # its next job will say what is wrong with it
                self._fleet[host].request({"op": "stop", "wait": STOP_SECONDS})
            self.evidence_dir(host).set_aside()

        self.hosts = list(self._measurement.hosts)
        self._fleet.at_once(set_aside, self.hosts)
        self._starts_file.unlink(missing_ok=True)
        self._line = StartingLine(self._starts_file, len(self.hosts), self._fleet.stopping)
        self._restarts += 1
        write_json(self._restarts_file, self._restarts)  # last: until now, a resumed run would come here again

    def on_each_host(self) -> None:
        rivals = self.queues(self._footprints)
        sharers = {host: len(group) if self.total else 1 for group in rivals for host in group}
        turns = [[host] for host in self.hosts] if self.total else rivals
        volumes = mounted_elsewhere(self._fleet, self.hosts, self._footprints)

        def one_after_another(queue: list[str]) -> None:
            for host in queue:
                self.guarded(partial(self._run_rounds, sharers=sharers[host], volumes=volumes), host)

        self._fleet.at_once(one_after_another, turns)

    def _run_rounds(self, host: str, sharers: int, volumes: Mapping[str, Any]) -> None:
        measure, context = self._measurement.terms.measure, replace(self.context, host=host)
        jobs = {planned.arm: planned.method for planned in self.rounds}
        jobs = {arm: measure.job(method, context) for arm, method in jobs.items()}
        for arm, job in jobs.items():
            if example := volumes.get(job.args.get("path", "")):
                jobs[arm] = replace(job, args={**job.args, "mounted_elsewhere": example})
        rounds = [RoundRequest(each.name, each.arm, jobs[each.arm], each.method.setup) for each in self.rounds]
        seconds = sum(each.seconds for each in self._footprints)
        request = JobRequest(rounds, seconds, self._loads, self.total, self._defers, sharers)
        self._run_job(
            host, request, self.evidence_dir(host), lambda number, _: self._line.wait(self._fleet[host], number)
        )

    def _run_job(self, host: str, request: JobRequest, directory: EvidenceDir, answer: Answer) -> None:
        self._require_turn(host)
        request = replace(request, restarts=self._restarts)
        RemoteJob(self._fleet[host], request, directory, self._running, self._fleet.stopping).run(answer)

    def _require_turn(self, host: str) -> None:
        if host in self._busy:
            raise Unmeasurable.because(self._busy[host])

    def at_once(self, work: Callable[[str], None], hosts: Iterable[str]) -> None:
        self._fleet.at_once(lambda host: self.guarded(work, host), hosts)

    def run(
        self,
        host: str,
        job: JobSpec,
        name: str,
        filed_under: str | None = None,
        setup: str | None = None,
        answer: Callable[[Any], Any] | None = None,
    ) -> Round:
        directory, connection = self.evidence_dir(filed_under or host), self._fleet[host]
        starts = [planned.name for planned in self.rounds]

        def reply(number: int, question: Any) -> Any:
            if answer:
                return answer(question)
            return self._line.wait(connection, number + 1000 * starts.index(name))

        together = self.total and answer is None and name in starts
        request = JobRequest(
            [RoundRequest(name, "main", job, setup)], self._footprints[0].seconds, self._loads, together, self._defers
        )
        self._run_job(host, request, directory, reply)
        evidence = directory.round(name)
        if evidence.record["status"] != "done":
            self._line.leave()
        return evidence

    def stored(self, host: str, name: str) -> Round | None:
        return self.evidence_dir(host).round(name) if self.evidence_dir(host).has([name]) else None

    def store(self, host: str, name: str, facts: dict[str, Any], files: Mapping[str, bytes] | None = None) -> None:
        if not self.evidence_dir(host).has([name]):
            self.evidence_dir(host).put(name, {"kind": "controller", "facts": facts}, files)

    def address(self, name: str) -> tuple[str, int | None]:
        self._require_turn(name)
        peer = self._fleet.inventory.peers.get(name)
        return (peer.address, peer.port) if peer else (self._fleet[name].address, None)

    def states_address(self, name: str) -> bool:
        return name in self._fleet.inventory.peers or bool(self._fleet[name].host.entry.address)

    def clock_offset(self, host: str) -> float:
        return self._fleet[host].clock_offset()

    def watched_for(self, host: str) -> float:
        return self._fleet[host].watched_for

    def last_absent(self, host: str) -> float:
        return self._fleet[host].last_absent

    def ask(self, host: str, module: str) -> Any:
        return self._fleet[host].ask(module)

    def evidence_dir(self, host: str) -> EvidenceDir:
        return self._folder.evidence_dir(self._measurement.id, host)

    def guarded(self, work: Callable[[str], None], host: str) -> bool:
        """Whether `work` succeeded. If it raises `Unmeasurable`, the reason is noted as the host's trouble."""
        try:
            work(host)
        except Unmeasurable as error:
            if self._fleet.stopping.is_set():
                raise Stopped from None
            self.evidence_dir(host).note_trouble(error.why)
            return False
        finally:
            self._line.leave()
        return True

    def queues(self, footprints: Sequence[Footprint]) -> list[list[str]]:
        return queues(self._fleet, self.hosts, footprints)
