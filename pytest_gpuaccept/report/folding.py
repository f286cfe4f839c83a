"""Like results folded together, worst first, so that 512 hosts read like one."""

import math
import re
from collections import defaultdict
from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from typing import Any

from ..language.text import listed
from ..language.units import stored_figure
from ..run.record import CaseResult
from ..verdict.rule import WORST_FIRST


@dataclass(frozen=True)
class Row:
    """The hosts on which one limit of one clause got one verdict. `cases` is worst first."""

    cases: list[CaseResult]

    @property
    def worst(self) -> CaseResult:
        return self.cases[0]

    @property
    def hosts(self) -> str:
        return host_ranges(case.host for case in self.cases)

    def differs_in(self, field: str) -> bool:
        return any(getattr(case, field) != getattr(self.worst, field) for case in self.cases)

    @property
    def metric(self) -> str:
        variant = ", ".join(f"{key} {value}" for key, value in self.worst.variant.items())
        return f"{self.worst.metric} ({variant})" if variant else self.worst.metric


def badness(case: CaseResult) -> tuple[int, float]:
    value = stored_figure(case.value, case.shown)
    return WORST_FIRST.index(case.verdict), room(case.margin, value, case.verdict == "pass")


def room(margin: float | None, value: float | str | None, passed: bool) -> float:
    """The less, the worse. A figure has no margin if it is infinite, or if its limit is 0."""
    if margin is None and isinstance(value, float):
        return abs(value) if passed else -abs(value)
    return math.inf if margin is None else margin


def fold(cases: Iterable[CaseResult]) -> list[Row]:
    """In the contract's order; within one limit, worst first."""
    limits: dict[object, dict[str, list[CaseResult]]] = defaultdict(lambda: defaultdict(list))
    for case in cases:
        limits[case.clause, case.metric, tuple(case.variant.items())][case.verdict].append(case)
    return [
        Row(sorted(by_verdict[verdict], key=badness))
        for by_verdict in limits.values()
        for verdict in WORST_FIRST
        if verdict in by_verdict
    ]


def host_ranges(hosts: Iterable[str], most: int = 4) -> str:
    """`gpu-[01-07], store`."""
    numbered = sorted(
        (match[1], len(match[2]), int(match[2]))
        if (match := re.fullmatch(r"(.*?)([0-9]{1,9})", host))
        else (host, 0, 0)
        for host in set(hosts)
    )
    runs: list[tuple[str, int, int, int]] = []
    for stem, width, number in numbered:
        if runs and width and runs[-1][:2] == (stem, width) and runs[-1][3] == number - 1:
            runs[-1] = (stem, width, runs[-1][2], number)
        else:
            runs.append((stem, width, number, number))
    names = [
        stem
        if not width
        else f"{stem}{first:0{width}}"
        if first == last
        else f"{stem}[{first:0{width}}-{last:0{width}}]"
        for stem, width, first, last in runs
    ]
    rest = sum(last - first + 1 for _, _, first, last in runs[most:])
    return ", ".join(names[:most]) + (f", and {rest:,} more" if rest else "")


def show_margin(margin: float | None) -> str:
    if margin is None:
        return ""
    return "0%" if not margin else f"{margin + 1:,.0f}x" if margin >= 9 else f"{margin:+.1%}"


def cause_of(case: CaseResult, ignoring: str = "") -> Hashable:
    """Equal for cases that ended for one reason. `ignoring` is a host's name, which a cause may hold."""

    def frozen(value: Any) -> Hashable:
        if isinstance(value, (dict, list)):
            return tuple(map(frozen, value.values() if isinstance(value, dict) else value))
        return str(value).replace(ignoring, "")

    return frozen([case.subject, case.why, case.note])


def sentences(cases: list[CaseResult]) -> list[str]:
    """One line for each distinct cause, so a dead host is one line however many clauses it has."""
    causes = defaultdict(list)
    for case in sorted(
        (case for case in cases if case.verdict != "pass"), key=lambda c: (not c.guaranteed, badness(c))
    ):
        judged = case.verdict in ("fail", "inconclusive")
        causes[case.verdict, cause_of(case), (case.clause, case.metric, str(case.variant)) if judged else None].append(
            case
        )
    lines = []
    for (verdict, _, limit), alike in causes.items():
        clauses = list(dict.fromkeys(case.clause for case in alike))
        what = f"clause {clauses[0]}" if len(clauses) == 1 else f"clauses {listed(clauses)}"
        what += f", {Row(alike).metric}" if limit else ""
        label = "target missed" if verdict == "fail" and not alike[0].guaranteed else verdict.replace("_", " ")
        lines.append(f"{label}: {what} on {Row(alike).hosts}: {alike[0].reason}")
    return lines
