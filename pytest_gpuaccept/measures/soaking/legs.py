"""A soak's evidence. Each leg is one unbroken job on the host, filed as `<round>.leg<number>`."""

import contextlib
import gzip
import io
import json
import zlib
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

from ...errors import Unmeasurable
from ...evidence.record import as_failure
from ...evidence.round import RECORD, Round
from ...reasons import Reason
from ...verdict.reading import Span

LONGEST_ENTRY = 256 << 20
CLOCK_SECONDS, CLOCK_DRIFT = 1.0, 1e-4  # by which two sound clocks may differ, and at what rate


@dataclass(frozen=True)
class Leg:
    evidence: Round
    state: dict[str, Any]  # empty where the host lost it

    @classmethod
    def of(cls, evidence: Round) -> Leg:
        with contextlib.suppress(Unmeasurable):
            return cls(evidence, evidence.json("leg.json"))
        return cls(evidence, {})

    def entries(self) -> Iterator[dict[str, Any]]:
        """The log's entries, one at a time. They end at the first that a power cut damaged."""
        with (
            contextlib.suppress(EOFError, gzip.BadGzipFile, zlib.error, json.JSONDecodeError),
            gzip.open(io.BytesIO(self.evidence.content("rounds.jsonl.gz"))) as log,
        ):
            yield from map(json.loads, iter(lambda: log.readline(LONGEST_ENTRY), b""))

    def pauses(self) -> list[Span]:
        why = Reason("soak_paused", t"the host, or our job on it, was paused")
        return [Span(start, end, "missing", why) for start, end in self.state.get("pauses", ())]

    def time_lost(self, now: float, host: dict[str, Any]) -> float:
        """For how long the host's clock has stood still since this leg began, as that of a paused virtual machine
        does. `host` is what the host said just after `now`."""
        if "clock" not in self.state or host["boot_id"] != self.state["boot_id"]:
            return 0.0
        gone = now - self.state["began"]
        lost: float = gone - (host["clock"] - self.state["clock"])
        return lost if lost > CLOCK_SECONDS + CLOCK_DRIFT * gone else 0.0

    def outages_before(self, later: Leg, heartbeat: float) -> tuple[list[Span], bool]:
        """An outage for each known restart, and whether those are all. Each holds only the time in which the host is
        known to have taken no login. The first begins at the first missed heartbeat, if the restart is what ended this
        leg. The last ends at the last sign that the host was not yet open."""
        if all(self.state[sign] == later.state[sign] for sign in ("boot_id", "init_started")):
            return [], True
        first, *rest = [each for each in later.state["boots"] if each > self.state["alive"]] or [self.state["alive"]]
        watched = later.state["began"] - later.state["watched_for"] <= self.state["alive"] + heartbeat
        # Otherwise the job may have been ended long before, as some hosts do at a logout, or short restarts missed.
        seen = watched or (later.state["boots_are_logged"] and "quit" not in self.state)
        down = min(self.state["alive"] + heartbeat, first) if seen and not self.state.get("quit") else first
        why = Reason("host_down", t"the host was down")
        *outages, last = Span(down, first, "outage", why), *(Span(each, each, "outage", why) for each in rest)
        signs = later.state.get("logins_from", 0), later.state.get("last_absent", 0) if watched else 0
        last = replace(last, end=max((last.end, *(each for each in signs if each <= later.state["began"]))))
        unseen = Span(self.state["alive"], down, "missing", Reason("going_down", t"the host may have been down"))
        return [unseen, *outages, last], seen


def legs_of(evidence: Round) -> list[Leg]:
    return [Leg.of(evidence.beside(f"leg{number}")) for number in range(1, evidence.facts["legs"] + 1)]


def rounds_of(stored: list[dict[str, str]], planned: int) -> list[Round]:
    """A clause's rounds from one entry, with any that did not run standing in as failed."""
    why = Reason("soak_turn_taken", t"another run was loading the host")
    absent = {RECORD: json.dumps({"status": "error", **as_failure(why)})}
    files = [*stored, *[absent] * (planned - len(stored))]
    return [Round.of({name: text.encode() for name, text in each.items()}) for each in files]
