"""What a run will take, step by step, from each measure's own footprint."""

from collections.abc import Iterator
from dataclasses import dataclass

from ..language.limits import Range
from ..language.text import typed_path
from ..language.units import BANDWIDTH
from ..measures.base import Terms
from ..measures.method import Method, TimedMethod
from ..measures.roles import Role
from ..run.plan import NO_HOST, Measurement, Plan
from .opening import Selection
from .traces import trace_flaws


@dataclass(frozen=True)
class Step:
    """One measurement. Bytes are for all its hosts together."""

    gate: str | None
    clauses: list[str]
    measure: str
    variant: dict[str, str]
    hosts: list[str]
    rounds: int
    seconds: float
    seconds_in_turns: float  # if its hosts turn out to share the storage
    written: float
    sent: float
    paths: list[str]
    tools: list[str]
    disruption: str  # the sentence to print; empty if it is not disruptive
    commands: list[str]  # the contract's own, which run on the hosts
    absent_traces: list[str]  # files that are not here, so that their time and bytes could not be counted
    trace_warnings: list[str]


def steps_of(plan: Plan, selection: Selection) -> list[Step]:
    return [_step(plan, measurement, all_terms) for measurement, all_terms in selection.items()]


def _step(plan: Plan, measurement: Measurement, all_terms: list[Terms]) -> Step:
    clause, terms, footprints = measurement.clause, measurement.terms, plan.footprints(measurement)
    hosts = [host for host in measurement.hosts if host != NO_HOST]
    count = max(len(hosts), 1)
    seconds = sum(each.seconds for each in footprints)
    in_turns = not clause.total and any(each.shared for each in footprints)
    may_take_turns = in_turns or (not clause.total and any(each.path and each.loads for each in footprints))
    written, sent = count * sum(each.written for each in footprints), count * sum(each.sent for each in footprints)
    # A footprint assumes an ordinary rate, and the contract may name another.
    promised = _promised_rate(all_terms) * (1 if clause.total else count) * len(footprints)
    moved = promised * terms.method.duration if isinstance(terms.method, TimedMethod) else 0.0
    if footprints[-1].flat_out == "written":
        written = max(written, moved)
    if footprints[-1].flat_out == "sent":
        sent = moved or sent
    arms = [method for each in (terms, *plan.repeated_by(terms)) for method in (each.method, each.baseline) if method]
    all_footprints = footprints + plan.repeated_footprints(terms)
    # A measure that uses no host, such as an attestation, takes no time whether its files are here or not.
    traces = [file for method in arms for file in method.marked(Role.LOCAL_FILE).values()] if hosts else []
    return Step(
        clause.keys.gate,
        list(dict.fromkeys(each.clause_id for each in all_terms)),
        terms.measure.name,
        terms.variant,
        hosts,
        len(footprints),
        seconds * (count if in_turns else 1),
        seconds * (count if may_take_turns else 1),
        written,
        sent,
        list(dict.fromkeys(each.path for each in all_footprints if each.path)),
        list(dict.fromkeys(tool for each in footprints for tool in each.tools)),
        str(plan.disruption(measurement) or ""),
        list(dict.fromkeys(command for method in arms for command in _commands(method))),
        [trace for trace in dict.fromkeys(traces) if not (plan.folder / typed_path(trace)).is_file()],
        [f"{problem}; {fix}" for _, problem, fix in trace_flaws(terms.method, plan.folder)],
    )


def _commands(method: Method) -> Iterator[str]:
    yield from method.marked(Role.COMMAND).values()
    for key, value in method.marked(Role.LAUNCH).items():
        yield f"{key}: {value if isinstance(value, str) else ' '.join(value)}"


def _promised_rate(all_terms: list[Terms]) -> float:
    floors = (
        each.limit.low
        for terms in all_terms
        for each in terms.requirements
        if each.metric.dimension is BANDWIDTH
        if isinstance(each.limit, Range) and not each.limit.relative
    )
    return max(floors, default=0.0)
