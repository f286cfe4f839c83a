import contextlib
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, Field

from ...errors import BadKey, Unmeasurable
from ...evidence.record import reason_in
from ...evidence.round import Round
from ...language.fields import AnyCase, Count, Duration, Size, Text
from ...language.metrics import Metric
from ...language.text import quoted
from ...language.units import BANDWIDTH, SIZE, TIME, show
from ...reasons import Reason
from ...tools.perftest import parse_bandwidths, parse_latencies
from ...verdict.reading import Findings, Reading, Unknown
from ..base import Context, Footprint
from ..lateness import allowing_for_lateness
from ..method import Limits
from ..network.batches import BATCHES, mean_of_printed
from ..network.between import BetweenHosts, PeerMethod, each_reading
from ..network.ports import Port, of_rdma
from ..rates import covering
from ..roles import Role

PRINTED_RATE, PRINTED_TIME = 0.01e9 / 8, 0.01e-6  # perftest's last digit
LATENCY_MESSAGE = 2
SECONDS_TO_CONNECT = 1
PLANNED_RATE = 400e9 / 8
TOOLS = {"bandwidth": "ib_write_bw", "latency": "ib_write_lat"}
_NOT_PINNED = re.compile(r"(Couldn't|Failed to|Unable to) (allocate|create|register) (MR|CQ|QP)", re.IGNORECASE)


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
    tests: Annotated[Literal["bandwidth", "latency", "both"], AnyCase] = "both"
    """Which of the two tests run. By default those that the clause has a limit on."""


class NetworkRdma(BetweenHosts[RdmaMethod]):
    """perftest's ib_write_bw and ib_write_lat each run five times from the host to its peer, and the means are
    judged. Only a test that the clause has a limit on is run. Hosts are paired as for network.throughput."""

    name = "network.rdma"
    kind = "perftest"
    method = RdmaMethod
    metrics = (
        Metric("bandwidth", BANDWIDTH, "Payload written to the peer, one way.", "higher", adds_up=True),
        Metric("latency", TIME, "The median time of a 2-byte write: half a round trip.", "lower"),
    )
    tried_on = "only recorded output of perftest, and the options of perftest 4.5; no RDMA hardware"
    location_keys = BetweenHosts.location_keys | {"device", "gid_index", "gpu"}
    over_ip = False
    revisions = (Reason("revised_rdma_tests", t"it runs only the tests that the clause has a limit on"),)

    def complete(self, method: RdmaMethod, limits: Limits) -> RdmaMethod:
        method = method.with_defaults(tests=next(iter(limits)) if len(limits) == 1 else "both")
        if method.tests != "both" and limits.keys() - {method.tests}:
            raise BadKey("tests", "this leaves out a test that the clause has a limit on; remove it")
        return method

    def check(self, method: RdmaMethod, context: Context) -> None:
        super().check(method, context)
        if method.peer in context.peers:
            raise BadKey("peer", f"perftest must be started at both ends; list {method.peer} under `hosts` instead")

    def footprint(self, method: RdmaMethod, context: Context) -> Footprint:
        tools = tuple(tool for metric, tool in TOOLS.items() if method.tests in (metric, "both"))
        loaded = 0 if method.tests == "latency" else method.duration
        seconds = self.turns(method, context) * (loaded + len(tools) * BATCHES * SECONDS_TO_CONNECT)
        sent = PLANNED_RATE * loaded
        return Footprint(seconds, 0, sent, ("network",), shared=bool(method.peer), tools=tools, pins_memory=True)

    def arguments(self, method: RdmaMethod) -> dict[str, Any]:
        return method.model_dump() | {"batches": BATCHES, "batch_seconds": round(method.duration / BATCHES)}

    def longest(self, method: RdmaMethod) -> float:
        return method.duration + 120

    def merit(self, findings: Findings) -> float:
        if isinstance(bandwidth := findings.get("bandwidth"), Reading):
            return bandwidth.value
        latency = findings.get("latency")
        return 1 / latency.value if bandwidth is None and isinstance(latency, Reading) else 0.0

    def read_test(self, method: RdmaMethod, test: Round) -> Findings:
        on_device, findings = Reason("on_device", t"on {test.facts['device']}"), Findings()
        for metric, read in (("bandwidth", _bandwidth), ("latency", _latency)):
            try:
                if method.tests in (metric, "both"):
                    findings[metric] = read(method, test).noting(on_device)
            except Unmeasurable as error:
                findings[metric] = Unknown(error.why)
        return _allowing_for_distance(findings, [test])

    def read_total(self, method: RdmaMethod, evidence: Mapping[str, Round]) -> Findings:
        totals = [sum(batch) for batch in zip(*(_bandwidths(method, each) for each in evidence.values()), strict=True)]
        total = mean_of_printed(totals, PRINTED_RATE * len(evidence))
        total = allowing_for_lateness(total, evidence.values(), method.duration / BATCHES)
        findings: Findings = {"bandwidth": _allowing_for_gpu(method, total).noting(_covering(method, total))}
        return self.with_biases(_allowing_for_distance(findings, evidence.values()), evidence.values())


def _bandwidth(method: RdmaMethod, test: Round) -> Reading:
    rate = mean_of_printed(_bandwidths(method, test), PRINTED_RATE)
    return _allowing_for_gpu(method, rate).noting(_share_of_port(test, rate.value)).noting(_covering(method, rate))


def _latency(method: RdmaMethod, test: Round) -> Reading:
    if "latency-0" not in test.steps and "latency" not in test.facts.get("failures", {}):
        raise Unmeasurable("no_ib_write_lat", t"an end lacks ib_write_lat")
    return mean_of_printed(_figures(test, "latency", parse_latencies, LATENCY_MESSAGE), PRINTED_TIME)


def _covering(method: RdmaMethod, rate: Reading) -> Reason:
    seconds = BATCHES * round(method.duration / BATCHES)
    return covering(seconds, rate.value * seconds)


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
    if failure := test.facts.get("failures", {}).get(metric):
        raise Unmeasurable.because(reason_in(failure))
    figures = []
    for batch in range(BATCHES):
        rows = [figure for bytes_, figure in parse(_output(test, f"{metric}-{batch}")) if bytes_ == size]
        # perftest prints zeros when nothing was completed, as where a fabric drops RoCE.
        if not rows or not rows[-1]:
            raise Unmeasurable("perftest_no_figure", t"perftest gave no {metric} for messages of {size:,} bytes")
        figures.append(rows[-1])
    return figures


def _output(test: Round, step: str) -> str:
    """If only the server could not pin its memory, the client says no more than that it hung up."""
    try:
        return test.output(step)
    except Unmeasurable:
        ends = [(Reason("here", t"here"), test)]
        with contextlib.suppress(Unmeasurable):
            peer = test.record["args"]["peer"]
            ends.append((Reason("on_peer", t"on {peer}"), test.beside("server")))
        for where, end in ends:
            if end.facts.get("memlock") is not None and (found := _NOT_PINNED.search(end.text(f"{step}.stderr"))):
                said, limit = found[0], show(end.facts["memlock"], SIZE, trim=True)
                raise Unmeasurable(
                    "perftest_memlock",
                    t'perftest says "{said}" {where}, where `ulimit -l` allows only {limit} of locked memory; set '
                    t"memlock to unlimited in /etc/security/limits.conf, or give Docker `--ulimit memlock=-1`",
                ) from None
        raise


def _share_of_port(test: Round, rate: float) -> Reason | None:
    for port in map(of_rdma, test.facts["rdma"]):
        if test.facts["device"] in (f"{port.device}:{port.number}", port.number == 1 and port.device):
            return Port((port.device,), port.link_layer, True, port.rate, None).share_taken(rate)
    return None


MEASURE = NetworkRdma()
