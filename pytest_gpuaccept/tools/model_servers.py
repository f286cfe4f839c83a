"""The cache counters of vLLM, SGLang, LMCache and llama-server, from two readings of their Prometheus pages."""

import math
from collections import defaultdict
from dataclasses import dataclass

lazy from prometheus_client.parser import text_string_to_metric_families

# Hits and queries. vLLM 0.10 gives both spellings of one counter, so only the first that is there counts.
VLLM_GPU_CACHE = (
    ("vllm:prefix_cache_hits_total", "vllm:prefix_cache_queries_total"),
    ("vllm:gpu_prefix_cache_hits_total", "vllm:gpu_prefix_cache_queries_total"),
)
VLLM_TIER_HITS = "vllm:external_prefix_cache_hits_total"
# It is no measurement: each tensor-parallel rank adds every hit to it, up to 10 s late.
LMCACHE_HITS = "lmcache:num_hit_tokens_total"
SGLANG_HITS = "sglang:cached_tokens_total"
PROMPT_TOKENS = ("vllm:prompt_tokens_total", "sglang:prompt_tokens_total", "llamacpp:prompt_tokens_total")
_NAMES = {
    *(name for pair in VLLM_GPU_CACHE for name in pair),
    VLLM_TIER_HITS,
    LMCACHE_HITS,
    SGLANG_HITS,
    *PROMPT_TOKENS,
}


@dataclass(frozen=True)
class CacheCounts:
    """What happened between the two readings, for all clients. None is what the server does not tell."""

    prompt_tokens: float | None = None  # llama-server leaves out those from its cache
    hit_ratio: float | None = None
    gpu_hit_ratio: float | None = None
    rough_hit_ratio: float | None = None  # good enough to doubt the cache's state, and for nothing else


def counts_between(before: str, after: str) -> CacheCounts:
    """A counter that fell, as after a restart, leaves everything unknown."""
    first, last = parse_counters(before), parse_counters(after)
    rises = {key: value - first.get(key, 0.0) for key, value in last.items()}
    if not first or first.keys() - last.keys() or any(rise < 0 for rise in rises.values()):
        return CacheCounts()

    def risen(*names: str) -> float | None:
        name = next((name for name in names if any(name == key[0] for key in rises)), None)
        return sum(rise for key, rise in rises.items() if key[0] == name) if name else None

    prompt_tokens = risen(*PROMPT_TOKENS)
    if (cached := risen(SGLANG_HITS)) is not None:
        of_no_tier = rises.get((SGLANG_HITS, ""), 0.0) + rises.get((SGLANG_HITS, "total"), 0.0)
        on_device = None if of_no_tier else rises.get((SGLANG_HITS, "device"), 0.0)
        return CacheCounts(prompt_tokens, _ratio(cached, prompt_tokens), _ratio(on_device, prompt_tokens))
    hits, queries = (risen(*names) for names in zip(*VLLM_GPU_CACHE, strict=True))
    on_gpu = _ratio(hits, queries) if queries else 0.0 if queries == 0 and prompt_tokens else None
    in_tier = _ratio(risen(VLLM_TIER_HITS), prompt_tokens)
    if in_tier is None and (roughly := _ratio(risen(LMCACHE_HITS), prompt_tokens)) is not None:
        return CacheCounts(prompt_tokens, None, on_gpu, min((on_gpu or 0.0) + roughly, 1.0))
    if in_tier is None and on_gpu is None:
        return CacheCounts(prompt_tokens)
    return CacheCounts(prompt_tokens, min((on_gpu or 0.0) + (in_tier or 0.0), 1.0), on_gpu)


def parse_counters(page: str) -> dict[tuple[str, str], float]:
    """By name and `cache_source`, summed over engines and models. A page with a damaged counter gives none."""
    lines = [line for line in map(str.strip, page.splitlines()) if line.partition("{")[0].split(" ")[0] in _NAMES]
    totals: dict[tuple[str, str], float] = defaultdict(float)
    try:
        for family in text_string_to_metric_families("\n".join(lines)):
            for sample in family.samples:
                totals[sample.name, sample.labels.get("cache_source", "")] += sample.value
    except ValueError, LookupError, TypeError, OverflowError:
        return {}
    return dict(totals) if all(0 <= total < math.inf for total in totals.values()) else {}


def _ratio(hits: float | None, queries: float | None) -> float | None:
    return min(hits / queries, 1.0) if hits is not None and queries else None
