"""The hosts on the sign-off page: a map by clause, those that trail their group, and what they were made of."""

from collections import defaultdict
from dataclasses import dataclass

from ..lease.acceptance import Acceptance
from ..run.plan import NO_HOST, TOTAL
from ..run.record import CaseResult
from .folding import fold
from .wording import MARKS

MOST_VALUES_FOLDED = 4
_RANK = {mark: rank for rank, mark in enumerate([*MARKS, ""])}


@dataclass(frozen=True)
class HostMap:
    clauses: list[str]
    rows: list[tuple[list[str], tuple[str, ...]]]  # hosts that fared alike, and a key of MARKS for each clause
    most_rows: int = 60

    @property
    def marks(self) -> set[str]:
        return {mark for _, marks in self.rows for mark in marks}


@dataclass(frozen=True)
class Identity:
    shared: list[tuple[str, dict[str, list[str]]]]  # a fact, and the hosts with each value of it
    own: dict[str, dict[str, str]]  # by host, the facts that differ too widely to fold
    changes: dict[tuple[str, str, str, int, int], list[str]]  # the hosts, by fact, old and new value, and both runs


def host_map(acceptance: Acceptance) -> HostMap | None:
    marks: dict[str, dict[str, str]] = defaultdict(dict)
    for case in acceptance.cases:
        if case.host not in (TOTAL, NO_HOST):
            mark = _mark(acceptance, case)
            if _RANK[mark] < _RANK[marks[case.host].get(case.clause, "")]:
                marks[case.host][case.clause] = mark
    if len(marks) < 2:
        return None
    mapped = {clause for own in marks.values() for clause in own}
    clauses = [clause.id for clause in acceptance.agreement.clauses if clause.id in mapped]
    alike = defaultdict(list)
    for host, own in marks.items():
        alike[tuple(own.get(clause, "") for clause in clauses)].append(host)
    worst_first = sorted(alike, key=lambda row: sorted(_RANK[mark] for mark in row))
    return HostMap(clauses, [(alike[row], row) for row in worst_first])


def _mark(acceptance: Acceptance, case: CaseResult) -> str:
    if case.verdict == "pass":
        return "behind" if case.behind else "pass"
    if case.id in acceptance.waived:
        return "waived"
    return "missed" if case.verdict == "fail" and not case.guaranteed else case.verdict


def stragglers(acceptance: Acceptance) -> list[list[CaseResult]]:
    """For each limit, the hosts that passed it and trail their group, furthest first."""
    rows = fold(case for case in acceptance.cases if case.behind and case.verdict == "pass")
    return [sorted(row.cases, key=lambda case: -(case.behind or 0)) for row in rows]


def identity(acceptance: Acceptance) -> Identity:
    latest: dict[str, dict[str, str]] = defaultdict(dict)
    for host, facts in acceptance.timeline.identity.items():
        for fact, value in facts.items():
            latest[fact][host] = value
    changes = defaultdict(list)
    for swap in acceptance.timeline.swaps:
        changes[swap.what, swap.before, swap.after, swap.last_seen_in.number, swap.run.number].append(swap.host)
    found = Identity([], defaultdict(dict), changes)
    for fact, by_host in sorted(latest.items()):
        hosts_with = defaultdict(list)
        for host, value in by_host.items():
            hosts_with[value].append(host)
        if len(hosts_with) <= MOST_VALUES_FOLDED and len(hosts_with) < len(by_host):
            found.shared.append((fact, hosts_with))
        else:
            for host, value in by_host.items():
                found.own[host][fact] = value
    return found
