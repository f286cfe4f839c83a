from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Annotated, Any

from pydantic import AfterValidator, Field

from ...errors import BadKey, Unmeasurable
from ...evidence.round import Round
from ...language.fields import Count, Duration, Size, Text
from ...language.metrics import Metric
from ...language.text import quoted
from ...language.units import BANDWIDTH, TIME
from ...reasons import Reason
from ...tools.perftest import parse_bandwidths, parse_latencies
from ...verdict.reading import Findings, Reading, Unknown
from ..base import Context, Footprint
from ..lateness import allowing_for_lateness
from ..network.batches import BATCHES, mean_of_printed
from ..network.between import BetweenHosts, PeerMethod, each_reading
from ..network.ports import Port, of_rdma
from ..roles import Role

PRINTED_RATE, PRINTED_TIME = 0.01e9 / 8, 0.01e-6  # perftest's last digit
LATENCY_MESSAGE = 2
SECONDS_TO_CONNECT = 1
PLANNED_RATE = 400e9 / 8


def _check_device(device: str) -> str:
    name, colon, number = device.partition(":")
    if not name.replace("-", "_").isidentifier() or (colon and not number.isdecimal()):
        raise ValueError(f"{quoted(device)} is not an RDMA device; write it like mlx5_0, or mlx5_0:2 for its port 2")
    return device


Index = Annotated[int, Field(ge=0, le=255)]


class RdmaMethod(PeerMethod):
    device: Annotated[Text, AfterValidator(_check_device), Role.PLAIN] | None = None
    """The RDMA device at both ends, such as `mlx5_0`. By default the fastest active one; use `each` for all rails."""
    message_size: Annotated[Size, Field(le=1 << 28)] = 1 << 20
    """Of each write in the bandwidth test."""
    queue_pairs: Annotated[Count, Field(le=256)] = 4
    """Connections in the bandwidth test."""
    duration: Annotated[Duration, Field(ge=10, le=86_400)] = 20.0
    """How long the bandwidth test runs, in five equal parts."""
    gid_index: Index | None = None
    """The address to use on RoCE, as `show_gids` lists it. By default perftest chooses."""
    gpu: Index | None = None
    """For `bandwidth`, use the memory of this GPU at each end (GPUDirect RDMA). By default, host memory."""


class NetworkRdma(BetweenHosts[RdmaMethod]):
    """perftest's ib_write_bw and ib_write_lat each run five times from the host to its peer, and the means are
    judged. Hosts are paired as for network.throughput."""

    name = "network.rdma"
    kind = "perftest"
    method = RdmaMethod
    metrics = (
        Metric("bandwidth", BANDWIDTH, "Payload written to the peer, one way.", "higher", adds_up=True),
        Metric("latency", TIME, "The median time of a 2-byte write: half a round trip.", "lower"),
    )
    tried_on = "only recorded output of perftest, and the options of perftest 4.5; no RDMA hardware"
    location_keys = BetweenHosts.location_keys | {"device", "gid_index", "gpu"}

    def check(self, method: RdmaMethod, context: Context) -> None:
        super().check(method, context)
        if method.peer in context.peers:
            raise BadKey("peer", f"perftest must be started at both ends; list {method.peer} under `hosts` instead")

    def footprint(self, method: RdmaMethod, context: Context) -> Footprint:
        seconds = self.turns(method, context) * (method.duration + 2 * BATCHES * SECONDS_TO_CONNECT)
        sent, tools = PLANNED_RATE * method.duration, ("ib_write_bw", "ib_write_lat")
        return Footprint(seconds, 0, sent, ("network",), shared=bool(method.peer), tools=tools)

    def arguments(self, method: RdmaMethod) -> dict[str, Any]:
        return method.model_dump() | {"batches": BATCHES, "batch_seconds": round(method.duration / BATCHES)}

    def longest(self, method: RdmaMethod) -> float:
        return method.duration + 120

    def merit(self, findings: Findings) -> float:
        bandwidth = findings["bandwidth"]
        return bandwidth.value if isinstance(bandwidth, Reading) else 0.0

    def read_test(self, method: RdmaMethod, test: Round) -> Findings:
        on_device, findings = Reason("on_device", t"on {test.facts['device']}"), Findings()
        try:
            bandwidth = mean_of_printed(_bandwidths(method, test), PRINTED_RATE).noting(on_device)
            findings["bandwidth"] = _allowing_for_gpu(method, bandwidth).noting(_share_of_port(test, bandwidth.value))
        except Unmeasurable as error:
            findings["bandwidth"] = Unknown(error.why)
        try:
            latencies = _figures(test, "latency", parse_latencies, LATENCY_MESSAGE)
            findings["latency"] = mean_of_printed(latencies, PRINTED_TIME).noting(on_device)
        except Unmeasurable as error:
            missing = Reason("no_ib_write_lat", t"an end lacks ib_write_lat")
            findings["latency"] = Unknown(error.why if "latency-0" in test.steps else missing)
        return _allowing_for_distance(findings, [test])

    def read_total(self, method: RdmaMethod, evidence: Mapping[str, Round]) -> Findings:
        totals = [sum(batch) for batch in zip(*(_bandwidths(method, each) for each in evidence.values()), strict=True)]
        total = mean_of_printed(totals, PRINTED_RATE * len(evidence))
        total = allowing_for_lateness(total, evidence.values(), method.duration / BATCHES)
        findings: Findings = {"bandwidth": _allowing_for_gpu(method, total)}
        return self.with_biases(_allowing_for_distance(findings, evidence.values()), evidence.values())


def _allowing_for_distance(findings: Findings, tests: Iterable[Round]) -> Findings:
    if all(test.facts["near"] and test.record["args"]["server"]["near"] for test in tests):
        return findings
    why = Reason(
        "perftest_far_cpus",
        t"perftest could not be kept on the CPUs nearest to the port; allow the tenant those at both ends",
    )
    return each_reading(findings, lambda name, it: (it.may_be_lower if name == "latency" else it.may_be_higher)(why))


def _allowing_for_gpu(method: RdmaMethod, bandwidth: Reading) -> Reading:
    if method.gpu is None or method.device:
        return bandwidth
    why = Reason("port_far_from_gpu", t"the port may be far from that GPU; state the `device` that is beside it")
    return bandwidth.may_be_higher(why)


def _bandwidths(method: RdmaMethod, test: Round) -> list[float]:
    return _figures(test, "bandwidth", parse_bandwidths, method.message_size)


def _figures(test: Round, metric: str, parse: Callable[[str], Sequence[tuple[int, float]]], size: int) -> list[float]:
    figures = []
    for batch in range(BATCHES):
        rows = [figure for bytes_, figure in parse(test.output(f"{metric}-{batch}")) if bytes_ == size]
        # perftest prints zeros when nothing was completed, as where a fabric drops RoCE.
        if not rows or not rows[-1]:
            raise Unmeasurable("perftest_no_figure", t"perftest gave no {metric} for messages of {size:,} bytes")
        figures.append(rows[-1])
    return figures


def _share_of_port(test: Round, rate: float) -> Reason | None:
    for port in map(of_rdma, test.facts["rdma"]):
        if test.facts["device"] in (f"{port.device}:{port.number}", port.number == 1 and port.device):
            return Port((port.device,), port.link_layer, True, port.rate, None).share_taken(rate)
    return None


MEASURE = NetworkRdma()
