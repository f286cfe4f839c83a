"""What one test by iperf3 shows, and what may have biased it."""

import contextlib
import math
from dataclasses import dataclass, replace

from ...errors import Unmeasurable
from ...evidence.round import Round
from ...language.units import TIME, show
from ...reasons import Reason
from ...tools.iperf3 import Transfer, has_threads, parse_report
from ...verdict.reading import Findings, Reading, Unknown
from ...verdict.series import Series, added, burst_duration, rate_readings
from ..catalog.network_throughput import ThroughputMethod
from ..rates import covering

CPU_BOUND = 0.85
ONE_THREAD = 10e9 / 8  # a rate that any iperf3 server reaches


@dataclass(frozen=True)
class Iperf3Run:
    """All the processes of one valid test, and what may have biased it."""

    series: Series
    start: float  # seconds after the instant that all hosts share
    retransmits: int | None
    cpu_bound: Reason | None
    coarse: Reason | None

    @classmethod
    def of(cls, method: ThroughputMethod, test: Round) -> Iperf3Run:
        steps = [step for name, step in test.steps.items() if name.startswith("iperf3-")]
        transfers = [_transfer(test, step["name"]) for step in steps]
        asked = (method.streams, {method.direction == "receive"})
        if (sum(each.streams for each in transfers), {each.reverse for each in transfers}) != asked:
            raise Unmeasurable("iperf3_other_test", t"iperf3's report is not of the test that was asked for")
        # A process that took longer than the others to begin or end is known less exactly in time.
        idle = [step["seconds"] - each.seconds for step, each in zip(steps, transfers, strict=True)]
        late = [(seconds - min(idle)) / 2 for seconds in idle]
        parts = []
        for each, seconds in zip(transfers, late, strict=True):
            times, amounts = zip(*(each.log or [(each.seconds, each.received)]), strict=True)
            part = Series.of(times, amounts, each.block * each.streams)
            parts.append(replace(part, unplaced=seconds * each.received / each.seconds))
        starts = [step["started"] - test.facts["together"] + seconds for step, seconds in zip(steps, late, strict=True)]
        series = added(parts, starts) if len(parts) > 1 else parts[0]
        if series.seconds < 0.8 * method.duration:
            raise Unmeasurable(
                "iperf3_little_overlap", t"iperf3's streams ran together for only {show(series.seconds, TIME)}"
            )
        counts = [each.retransmits for each in transfers]
        retransmits = None if None in counts else sum(filter(None, counts))
        return cls(series, max(starts), retransmits, _why_cpu_bound(test, transfers), _why_coarse(method, transfers))


def _transfer(test: Round, step: str) -> Transfer:
    # Its own words are in the report, whatever its status.
    transfer = parse_report(test.text(f"{step}.stdout") or test.output(step))
    test.output(step)
    return transfer


def _why_coarse(method: ThroughputMethod, transfers: list[Transfer]) -> Reason | None:
    step = max(each.step if each.log else each.seconds for each in transfers)
    if step <= 1.1 * method.window + 0.05:
        return None
    return Reason(
        "iperf3_coarse_log",
        t"the peer's server logs only every {show(step, TIME)}; have it run with `-i {method.window:g}`",
    )


def _why_cpu_bound(test: Round, transfers: list[Transfer]) -> Reason | None:
    server, peer = test.record["args"]["server"], test.record["args"]["peer"]
    theirs = [each.peer_cpu for each in transfers]
    with contextlib.suppress(Unmeasurable, KeyError):
        # A server's own figure is thinned by the time for which it waited.
        steps = test.beside("server").steps
        used = [steps[f"iperf3-{number}"]["cpu_seconds"] / each.seconds for number, each in enumerate(transfers)]
        theirs = list(map(max, theirs, used, strict=False))
    ends = (
        (Reason("here", t"here"), [each.cpu for each in transfers], test.facts["cpus"]),
        (Reason("on_peer", t"on {peer}"), theirs, server["cpus"] if server else math.inf),
    )
    for where, shares, cpus in ends:
        if sum(shares) > CPU_BOUND * cpus:
            return Reason("iperf3_all_cpus", t"iperf3 itself used all the CPUs {where}")
        for share, each in zip(shares, transfers, strict=True):
            if share > CPU_BOUND * (each.streams if share > 1.1 else 1):
                return Reason(
                    "iperf3_cpu_bound",
                    t"iperf3 itself ran out of CPU {where}; use more `streams`, to a peer listed under `hosts`",
                )
    only = transfers[0]
    if not server and only.received / only.seconds > ONE_THREAD and not has_threads(only.peer_version):
        return Reason(
            "iperf3_one_thread",
            t"the one iperf3 thread on {peer} may be the limit; run 3.16 or later there, with --json",
        )
    return None


def findings_of(method: ThroughputMethod, series: Series, tests: list[Iperf3Run]) -> Findings:
    rates = rate_readings(series, method, "bandwidth") | {"burst_duration": burst_duration(series, method)}
    covered = covering(series.seconds, float(series.totals[-1]))
    rates = {name: reading.noting(covered) for name, reading in rates.items()}
    for test in tests:
        for name, reading in rates.items():
            if why := test.cpu_bound:
                # A weaker load spends credit more slowly, so it stretches a burst.
                reading = reading.may_be_lower(why) if name == "burst_duration" else reading.may_be_higher(why)
            rates[name] = reading.may_be_lower(test.coarse).may_be_higher(None) if test.coarse else reading
    counts = [test.retransmits for test in tests]
    absent = Unknown(Reason("iperf3_no_retransmits", t"the sender's iperf3 does not count retransmits"))
    return {**rates, "retransmits": absent if None in counts else Reading.exact(sum(filter(None, counts)))}
