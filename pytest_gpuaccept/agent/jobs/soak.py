"""Repeats other clauses' jobs on a duty cycle, with no controller. One such job is a leg: a reboot ends it."""

from __future__ import annotations

import contextlib
import gzip
import json
import math
import os
import threading
import time
from typing import Any

from .. import boots, signals, spool
from ..basics import Interrupted, Refusal, identity, list_folder, write_json
from ..job import Job
from ..rounds import run_round
from ..site import Site
from ..turn import taking_turn

LOG = "rounds.jsonl.gz"
LARGEST_LOG = 256 << 20
LARGEST_FILE = 4 << 20
GPU_LOOK_SECONDS = 300
BOOT_SECONDS = 60  # between the start of process 1 and the record of it
PAUSE_SECONDS = 2  # a heartbeat that wakes this late was not running
MOST_PAUSES = 1000


def ask(site: Site, args: dict[str, Any]) -> dict[str, Any]:
    return {**identity(), "clock": _clock()}


def _clock() -> float:
    return time.clock_gettime(time.CLOCK_BOOTTIME)  # unlike the monotonic clock, it goes on in a suspended host


def run(job: Job) -> None:
    args, leg = job.args, _Leg(job)
    with leg:
        slot = max(math.ceil((leg.now() - leg.origin) / args["every"] - 0.01), 0) if args["origin"] else 0
        gpus_due = 0.0
        while True:
            due = leg.origin + slot * args["every"]
            if args["gpus"] and (leg.now() >= gpus_due or due >= leg.end):
                leg.record({"gpus": leg.run(args["gpus"])})
                gpus_due = leg.now() + GPU_LOOK_SECONDS
            time.sleep(max(min(due, leg.end) - leg.now(), 0))
            if max(due, leg.now()) >= leg.end - 1e-6:
                return
            started, kept = leg.now(), leg.kept()
            clauses = [leg.run(plans) for plans in args["clauses"]]
            leg.record({"started": started, "clauses": clauses, "prepared": leg.kept() > kept})
            slot = max(slot + 1, math.floor((leg.now() - leg.origin) / args["every"]))


class _Leg:
    """Times are the controller's clock when the leg began plus the time gone, so a jump of ours moves nothing."""

    def __init__(self, job: Job) -> None:
        self._job = job
        self._epoch: float = time.time() - job.args["clock_offset"]
        self._began = _clock()
        self._pauses: list[tuple[float, float]] = []
        self.origin: float = job.args["origin"] or self._epoch
        self.end: float = self.origin + job.args["duration"]
        self._rounds = 0
        self._over = threading.Event()
        self._heart = threading.Thread(target=self._beat, daemon=True)

    def __enter__(self) -> None:
        booted = self.now() - boots.age(1)
        logged = [each - self._job.args["clock_offset"] for each in boots.logged_boots()]
        watched_for = self._job.args["watched_for"] + time.monotonic() - self._job.task.began
        logins_age = boots.logins_age(self._job) if self._job.args["origin"] else None
        self._state = {
            **identity(),
            "origin": self.origin,
            "began": self._epoch,
            "boots": [each for each in logged if self.origin < each < booted - BOOT_SECONDS] + [booted],
            "boots_are_logged": any(abs(each - booted) <= BOOT_SECONDS for each in logged),
            "watched_for": watched_for,
            "last_absent": self._job.args["last_absent"],
            "logins_from": 0 if logins_age is None else self.now() - logins_age,
            "clock": self._began,
        }
        self._write_state()
        self._heart.start()

    def __exit__(self, kind: object, *_: object) -> None:
        self._over.set()
        self._state["quit"] = kind is not Interrupted or self._job.task.folder.stopped_by_us
        with signals.held():
            self._heart.join(5)
            self._write_state()

    def now(self) -> float:
        return self._epoch + _clock() - self._began

    def kept(self) -> int:
        """How many arms hold something, such as a working set, that their later rounds need not prepare."""
        return sum(map(bool, self._job.task.kept.values()))

    def run(self, plans: list[dict[str, Any]]) -> list[dict[str, str]]:
        """The files of each of one clause's rounds."""
        work, rounds = os.path.join(self._job.task.folder.path, ".round"), []
        with contextlib.ExitStack() as stack:
            with contextlib.suppress(Refusal):  # the rounds will be missing, which the reading allows for
                if plans[0]["loads"]:
                    stack.enter_context(taking_turn(self._job.site))
                for plan in plans:
                    self._job.task.busy = None
                    done = run_round(self._job.task, work, {**plan, "watch": False})
                    rounds.append({name: _content(os.path.join(work, name)) for name in list_folder(work)})
                    spool.remove_tree(work)
                    self._job.task.tidy(plan["arm"], failed=not done)
                    if not done:
                        break
            self._job.task.folder.forget_what_is_gone()
        return rounds

    def record(self, entry: dict[str, Any]) -> None:
        """Each entry is a gzip member of its own, so a power cut can damage only the last."""
        self._rounds += "clauses" in entry
        line = json.dumps({**entry, "ended": self.now()}, separators=(",", ":")) + "\n"
        with open(os.path.join(self._job.folder, LOG), "ab") as log:
            if log.tell() > LARGEST_LOG:
                raise Refusal(
                    "soak_log_full",
                    "the soak's evidence reached the limit of {limit} MiB; lengthen `every`",
                    limit=LARGEST_LOG >> 20,
                )
            log.write(gzip.compress(line.encode(), 6))
            log.flush()
            os.fsync(log.fileno())

    def _beat(self) -> None:
        over = False
        while not over:
            due = self.now() + self._job.args["heartbeat"]
            over = self._over.wait(self._job.args["heartbeat"])
            if self.now() - due > PAUSE_SECONDS:
                self._pauses.append((due - self._job.args["heartbeat"], self.now()))
                self._pauses = sorted(self._pauses, key=lambda each: each[0] - each[1])[:MOST_PAUSES]
            with contextlib.suppress(OSError):
                self._write_state()

    def _write_state(self) -> None:
        state = {**self._state, "alive": self.now(), "rounds": self._rounds, "pauses": self._pauses}
        write_json(os.path.join(self._job.folder, "leg.json"), state, flushed=True)


def _content(path: str) -> str:
    if not os.path.isfile(path):
        return ""
    with open(path, "rb") as file:
        # A part of a tool's output could be misread as all of it.
        return "" if os.path.getsize(path) > LARGEST_FILE else file.read().decode(errors="replace")
