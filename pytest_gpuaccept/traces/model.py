"""Requests in order of arrival."""

from dataclasses import dataclass, replace
from typing import Any, Literal, TypedDict

import numpy as np
from numpy.typing import NDArray

Integers = NDArray[np.int64]
Certainty = Literal["sure", "likely", "unknown"]
MOONCAKE_BLOCK_TOKENS = 512
UNUSUAL = 3  # times the usual pace, or that part of it
FEWEST_TO_COMPARE = 20
STRETCH = 100  # requests, at least, over which a pace is taken: they often come in bursts


class Usual(TypedDict):
    """The rest of a trace, beside a slice of it."""

    seconds: float  # that as many requests usually span
    start: int  # of the slice that comes nearest to that


@dataclass(frozen=True, eq=False)
class Trace:
    """A prompt begins with its prefix blocks, and equal ids stand for equal tokens.

    The last block may be partial. Tokens beyond the blocks belong to that request alone, so a trace without prefix
    data has no blocks at all.
    """

    arrivals: NDArray[np.float64] | None  # seconds from the first, ascending
    prompt_tokens: Integers
    output_tokens: Integers
    block_ids: Integers  # of all requests, end to end
    block_offsets: Integers  # request `i` has block_ids[block_offsets[i] : block_offsets[i + 1]]
    block_tokens: int = MOONCAKE_BLOCK_TOKENS
    prompts: tuple[str, ...] | None = None  # real text, "" for a row without; it must never reach the evidence
    skipped: int = 0  # rows of the file with no prompt or no output
    clipped: int = 0  # rows shortened by `clip`
    sha256: str = ""  # of the file; empty for a generated trace
    unit: Certainty = "sure"  # that the file's times were read in their own unit
    usual: Usual | None = None  # only for a slice that is far quieter or busier than the rest

    def __len__(self) -> int:
        return len(self.prompt_tokens)

    def blocks(self, request: int) -> Integers:
        return self.block_ids[self.block_offsets[request] : self.block_offsets[request + 1]]

    def slice(self, start: int, requests: int) -> Trace:
        if requests >= len(self):
            return self
        usual = None if self.arrivals is None else _usual(self.arrivals, start, requests)
        return replace(self.take(np.arange(start, start + requests)), usual=usual)

    def take(self, rows: Integers) -> Trace:
        """These rows, in this order."""
        return replace(
            self._with_blocks(self.block_offsets[rows], np.diff(self.block_offsets)[rows]),
            arrivals=None if self.arrivals is None else self.arrivals[rows] - self.arrivals[rows].min(),
            prompt_tokens=self.prompt_tokens[rows],
            output_tokens=self.output_tokens[rows],
            prompts=self.prompts and tuple(self.prompts[row] for row in rows.tolist()),
        )

    def clip(self, most_prompt_tokens: int | None = None, most_output_tokens: int | None = None) -> Trace:
        """Cut longer requests at their ends, which keeps their prefixes. Real text is left whole."""
        prompt = np.minimum(self.prompt_tokens, most_prompt_tokens or self.prompt_tokens)
        output = np.minimum(self.output_tokens, most_output_tokens or self.output_tokens)
        clipped = int(np.count_nonzero((prompt != self.prompt_tokens) | (output != self.output_tokens)))
        if not clipped:
            return self
        counts = np.minimum(np.diff(self.block_offsets), -(-prompt // self.block_tokens))
        shorter = self._with_blocks(self.block_offsets[:-1], counts)
        return replace(shorter, prompt_tokens=prompt, output_tokens=output, clipped=self.clipped + clipped)

    def summary(self) -> dict[str, Any]:
        """For a job's arguments, and so for the evidence."""
        return {
            "sha256": self.sha256,
            "requests": len(self),
            "skipped": self.skipped,
            "clipped": self.clipped,
            "seconds": None if self.arrivals is None else float(self.arrivals[-1]),
            "unit": self.unit,
            "usual": self.usual,
        }

    def _with_blocks(self, starts: Integers, counts: Integers) -> Trace:
        offsets = offsets_of(counts)
        places = np.arange(offsets[-1]) + np.repeat(starts - offsets[:-1], counts)
        return replace(self, block_ids=self.block_ids[places], block_offsets=offsets)


def _usual(arrivals: NDArray[np.float64], start: int, requests: int) -> Usual | None:
    """None if the slice is like the rest, or too little is left to tell."""
    gaps = np.diff(arrivals)
    rest = np.concatenate([gaps[:start], gaps[start + requests :]])
    if requests < 2 or len(rest) < FEWEST_TO_COMPARE:
        return None
    stretch = min(max(requests, STRETCH), len(rest))
    paces = rest[: len(rest) // stretch * stretch].reshape(-1, stretch).mean(axis=1)
    seconds = float(np.median(paces)) * (requests - 1)
    spans = arrivals[requests - 1 :] - arrivals[: len(arrivals) - requests + 1]
    if seconds / UNUSUAL <= spans[start] <= seconds * UNUSUAL:
        return None
    return {"seconds": seconds, "start": int(np.argmin(np.abs(spans - seconds).round(3)))}


def offsets_of(counts: Integers) -> Integers:
    return np.concatenate([[0], np.cumsum(counts)]).astype(np.int64)
