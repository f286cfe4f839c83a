"""A seeded trace, for those who have none."""

import numpy as np

from .model import MOONCAKE_BLOCK_TOKENS, Trace, offsets_of


def generate_trace(
    requests: int,
    prompt_tokens: int,
    output_tokens: int = 1,
    *,
    seed: int = 0,
    spread: float = 0.0,
    shared_prefix: float = 0.0,
    prefixes: int = 1,
    rate: float | None = None,
    block_tokens: int = MOONCAKE_BLOCK_TOKENS,
) -> Trace:
    """Lengths are uniform within `spread` of those given, as a share of them.

    The `shared_prefix` share of each prompt, in whole blocks, is the start of one of `prefixes` documents, drawn at
    random; the other blocks have ids of their own. With a `rate` a second, arrivals are Poisson.
    """
    # The legacy generator is the one whose stream NumPy keeps from release to release.
    random = np.random.RandomState(seed % 2**32)
    prompt, output = (
        np.maximum(np.rint(length * random.uniform(1 - spread, 1 + spread, requests)), 1).astype(np.int64)
        for length in (prompt_tokens, output_tokens)
    )
    documents = random.randint(0, prefixes, requests, dtype=np.int64)
    counts = -(-prompt // block_tokens)
    offsets = offsets_of(counts)
    flat = np.arange(offsets[-1])
    places = flat - np.repeat(offsets[:-1], counts)
    shared = places < np.repeat(np.floor(prompt * shared_prefix / block_tokens + 1e-9), counts)
    longest = int(counts.max())
    ids = np.where(shared, np.repeat(documents, counts) * longest + places, prefixes * longest + flat)
    arrivals = np.cumsum(random.exponential(1 / rate, requests)) if rate else None
    return Trace(None if arrivals is None else arrivals - arrivals[0], prompt, output, ids, offsets, block_tokens)
