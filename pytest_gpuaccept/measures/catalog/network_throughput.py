import contextlib
import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Annotated, Any, Literal

from pydantic import Field

from ...errors import BadKey, Unmeasurable
from ...evidence.round import Round
from ...language.fields import AnyCase, Count
from ...language.limits import Range
from ...language.metrics import Metric
from ...language.units import BANDWIDTH, COUNT, TIME, show
from ...reasons import Reason
from ...tools.iperf3 import Transfer, has_threads, parse_report
from ...verdict.reading import Findings, Reading, Unknown
from ..base import Context, Footprint
from ..method import Limits, TimedMethod
from ..network.between import BetweenHosts, PeerMethod
from ..network.ports import of_interface
from ..rates import BURST_DURATION, rate_metrics
lazy from ...verdict.series import Series, across_hosts, added, burst_duration, rate_readings

MOST_PROCESSES = 32
MOST_LOG_ROWS = 25_000  # of one process; a report holds both ends' rows
LONGEST_STEP, LONGEST_TEST = 60, 86_400  # iperf3's own limits
CPU_BOUND = 0.85
ONE_THREAD = 10e9 / 8  # a rate that any iperf3 server reaches
PLANNED_RATE = 100e9 / 8


class ThroughputMethod(TimedMethod, PeerMethod):
    direction: Annotated[Literal["send", "receive"], AnyCase] = "send"
    """As the host sees it. For both, write `each: {direction: [send, receive]}`."""
    streams: Annotated[Count, Field(le=128)] = 8
    """TCP connections. Providers often cap a single flow, which `1` shows."""

    @property
    def processes(self) -> int:
        return min(self.streams, MOST_PROCESSES)

    @property
    def step(self) -> float:
        return round(min(max(self.log_step, self.duration * (self.streams + 1) / MOST_LOG_ROWS), LONGEST_STEP), 3)


class NetworkThroughput(BetweenHosts[ThroughputMethod]):
    """iperf3 moves data over TCP between the host and its peer, and the payload is counted at the receiver. Headers
    are not counted: at an MTU of 1,500, a full port carries about 94% of its rate. No host is in two tests at once.
    Paired hosts that trail the others are tested again with other hosts, and the second test counts only if it is
    shown that the first partner was at fault."""

    name = "network.throughput"
    kind = "iperf3"
    method = ThroughputMethod
    where_to_read = "end.sum_received.bits_per_second in each client's report; add those of clients that ran together."
    metrics = (
        *rate_metrics("bandwidth", BANDWIDTH, "Payload received"),
        BURST_DURATION,
        Metric("retransmits", COUNT, "TCP segments sent again, warm-up included.", "lower", adds_up=True),
    )
    tried_on = "real iperf3 3.12, on loopback and on virtual links shaped by the kernel; no physical port"

    def complete(self, method: ThroughputMethod, limits: Limits) -> ThroughputMethod:
        method = method.check_windows(limits)
        if method.duration > LONGEST_TEST:
            raise BadKey("duration", "iperf3 runs for 24 h at most")
        if method.step > method.window:
            needed = show(math.ceil(method.step), TIME, trim=True)
            raise BadKey("window", f"so long a test of so many streams needs a `window` of {needed} or more")
        burst = limits.get("burst_duration")
        if isinstance(burst, Range) and not burst.relative and burst.low >= method.duration:
            raise BadKey("duration", "`duration` must be longer than the burst that it is to show")
        return method

    def footprint(self, method: ThroughputMethod, context: Context) -> Footprint:
        # Links differ; 100 Gbit/s is only a figure to plan with.
        turns, sent = self.turns(method, context), PLANNED_RATE * method.duration
        return Footprint(
            turns * method.duration, 0, sent, ("network",), shared=bool(method.peer), tools=("iperf3",), flat_out="sent"
        )

    def arguments(self, method: ThroughputMethod) -> dict[str, Any]:
        return method.model_dump() | {"step": method.step, "processes": method.processes}

    def longest(self, method: ThroughputMethod) -> float:
        return method.duration

    def merit(self, findings: Findings) -> float:
        bandwidth = findings["bandwidth"]
        return bandwidth.value if isinstance(bandwidth, Reading) else 0.0

    def read_test(self, method: ThroughputMethod, test: Round) -> Findings:
        parsed, facts = _Test.of(method, test), test.facts["route"]["interface"]
        findings = _findings(method, parsed.series, [parsed])
        for name, reading in findings.items():
            if facts and name.endswith("bandwidth") and isinstance(reading, Reading):
                findings[name] = reading.noting(of_interface(facts).share_taken(reading.value))
        return findings

    def read_total(self, method: ThroughputMethod, evidence: Mapping[str, Round]) -> Findings:
        tests = [_Test.of(method, each) for each in evidence.values()]
        total = across_hosts([test.series for test in tests], [test.start for test in tests], method)
        return self.with_biases(_findings(method, total, tests), evidence.values())


@dataclass(frozen=True)
class _Test:
    """All the processes of one valid test, and what may have biased it."""

    series: Series
    start: float  # seconds after the instant that all hosts share
    retransmits: int | None
    cpu_bound: Reason | None
    coarse: Reason | None

    @classmethod
    def of(cls, method: ThroughputMethod, test: Round) -> _Test:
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


def _findings(method: ThroughputMethod, series: Series, tests: list[_Test]) -> Findings:
    rates = rate_readings(series, method, "bandwidth") | {"burst_duration": burst_duration(series, method)}
    for test in tests:
        for name, reading in rates.items():
            if why := test.cpu_bound:
                # A weaker load spends credit more slowly, so it stretches a burst.
                reading = reading.may_be_lower(why) if name == "burst_duration" else reading.may_be_higher(why)
            rates[name] = reading.may_be_lower(test.coarse).may_be_higher(None) if test.coarse else reading
    counts = [test.retransmits for test in tests]
    absent = Unknown(Reason("iperf3_no_retransmits", t"the sender's iperf3 does not count retransmits"))
    return {**rates, "retransmits": absent if None in counts else Reading.exact(sum(filter(None, counts)))}


MEASURE = NetworkThroughput()
