import math
from collections.abc import Mapping
from typing import Annotated, Any, Literal

from pydantic import Field

from ...errors import BadKey
from ...evidence.round import Round
from ...language.fields import AnyCase, Count
from ...language.limits import Range
from ...language.metrics import Metric
from ...language.units import BANDWIDTH, COUNT, TIME, show
from ...reasons import joined
from ...verdict.reading import Findings, Reading
from ..base import Context, Footprint
from ..method import Limits, TimedMethod
from ..network.between import BetweenHosts, PeerMethod, each_reading
from ..network.ports import of_interface
from ..network.way import through
from ..rates import BURST_DURATION, NOISE_ALLOWED_FOR, rate_metrics
lazy from ...verdict.series import across_hosts
lazy from ..network.iperf3_run import Iperf3Run, findings_of

MOST_PROCESSES = 32
MOST_LOG_ROWS = 25_000  # of one process; a report holds both ends' rows
LONGEST_STEP, LONGEST_TEST = 60, 86_400  # iperf3's own limits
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
    shown that the first partner was at fault. If the hosts file gives the peer no address and either end has a
    faster port than the one used, a miss is inconclusive."""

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
    revisions = (NOISE_ALLOWED_FOR,)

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
        parsed, facts = Iperf3Run.of(method, test), test.facts["route"]["interface"]
        findings = findings_of(method, parsed.series, [parsed])
        for name, reading in findings.items():
            if facts and name.endswith("bandwidth") and isinstance(reading, Reading):
                findings[name] = reading.noting(of_interface(facts).share_taken(reading.value))
        return findings

    def read_total(self, method: ThroughputMethod, evidence: Mapping[str, Round]) -> Findings:
        tests = [Iperf3Run.of(method, each) for each in evidence.values()]
        total = across_hosts([test.series for test in tests], [test.start for test in tests], method)
        ports = joined(*map(through, evidence.values()))
        findings = each_reading(findings_of(method, total, tests), lambda _, reading: reading.noting(ports))
        return self.with_biases(findings, evidence.values())


MEASURE = NetworkThroughput()
