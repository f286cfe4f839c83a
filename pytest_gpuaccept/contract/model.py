"""A contract that has been read and checked."""

import hashlib
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from ..language.yamlfile import Where, YamlFile
from ..measures.base import Measure, Terms
from .schema import ClauseKeys, ContractKeys, Gate

SERVERS_CLAUSE = "servers"
Methods = dict[str, list[dict[str, Any]]]
"""Each clause's methods with every default spelled out: for each variant, its `main` and `baseline` keys."""


@dataclass(frozen=True, eq=False)
class Clause:
    keys: ClauseKeys
    where: Where
    variants: tuple[Terms, ...] = ()
    baseline_clause: str | None = None

    @property
    def id(self) -> str:
        return self.keys.id

    @property
    def total(self) -> bool:
        return self.keys.scope == "total"

    @property
    def implied(self) -> bool:
        """It stands for the contract's `servers` key."""
        return self.where[0] == SERVERS_CLAUSE

    @property
    def counts_servers(self) -> bool:
        return self.keys.measure == "servers"

    def counterpart(self, terms: Terms) -> Terms | None:
        """The variant that another clause's variant is compared with, or builds on."""
        same = (own for own in self.variants if own.variant.items() <= terms.variant.items())
        return next(same, self.variants[0] if len(self.variants) == 1 else None)


@dataclass(frozen=True, eq=False)
class Contract:
    file: YamlFile
    keys: ContractKeys  # their defaults, where the top of the file has a mistake
    gates: tuple[Gate, ...]
    clauses: tuple[Clause, ...]  # in the order in which they run

    @property
    def title(self) -> str:
        return self.keys.contract

    @property
    def parties(self) -> dict[str, str]:
        return self.keys.parties

    @cached_property
    def sha256(self) -> str:
        return hashlib.sha256(self.file.content).hexdigest()

    @cached_property
    def by_id(self) -> dict[str, Clause]:
        return {clause.id: clause for clause in self.clauses}

    @property
    def measures(self) -> list[Measure[Any]]:
        return list(dict.fromkeys(terms.measure for clause in self.clauses for terms in clause.variants))

    def terms(self, clause_id: str) -> list[Terms]:
        return list(self.by_id[clause_id].variants) if clause_id in self.by_id else []

    @property
    def methods(self) -> Methods:
        return {
            clause.id: [
                {"main": terms.method.model_dump(), "baseline": terms.baseline and terms.baseline.model_dump()}
                for terms in clause.variants
            ]
            for clause in self.clauses
        }
