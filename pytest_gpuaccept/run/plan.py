"""A contract and a list of hosts, as cases to judge and the measurements that they need."""

import contextlib
import json
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from pydantic import BaseModel

from ..contract.load import open_contract
from ..contract.model import Clause, Contract, Methods
from ..errors import BadKey, Mistake, Mistakes, Unmeasurable
from ..hosts.inventory import Inventory, load_inventory, select
from ..language.text import plain, quoted, suggest
from ..measures.base import Context, EventMeasure, Footprint, Requirement, Terms
from ..reasons import Reason
from ..verdict.reading import Findings

MOST_CASES = 200_000
LIGHT_SECONDS = 300
LIGHT_BYTES = 200e9
TOTAL = "total"
NO_HOST = "contract"


class Roster(BaseModel):
    """As much of the hosts file as a plan depends on. It holds no address and no secret."""

    hosts: dict[str, list[str]]
    peers: list[str] = []
    events: list[str] = []

    @classmethod
    def of(cls, inventory: Inventory) -> Roster:
        return cls(hosts=inventory.groups, peers=list(inventory.peers), events=list(inventory.events))


@dataclass(eq=False)
class Measurement:
    """Shared by the clauses of one gate that differ only in their wording and limits."""

    id: str
    clause: Clause
    terms: Terms
    hosts: list[str] = field(default_factory=list)

    @property
    def event(self) -> str | None:
        """The event that it is measured around, or after."""
        measure = self.terms.measure
        return measure.event(self.terms.method)[0] if isinstance(measure, EventMeasure) else self.clause.keys.after


@dataclass(frozen=True, eq=False)
class Case:
    clause: Clause
    terms: Terms
    requirement: Requirement
    host: str
    measurement: Measurement

    @cached_property
    def name(self) -> str:
        """Safe in any page: pytest-html does not escape it."""
        parts = [self.host, *(f"{key}={plain(value)}" for key, value in self.terms.variant.items())]
        label = re.sub(r"[^\w .,=/@:%+-]|::", lambda odd: f"%{ord(odd[0][0]):02X}", "-".join(parts))
        return f"{self.requirement.metric.name}[{label}]"

    @cached_property
    def key(self) -> str:
        return f"{self.clause.id}::{self.name}"

    @property
    def hosts(self) -> list[str]:
        """Whose evidence it rests on."""
        return self.measurement.hosts if self.host == TOTAL else [self.host]


class Plan:
    def __init__(self, contract: Contract, roster: Roster, folder: Path) -> None:
        self.contract = contract
        self.roster = roster
        self.folder = folder
        self._all_hosts = list(roster.hosts)
        self.cases: list[Case] = []
        self.hosts_of: dict[str, list[str]] = {}
        self.measurement_of: dict[Terms, Measurement] = {}
        self._light: dict[Terms, bool] = {}
        self._unfounded: dict[str, str] = {}  # a derived clause, and the source that lacks its hosts
        self._shared: dict[str, Measurement] = {}
        for clause in contract.clauses:
            self._add(clause)

    @property
    def measurements(self) -> list[Measurement]:
        return list(self._shared.values())

    def context(self, clause: Clause, host: str = "", findings: Callable[[str], Findings] | None = None) -> Context:
        roster, hosts = self.roster, self.hosts_of.get(clause.id, [])
        return Context(
            self.folder,
            self.contract.terms,
            hosts,
            self._all_hosts,
            roster.peers,
            roster.events,
            host,
            findings,
            self.hosts_of,
            self._allowance,
        )

    @cached_property
    def _allowance(self) -> float:
        """An even share of the cap, counted over the whole contract, so that no selection of cases changes it."""
        metered = (each for each in self.measurements if each.terms.measure.metered)
        tests = sum(len(each.terms.rounds) * len(each.hosts) for each in metered)
        return self.contract.keys.traffic_cap // max(tests, 1)

    def footprints(self, measurement: Measurement) -> list[Footprint]:
        """One for each round."""
        terms, context = measurement.terms, self.context(measurement.clause)
        return [terms.measure.footprint(planned.method, context) for planned in terms.rounds]

    def repeated_by(self, terms: Terms) -> list[Terms]:
        """The clauses that a soak runs too."""
        return [each for clause_id in terms.measure.repeated(terms.method) for each in self.contract.terms(clause_id)]

    def repeated_footprints(self, terms: Terms) -> list[Footprint]:
        return [part for each in self.repeated_by(terms) for part in self.footprints(self.measurement_of[each])]

    def disruption(self, measurement: Measurement) -> Reason | None:
        """What it does that needs --contract-disrupt, if anything."""
        own = next((each.disruption for each in self.footprints(measurement) if each.disruption), None)
        event = measurement.event
        return own or (Reason("triggers_event", t"it triggers the event {event}") if event else None)

    def is_retested(self, terms: Terms) -> bool:
        """Whether --contract-periodic runs it: by default, if it is safe beside production."""
        if (stated := self.contract.by_id[terms.clause_id].keys.retest) is not None:
            return stated
        if terms not in self._light:
            measurement, measure = self.measurement_of[terms], terms.measure
            rounds = self.footprints(measurement)
            self._light[terms] = (
                sum(each.seconds for each in rounds) <= LIGHT_SECONDS
                and sum(each.written for each in rounds) <= LIGHT_BYTES
                and not (measure.repeated(terms.method) or self.disruption(measurement))
                and all(
                    self.is_retested(other)
                    for each in measure.sources(terms.method)
                    for other in self.contract.terms(each)
                )
            )
        return self._light[terms]

    def subjects(self, clause: Clause) -> list[str]:
        """What a clause's cases are named after."""
        return [TOTAL] if clause.total else self.hosts_of[clause.id]

    def source(self, terms: Terms, subject: str, clause_id: str) -> tuple[Terms, str]:
        """The variant and the host of another clause that a case builds on: its own, or the only one."""
        clause = self.contract.by_id[clause_id]
        other, subjects = clause.counterpart(terms), self.subjects(clause)
        if other is None or (len(subjects) > 1 and subject not in subjects):
            raise Unmeasurable("source_elsewhere", t"clause {clause_id} is not measured on {subject}")
        return other, subject if subject in subjects else subjects[0]

    def check_surroundings(self) -> None:
        """Files, peers and events, which matter only to a run that is about to measure."""
        file = self.contract.file
        for clause in self.contract.clauses:
            if (event := clause.keys.after) and event not in self.roster.events:
                message = f"the hosts file has no event {quoted(event)}; {suggest(event, self.roster.events)}"
                file.mistake((*clause.where, "after"), message)
            if source := self._unfounded.get(clause.id):
                message = f"clause {source} has no figure for these hosts alone; name its hosts, or none"
                file.mistake((*clause.where, "hosts"), message)
            if clause.id not in self.hosts_of:
                continue
            for terms in clause.variants:
                for section, method in (("method", terms.method), ("baseline", terms.baseline)):
                    try:
                        if method:
                            terms.measure.check(method, self.context(clause))
                    except BadKey as bad:
                        file.mistake((*clause.where, section, bad.key), str(bad))
                        break

    def _hosts_built_on(self, terms: Terms, chosen: list[str]) -> list[str]:
        """A figure that is derived from another clause's has a case for each chosen host of that clause."""
        for source in filter(self.hosts_of.__contains__, terms.measure.sources(terms.method)):
            measured, total = self.hosts_of[source], self.contract.by_id[source].total
            shared = [host for host in measured if host in chosen]
            if not shared or (total and shared != measured):
                self._unfounded[terms.clause_id] = source
            if len(measured) > 1 and not total:
                return shared or measured
        return [NO_HOST]

    @cached_property
    def _tested_hosts(self) -> set[str]:
        """A hosts file may also list a storage node or a peer, which must not stand in for a missing server."""
        tested: set[str] = set()
        for clause in self.contract.clauses:
            if not clause.counts_servers and all(terms.measure.on_hosts for terms in clause.variants):
                with contextlib.suppress(ValueError):  # `_add` reports it
                    tested.update(select(self.roster.hosts, clause.keys.hosts))
        return tested

    def _add(self, clause: Clause) -> None:
        file = self.contract.file
        try:
            hosts = select(self.roster.hosts, clause.keys.hosts)
        except ValueError as error:
            file.mistake((*clause.where, "hosts"), str(error))
            return
        if clause.variants and not clause.variants[0].measure.on_hosts:
            hosts = self._hosts_built_on(clause.variants[0], hosts)
        if clause.counts_servers:
            hosts = [host for host in hosts if host in self._tested_hosts] or hosts
        self.hosts_of[clause.id] = hosts
        subjects = self.subjects(clause)
        if len(self.cases) + len(subjects) * sum(len(terms.requirements) for terms in clause.variants) > MOST_CASES:
            file.mistake(clause.where, f"the contract has more than the limit of {MOST_CASES:,} cases; split it")
            file.raise_mistakes()
        for index, terms in enumerate(clause.variants):
            name = f"{clause.id}~{index + 1}" if terms.variant else clause.id
            measurement = self._shared.setdefault(_likeness(clause, terms, hosts), Measurement(name, clause, terms))
            measurement.hosts = list(dict.fromkeys([*measurement.hosts, *hosts]))
            self.measurement_of[terms] = measurement
            self.cases += (
                Case(clause, terms, requirement, host, measurement)
                for requirement in terms.requirements
                for host in subjects
            )


def _likeness(clause: Clause, terms: Terms, hosts: list[str]) -> str:
    arms = [method and method.model_dump() for method in (terms.method, terms.baseline)]
    # Hosts that work together, or in pairs, make another measurement in another company.
    company = hosts if clause.total or not terms.measure.unattended else None
    when = clause.keys.gate, clause.keys.after, clause.baseline_clause  # nothing is compared with itself
    return json.dumps([terms.measure.name, when, clause.total, company, arms])


def open_plan(contract_path: Path, hosts_path: Path | None, agreed: Methods | None = None) -> tuple[Plan, Inventory]:
    """Raises every mistake in both files at once."""
    hosts_path = hosts_path or contract_path.parent / "hosts.yaml"
    mistakes: list[Mistake] = []
    contract = inventory = None
    try:
        contract = open_contract(contract_path, agreed)
    except Mistakes as found:
        mistakes += found.mistakes
    try:
        inventory = load_inventory(hosts_path)
    except Mistakes as found:
        absent = Mistake(str(hosts_path), 0, "there is no such hosts file; write it, or name one with --contract-hosts")
        mistakes += found.mistakes if hosts_path.exists() else [absent]
    if contract is None or inventory is None:
        raise Mistakes([*mistakes, *(contract.file.mistakes if contract else [])])
    plan = Plan(contract, Roster.of(inventory), contract_path.absolute().parent)
    plan.check_surroundings()
    contract.file.raise_mistakes()
    return plan, inventory
