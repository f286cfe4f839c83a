"""Runs one detached job: start or rejoin it, answer it, fetch its evidence, or stop it."""

import hashlib
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from ..agent.basics import SETUP_SECONDS
from ..errors import HostError, Stopped, Unmeasurable
from ..evidence.directory import Delivery, EvidenceDir
from ..evidence.record import reason_in
from ..measures.base import JobSpec, Resource
from ..reasons import Reason
from .running_jobs import RunningJobs
from .together import StartAgain
from .transport.connection import Connection
from .transport.link import Refused

POLL_SECONDS = 1.0
OVERDUE_SECONDS = 900  # beyond the job's own deadline, which leaves time for its turn and its clean-up

Answer = Callable[[int, Any], Any]  # to a job's question, given its number and its value


@dataclass(frozen=True)
class RoundRequest:
    name: str
    arm: str
    job: JobSpec
    setup: str | None = None


@dataclass(frozen=True)
class JobRequest:
    """One or more rounds, run on the host one after another."""

    rounds: list[RoundRequest]
    expected_seconds: float = 0.0
    loads: tuple[Resource, ...] = ()
    together: bool = False
    defers: bool = False
    sharers: int = 1  # the hosts that write on this one's storage at the same time, itself included
    restarts: int = 0  # of its total; each start has jobs of its own

    @property
    def limit(self) -> float:
        return sum(each.job.limit + SETUP_SECONDS * bool(each.setup) for each in self.rounds)

    def encoded(self) -> tuple[dict[str, Any], bytes]:
        inputs = {name: data for each in self.rounds for name, data in each.job.inputs_for(each.arm).items()}
        rounds = [each.job.plan(each.name, each.arm, each.setup, self.loads) for each in self.rounds]
        sizes = [[name, len(data)] for name, data in inputs.items()]
        start = {"rounds": rounds, "limit": self.limit, "loads": self.loads, "together": self.together, "inputs": sizes}
        return {**start, "defers": self.defers, "sharers": self.sharers}, b"".join(inputs.values())


class RemoteJob:
    """The job is named after where its evidence goes, so a resumed run finds it again and starts nothing twice."""

    def __init__(
        self,
        connection: Connection,
        request: JobRequest,
        directory: EvidenceDir,
        running: RunningJobs,
        stopping: threading.Event,
    ) -> None:
        self._connection, self._request, self._directory = connection, request, directory
        self._running, self._stopping = running, stopping
        self._names = [each.name for each in request.rounds]
        place = "/".join((*directory.folder.parts[-2:], self._names[0])) + "/again" * request.restarts
        self._job = hashlib.sha256(place.encode()).hexdigest()[:20]
        self._key = connection.name, self._job

    def run(self, answer: Answer) -> None:
        try:
            if not self._directory.has(self._names):
                self._fetch(answer)
        except HostError, Refused:
            raise  # the job may be going on
        except Unmeasurable:
            self._running.remove(*self._key)
            raise
        self._running.remove(*self._key)

    def _fetch(self, answer: Answer) -> None:
        request, delivery = self._request, Delivery(self._directory, self._names)
        reply, watched = self._await_end(delivery, answer)
        if reply.get("stopped") and not request.rounds[0].job.counts_if_stopped:
            if request.together:  # the job stays on its host, which is how a resumed run learns of the stop
                if self._stopping.is_set():
                    raise Stopped
                if not watched:
                    delivery.set_aside()
                    raise StartAgain
            delivery.set_aside()
            self._running.remove(*self._key)
            self._connection.request({"op": "forget", "job": self._job})
            if watched:
                stopped_there = Unmeasurable("job_stopped_on_host", t"the job was stopped on the host")
                raise Stopped if self._stopping.is_set() else stopped_there
            return self._fetch(answer)  # it was stopped before this session
        # The host's copy is removed when the run ends, and a long job is worth a flush.
        return delivery.store(_why_missing(reply), flushed=self._running.has(*self._key))

    def _await_end(self, delivery: Delivery, answer: Answer) -> tuple[dict[str, Any], bool]:
        """The last reply, and whether the job was seen at work, rather than cleaning up after a stop."""
        request, began, watched = self._request, time.monotonic(), False
        start, payload = request.encoded()
        # A job that was seen running is never started again, even if the host has lost it.
        message: dict[str, Any] = {} if self._running.has(*self._key) else {"start": start}
        while True:
            if self._stopping.is_set():
                if "start" in message:
                    raise Stopped
                message = {"stop": True}
            elapsed, starting = time.monotonic() - began, "start" in message
            # A long job's start is answered at once, so that it is noted as running without delay.
            wait = 0 if starting and request.expected_seconds > POLL_SECONDS else POLL_SECONDS
            header = {"op": "job", "job": self._job, "wait": wait, **message}
            due_in = request.expected_seconds - elapsed
            self._running.expect(*self._key)
            reply = self._connection.request(header, payload if starting else b"", delivery.receive, due_in)
            if reply["state"] in ("absent", "ended"):
                return reply, watched
            self._running.add(*self._key)
            watched, message = watched or not reply.get("stopping"), {}
            if reply["state"] == "asking":
                number, question = reply["question"]["number"], reply["question"]["value"]
                message = {"answer": {"number": number, "value": answer(number, question)}}
            elif elapsed > request.limit + OVERDUE_SECONDS:
                raise Unmeasurable(
                    "job_overdue", t"the job hangs on the host, beyond its deadline; the storage may be stuck"
                )


def _why_missing(reply: dict[str, Any]) -> Reason:
    """Why a round has no record, if one turns out to have none."""
    if reply["state"] == "absent":
        return Reason("job_lost", t"the host lost the job; it was probably restarted or replaced")
    if "error" in reply:
        return reason_in(reply)
    return Reason("job_left_no_record", t"the job left no record")
