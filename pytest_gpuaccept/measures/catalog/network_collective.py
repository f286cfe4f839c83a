import re
from collections.abc import Mapping
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field

from ...errors import Unmeasurable
from ...evidence.round import Round
from ...language.fields import AnyCase, Count, Duration, Size, Texts
from ...language.metrics import Metric
from ...language.text import as_key, counted, quoted
from ...language.units import BANDWIDTH, SIZE, show
from ...reasons import Reason
from ...tools.nccl_tests import parse_table
from ...verdict.reading import Findings
from ..base import Collector, Context, Footprint, JobSpec, Measure, PlannedRound
from ..busy import allowing_for_others
from ..method import Method
from ..network.batches import BATCHES, mean_of_printed
from ..rates import covering
from ..roles import Role

PRINTED_RATE = 0.01e9
ALIGNMENT = 16  # bytes; each rank's part of a message is rounded down to this
SECONDS_A_RUN = 15
_OPERATIONS = {"allreduce": "all_reduce", "allgather": "all_gather", "all_to_all": "alltoall"}


def _check_variables(settings: list[str]) -> list[str]:
    for setting in settings:
        if not re.fullmatch(r"[A-Za-z_]\w*=[^\0]*", setting, re.ASCII):
            raise ValueError(f"{quoted(setting)} does not set a variable; write it like NCCL_IB_HCA=mlx5")
    return settings


def _operation(value: Any) -> Any:
    return _OPERATIONS.get(as_key(value), as_key(value)) if isinstance(value, str) else value


class CollectiveMethod(Method):
    operation: Annotated[
        Literal["all_reduce", "all_gather", "reduce_scatter", "alltoall"], BeforeValidator(_operation)
    ] = "all_reduce"
    """The collective; `all_reduce` runs `all_reduce_perf`."""
    message_size: Annotated[Size, Field(ge=1 << 10)] = 1 << 30
    """The one size that is judged, as the tests' `size` column counts it."""
    gpus: Annotated[Count, Field(le=128)] | None = None
    """On each host. By default all."""
    iterations: Annotated[Count, Field(le=100_000)] = 20
    """Timed operations in each run."""
    timeout: Annotated[Duration, Field(ge=1)] = 600.0
    """How long each run may take."""
    environment: Annotated[Texts, AfterValidator(_check_variables), Role.LAUNCH] = Field(default_factory=list)
    """Variables for every rank, each written like `NCCL_IB_HCA=mlx5`."""
    launcher: Annotated[Literal["mpirun", "srun"], AnyCase] = "mpirun"
    """What starts the ranks for `scope: total`, on the clause's first host: Open MPI or Slurm."""
    launcher_options: Annotated[Texts, Role.LAUNCH] = Field(default_factory=list)
    """More words for the launcher, such as `--mpi=pmix`."""


class NetworkCollective(Measure[CollectiveMethod]):
    """nccl-tests or rccl-tests runs five times at the one message size, with its results checked, and the mean of its
    out-of-place bus bandwidth is judged. It runs among each host's own GPUs, or, with `scope: total`, as one job
    across all the clause's hosts with a rank on each GPU."""

    name = "network.collective"
    method = CollectiveMethod
    metrics = (Metric("bus_bandwidth", BANDWIDTH, "The tests' `busbw` at `message_size`.", "higher", adds_up=True),)
    tried_on = "only recorded output of nccl-tests; real Open MPI 5 has launched a stand-in for it; no GPU, no Slurm"
    location_keys = frozenset({"environment", "launcher", "launcher_options"})

    def footprint(self, method: CollectiveMethod, context: Context) -> Footprint:
        return Footprint(BATCHES * SECONDS_A_RUN, loads=("gpu", "network"), tools=(f"{method.operation}_perf",))

    def job(self, method: CollectiveMethod, context: Context) -> JobSpec:
        return _job(method, role="leader", members=[])

    def collect(self, collector: Collector) -> None:
        if not collector.total:
            return collector.on_each_host()
        for planned in collector.rounds:
            _across_hosts(collector, planned)
        return None

    def read_round(self, method: CollectiveMethod, evidence: Round) -> Findings:
        return _read(method, evidence, 1)

    def read_total(self, method: CollectiveMethod, evidence: Mapping[str, Round]) -> Findings:
        leader = next((each for each in evidence.values() if "run-0" in each.steps), None)
        if leader is None:
            raise Unmeasurable("collective_not_launched", t"the collective was not launched")
        members = (each.beside("member") for each in evidence.values())
        return allowing_for_others(_read(method, leader, len(evidence)), self.metrics, members)


def _job(method: CollectiveMethod, **args: Any) -> JobSpec:
    return JobSpec("collective", method.model_dump() | {"batches": BATCHES, **args}, BATCHES * method.timeout + 120)


def _across_hosts(collector: Collector, planned: PlannedRound) -> None:
    """Each host first shows that it has the program and the GPUs, since a launcher's own errors say little."""
    hosts, method = list(collector.context.hosts), planned.method
    ready: dict[str, Round] = {}

    def prepare(host: str) -> None:
        job = _job(method, role="member")
        ready[host] = collector.run(host, job, f"{planned.name}.member", setup=method.setup).valid()

    def launch(leader: str) -> None:
        if len(counts := {each.facts["gpus"] for each in ready.values()}) > 1:
            fewest, most = min(counts), max(counts)
            raise Unmeasurable("collective_uneven", t"the hosts have from {fewest} to {most} GPUs; state `gpus`")
        names = {host: ready[host].record["host"]["hostname"] for host in hosts}
        members = [{"address": collector.address(host)[0], "hostname": name} for host, name in names.items()]
        collector.run(leader, _job(method, role="leader", members=members), planned.name, answer=lambda _: None)
        for host in hosts[1:]:
            collector.store(host, planned.name, {"launched_from": leader})

    collector.at_once(prepare, hosts)
    if len(ready) == len(hosts):
        collector.at_once(launch, hosts[:1])


def _read(method: CollectiveMethod, evidence: Round, hosts: int) -> Findings:
    ranks = evidence.facts["gpus"] * hosts
    figures = [_bus_bandwidth(method, evidence.output(f"run-{batch}"), ranks, hosts) for batch in range(BATCHES)]
    layout, size = _layout(ranks, hosts), show(method.message_size, SIZE, trim=True)
    note = Reason("collective_size", t"{layout}, at {size}")
    seconds = sum(evidence.steps[f"run-{batch}"]["seconds"] for batch in range(BATCHES))
    covered = covering(seconds, BATCHES * method.iterations * method.message_size)
    reading = mean_of_printed(figures, PRINTED_RATE).noting(note).noting(covered)
    if hosts > 1 and evidence.facts["rdma"] and "Using network Socket" in evidence.text("run-0.stderr"):
        why = Reason("nccl_over_tcp", t"NCCL fell back to TCP although the host has RDMA ports; check its set-up")
        reading = reading.may_be_higher(why)
    return {"bus_bandwidth": reading}


def _layout(gpus: int, hosts: int) -> Reason:
    return Reason("collective_layout", t"{counted(gpus, 'GPU')} on {counted(hosts, 'host')}")


def _bus_bandwidth(method: CollectiveMethod, output: str, ranks: int, hosts: int) -> float:
    table, size = parse_table(output), method.message_size
    if (len(table.hosts), len(set(table.hosts))) != (ranks, hosts):
        found = _layout(len(table.hosts), len(set(table.hosts)))
        raise Unmeasurable("collective_other_layout", t"the collective ran with {found}, not {ranks} on {hosts}")
    row = next((row for row in reversed(table.rows) if max(size - ALIGNMENT * ranks, 0) < row.size <= size), None)
    if row is None:
        raise Unmeasurable(
            "collective_no_size", t"the collective did not run at {show(size, SIZE)}; the GPUs may lack the free memory"
        )
    if not row.checked:
        raise Unmeasurable("collective_unchecked", t"the collective's results were not checked")
    return row.bus_bandwidth


MEASURE = NetworkCollective()
