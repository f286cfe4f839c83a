"""What may have biased a repeat, and which way."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from ...language.units import TIME, show
from ...reasons import Reason, joined
from ...traces.rows import TEMPLATE_TOKENS
from ...verdict.reading import Reading
from ..replay import unit_doubt
from .log import DOUBTFUL, RequestLog
from .method import InferenceMethod

TIMES, RATES, ERRORS, HITS = "times", "rates", "errors", "hits"
ALL = (TIMES, RATES, ERRORS, HITS)
MOST_UNUSED = 0.1  # of the concurrency
HARMLESS_LATENESS = 0.1  # seconds, or this share of the median TTFT if that is more
LENGTH_ERROR = 0.1
REAL_LENGTH_ERROR = 0.5  # real text may have been counted by another tokenizer, or only estimated
CHANCE_HITS = 0.05


@dataclass(frozen=True)
class Doubt:
    why: Reason
    flatters: tuple[str, ...] = ()
    hurts: tuple[str, ...] = ()


def opened(reading: Reading, group: str, doubts: Iterable[Doubt]) -> Reading:
    """The reading, with each biased end opened. Only the first doubt is named, as repeats give much the same."""
    doubts = list(doubts)
    flattered = next((doubt.why for doubt in doubts if group in doubt.flatters), None)
    hurt = next((doubt.why for doubt in doubts if group in doubt.hurts), None)
    too_high, too_low = (flattered, hurt) if group in (RATES, HITS) else (hurt, flattered)
    reading = reading.may_be_lower(too_high) if too_high else reading
    return reading.may_be_higher(too_low) if too_low else reading


def doubts_about(method: InferenceMethod, log: RequestLog) -> list[Doubt]:
    return [*_client(log), *_failures(log), *_lengths(log), *_cache_state(method, log), *_other_clients(log)]


def _client(log: RequestLog) -> Iterator[Doubt]:
    if assumed := unit_doubt(log.args["workload"], log.args["concurrency"]):
        yield Doubt(assumed, hurts=(TIMES, RATES, ERRORS))
    if log.unused_share > MOST_UNUSED:
        used = 1 - log.unused_share
        why = Reason(
            "client_underfilled", t"the client kept only {used:.0%} of the concurrency in flight; give it an idle CPU"
        )
        yield Doubt(why, flatters=(TIMES, ERRORS), hurts=(RATES,))
    if not log.args["concurrency"]:
        late, waits = float(np.quantile(log.lateness, 0.99)), log.timing("ttft").value[log.ok]
        if late > HARMLESS_LATENESS * max(1.0, float(np.median(waits)) if len(waits) else 0.0):
            why = Reason(
                "client_late",
                t"the client sent requests up to {show(late, TIME)} late; give it an idle CPU, or lower `speed`",
            )
            yield Doubt(why, flatters=(ERRORS,), hurts=(TIMES, RATES, ERRORS))


def _failures(log: RequestLog) -> Iterator[Doubt]:
    if log.evidence.facts["abandoned"]:
        sent = len(log)
        why = Reason(
            "server_stopped_answering",
            t"the server stopped answering, and the load was given up after {sent:,} requests",
        )
        yield Doubt(why, ALL)
    if doubtful := why_doubtful(log):
        # The times and the error rate allow for these requests one by one.
        yield Doubt(doubtful, flatters=(RATES,) if log.doubtful.mean() > LENGTH_ERROR else (), hurts=(RATES,))


def why_doubtful(log: RequestLog) -> Reason | None:
    """The failures that may be our own doing; None if there are none."""
    total, counts = len(log), [(count, DOUBTFUL[name]) for name, count in log.failures.items() if name in DOUBTFUL]
    return joined(*(Reason("doubtful_requests", t"{count:,} of {total:,} requests {why}") for count, why in counts))


def _lengths(log: RequestLog) -> Iterator[Doubt]:
    if not log.ok.any():
        return
    if log.tells("output_tokens"):
        share = log.output_tokens.sum() / log["asked_output_tokens"][log.ok].sum()
        if share < 1 - LENGTH_ERROR:
            why = Reason(
                "replies_short",
                t"replies had only {share:.0%} of the tokens asked for; the server must honour `ignore_eos`",
            )
            yield Doubt(why, flatters=(TIMES, RATES, ERRORS), hurts=(RATES,))
    if log.tells("prompt_tokens"):
        real = log.args["real_prompts"]
        counted, asked = log["prompt_tokens"][log.ok].mean(), log["asked_prompt_tokens"][log.ok].mean()
        found = Reason("prompt_lengths", t"the server counted {counted:,.0f} tokens in prompts of {asked:,.0f}")
        if real and counted < asked * (1 - REAL_LENGTH_ERROR):
            yield Doubt(Reason("trace_truncated", t"{found}; it must not truncate them, nor may the trace"), ALL)
        elif not real and counted < asked * (1 - LENGTH_ERROR):
            yield Doubt(Reason("prompts_truncated", t"{found}; it must not truncate them"), ALL)
        elif not real and counted > asked * (1 + LENGTH_ERROR) + TEMPLATE_TOKENS:
            why = Reason("prompts_longer", t"{found}; lower `prompt_tokens`, or use `api: completions`")
            yield Doubt(why, hurts=(TIMES, RATES, ERRORS))


def _cache_state(method: InferenceMethod, log: RequestLog) -> Iterator[Doubt]:
    unprimed = log.evidence.facts.get("unprimed", 0) - int(log.doubtful.sum())
    if unprimed > CHANCE_HITS * len(log):
        why = Reason("priming_failed", t"{unprimed:,} of the requests that were to prime the cache failed")
        yield Doubt(why, hurts=(TIMES, RATES, HITS))
    if method.cache == "restore":
        yield from _eviction(method, log)
    elif (hits := log.rough_hit_ratio or 0) > method.primed_share + _explained_hits(log):
        why = Reason(
            "too_many_hits",
            t"the server took {hits:.0%} of the prompt tokens from a cache, too many for `{method.cache}`",
        )
        yield Doubt(why, ALL)
    elif log.rough_hit_ratio is not None and hits < method.primed_share / 2:
        why = Reason(
            "too_few_hits",
            t"the server took only {hits:.0%} of the prompt tokens from a cache, too few for `{method.cache}`; "
            t"use fewer `requests`, or `cache: restore`",
        )
        yield Doubt(why, hurts=(TIMES, RATES))


def _eviction(method: InferenceMethod, log: RequestLog) -> Iterator[Doubt]:
    counters, explained = log.counters, _explained_hits(log)
    flushed = log.evidence.facts.get("reset_by") == "/flush_cache"
    # A server that tells nothing of its hits may have had them all in GPU memory.
    hits_may_be_on_gpu = counters.gpu_hit_ratio is None and (log.hit_ratio is None or log.hit_ratio > explained)
    confirmed = method.evict == "reset" and log.evidence.facts.get("reset_confirmed", True)
    if (hits := counters.gpu_hit_ratio or 0) > explained:
        why = Reason(
            "eviction_failed", t"{hits:.0%} of the prompt tokens were still in GPU memory; the eviction did not work"
        )
        yield Doubt(why, ALL)
    elif hits_may_be_on_gpu and flushed:  # it may answer 200 when only one rank, or none, has flushed
        why = Reason(
            "sglang_no_tier_counter",
            t"no counter says whether SGLang's hits were in GPU memory; upgrade it, with --enable-metrics",
        )
        yield Doubt(why, ALL)
    elif hits_may_be_on_gpu and method.evict == "reset" and not confirmed:
        why = Reason(
            "reset_unconfirmed",
            t"neither the server's reply nor a counter confirms that its cache was reset; state `metrics_url`",
        )
        yield Doubt(why, ALL)
    elif hits_may_be_on_gpu and not confirmed:
        why = Reason(
            "no_tier_counter",
            t"nothing shows that the prompts had left GPU memory; use `evict: reset`, or state `metrics_url`",
        )
        yield Doubt(why, ALL)
    elif flushed and (log.hit_ratio or 0) <= explained:
        why = Reason(
            "nothing_restored",
            t"nothing was restored, and SGLang's flush also empties its cache in host memory; use `evict_tokens`",
        )
        yield Doubt(why, hurts=(TIMES, RATES, HITS))


def _explained_hits(log: RequestLog) -> float:
    """The share of hits that the workload's own prefixes and the chat template account for."""
    asked = float(log["asked_prompt_tokens"].mean())
    template = float(TEMPLATE_TOKENS)
    if log.ok.any() and log.tells("prompt_tokens") and not log.args["real_prompts"]:
        template = max(float((log["prompt_tokens"] - log["asked_prompt_tokens"])[log.ok].mean()), 0) + 1
    return float(log.args["repeated_share"]) + template / (asked + template) + CHANCE_HITS


def _other_clients(log: RequestLog) -> Iterator[Doubt]:
    served = log.counters.prompt_tokens
    ours = np.where(log["prompt_tokens"] >= 0, log["prompt_tokens"], log["asked_prompt_tokens"] + TEMPLATE_TOKENS).sum()
    if served and served > ours * (1 + LENGTH_ERROR):
        share = 1 - ours / served
        why = Reason(
            "other_clients",
            t"{share:.0%} of the prompt tokens that the server counted were not ours; stop its other users",
        )
        # Elsewhere, other users are part of the service that was leased.
        slowed = (TIMES, RATES, ERRORS) if log.evidence.facts["on_this_host"] else ()
        blurred = () if log.tells("cached_tokens") else (HITS,)
        yield Doubt(why, flatters=blurred, hurts=(*slowed, *blurred))
