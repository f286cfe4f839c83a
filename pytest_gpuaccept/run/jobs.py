"""Sees one detached job through: start or rejoin it, answer it, fetch its evidence, or stop it."""

import hashlib
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from ..agent.basics import SETUP_SECONDS
from ..errors import Stopped, Unmeasurable
from ..evidence.shelf import Delivery, Shelf
from ..hosts.connection import Connection
from ..measures.base import Job, Resource

POLL_SECONDS = 1.0
OVERDUE_SECONDS = 900  # beyond the job's own deadline, which leaves time for its turn and its clean-up


@dataclass(frozen=True)
class RoundOrder:
    name: str
    arm: str
    job: Job
    setup: str | None = None


@dataclass(frozen=True)
class Order:
    """One or more rounds, run on the host one after another."""

    rounds: list[RoundOrder]
    expected_seconds: float = 0.0
    loads: tuple[Resource, ...] = ()
    together: bool = False
    defers: bool = False

    @property
    def limit(self) -> float:
        return sum(each.job.limit + SETUP_SECONDS * bool(each.setup) for each in self.rounds)

    def encoded(self) -> tuple[dict[str, Any], bytes]:
        inputs = {name: data for each in self.rounds for name, data in each.job.inputs_for(each.arm).items()}
        rounds = [each.job.plan(each.name, each.arm, each.setup, self.loads) for each in self.rounds]
        sizes = [[name, len(data)] for name, data in inputs.items()]
        start = {"rounds": rounds, "limit": self.limit, "loads": self.loads, "together": self.together, "inputs": sizes}
        return {**start, "defers": self.defers}, b"".join(inputs.values())


def see_through(
    connection: Connection,
    order: Order,
    shelf: Shelf,
    stopping: threading.Event,
    answer: Callable[[int, Any], Any] | None = None,
) -> None:
    """The job is named after where its evidence goes, so a resumed run finds it again and starts nothing twice."""
    names = [each.name for each in order.rounds]
    if shelf.has(names):
        return
    job = hashlib.sha256("/".join((*shelf.folder.parts[-2:], names[0])).encode()).hexdigest()[:20]
    delivery, began, (start, payload) = Delivery(shelf, names), time.monotonic(), order.encoded()
    message: dict[str, Any] = {"start": start}
    while True:
        if stopping.is_set():
            if "start" in message:
                raise Stopped
            message = {"stop": True}
        elapsed = time.monotonic() - began
        header = {"op": "job", "job": job, "wait": POLL_SECONDS, **message}
        data = payload if "start" in message else b""
        reply = connection.request(header, data, delivery.receive, order.expected_seconds - elapsed)
        rejoined, message = "start" in message, {}
        if reply["state"] == "absent":
            delivery.shelve("the host lost the job; it was probably restarted or replaced")
            return
        if reply["state"] == "ended" and (not reply.get("stopped") or order.rounds[0].job.counts_if_stopped):
            delivery.shelve(reply.get("error", "the job left no record"))
            return
        if reply["state"] == "ended":
            delivery.set_aside()
            connection.request({"op": "forget", "job": job})
            if not rejoined:
                raise Stopped if stopping.is_set() else Unmeasurable("the job was stopped on the host")
            message = {"start": start}  # it was stopped before this sitting
        elif reply["state"] == "asking":
            number, question = reply["question"]["number"], reply["question"]["value"]
            message = {"answer": {"number": number, "value": answer(number, question) if answer else None}}
        elif elapsed > order.limit + OVERDUE_SECONDS:
            raise Unmeasurable("the job hangs on the host, beyond its deadline; the storage may be stuck")
