"""The keys of `kv_replay`, and the load that they and their files make."""

import functools
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal

from pydantic import ConfigDict, Field

from ...errors import BadKey
from ...language.fields import AnyCase, Count, Number, Share, Size
from ...language.units import SIZE, show
from ..method import Repeats, VolumeMethod
from ..replay import TimeUnit, check_trace_keys, slice_of, whole_trace
from ..roles import LocalFile
from .kv_plan import PAGE, KvPlan, plan_replay, whole_pages
from .kv_size import bytes_per_token
lazy from ...traces import Trace, generate_trace

MIB = 1 << 20
MOST_IN_FLIGHT = 512 * MIB
LARGEST_DEFAULT_IO = 16 * MIB
PACED_WORKERS = 128
MOST_BLOCKS = 2_000_000
GENERATED_REQUESTS = 500
GENERATOR_KEYS = ("prompt_tokens", "shared_prefix", "prefixes", "seed")
Tokens = Annotated[Count, Field(le=100_000_000)]


class KvMethod(VolumeMethod):
    # pydantic keeps the name `model_config` for itself, so that key is an alias.
    model_config = ConfigDict(validate_by_name=True)

    repeats: Repeats = 3
    """How many times the whole trace is replayed. Fixed beforehand, and every attempt counts."""
    trace: LocalFile | None = None
    """A file of requests on the controller: Mooncake JSONL, Azure's CSV or a plain CSV. By default, generated."""
    time_unit: TimeUnit | None = None
    """What the times of the `trace` count. Needed where neither their name nor their values tell."""
    skip_requests: Count | None = None
    """How many of the first requests of the `trace` are left out, to replay a later slice of it."""
    requests: Annotated[Count, Field(le=MOST_BLOCKS)] | None = None
    """How many of the trace's requests are replayed. By default all, or 500 generated ones."""
    max_prompt_tokens: Tokens | None = None
    """Longer prompts are cut to this length, and counted as clipped."""
    block_tokens: Tokens = 512
    """The tokens in one block of the cache, which is also what each of a trace's `hash_ids` stands for."""
    prompt_tokens: Tokens | None = None
    """The length of a generated prompt. By default 8,192."""
    shared_prefix: Share | None = None
    """The share of a generated prompt that is the start of a common document. By default 75%."""
    prefixes: Annotated[Count, Field(le=MOST_BLOCKS)] | None = None
    """How many common documents there are. By default a tenth of `requests`."""
    seed: Count | None = None
    """The seed of a generated trace. By default 1."""
    bytes_per_token: Annotated[Size, Field(le=1024 * MIB)] | None = None
    """The KV cache of one token, over all layers and GPUs."""
    config_file: LocalFile | None = Field(None, alias="model_config")
    """A Hugging Face config.json on the controller, from which `bytes_per_token` is worked out."""
    kv_dtype: Annotated[Literal["float32", "float16", "bfloat16", "fp8", "int8", "fp4"], AnyCase] | None = None
    """With `model_config`, the type of the cache's values. By default they have 16 bits."""
    cache: Annotated[Literal["empty", "primed"], AnyCase] = "empty"
    """How the cache starts. `primed` is as one pass of the trace leaves it: without `capacity`, every block hits."""
    capacity: Size | None = None
    """The size of the cache, beyond which the least recently used blocks are replaced. By default it holds them all."""
    concurrency: Annotated[Count, Field(le=1024)] | None = None
    """Requests served at once. By default they arrive at the trace's own times; 16 for a generated trace."""
    speed: Annotated[Number, Field(ge=0.001, le=1e6)] = 1.0
    """Without `concurrency`, how many times faster than recorded the requests arrive."""
    io_size: Annotated[Size, Field(le=32 * MIB)] | None = None
    """The largest single read or write. By default a whole block, up to 16 MiB and to 512 MiB for all requests."""

    @property
    def workers(self) -> int:
        return self.concurrency or PACED_WORKERS


def complete_keys(method: KvMethod) -> KvMethod:
    check_trace_keys(method)
    if bool(method.bytes_per_token) == bool(method.config_file):
        raise BadKey("bytes_per_token", "state one of `bytes_per_token` and `model_config`, for the size of a block")
    if method.kv_dtype and not method.config_file:
        raise BadKey("kv_dtype", "`kv_dtype` goes with `model_config`; `bytes_per_token` already counts it")
    if method.trace and (stray := [key for key in GENERATOR_KEYS if method.states(key)]):
        raise BadKey(stray[0], f"`{stray[0]}` is for a generated trace; remove it, or remove `trace`")
    if not method.trace:
        method = method.with_defaults(requests=GENERATED_REQUESTS, prompt_tokens=8192, shared_prefix=0.75, seed=1)
        method = method.with_defaults(concurrency=16, prefixes=max((method.requests or 0) // 10, 1))
    if method.states("speed") and method.concurrency:
        raise BadKey("speed", "`speed` scales a trace's own times, so it needs `trace` and no `concurrency`")
    if method.io_size and method.io_size % PAGE:
        raise BadKey("io_size", "direct I/O needs a multiple of 4 KiB; write it like 4 MiB")
    if method.io_size and method.io_size * method.workers > MOST_IN_FLIGHT:
        most = show(MOST_IN_FLIGHT // method.workers, SIZE, "MiB", trim=True)
        raise BadKey("io_size", f"the requests in flight would take over 512 MiB of memory; use {most} or less")
    return method


@dataclass(frozen=True)
class KvLoad:
    trace: Trace
    bytes_per_token: int
    slot_size: int
    io_size: int
    plan: KvPlan
    due: bytes  # each request's time, as doubles; empty in a closed loop
    seconds: float  # the last of those times

    @classmethod
    def of(cls, method: KvMethod, folder: Path) -> KvLoad:
        """Raises `BadKey`."""
        size = method.bytes_per_token or bytes_per_token(folder / (method.config_file or ""), method.kv_dtype)
        return _load(method, whole_trace(method, folder) if method.trace else None, size)


@functools.lru_cache(maxsize=8)
def _load(method: KvMethod, recorded: Trace | None, per_token: int) -> KvLoad:
    trace = _requests(method, recorded)
    slot_size = whole_pages(per_token * method.block_tokens)
    if method.capacity and method.capacity < slot_size:
        raise BadKey("capacity", f"`capacity` must hold at least one block, of {show(slot_size, SIZE)}")
    plan = plan_replay(trace, per_token, method.capacity and method.capacity // slot_size, method.cache == "primed")
    if not plan.read:
        remedy = "raise `capacity`" if method.cache == "primed" else "`cache: primed` restores every prompt"
        raise BadKey("cache", f"no request would find a block in the cache, so nothing would be read; {remedy}")
    largest = min(LARGEST_DEFAULT_IO, MOST_IN_FLIGHT // method.workers // PAGE * PAGE)
    io_size = min(method.io_size or largest, slot_size)
    if method.concurrency or trace.arrivals is None:
        return KvLoad(trace, per_token, slot_size, io_size, plan, b"", 0.0)
    due = trace.arrivals / method.speed
    if due[-1] > 90 * 86400:
        raise BadKey("speed", "at its own times this trace takes over 90 days; check their unit, or state `speed`")
    return KvLoad(trace, per_token, slot_size, io_size, plan, due.tobytes(), float(due[-1]))


def _requests(method: KvMethod, trace: Trace | None) -> Trace:
    if trace is None:
        requests, tokens = method.requests or 0, method.prompt_tokens or 0  # filled in, like the other keys
        _check_size(requests * -(-tokens // method.block_tokens))
        trace = generate_trace(
            requests,
            tokens,
            seed=method.seed or 0,
            shared_prefix=method.shared_prefix or 0.0,
            prefixes=method.prefixes or 1,
            block_tokens=method.block_tokens,
        )
    else:
        trace = slice_of(method, trace)
    trace = trace.clip(method.max_prompt_tokens)
    _check_size(int((-(-trace.prompt_tokens // method.block_tokens)).sum()))
    return trace


def _check_size(blocks: int) -> None:
    if blocks > MOST_BLOCKS:
        raise BadKey("requests", f"that is {blocks:,} blocks, and the limit is {MOST_BLOCKS:,}; state fewer `requests`")
