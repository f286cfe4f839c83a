"""The keys of an inference clause, and how they must fit together."""

import ipaddress
import json
import math
import re
from typing import Annotated, Literal, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field

from ...errors import BadKey
from ...language.fields import AnyCase, Count, Duration, HostPath, Number, Pause, Share
from ...language.limits import Range
from ...language.text import quoted
from ..method import Limits, Method, Repeats
from ..replay import TimeUnit, check_trace_keys
from ..roles import LocalFile, PlainText, Role, ShellCommand

MOST_REQUESTS = 1_000_000
OWN_FIELDS = {"model", "messages", "prompt", "stream", "stream_options", "max_tokens", "max_completion_tokens", "n"}


def _check_url(url: str) -> str:
    if "@" in url or "?" in url:  # not quoted back, as it may hold a secret
        raise ValueError("an address holds no login and no query; name the key's variable in `api_key_env`")
    try:
        parts = urlsplit(url)
        sound = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        sound = False
    if not sound or not re.fullmatch(r"[!-~]+", url) or "#" in url:
        raise ValueError(f"{quoted(url)} is not a web address; write it like http://127.0.0.1:8000/v1")
    return url


def _check_variable(name: str) -> str:
    if not re.fullmatch(r"[A-Z_][A-Z0-9_]{0,63}", name):
        raise ValueError("this is the name of an environment variable, like INFERENCE_API_KEY, and never the key")
    return name


def _check_fields(text: str) -> str:
    try:
        fields = json.loads(text)
    except ValueError, RecursionError:
        fields = None
    if not isinstance(fields, dict):
        raise ValueError("""this is a JSON object in quotes, like '{"temperature": 0.7}'""")
    if taken := sorted(OWN_FIELDS & fields.keys()):
        raise ValueError(f"the measure sets {quoted(taken[0])} itself; remove it")
    return text


Url = Annotated[str, AfterValidator(_check_url)]
Tokens = Annotated[Count, Field(le=10_000_000)]


class InferenceMethod(Method):
    endpoint: Annotated[Url, Role.ENDPOINT]
    """The server's OpenAI-compatible address as the host sees it, such as `http://127.0.0.1:8000/v1`."""
    model: PlainText | None = None
    """The model to ask for. By default the only one that the server lists."""
    api: Annotated[Literal["chat", "completions"], AnyCase] = "chat"
    """Which of the two streaming interfaces is used."""
    api_key_env: Annotated[str, AfterValidator(_check_variable), Role.SECRET] | None = None
    """The controller's environment variable that holds the API key. Without it no key is sent."""
    ca_file: Annotated[HostPath, Role.HOST_FILE] | None = None
    """Certificates on the host to trust for an `https` endpoint, instead of the system's."""
    metrics_url: Annotated[Url, Role.ENDPOINT] | None = None
    """Where the server's Prometheus counters are. By default `/metrics` beside the endpoint."""
    trace: LocalFile | None = None
    """A request trace on the controller. Its lengths and prefix hashes are replayed with generated text, and its real
    prompts as they are. No prompt enters the evidence."""
    time_unit: TimeUnit | None = None
    """What the times of the `trace` count. Needed where neither their name nor their values tell."""
    skip_requests: Count | None = None
    """How many of the first requests of the `trace` are left out, to replay a later slice of it."""
    block_tokens: Tokens = 512
    """The tokens that each prefix hash of the `trace` stands for."""
    prompt_tokens: Tokens | None = None
    """The length of each generated prompt; 1,024 by default. With `trace`, longer ones are clipped to it."""
    output_tokens: Tokens | None = None
    """The length of each reply; 128 by default. With `trace`, longer replies are clipped to it."""
    concurrency: Annotated[Count, Field(le=8192)] | None = None
    """Requests kept in flight; 8 by default. A `trace` without it is replayed at its own times."""
    speed: Annotated[Number, Field(ge=0.001, le=10_000)] = 1.0
    """How many times faster than its own times a `trace` is replayed."""
    requests: Annotated[Count, Field(le=MOST_REQUESTS)] | None = None
    """Timed requests in each repeat. By default all of a trace; otherwise ten for each stream, and at least 100, or
    400 with a limit on a p99."""
    warmup_requests: Annotated[Count, Field(le=10_000)] | None = None
    """Requests with prompts of their own before each repeat, which are not judged. By default one for each stream."""
    cache: Annotated[Literal["cold", "warm", "mixed", "restore"], AnyCase] = "cold"
    """`cold`: prompts that no earlier repeat, arm or run has used. `warm`: each was sent once before. `mixed`: some of
    each. `restore`: sent once before, and then evicted from GPU memory."""
    warm_share: Share | None = None
    """The share of warm prompts in `mixed`."""
    evict: Annotated[Literal["reset", "command", "flood"], AnyCase] | None = None
    """How `restore` empties GPU memory: by the server's own `reset` call, by `evict_command`, or by a `flood` of
    `evict_tokens`. The first two need `--contract-disrupt`."""
    evict_command: ShellCommand | None = None
    """A command on the host that evicts the cache from GPU memory."""
    evict_tokens: Annotated[Count, Field(le=10**9)] | None = None
    """Tokens of other prompts that push the cache out: more than GPU memory holds."""
    rest: Pause = 0.0
    """A pause after priming, in which a storage tier can finish writing."""
    ttft_limit: Duration | None = None
    """Goodput counts only requests whose first token came within this time."""
    tpot_limit: Duration | None = None
    """If stated, goodput counts only requests whose time per output token was also within this."""
    timeout: Duration = 900.0
    """A request that has not ended after this long has failed."""
    request_fields: Annotated[str, AfterValidator(_check_fields), Role.PLAIN] | None = None
    """More fields for every request, as a JSON object in quotes."""
    repeats: Repeats = 3
    """How many times the load runs, each time with fresh prompts. Fixed beforehand, and every attempt counts."""

    @property
    def on_loopback(self) -> bool:
        name = urlsplit(self.endpoint).hostname or ""
        try:
            address = ipaddress.ip_address(name)
        except ValueError:
            return name == "localhost"
        return address.is_loopback or address.is_unspecified

    @property
    def primed_share(self) -> float:
        return {"cold": 0.0, "mixed": self.warm_share or 0.0}.get(self.cache, 1.0)

    def completed(self, limits: Limits) -> Self:
        check_trace_keys(self)
        method = self._with_load(limits)._with_cache()
        if "goodput" in limits and not method.ttft_limit:
            raise BadKey("ttft_limit", "goodput is the throughput within a limit on TTFT; state `ttft_limit`")
        for name, limit in limits.items():
            timed = name.startswith(("ttft_", "ttfb_", "latency_"))
            if timed and isinstance(limit, Range) and not limit.relative and method.timeout <= limit.high < math.inf:
                raise BadKey("timeout", f"requests that meet the limit on {name} would time out; raise `timeout`")
        return method

    def _with_load(self, limits: Limits) -> Self:
        if self.states("speed") and (self.concurrency or not self.trace):
            raise BadKey(
                "speed", "`speed` goes with a `trace` that is replayed at its own times, without `concurrency`"
            )
        method = self
        if not self.trace:
            method = method.with_defaults(concurrency=8, output_tokens=128)
            fewest = 400 if any(name.endswith("_p99") for name in limits) else 100
            method = method.with_defaults(prompt_tokens=1024, requests=max(fewest, 10 * (method.concurrency or 0)))
        if method.requests and method.requests < (method.concurrency or 0):
            raise BadKey(
                "requests", f"{method.requests:,} requests cannot keep {method.concurrency:,} in flight; use more"
            )
        return method.with_defaults(warmup_requests=method.concurrency or 8)

    def _with_cache(self) -> Self:
        if (self.cache == "mixed") != (self.warm_share is not None):
            raise BadKey("warm_share", "`cache: mixed` and `warm_share` go together, as in `warm_share: 70%`")
        method = self.with_defaults(evict="command" if self.evict_command else "flood" if self.evict_tokens else None)
        if (self.cache == "restore") != bool(method.evict):
            message = "`cache: restore` goes with a step that evicts: `evict: reset`, `evict_command` or `evict_tokens`"
            raise BadKey("cache", message)
        for way, key in (("command", "evict_command"), ("flood", "evict_tokens")):
            if method.evict == way and not getattr(method, key):
                raise BadKey("evict", f"`evict: {way}` needs `{key}`")
        if self.evict_command and self.evict_tokens and not self.states("evict"):
            raise BadKey("evict", "there are two ways to evict; keep one, or choose with `evict`")
        return method
