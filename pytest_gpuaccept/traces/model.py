"""Requests in order of arrival."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

Integers = NDArray[np.int64]
MOONCAKE_BLOCK_TOKENS = 512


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

    def __len__(self) -> int:
        return len(self.prompt_tokens)

    def blocks(self, request: int) -> Integers:
        return self.block_ids[self.block_offsets[request] : self.block_offsets[request + 1]]

    def first(self, requests: int) -> Trace:
        return self if requests >= len(self) else self.take(np.arange(requests))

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
        }

    def _with_blocks(self, starts: Integers, counts: Integers) -> Trace:
        offsets = offsets_of(counts)
        places = np.arange(offsets[-1]) + np.repeat(starts - offsets[:-1], counts)
        return replace(self, block_ids=self.block_ids[places], block_offsets=offsets)


def offsets_of(counts: Integers) -> Integers:
    return np.concatenate([[0], np.cumsum(counts)]).astype(np.int64)
