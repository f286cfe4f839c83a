"""A contract as a flat list of limits, which is how the rules of `gpuaccept check` look at it."""

import contextlib
import math
import re
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

from ..agent.mounts import NETWORK_FILESYSTEMS
from ..contract.model import Clause, Contract
from ..language.limits import Choice, Limit, Range
from ..language.metrics import Metric
from ..language.text import plain
from ..language.units import Dimension, parse_quantity, show
from ..language.yamlfile import Where
from ..measures.base import Terms
from ..measures.method import Method, TimedMethod, VolumeMethod
from ..measures.roles import Role

Level = Literal["warning", "note"]
_FIGURE = re.compile(r"(?<![\w.,])(\d[\d,]{0,20}(?:\.\d{1,9})?)[ -]?((?:[kKM] )?[A-Za-z]{1,12}(?:/s(?:ec)?)?)")


@dataclass(frozen=True, eq=False)
class Promise:
    """One limit of one clause, at one value of its `each`."""

    clause: Clause
    terms: Terms
    metric: Metric
    limit: Limit

    @property
    def name(self) -> str:
        return self.metric.name

    @property
    def measure(self) -> str:
        return self.terms.measure.name

    @property
    def guaranteed(self) -> bool:
        return self.terms.force == "guaranteed"

    @property
    def where(self) -> Where:
        return (*self.clause.where, "require", self.name)

    @property
    def amount(self) -> Range | None:
        """The limit, if it is a figure of its own rather than text or a ratio to a baseline."""
        return self.limit if isinstance(self.limit, Range) and not self.limit.relative else None

    @property
    def floor(self) -> float:
        """The limit's lower bound; 0 where it has none."""
        return max(self.amount.low, 0.0) if self.amount else 0.0

    @property
    def ceiling(self) -> float:
        return self.amount.high if self.amount else math.inf

    @property
    def choices(self) -> tuple[str, ...]:
        return self.limit.patterns if isinstance(self.limit, Choice) else ()

    @cached_property
    def path(self) -> str:
        path: str = next(iter(self.terms.method.marked(Role.VOLUME).values()), "")
        return path.rstrip("/") or path

    @property
    def words(self) -> str:
        return plain(self.clause.keys.text or "")

    @property
    def timed(self) -> TimedMethod | None:
        return self.terms.method if isinstance(self.terms.method, TimedMethod) else None

    def method[M: Method](self, kind: type[M]) -> M:
        """For a rule that has chosen its promises by measure, and so knows their kind of method."""
        assert isinstance(self.terms.method, kind)
        return self.terms.method

    def at(self, key: str) -> Where:
        return (*self.clause.where, "each" if key in self.terms.variant else "method", key)

    def shown(self, value: float) -> str:
        """A value in the limit's own unit."""
        return show(value, self.metric.dimension, self.amount.unit if self.amount else None, trim=True)


class Promises:
    def __init__(self, contract: Contract, folder: Path) -> None:
        self.contract = contract
        self.folder = folder  # that its files are relative to
        self._figures: dict[tuple[str, Dimension], list[float]] = {}
        self.all = [
            Promise(clause, terms, each.metric, each.limit)
            for clause in contract.clauses
            for terms in clause.variants
            for each in terms.requirements
        ]

    @cached_property
    def guaranteed(self) -> list[Promise]:
        return [promise for promise in self.all if promise.guaranteed]

    @cached_property
    def remote_paths(self) -> set[str]:
        """The paths that the contract itself says are on a network filesystem."""
        named = (
            (each.path, each.choices if each.name == "filesystem" else (method.filesystem or "",))
            for each in self.all
            if isinstance(method := each.terms.method, VolumeMethod)
        )
        return {path for path, types in named if all(each.lower().startswith(NETWORK_FILESYSTEMS) for each in types)}

    def of(self, measures: str, metrics: str = ".*", guaranteed: bool = False) -> list[Promise]:
        """The promises whose measure and metric match these regular expressions."""
        measure, metric = re.compile(measures).fullmatch, re.compile(metrics).fullmatch
        among = self.guaranteed if guaranteed else self.all
        return [promise for promise in among if measure(promise.measure) and metric(promise.name)]

    def figures(self, promise: Promise, dimension: Dimension) -> list[float]:
        """The quantities of one kind that the clause's own words name."""
        key = promise.clause.id, dimension
        if key not in self._figures:
            self._figures[key] = []
            for number, unit in _FIGURE.findall(promise.words):
                with contextlib.suppress(ValueError):
                    self._figures[key].append(float(parse_quantity(f"{number} {unit}", dimension).amount))
        return self._figures[key]


def grouped(promises: Iterable[Promise], key: Callable[[Promise], Any]) -> dict[Any, list[Promise]]:
    groups = defaultdict(list)
    for promise in promises:
        groups[key(promise)].append(promise)
    return dict(groups)


@dataclass(frozen=True)
class Flaw:
    """What a rule finds: about one promise, or about the contract as a whole."""

    promise: Promise | None
    problem: str
    fix: str
    where: Where | None = None  # by default, the promise's limit
    line: int = 0  # for what is not a value, such as a comment


@dataclass(frozen=True)
class Rule:
    name: str
    level: Level
    meaning: str
    find: Callable[[Promises], Iterable[Flaw]]


def rule(level: Level) -> Callable[[Callable[[Promises], Iterable[Flaw]]], Rule]:
    """A warning is about a clause that will not do what it seems to. A note is about what a contract leaves out."""

    def declare(find: Callable[[Promises], Iterable[Flaw]]) -> Rule:
        return Rule(find.__name__.replace("_", "-"), level, " ".join((find.__doc__ or "").split()), find)

    return declare
