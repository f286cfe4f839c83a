import math
from dataclasses import replace
from typing import Annotated

from pydantic import Field

from ...errors import BadKey, Unmeasurable
from ...evidence.round import Round
from ...language.fields import Count, Duration
from ...language.metrics import Metric
from ...language.units import COUNT, SHARE, TIME
from ...reasons import Reason
from ...tools.ping import parse_times
from ...verdict.intervals import percentile_of, share_of
from ...verdict.reading import Findings, Reading, Unknown
from ..base import Context, Footprint
from ..method import Limits
from ..network.between import BetweenHosts, PeerMethod, server_was_lost

PERCENTILES = {f"rtt_p{rank:g}": rank / 100 for rank in (50, 90, 95, 99, 99.9)}
OWN_TIME = 20e-6  # what the two calls that send a probe and its echo may add
SLOWEST_PING = 0.2
LONGEST_TEST = 86_400


class LatencyMethod(PeerMethod):
    probes: Annotated[Count, Field(ge=10, le=100_000)] = 1000
    """How many round trips are timed. A 99th percentile takes 368, and a loss of 0.1% takes 1,000."""
    interval: Annotated[Duration, Field(ge=0.001)] = 0.01
    """The time between probes."""


class NetworkLatency(BetweenHosts[LatencyMethod]):
    """Small probes are sent at a fixed interval, and each round trip is timed: UDP to an echo on a peer that is logged
    in to, less the echo's own time; TCP handshakes to the port of any other peer, or ping if it has none. A probe
    unanswered after a second is lost, and counts as infinitely slow. Hops are the least TTL that reaches the peer."""

    name = "network.latency"
    kind = "round_trips"
    margin = 1 / 3  # round trips differ more between sound pairs than rates do
    method = LatencyMethod
    metrics = (
        *(Metric(name, TIME, f"The time within which {100 * share:g}% of round trips end.", "lower")
          for name, share in PERCENTILES.items()),
        Metric("loss", SHARE, "The share of probes that got no answer.", "lower"),
        Metric("hops", COUNT, "As traceroute counts them: 1 within a subnet, and one more for each router.", "lower"),
    )  # fmt: skip
    tried_on = "real kernels, on loopback and on bridged and routed virtual links; no physical port"

    def complete(self, method: LatencyMethod, limits: Limits) -> LatencyMethod:
        if method.probes * method.interval > LONGEST_TEST:
            raise BadKey("interval", "the probes would take more than the limit of 24 h; send fewer, or faster")
        return method

    def footprint(self, method: LatencyMethod, context: Context) -> Footprint:
        seconds = self.turns(method, context) * method.probes * method.interval
        return Footprint(seconds, 0, 100 * method.probes, ("network",), shared=bool(method.peer))

    def longest(self, method: LatencyMethod) -> float:
        return 2 * method.probes * max(method.interval, 0.0 if method.peer is None else SLOWEST_PING)

    def merit(self, findings: Findings) -> float:
        median, loss = findings["rtt_p50"], findings["loss"]
        assert isinstance(median, Reading)
        assert isinstance(loss, Reading)
        return 1 / (min(median.value, 1) + loss.value + OWN_TIME)  # a lost probe weighs a second

    def read_test(self, method: LatencyMethod, test: Round) -> Findings:
        protocol, hops = test.facts["protocol"], test.facts["hops"]
        times = parse_times(test.text("ping.stdout")) if protocol == "ICMP" else test.json("times.json")
        if len(times) != method.probes:
            raise Unmeasurable("probes_unsent", t"only {len(times):,} of {method.probes:,} probes were sent")
        if times[-1] is None and server_was_lost(test):
            raise Unmeasurable("echo_ended", t"our echo on the peer ended during the test")
        ordered = sorted(math.inf if seconds is None else seconds for seconds in times)
        findings: Findings = {
            "loss": share_of(times.count(None), len(times), Reason("probes", t"probes")),
            "hops": Reading.exact(hops) if hops else Unknown(Reason("no_hops", t"no TTL up to 30 reached the peer")),
        }
        rounding = 0.005 if protocol == "ICMP" else 0  # ping prints three figures
        note = Reason("over_protocol", t"over {protocol}")
        for name, share in PERCENTILES.items():
            reading = percentile_of(ordered, share)
            low = reading.low if math.isinf(reading.low) else max(reading.low * (1 - rounding) - OWN_TIME, 0)
            findings[name] = replace(reading, low=low, high=reading.high * (1 + rounding), note=note)
        return findings


MEASURE = NetworkLatency()
