"""From the logs of one arm to its readings."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ...errors import Unmeasurable
from ...language.text import counted
from ...language.units import TIME, show
from ...reasons import Reason, joined
from ...verdict.intervals import mean_of, over_repeats, share_of
from ...verdict.reading import Finding, Findings, Reading, Unknown
from ..replay import unusual_slice
from ..utilization import Utilization
from ..wording import with_commas
from .doubts import ERRORS, HITS, RATES, TIMES, Doubt, doubts_about, opened, why_doubtful
from .log import RequestLog
from .method import InferenceMethod
from .metrics import RANKS, TIMINGS
from .percentiles import percentiles
from .rates import NO_USAGE, covering_requests, rates_of

FEWEST_GPU_SAMPLES = 3
HARMLESS_FAILURES = 0.002
NO_CACHE_COUNTS = Reason(
    "no_cache_counts",
    t"the server does not tell its cache hits; start vLLM with --enable-prompt-tokens-details or SGLang with "
    t"--enable-cache-report, or state `metrics_url`",
)


def findings_of(method: InferenceMethod, logs: Sequence[RequestLog]) -> Findings:
    """`logs` are one host's repeats."""
    doubts = _doubts(method, logs)
    rates = over_repeats([rates_of(method, [log]) for log in logs])
    speeds = _times(logs, doubts) | _allowing_for(rates, logs, doubts, sum(log.seconds for log in logs))
    note = _note(method, logs)
    return {
        **{name: each.noting(note) if isinstance(each, Reading) else each for name, each in speeds.items()},
        "error_rate": opened(_error_rate(logs), ERRORS, doubts),
        "cache_hit_ratio": _hit_ratio(logs, doubts),
        "gpu_wait": over_repeats([{"gpu_wait": _gpu_wait(log)} for log in logs])["gpu_wait"],
        **{f"{count}_mean": _mean_count(logs, count) for count in ("prompt_tokens", "output_tokens")},
    }


def total_of(method: InferenceMethod, logs: Sequence[RequestLog]) -> Findings:
    """`logs` are one repeat of all hosts."""
    counts = {f"{count}_mean": _mean_count(logs, count) for count in ("prompt_tokens", "output_tokens")}
    rates = _allowing_for(rates_of(method, logs), logs, _doubts(method, logs), min(log.seconds for log in logs))
    note = unusual_slice(logs[0].args["workload"], method.concurrency)
    rates = {name: each.noting(note) if isinstance(each, Reading) else each for name, each in rates.items()}
    return rates | counts | {"error_rate": _error_rate(logs)}


def excusing_failures(baseline: Findings) -> Findings:
    """One request that hangs until its timeout spoils a throughput, but it takes many to move a percentile."""
    errors = baseline.get("error_rate")
    if not isinstance(errors, Reading) or not errors.value:
        return baseline
    why = Reason(
        "baseline_requests_failed", t"requests failed ({errors.note}), which flatters the comparison; mend that server"
    )
    excused = dict(baseline)
    for name, reading in baseline.items():
        if isinstance(reading, Reading) and name.endswith(("throughput", "goodput")):
            excused[name] = reading.may_be_higher(why)
        elif isinstance(reading, Reading) and name.partition("_")[0] in TIMINGS and errors.value > HARMLESS_FAILURES:
            excused[name] = reading.may_be_lower(why)
    return excused


def _doubts(method: InferenceMethod, logs: Sequence[RequestLog]) -> list[Doubt]:
    for log in logs:
        if log.doubtful.all() and (why := why_doubtful(log)):
            raise Unmeasurable.because(why)
    return [doubt for log in logs for doubt in doubts_about(method, log)]


def _times(logs: Sequence[RequestLog], doubts: list[Doubt]) -> Findings:
    findings: Findings = {}
    delays = Reason("client_delays", t"the client's own delays widen the interval")
    why_wider = next(filter(None, map(why_doubtful, logs)), delays)
    one_token = Unknown(Reason("one_token_replies", t"no reply had a second token; raise `output_tokens`"))
    for name in TIMINGS:
        has_counts = name != "tpot" or all(log.tells("output_tokens") for log in logs)
        ranked = percentiles([log.timing(name) for log in logs], why_wider) if has_counts else {}
        absent = one_token if has_counts else NO_USAGE
        for rank in RANKS:
            findings[f"{name}_p{rank}"] = opened(ranked[rank], TIMES, doubts) if ranked else absent
    return findings


def _allowing_for(rates: Findings, logs: Sequence[RequestLog], doubts: list[Doubt], seconds: float) -> Findings:
    """Streams that stood empty through the client's lateness could have carried their share too."""
    used = 1 - max(log.unused_share for log in logs)
    covered = covering_requests(logs, seconds)
    return {
        name: opened(replace(rate, high=rate.high / used), RATES, doubts).noting(covered)
        if isinstance(rate, Reading)
        else rate
        for name, rate in rates.items()
    }


def _error_rate(logs: Sequence[RequestLog]) -> Reading:
    failures = sum((Counter(log.failures) for log in logs), Counter[str]())
    total, doubtful = sum(map(len, logs)), sum(int(log.doubtful.sum()) for log in logs)
    rate = share_of(failures.total(), total, Reason("requests", t"requests"))
    if doubtful:
        rate = replace(
            rate, low=(failures.total() - doubtful) / total, doubt=next(filter(None, map(why_doubtful, logs)))
        )
    outcomes = [(name.replace("_", " "), count) for name, count in failures.most_common(4)]
    return rate.noting(with_commas(Reason("outcome_count", t"{count:,} {outcome}") for outcome, count in outcomes))


def _hit_ratio(logs: Sequence[RequestLog], doubts: list[Doubt]) -> Finding:
    ratios = [log.hit_ratio for log in logs if log.hit_ratio is not None]
    if len(ratios) < len(logs):
        return Unknown(NO_CACHE_COUNTS)
    ratio = mean_of(ratios) if len(ratios) > 1 else Reading.exact(ratios[0])
    return opened(replace(ratio, high=min(ratio.high, 1.0)), HITS, doubts)


def _mean_count(logs: Sequence[RequestLog], count: str) -> Finding:
    counts = np.concatenate([log[count][log.ok] for log in logs])
    if not len(counts):
        return Unknown(Reason("no_request_succeeded", t"no request succeeded"))
    return Reading.exact(float(counts.mean())) if counts.min() >= 0 else NO_USAGE


def _gpu_wait(log: RequestLog) -> Finding:
    if not log.evidence.facts["on_this_host"]:
        return Unknown(
            Reason(
                "server_elsewhere",
                t"the server is not on this host, so its GPUs cannot be seen; put the clause on its host",
            )
        )
    watch = Utilization.of(log.evidence)
    if "gpu" not in watch.columns:
        return Unknown(Reason("no_gpu_use", t"the host reports no GPU use"))
    moments, requests = log.in_flight
    waited = np.concatenate([[0.0], np.cumsum(np.diff(moments) * (requests[:-1] > 0))])
    edges = np.array(watch.times) - log.evidence.facts["began"]
    waiting, busy = np.diff(np.interp(edges, moments, waited)), np.array(watch.columns["gpu"][1:], float)
    # A sample that reaches beyond the load would count the warm-up's work.
    kept = (edges[:-1] >= 0) & (edges[1:] <= log.seconds) & (waiting > 0) & ~np.isnan(busy)
    if kept.sum() < FEWEST_GPU_SAMPLES or waiting[kept].sum() < 0.5 * waited[-1]:
        return Unknown(Reason("few_gpu_samples", t"the load was too short to sample the GPUs' use; raise `requests`"))
    idle = np.maximum(waiting - busy * np.diff(edges), 0)[kept]
    scatter, value = mean_of((idle / waiting[kept]).tolist()), float(idle.sum() / waiting[kept].sum())
    return Reading.around(value, scatter.high - scatter.value)


def _note(method: InferenceMethod, logs: Sequence[RequestLog]) -> Reason | None:
    """What the load really was, as far as it differs from the method or confirms it."""
    sent, failed = sum(map(len, logs)), sum(int((~log.ok).sum()) for log in logs)
    reached = int(min(log.in_flight[1].max() for log in logs))
    late = show(float(np.quantile(np.concatenate([log.lateness for log in logs]), 0.99)), TIME, digits=2)
    parts = [Reason("requests_sent", t"{sent:,} requests")]
    if failed:
        parts.append(Reason("requests_failed", t"{failed:,} failed"))
    parts.append(Reason("load_reached", t"up to {reached:,} at once, p99 client lateness {late}"))
    workload = logs[0].args["workload"]
    if not method.concurrency and workload["seconds"]:
        rate = workload["requests"] * method.speed / workload["seconds"]
        parts.append(Reason("rate_offered", t"{rate:,.1f} a second offered"))
    if rows := workload["skipped"]:
        parts.append(Reason("rows_skipped", t"{counted(rows, 'row')} of the trace skipped"))
    if rows := workload["clipped"]:
        parts.append(Reason("rows_clipped", t"{counted(rows, 'row')} of the trace clipped"))
    hits = [log.hit_ratio for log in logs if log.hit_ratio is not None]
    if hits:
        parts.append(Reason("cache_hits", t"{np.mean(hits):.0%} cache hits"))
    if method.cache == "restore" and any(log.counters.gpu_hit_ratio is None for log in logs):
        parts.append(Reason("eviction_unconfirmed", t"no counter confirms the eviction"))
    elif method.cache != "cold" and not hits:
        parts.append(Reason("cache_unconfirmed", t"no counter confirms the cache's state"))
    return joined(with_commas(parts), unusual_slice(workload, method.concurrency))
