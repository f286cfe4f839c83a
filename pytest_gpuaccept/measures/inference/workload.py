"""The requests of one repeat, packed for the agent."""

import bisect
import itertools
import json
from pathlib import Path

import numpy as np

from ...errors import BadKey
from ...traces import Trace
from ..replay import slice_of, whole_trace
from .method import MOST_REQUESTS, InferenceMethod

LARGEST_PACK = 200 << 20  # both arms travel in one message


def workload_of(method: InferenceMethod, folder: Path) -> Trace:
    """Raises `BadKey`."""
    if not method.trace:
        prompt, output = (np.full(method.requests or 0, size) for size in (method.prompt_tokens, method.output_tokens))
        return Trace(None, prompt, output, np.zeros(0, np.int64), np.zeros(len(prompt) + 1, np.int64))
    trace = slice_of(method, whole_trace(method, folder))
    wanted = len(trace)
    if wanted > MOST_REQUESTS:
        raise BadKey("trace", f"that is more than the limit of {MOST_REQUESTS:,} requests; state fewer in `requests`")
    if wanted < (method.concurrency or 0):
        raise BadKey("concurrency", f"{wanted:,} requests cannot keep that many in flight; use a longer trace")
    if method.prompt_tokens and any(
        text and length > method.prompt_tokens
        for text, length in zip(trace.prompts or (), trace.prompt_tokens, strict=False)
    ):
        raise BadKey("prompt_tokens", "real prompts are never clipped; take the longer ones out of the trace")
    return trace.clip(method.prompt_tokens, method.output_tokens)


def packed(trace: Trace, speed: float) -> dict[str, bytes]:
    """See `agent/llm/prompts.py`. Raises `BadKey`."""
    texts = [json.dumps(text)[1:-1].encode() for text in trace.prompts or itertools.repeat("", len(trace))]
    integers = {
        "prompt_tokens": trace.prompt_tokens,
        "output_tokens": trace.output_tokens,
        "block_ids": trace.block_ids,
        "block_offsets": trace.block_offsets,
        "text_offsets": np.cumsum([0, *map(len, texts)]),
    }
    pack = {name: values.astype("<i8").tobytes() for name, values in integers.items()}
    pack["arrivals"] = b"" if trace.arrivals is None else (trace.arrivals / speed).astype("<f8").tobytes()
    pack["texts"] = b"".join(texts)
    if sum(map(len, pack.values())) > LARGEST_PACK:
        raise BadKey(
            "trace", f"its prompts and hashes are over the limit of {LARGEST_PACK >> 20} MiB; lower `requests`"
        )
    return pack


def repeated_share(trace: Trace) -> float:
    """The most of its prompt tokens that a cache can hold because an earlier request of the same repeat had them."""
    _, first_seen = np.unique(trace.block_ids, return_index=True)
    counts = np.diff(trace.block_offsets)
    places = np.arange(len(trace.block_ids)) - np.repeat(trace.block_offsets[:-1], counts)
    sizes = np.clip(np.repeat(trace.prompt_tokens, counts) - places * trace.block_tokens, 0, trace.block_tokens)
    share = float((sizes.sum() - sizes[first_seen].sum()) / trace.prompt_tokens.sum())
    if texts := sorted(filter(None, trace.prompts or ())):
        common = sum(itertools.starmap(_common_length, itertools.pairwise(texts)))
        return max(share, common / sum(map(len, texts)))
    return share


def _common_length(one: str, other: str) -> int:
    """The length of the prefix that they share."""
    return bisect.bisect_left(range(len(one)), True, key=lambda last: not other.startswith(one[: last + 1]))
