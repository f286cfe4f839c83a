"""What a measure declares, and what it is given."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar, Literal, Protocol

from ..evidence.round import Round
from ..language.limits import Limit
from ..language.metrics import Metric
from ..reasons import Reason
from ..verdict.intervals import over_repeats
from ..verdict.reading import Findings
from .method import Limits, Method

Resource = Literal["disk", "network", "gpu", "cpu"]


@dataclass(frozen=True)
class JobSpec:
    """One round's work for the agent: `agent/jobs/<kind>.py` with these `args`, which go into the evidence."""

    kind: str
    args: dict[str, Any]
    limit: float  # seconds after which the host gives it up; generous
    inputs: Mapping[str, bytes] = field(default_factory=dict)  # held in the job's memory and never stored
    counts_if_stopped: bool = False  # what it has done so far is evidence; otherwise a resumed run starts it again

    def inputs_for(self, arm: str) -> dict[str, bytes]:
        """Under the names by which the agent's `job.input` finds them."""
        return {f"{arm}/{name}": data for name, data in self.inputs.items()}

    def plan(self, name: str, arm: str, setup: str | None, loads: Sequence[Resource]) -> dict[str, Any]:
        """As the agent's `run_round` takes it."""
        return {"name": name, "arm": arm, "kind": self.kind, "args": self.args, "setup": setup, "loads": loads}


@dataclass(frozen=True)
class Footprint:
    """What one round on one host is expected to take and to do. Cheap to work out."""

    seconds: float = 0.0
    written: float = 0.0  # bytes
    sent: float = 0.0  # bytes, over the network
    loads: tuple[Resource, ...] = ()
    path: str | None = None  # hosts that share the storage behind it take turns
    shared: bool = False  # all hosts load one thing, so all take turns
    tools: tuple[str, ...] = ()  # programs that it needs; "a|b" where either will do
    disruption: Reason | None = None  # what it does that needs --contract-disrupt, as in "it fills the volume"
    space: float | None = None  # bytes that must be free, where that is not `written`
    pins_memory: bool = False  # as RDMA does, which `ulimit -l` bounds
    sizes_itself: bool = False  # by the free space
    flat_out: Literal["", "written", "sent"] = ""  # which of these grows with the host's rate, for all of `duration`


@dataclass(frozen=True)
class Requirement:
    metric: Metric
    limit: Limit


@dataclass(frozen=True, eq=False)
class Terms:
    """One clause, at one value of its `each`."""

    clause_id: str
    measure: Measure[Any]
    method: Method
    requirements: tuple[Requirement, ...]
    force: str = "guaranteed"
    baseline: Method | None = None
    variant: dict[str, str] = field(default_factory=dict)

    @property
    def rounds(self) -> list[PlannedRound]:
        """The arms alternate, so that a drift of the host falls on both."""
        arms = [("baseline", self.baseline)] if self.baseline else []
        return [
            PlannedRound(f"{arm}-{number + 1}", arm, method)
            for number in range(self.method.repeats)
            for arm, method in (*arms, ("main", self.method))
        ]


@dataclass(frozen=True)
class PlannedRound:
    name: str
    arm: str
    method: Any


@dataclass(frozen=True)
class Context:
    """What lies outside one method."""

    folder: Path  # the contract's; files that the controller reads are relative to it
    terms: Callable[[str], list[Terms]]  # of another clause, by id
    hosts: Sequence[str] = ()  # this clause's
    known_hosts: Sequence[str] = ()  # all in the hosts file
    peers: Sequence[str] = ()
    events: Sequence[str] = ()
    host: str = ""  # the one being measured or read
    findings: Callable[[str], Findings] | None = None  # in `read`: those of a clause in `sources`, for this host
    hosts_of: Mapping[str, Sequence[str]] = field(default_factory=dict)  # by clause id
    allowance: float = 0.0  # the bytes of public traffic that one round of a `metered` measure may cause on one host


class Collector(Protocol):
    """What a measure's own `collect` works with. Every call is safe to repeat in a resumed run."""

    @property
    def hosts(self) -> list[str]:
        """Those still to be measured."""

    @property
    def rounds(self) -> list[PlannedRound]: ...

    @property
    def total(self) -> bool:
        """Whether the scope is `total`."""

    @property
    def context(self) -> Context: ...

    def on_each_host(self) -> None:
        """The usual way: all rounds as one detached job on every host, with turns taken where they compete."""

    def at_once(self, work: Callable[[str], None], hosts: Iterable[str]) -> None:
        """A thread for each host. An `Unmeasurable` from `work` becomes that host's error."""

    def run(
        self,
        host: str,
        job: JobSpec,
        name: str,
        filed_under: str | None = None,
        setup: str | None = None,
        answer: Callable[[Any], Any] | None = None,
    ) -> Round:
        """Run one round on `host` and store it as `name`. `answer` replies to the job's `ask`."""

    def stored(self, host: str, name: str) -> Round | None: ...

    def store(self, host: str, name: str, facts: dict[str, Any], files: Mapping[str, bytes] | None = None) -> None:
        """Store a round that the controller itself witnessed."""

    def queues(self, footprints: Sequence[Footprint]) -> list[list[str]]:
        """The hosts, with those that would compete under these loads in one list."""

    def address(self, name: str) -> tuple[str, int | None]:
        """The data-network address of a host, or the address and port of a peer."""

    def states_address(self, name: str) -> bool:
        """Whether the hosts file gives that address, rather than leaving it to be the one that SSH uses."""

    def clock_offset(self, host: str) -> float:
        """The host's clock less the controller's."""

    def watched_for(self, host: str) -> float:
        """For how many seconds the controller would have seen the host if it was up."""

    def last_absent(self, host: str) -> float:
        """When a login last showed the host to be away, on the controller's clock; 0 if none has."""

    def ask(self, host: str, module: str) -> Any:
        """The answer of an agent module's `ask`, which changes nothing on the host."""


class Measure[M: Method]:
    """A subclass's docstring is the wording of its method, in the annex and the reference."""

    name: ClassVar[str]
    method: type[M]
    metrics: ClassVar[tuple[Metric, ...]]
    tried_on: ClassVar[str]  # what real thing it has met, or that it has met only recorded output
    where_to_read: ClassVar[str] = ""  # in its tool's output, for someone who repeats it by hand
    location_keys: ClassVar[frozenset[str]] = frozenset()  # keys that say where: a baseline may differ in them
    capped_by: ClassVar[Mapping[str, str]] = {}  # by metric, the control group that must be visible to prove it
    on_hosts: ClassVar[bool] = True  # otherwise it has one case, under the name `contract`
    unattended: ClassVar[bool] = True  # its job needs no controller, so a soak can repeat it
    metered: ClassVar[bool] = False  # its traffic counts against the contract's `traffic_cap`
    revisions: ClassVar[tuple[Reason, ...]] = ()  # oldest first, each change to what a signed method of it does

    def metric(self, name: str, method: M | None, written: str | list[str]) -> Metric | None:
        return next((metric for metric in self.metrics if metric.name == name), None)

    def complete(self, method: M, limits: Limits) -> M:
        """Fill in defaults that depend on other keys or on the limits. Raises `BadKey`."""
        return method

    def check(self, method: M, context: Context) -> None:
        """Before any login, raise `BadKey` for a file, peer or event that does not exist."""

    def sources(self, method: M) -> dict[str, str]:
        """Earlier clauses whose findings `read` needs, each with the key that names it."""
        return {}

    def repeated(self, method: M) -> list[str]:
        """Clauses that its job runs again on the host."""
        return []

    def footprint(self, method: M, context: Context) -> Footprint:
        return Footprint()

    def job(self, method: M, context: Context) -> JobSpec:
        raise NotImplementedError

    def partners(self, method: M, context: Context) -> Sequence[str]:
        """The hosts whose jobs a host's job may wait for. Their turns are taken together; a total's always are."""
        return ()

    def collect(self, collector: Collector) -> None:
        """Leave evidence for each of `collector.rounds`, for each of `collector.hosts`."""
        collector.on_each_host()

    def read_round(self, method: M, evidence: Round) -> Findings:
        """Pure. Raises `Unmeasurable` where the evidence is invalid."""
        raise NotImplementedError

    def read(self, method: M, rounds: Sequence[Round], context: Context) -> Findings:
        """One arm's rounds on one host. Each of them ran to its end."""
        return over_repeats([self.read_round(method, evidence) for evidence in rounds])

    def read_total(self, method: M, evidence: Mapping[str, Round]) -> Findings:
        """One round of all hosts, for the metrics that add up."""
        raise NotImplementedError

    def unlike(self, main: Findings, baseline: Findings) -> Reason | None:
        """Why the baseline arm carried another load, although its keys are the same; None if it did not."""
        return None

    def as_baseline(self, findings: Findings) -> Findings:
        """With an end opened where a fault of the baseline would flatter the measured arm."""
        return findings

    def identity(self, evidence: Round) -> dict[str, str]:
        """What would show a swap later: serial numbers, drivers, mounts, server versions."""
        mount = evidence.facts.get("mount")
        return {f"mount {mount['path']}": f"{mount['source']} ({mount['type']})"} if mount else {}


@dataclass(frozen=True)
class Arrival:
    """How a host came back from an event. Times are seconds after we began to trigger it."""

    back: bool
    last_absent: float  # the last probe that showed it was not back
    first_seen: float  # the first that found it, or the last one made
    triggered: float  # since 1970, on the host's new clock
    timed: bool  # a manual event is not
    handed_over: float = 0.0  # by when the provider surely had the order: the trigger had ended, or the host was gone
    hindered: bool = False  # since `last_absent`, a probe failed in a way that may be ours


class EventMeasure[M: Method](Measure[M]):
    """Works on either side of a lifecycle event, which it may share with other clauses. It has no `collect`."""

    unattended = False

    def event(self, method: M) -> tuple[str, float]:
        """Its name, and how long the host is waited for."""
        raise NotImplementedError

    def before_event(self, collector: Collector, host: str, triggered: bool) -> None:
        """If an earlier session has `triggered` the event, only what was prepared then can count."""
        raise NotImplementedError

    def after_event(self, collector: Collector, host: str, arrival: Arrival) -> None:
        """Leave evidence for each of `collector.rounds`."""
        raise NotImplementedError

    def abandon(self, collector: Collector, host: str) -> None:
        """Remove what `before_event` left, as the event did not take place."""
        raise NotImplementedError
