"""Finds the weaknesses of a contract that has no mistakes."""

from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

from ..contract.model import Contract
from ..errors import GpuacceptError
from ..language.text import quoted, suggest
from .promises import Level, Promises, Rule
from .rules import figures, floors, loads, omissions

RULES = {
    each.name: each
    for module in (floors, figures, loads, omissions)
    for each in vars(module).values()
    if isinstance(each, Rule)
}


@dataclass(frozen=True)
class Weakness:
    rule: str
    level: Level
    line: int  # 0 for the contract as a whole
    clause: str | None
    problem: str
    fix: str


def weaknesses(contract: Contract, ignored: Collection[str] = (), folder: Path = Path()) -> list[Weakness]:
    """Warnings first, each kind in the file's order. A clause's variants make one weakness between them."""
    for name in ignored:
        if name not in RULES:
            raise GpuacceptError(f"--ignore: there is no rule {quoted(name)}; {suggest(name, RULES)}")
    promises = Promises(contract, folder)
    found: dict[object, Weakness] = {}
    for each in (rule for name, rule in RULES.items() if name not in ignored):
        for flaw in each.find(promises):
            where = flaw.where or (flaw.promise and flaw.promise.where)
            line = contract.file.line(where) if where else flaw.line
            clause = flaw.promise.clause.id if flaw.promise else None
            weakness = Weakness(each.name, each.level, line, clause, flaw.problem, flaw.fix)
            found.setdefault((each.name, where or flaw.problem), weakness)
    return sorted(found.values(), key=lambda each: (each.level == "note", not each.line, each.line))
