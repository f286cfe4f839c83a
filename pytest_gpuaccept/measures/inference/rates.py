"""Throughput and goodput, of one host or of several together."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ...errors import Unmeasurable
from ...language.units import TIME, show
from ...reasons import Reason
from ...verdict.intervals import PIECES, mean_over_time
from ...verdict.reading import Curve, Findings, Reading, Unknown
from ...verdict.series import Floats, Series, added
from .log import RequestLog
from .method import InferenceMethod

CURVE_POINTS = 100
NO_USAGE = Unknown(
    Reason("no_token_counts", t"the server gave no token counts; it must honour `stream_options.include_usage`")
)


def rates_of(method: InferenceMethod, logs: Sequence[RequestLog]) -> Findings:
    """`logs` ran at the same time, one on each host."""
    requests = [np.ones(len(log)) for log in logs]
    findings: Findings = {"request_throughput": _rate(logs, requests, "began", "end")}
    if not all(log.tells("output_tokens") for log in logs):
        return findings | dict.fromkeys(("output_throughput", "goodput"), NO_USAGE)
    findings["output_throughput"] = _rate(logs, [log.output_tokens for log in logs], "first_token", "last_token")
    no_limit = Unknown(Reason("no_ttft_limit", t"goodput needs `ttft_limit`"))
    findings["goodput"] = _goodput(method, logs) if method.ttft_limit else no_limit
    return findings


def covering_requests(logs: Sequence[RequestLog], seconds: float) -> Reason:
    requests, time = sum(int(log.ok.sum()) for log in logs), show(seconds, TIME)
    tokens = int(sum(log.output_tokens.sum() for log in logs))
    if not tokens:
        return Reason("covers_requests", t"measured for {time}, over {requests:,} completed requests")
    return Reason(
        "covers_tokens", t"measured for {time}, over {requests:,} completed requests and {tokens:,} output tokens"
    )


def _goodput(method: InferenceMethod, logs: Sequence[RequestLog]) -> Reading:
    def counting(part: str) -> Reading:
        amounts = []
        for log in logs:
            slow = getattr(log.timing("ttft"), part) > method.ttft_limit
            if method.tpot_limit:
                slow |= getattr(log.timing("tpot"), part) > method.tpot_limit
            amounts.append(np.where(slow, 0, log.output_tokens))
        return _rate(logs, amounts, "first_token", "last_token")

    goodput = counting("value")
    why = Reason(
        "goodput_client_delays", t"the client's own delays decide which requests were in time; give it an idle CPU"
    )
    if counting("low").value > 1.02 * goodput.value:
        goodput = goodput.may_be_higher(why)
    return goodput.may_be_lower(why) if counting("high").value < 0.98 * goodput.value else goodput


def _rate(logs: Sequence[RequestLog], amounts: Sequence[Floats], start: str, end: str) -> Reading:
    parts = [log.progress(each, start, end) for log, each in zip(logs, amounts, strict=True)]
    whole = parts[0] if len(parts) == 1 else _overlap(logs, parts)
    rate = mean_over_time(_in_pieces(whole, PIECES))
    moments = (np.arange(CURVE_POINTS) + 0.5) * whole.seconds / CURVE_POINTS
    rate = replace(rate, over_time=Curve(tuple(moments.tolist()), tuple(_in_pieces(whole, CURVE_POINTS))))
    if all(_kept_up_with_trace(log, each) for log, each in zip(logs, amounts, strict=True)):
        return rate.may_be_higher(
            Reason("trace_too_light", t"the server kept up with all that the trace offered; raise `speed`")
        )
    return rate


def _overlap(logs: Sequence[RequestLog], parts: Sequence[Series]) -> Series:
    whole = added(parts, [log.evidence.facts["began"] - log.evidence.facts["together"] for log in logs])
    if whole.seconds < 0.5 * max(part.seconds for part in parts):
        raise Unmeasurable(
            "inference_no_total", t"one host's load ended before another's was half done, so there is no total"
        )
    return whole


def _in_pieces(series: Series, count: int) -> list[float]:
    length = series.seconds / count
    rates: list[float] = np.maximum(series.rates(np.arange(count, dtype=np.float64) * length, length), 0).tolist()
    return rates


def _kept_up_with_trace(log: RequestLog, amounts: Floats) -> bool:
    """At a trace's own times, a server with no backlog shows the trace's rate and not its own."""
    if log.args["concurrency"] or (log.ok & (amounts > 0)).mean() < 0.99:
        return False
    waits = log.timing("ttft").value
    fifth = max(len(log) // 5, 1)
    return bool(np.median(waits[-fifth:]) < 2 * np.median(waits[:fifth]) + 0.1 * log["due"].max())
