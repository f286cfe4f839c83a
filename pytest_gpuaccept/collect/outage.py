"""One host through one event: trigger it once, prove that it happened, and find the host again."""

import math
import threading
import time
from dataclasses import asdict
from pathlib import Path
from typing import Any

from ..errors import HostError, Stopped, Unmeasurable, Unreachable
from ..evidence.directory import EvidenceDir
from ..measures.base import Arrival
from ..reasons import Reason
from .rebuilt import keep_rebuilt
from .transport.absence import shows_absence
from .transport.connection import Rebuilt
from .transport.fleet import Fleet
from .transport.known_hosts import WrongHostKey
from .trigger import Failure, locate, missing_variables, trigger

RESUMED_PATIENCE = 30.0


class Waiting(Exception):
    """A person has yet to do their part. `state` is how the host was found, if it was looked for."""

    def __init__(self, state: Reason | None = None) -> None:
        self.state = state


class Outage:
    def __init__(
        self, fleet: Fleet, host: str, name: str, directory: EvidenceDir, out: Path, notices: list[str]
    ) -> None:
        self._fleet, self._connection, self._name, self._directory = fleet, fleet[host], name, directory
        self._event = fleet.inventory.events[name]
        self._out, self._notices = out, notices
        self._failure: Failure | None = None
        self._zero = self._wall_zero = 0.0  # the trigger, on the monotonic clock and since 1970
        self._handed_over = math.inf  # this and the next two are as in `Arrival`
        self._last_absent, self._hindered = 0.0, False

    @property
    def begun(self) -> bool:
        return self._directory.has(["before"])

    @property
    def obstacle(self) -> Reason | None:
        """Why it cannot be triggered; known before anything is prepared."""
        if self.begun or not (unset := missing_variables(self._event)):
            return None
        return Reason(
            "event_variable_unset", t"the event {self._name} needs the environment variable {unset[0]}; set it"
        )

    def run(self, timeout: float) -> Arrival:
        if self._directory.has(["after"]):
            return Arrival(**self._directory.round("after").valid().facts["arrival"])
        if self.begun:
            self._wall_zero = self._directory.round("before").record["started"]
            self._zero = time.monotonic() - (time.time() - self._wall_zero)
            if self._directory.has(["handed-over"]):
                self._handed_over = self._directory.round("handed-over").facts["seconds"]
        else:
            self._begin(timeout)
        try:
            arrival = self._find(self._directory.round("before").facts, timeout)
        except Unmeasurable as error:
            self._directory.put_failure("after", error.why)
            raise
        now = self._identity() if arrival.back else {}
        self._directory.put("after", {"facts": {**now, "arrival": asdict(arrival)}})
        return arrival

    def _identity(self) -> dict[str, Any]:
        hello = self._connection.hello
        return {"boot_id": hello["boot_id"], "init_started": hello["init_started"], "key": self._connection.host_key}

    def _begin(self, timeout: float) -> None:
        self._connection.request({"op": "clock"})
        # Recorded first, so that no resumed run can trigger it a second time.
        self._directory.put("before", {"event": self._name, "facts": self._identity()})
        if self._event.manual:
            raise Waiting

        def set_off() -> None:
            host = self._connection.name
            self._failure = trigger(self._event, host, self._fleet.inventory.folder, timeout)
            self._handed_over = min(self._handed_over, self._elapsed())
            if self._failure and self._failure.detail:
                self._notices.append(f"the event {self._name} on {host} said: {self._failure.detail}")

        self._zero, self._wall_zero = time.monotonic(), time.time()
        # A provider's command may wait until the host is back, so the probes cannot wait for it.
        threading.Thread(target=set_off, daemon=True).start()

    def _elapsed(self) -> float:
        # The monotonic clock stands still in a closed laptop, and the other may be set back.
        return max(time.monotonic() - self._zero, time.time() - self._wall_zero)

    def _find(self, before: dict[str, Any], timeout: float) -> Arrival:
        deadline = 0 if self._event.manual else max(timeout, self._elapsed() + min(timeout, RESUMED_PATIENCE))
        while True:
            began, failed_already = self._elapsed(), self._failure
            obstacle = self._probe()
            if not obstacle and self._has_restarted(before):
                return self._arrived(before)
            if self._event.manual:
                raise Waiting(obstacle.why if obstacle else Reason("not_restarted_yet", t"it has not restarted yet"))
            self._note(began, obstacle)
            if began > deadline or (failed_already and not obstacle):
                return self._given_up(obstacle)
            if self._fleet.stopping.wait(min(0.2 + began / 200, 5)):
                raise Stopped

    def _note(self, began: float, obstacle: HostError | None) -> None:
        """A probe found the old system, or none, or was hindered and shows nothing."""
        self._hindered = obstacle is not None and not shows_absence(obstacle)
        if not self._hindered:
            self._last_absent = began
            if obstacle:
                self._handed_over = min(self._handed_over, self._elapsed())
        if math.isfinite(self._handed_over) and not self._directory.has(["handed-over"]):
            self._directory.put("handed-over", {"facts": {"seconds": self._handed_over}})

    def _arrival(self, back: bool, seen: float, triggered: float) -> Arrival:
        timed, handed_over = not self._event.manual, min(self._handed_over, seen)
        return Arrival(back, self._last_absent, seen, triggered, timed, handed_over, self._hindered)

    def _probe(self) -> HostError | None:
        connection, event = self._connection, self._event
        if event.locate:
            destination = locate(event, connection.name, self._fleet.inventory.folder)
            if destination is None:
                return HostError("locate_no_address", t"`locate` printed no address")
            connection.rebuilt = Rebuilt(connection.rebuilt.key, destination)
        try:
            connection.reconnect(event.replaces_host)
        except WrongHostKey as error:
            hint = Reason(
                "event_new_key", t"{error.why}; if {self._name} brings a new key, give it `replaces_host: yes`"
            )
            connection.failure = error if event.replaces_host else WrongHostKey.because(hint)
            if not event.manual:
                raise connection.failure from None
            return connection.failure
        except HostError as error:
            return error
        return None

    def _has_restarted(self, before: dict[str, Any]) -> bool:
        now = self._identity()
        if any(now[sign] and now[sign] != before[sign] for sign in ("boot_id", "init_started")):
            return True
        if now["key"] != before["key"]:
            self._connection.close()  # a new key is trusted only with the new system that it belongs to
        return False

    def _arrived(self, before: dict[str, Any]) -> Arrival:
        seen, connection = self._elapsed(), self._connection
        if connection.host_key != before["key"] or connection.rebuilt.destination:
            connection.rebuilt = Rebuilt(connection.host_key, connection.rebuilt.destination)
            keep_rebuilt(self._out, connection.host, connection.rebuilt)
        triggered = time.time() - self._elapsed() + connection.clock_offset()
        return self._arrival(True, seen, triggered)

    def _given_up(self, obstacle: HostError | None) -> Arrival:
        """Only a host that went down on a good trigger, and stayed down, is the provider's failure."""
        event = self._name
        if obstacle:
            self._connection.failure = HostError(
                "host_gone_since_event", t"the host did not come back from {event}: {obstacle.why}"
            )
        if self._failure:
            raise Unmeasurable(
                "event_not_triggered", t"the event {event} could not be triggered ({self._failure.summary})"
            )
        if not obstacle:
            raise Unmeasurable(
                "event_left_no_trace", t"the event {event} left no trace: the host kept its boot id and its process 1"
            )
        if not isinstance(obstacle, Unreachable):
            raise Unmeasurable("unusable_after_event", t"after the event {event}, {obstacle.why}")
        return self._arrival(False, self._elapsed(), 0)
