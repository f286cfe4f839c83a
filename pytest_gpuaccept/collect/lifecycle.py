"""The clauses of one gate share each event: all prepare, it happens once on each host, and all then look."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from ..errors import Unmeasurable
from ..language.text import one_line
from ..measures.base import EventMeasure
from ..reasons import Reason
from ..run.folder import RunFolder
from ..run.plan import Measurement
from .collector import HostCollector
from .outage import Outage, Waiting
from .transport.fleet import Fleet


@dataclass(frozen=True)
class _Participant:
    measurement: Measurement
    collector: HostCollector

    @property
    def measure(self) -> EventMeasure[Any] | None:
        """None for a clause that is only measured afterwards."""
        measure = self.measurement.terms.measure
        return measure if isinstance(measure, EventMeasure) else None


class Lifecycle:
    def __init__(self, fleet: Fleet, folder: RunFolder, notices: list[str]) -> None:
        self.waiting: dict[str, Reason] = {}  # hosts that sit out the rest of this session, and why
        self._fleet, self._folder, self._notices = fleet, folder, notices
        self._failures: dict[tuple[str, str], Reason | None] = {}

    def has_begun(self, measurement: Measurement, host: str) -> bool:
        return self._outage(measurement, host).begun

    def is_over(self, measurement: Measurement, host: str) -> bool:
        """Whether this session is done with the host's event, however it went."""
        return (_place(measurement), host) in self._failures

    def failure(self, measurement: Measurement, host: str) -> Reason | None:
        """Why the host cannot be measured after an event that is over."""
        return self._failures.get((_place(measurement), host))

    def go_through(self, collectors: dict[Measurement, HostCollector]) -> None:
        by_host: dict[str, list[_Participant]] = {}
        for measurement, collector in collectors.items():
            for host in collector.hosts:
                by_host.setdefault(host, []).append(_Participant(measurement, collector))
        first, waited_before = next(iter(collectors)), set(self.waiting)
        self._fleet.at_once(lambda host: self._one_host(first, host, by_host[host]), by_host)
        if waiting := [host for host in self.waiting if host not in waited_before]:
            instructions = self._fleet.inventory.events[first.event or ""].manual or ""
            self._notices.append(f"Paused for the event {first.event}. Do this, then run again with --contract-resume:")
            self._notices += [f"  {host}: {one_line(instructions.replace('{host}', host), 1000)}" for host in waiting]

    def _outage(self, measurement: Measurement, host: str) -> Outage:
        directory = self._folder.evidence_dir(_place(measurement), host)
        return Outage(self._fleet, host, measurement.event or "", directory, self._folder.path.parent, self._notices)

    def _one_host(self, first: Measurement, host: str, participants: list[_Participant]) -> None:
        outage, key = self._outage(first, host), (_place(first), host)
        around = [(each.measure, each) for each in participants if each.measure]
        if obstacle := outage.obstacle:
            self._failures[key] = obstacle
            for _, each in around:
                each.collector.evidence_dir(host).note_trouble(obstacle)
            return
        ready = [
            (measure, each)
            for measure, each in around
            if _tried(each, host, partial(measure.before_event, triggered=outage.begun))
        ]
        if not ready and len(around) == len(participants):
            self._failures[key] = Reason("event_not_prepared", t"no clause could prepare for the event")
            return
        timeouts = [measure.event(each.measurement.terms.method)[1] for measure, each in ready]
        try:
            arrival = outage.run(max(timeouts, default=self._fleet.inventory.events[first.event or ""].timeout))
        except Waiting as pause:
            why = Reason("event_waiting", t"waiting for the manual event {first.event}")
            self.waiting[host] = Reason("event_still_waiting", t"{why} ({pause.state})") if pause.state else why
        except Unmeasurable as error:
            self._failures[key] = error.why
            for measure, each in ready:
                _tried(each, host, measure.abandon)
                each.collector.evidence_dir(host).note_trouble(error.why)
        else:
            gone = Reason("event_host_not_back", t"the host did not come back from the event {first.event}")
            self._failures[key] = None if arrival.back else gone
            steps = [
                partial(_tried, each, host, partial(measure.after_event, arrival=arrival)) for measure, each in ready
            ]
            self._fleet.at_once(lambda step: step(), steps)


def _tried(participant: _Participant, host: str, step: Callable[[HostCollector, str], None]) -> bool:
    return participant.collector.guarded(partial(step, participant.collector), host)


def _place(measurement: Measurement) -> str:
    """The name of the event's evidence folder. It begins with @, which no clause's id can."""
    return f"@{measurement.clause.keys.gate or ''}@{measurement.event}"
