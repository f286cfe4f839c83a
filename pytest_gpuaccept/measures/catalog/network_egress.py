import contextlib
import ipaddress
from collections.abc import Mapping
from typing import Annotated, Literal
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field
lazy import numpy as np

from ...errors import BadKey
from ...evidence.round import Round
from ...language.fields import AnyCase, Count, Text
from ...language.text import plain
from ...language.units import BANDWIDTH, SIZE, show
from ...reasons import Reason, joined
from ...verdict.reading import Findings
from ..base import Collector, Context, Footprint, JobSpec, Measure, PlannedRound
from ..method import Limits, TimedMethod
from ..network.far_end import allowing_for_far_end
from ..network.way import own_port
from ..rates import NOISE_ALLOWED_FOR, covering, rate_metrics
from ..roles import Role
lazy from ...verdict.series import Series, across_hosts, rate_readings

NOTICEABLE = 0.02  # of the test's time
MOSTLY_WAITING = 0.25
CPU_BOUND = 0.8
CONTROL_SECONDS = (3, 15)


def _check_url(text: str) -> str:
    url = plain(text)
    parts = urlsplit(url)
    if parts.username or parts.password:
        raise ValueError("a contract holds no secrets; name a URL that needs no password")
    if not (parts.scheme in ("http", "https") and parts.hostname and parts.port != 0):
        raise ValueError("this is not a full URL; write it like https://files.example.com/10GB.bin")
    if not (url.isascii() and url.isprintable()) or " " in url:
        raise ValueError("write the URL in ASCII, with %20 for a space")
    return url


class EgressMethod(TimedMethod):
    url: Annotated[Text, AfterValidator(_check_url), Role.ENDPOINT]
    """A large file to download, or a sink that takes POST requests. Redirects and proxies are not followed."""
    direction: Annotated[Literal["send", "receive"], AnyCase] = "receive"
    """`receive` downloads, and `send` posts random data."""
    streams: Annotated[Count, Field(le=64)] = 4
    """HTTP connections."""
    control_url: Annotated[Text, AfterValidator(_check_url), Role.ENDPOINT] | None = None
    """The like of `url` on an independent server. Without it, a miss may be the server's and is inconclusive."""

    @property
    def control_seconds(self) -> float:
        least, most = CONTROL_SECONDS
        return min(max(self.duration / 4, least), most) if self.control_url else 0


class NetworkEgress(Measure[EgressMethod]):
    """The host downloads from the URL, or posts random data to it, and its kernel counts the bytes that reach the
    receiver. Hosts take turns unless the scope is total. The contract's traffic cap is shared evenly among all such
    tests, and a test is slowed so that its share lasts for its duration; a slowed test can pass, but cannot fail.
    Afterwards the URL and the control URL are loaded together, for a quarter of the duration and 3 to 15 s. A miss
    counts only if the second server's traffic displaces the first's, which shows that the link is the limit."""

    name = "network.egress"
    method = EgressMethod
    metrics = rate_metrics("bandwidth", BANDWIDTH, "Bytes that reach the receiver")
    tried_on = "real HTTP and HTTPS servers, on loopback and on virtual links shaped by the kernel; not the internet"
    location_keys = frozenset({"url", "control_url"})
    unattended = False  # a soak would spend the allowance again in every round
    metered = True
    revisions = (
        Reason("revised_egress_control", t"a miss counts only if `control_url` shows the link to be full"),
        NOISE_ALLOWED_FOR,
    )

    def complete(self, method: EgressMethod, limits: Limits) -> EgressMethod:
        if method.control_url and urlsplit(method.control_url).hostname == urlsplit(method.url).hostname:
            raise BadKey("control_url", "this is the server of `url`; name another, in another network")
        return method.check_windows(limits)

    def footprint(self, method: EgressMethod, context: Context) -> Footprint:
        return Footprint(
            method.duration + method.control_seconds, sent=context.allowance, loads=("network",), shared=True
        )

    def collect(self, collector: Collector) -> None:
        def all_rounds(host: str) -> None:
            for planned in collector.rounds:
                _spend(collector, host, planned)

        for hosts in [collector.hosts] if collector.total else [[host] for host in collector.hosts]:
            collector.at_once(all_rounds, hosts)

    def read_round(self, method: EgressMethod, evidence: Round) -> Findings:
        return _findings(method, _series(evidence), [evidence])

    def read_total(self, method: EgressMethod, evidence: Mapping[str, Round]) -> Findings:
        tests = list(evidence.values())
        total = across_hosts([_series(test) for test in tests], [test.facts["start"] for test in tests], method)
        return _findings(method, total, tests)


def _spend(collector: Collector, host: str, planned: PlannedRound) -> None:
    """An allowance is granted once. A resumed run may rejoin the job that has it, but a new job gets none."""
    method, grant = planned.method, f"{planned.name}.grant"
    collector.address(host)  # a host that cannot be reached keeps its share
    allowance = 0 if collector.stored(host, grant) else collector.context.allowance
    collector.store(host, grant, {"allowance": allowance})
    args = method.model_dump() | {
        "allowance": allowance,
        "step": method.log_step,
        "control_seconds": method.control_seconds,
    }
    collector.run(host, JobSpec("egress", args, method.duration + 900), planned.name, setup=method.setup)


def _series(test: Round) -> Series:
    totals, times = np.array([(0, 0), *test.json("received.json")], dtype=float).T
    return Series(times, totals, grain=(1 << 16) * test.record["args"]["streams"])


def _findings(method: EgressMethod, series: Series, tests: list[Round]) -> Findings:
    rates = rate_readings(series, method, "bandwidth")
    traffic = show(sum(test.facts["traffic"] for test in tests), SIZE)
    server = urlsplit(method.url).hostname
    if method.direction == "send":
        note = Reason("egress_sent", t"sent to {server}; {traffic} of traffic")
    else:
        note = Reason("egress_received", t"received from {server}; {traffic} of traffic")
    covered = joined(note, *map(own_port, tests), covering(series.seconds, float(series.totals[-1])))
    if not any(_why_held_back(method, test) for test in tests):
        rates = {name: allowing_for_far_end(reading, tests) for name, reading in rates.items()}
    for test in tests:
        held, private = _why_held_back(method, test), _why_not_public(method, test)
        for name, reading in rates.items():
            reading = reading.may_be_higher(held) if held else reading
            rates[name] = (reading.may_be_lower(private) if private else reading).noting(covered)
    return dict(rates)


def _why_held_back(method: EgressMethod, test: Round) -> Reason | None:
    facts = test.facts
    if facts["held"] > NOTICEABLE * method.duration or facts["small_buffers"]:
        share = show(test.record["args"]["allowance"], SIZE)
        return Reason(
            "traffic_cap_held",
            t"its share of `traffic_cap` ({share}) held the test back; raise that, or shorten `duration`",
        )
    if facts["cpu"] > CPU_BOUND * method.duration:
        return Reason("egress_cpu", t"the client itself ran out of CPU")
    if facts["idle"] > MOSTLY_WAITING * method.duration and facts["requests"] > 3 * method.streams:
        return Reason(
            "egress_waiting",
            t"much of the time went to waiting between requests; name a larger file, or a nearer server",
        )
    return None


def _why_not_public(method: EgressMethod, test: Round) -> Reason | None:
    route, name = test.facts["route"], urlsplit(method.url).hostname or ""
    if route["local"]:
        return Reason("egress_local", t"{name} is this host itself, so the traffic never met the network")
    with contextlib.suppress(ValueError):
        ipaddress.ip_address(name)
        return None  # the parties agreed on this very address
    if ipaddress.ip_address(route["address"]).is_global:
        return None
    return Reason(
        "egress_private", t"{name} is the private address {route['address']} here, so this is not public bandwidth"
    )


MEASURE = NetworkEgress()
