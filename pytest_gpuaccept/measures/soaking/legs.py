"""A soak's evidence. Each leg is one unbroken job on the host, filed as `<round>.leg<number>`."""

import contextlib
import gzip
import io
import json
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from ...errors import Unmeasurable
from ...evidence.round import Round
from ...verdict.reading import Span

LONGEST_ENTRY = 256 << 20


@dataclass(frozen=True)
class Leg:
    evidence: Round
    state: dict[str, Any]  # empty where the host lost it

    @classmethod
    def of(cls, evidence: Round) -> "Leg":
        with contextlib.suppress(Unmeasurable):
            return cls(evidence, evidence.json("leg.json"))
        return cls(evidence, {})

    def entries(self) -> Iterator[dict[str, Any]]:
        """One at a time, up to any that a power cut damaged."""
        with (
            contextlib.suppress(EOFError, gzip.BadGzipFile, zlib.error, json.JSONDecodeError),
            gzip.open(io.BytesIO(self.evidence.content("rounds.jsonl.gz"))) as log,
        ):
            yield from map(json.loads, iter(lambda: log.readline(LONGEST_ENTRY), b""))

    def outages_before(self, later: "Leg", heartbeat: float) -> list[Span]:
        """One for each restart. Only the first has a known start, the first missed heartbeat, and only if this leg
        was still running then."""
        if all(self.state[sign] == later.state[sign] for sign in ("boot_id", "init_started")):
            return []
        first, *rest = [each for each in later.state["boots"] if each > self.state["alive"]] or [self.state["alive"]]
        down = first if self.state.get("quit") else min(self.state["alive"] + heartbeat, first)
        return [Span(down, first, "outage", "the host was down"), *(Span(each, each, "outage") for each in rest)]


def legs_of(evidence: Round) -> list[Leg]:
    return [Leg.of(evidence.beside(f"leg{number}")) for number in range(1, evidence.facts["legs"] + 1)]


def rounds_of(stored: list[dict[str, str]], planned: int) -> list[Round]:
    """A clause's rounds from one entry, with any that did not run standing in as failed."""
    absent = {"job.json": json.dumps({"status": "error", "error": "another run was loading the host"})}
    files = [*stored, *[absent] * (planned - len(stored))]
    return [Round.of({name: text.encode() for name, text in each.items()}) for each in files]
