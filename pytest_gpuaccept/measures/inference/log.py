"""One repeat's requests, as the agent logged them."""

import io
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...errors import Unmeasurable
from ...evidence.round import Round
from ...reasons import Reason
from ...tools.model_servers import CacheCounts, counts_between
from ...verdict.series import Floats, Series

Flags = NDArray[np.bool_]
# Failures that our own request, or our reading of the reply, may have caused.
DOUBTFUL = {
    "too_long": Reason("requests_too_long", t"were longer than the server's context; clip them with `prompt_tokens`"),
    "empty": Reason(
        "replies_empty",
        t"ended with no token, as generated text may where a server ignores `ignore_eos`; replay real prompts",
    ),
    "unparsed": Reason(
        "replies_unparsed",
        t"had replies that the server's own parser refused, as generated text may; use `api: completions`",
    ),
    "malformed": Reason("replies_malformed", t"had replies that could not be read; check `endpoint` and `api`"),
    **{
        f"http_{status}": Reason("requests_refused", t"were refused with HTTP {status}")
        for status in range(300, 500)
        if status not in (408, 429)
    },
}


@dataclass(frozen=True)
class Timing:
    """For each request: the time, and the least and the most that it can have been without the client's delays."""

    value: Floats
    low: Floats
    high: Floats


class RequestLog:
    """Times are seconds from the start of the load. A count that the server did not give is -1."""

    def __init__(self, evidence: Round) -> None:
        self.evidence = evidence
        self.args: dict[str, Any] = evidence.record["args"]
        header, _, rows = evidence.content("requests.csv").partition(b"\n")
        if not rows:
            raise Unmeasurable("request_log_missing", t"the log of the requests is missing")
        kinds = [(name, "S12" if name == "outcome" else "f8") for name in header.decode().split(",")]
        table = np.loadtxt(io.BytesIO(rows), dtype=kinds, delimiter=",", ndmin=1)
        self._table = table[np.argsort(table["row"])]
        requests = self.args["workload"]["requests"]
        if len(self) != requests and not evidence.facts["abandoned"]:
            raise Unmeasurable("request_log_short", t"only {len(table):,} of {requests:,} requests were logged")
        self.ok: Flags = self._table["outcome"] == b"ok"
        self.doubtful: Flags = np.isin(self._table["outcome"], [name.encode() for name in DOUBTFUL])
        self.lateness: Floats = np.maximum(self["began"] - self["due"], 0)
        self.seconds = float(self["end"].max())

    def __len__(self) -> int:
        return len(self._table)

    def __getitem__(self, column: str) -> Floats:
        values: Floats = self._table[column]
        return values

    @property
    def failures(self) -> dict[str, int]:
        names, counts = np.unique(self._table["outcome"][~self.ok], return_counts=True)
        return {name.decode(): int(count) for name, count in zip(names, counts, strict=True)}

    def tells(self, count: str) -> bool:
        """Whether the server gave this count for every request that succeeded."""
        return bool((self[count][self.ok] >= 0).all())

    @cached_property
    def output_tokens(self) -> Floats:
        """Each request's output tokens: none if it failed, and never more than it asked for."""
        return np.where(self.ok, np.clip(self["output_tokens"], 0, self["asked_output_tokens"]), 0)

    @cached_property
    def counters(self) -> CacheCounts:
        return counts_between(self.evidence.text("metrics-before.txt"), self.evidence.text("metrics-after.txt"))

    @cached_property
    def hit_ratio(self) -> float | None:
        """The replies' own counts come first: the server's counters include other clients."""
        prompt_tokens = self["prompt_tokens"][self.ok].sum()
        cached = self["cached_tokens"][self.ok]
        if (cached >= 0).any() and self.tells("prompt_tokens") and prompt_tokens:
            return min(float(np.maximum(cached, 0).sum() / prompt_tokens), 1.0)  # SGLang leaves a count of 0 out
        return self.counters.hit_ratio

    @property
    def rough_hit_ratio(self) -> float | None:
        return self.counters.rough_hit_ratio if self.hit_ratio is None else self.hit_ratio

    @property
    def unused_share(self) -> float:
        """How much of the asked concurrency stood empty while the client was late."""
        streams = self.args["concurrency"]
        return min(float(self.lateness.sum() / (streams * self.seconds)), 0.99) if streams else 0.0

    @property
    def in_flight(self) -> tuple[Floats, Floats]:
        """Each moment at which a request began or ended, and how many were in flight from then on."""
        moments = np.concatenate([self["end"], self["began"]])
        order = np.argsort(moments, kind="stable")
        return moments[order], np.cumsum(np.repeat([-1.0, 1.0], len(self))[order])

    def timing(self, name: str) -> Timing:
        if name == "tpot":
            return self._per_token()
        moment, slack = {"ttfb": ("first_byte", "byte_slack"), "ttft": ("first_token", "token_slack")}.get(
            name, ("end", "end_slack")
        )
        value = self[moment] - self["began"]
        # A user who came at the trace's own time would have waited through our lateness too.
        late = 0 if self.args["concurrency"] else self.lateness
        return self._with_failures(value, value - self[slack] - self["send_slack"], value + late)

    def progress(self, amounts: Floats, start: str, end: str) -> Series:
        """A running total, with each request's amount spread evenly between two of its moments."""
        amounts, ends, starts = amounts[self.ok], self[end][self.ok], self[start][self.ok]
        starts = np.maximum(np.minimum(starts, ends - 1e-4), 0)
        rates = amounts / np.maximum(ends - starts, 1e-9)
        moments = np.concatenate([[0.0], starts, ends, [self.seconds]])
        order = np.argsort(moments, kind="stable")
        levels = np.cumsum(np.concatenate([[0.0], rates, -rates, [0.0]])[order])
        return Series(moments[order], np.concatenate([[0.0], np.cumsum(levels[:-1] * np.diff(moments[order]))]))

    def _per_token(self) -> Timing:
        """The time per output token after the first; NaN for a reply of one token."""
        gaps = np.where(self.output_tokens > 1, self.output_tokens - 1, np.nan)
        span = self["last_token"] - self["first_token"]
        # Tokens that all came in one piece were held back somewhere, and may have taken the whole wait to make.
        # Those that the server counted but never sent may have taken until the end.
        longest = self["end"] - np.where(span > 0, self["first_token"] - self["token_slack"], self["began"])
        return self._with_failures(span / gaps, (span - self["end_slack"]) / gaps, longest / gaps)

    def _with_failures(self, value: Floats, low: Floats, high: Floats) -> Timing:
        return Timing(
            np.where(self.ok, value, np.inf),
            np.where(self.ok, np.maximum(low, 0), np.where(self.doubtful, 0, np.inf)),
            np.where(self.ok, high, np.inf),
        )
