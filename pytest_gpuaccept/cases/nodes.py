"""A plan as pytest's tree: the contract, its gates, their clauses, and one item a case."""

import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import pytest

from ..run.plan import Case, Plan

_PYTESTS_OWN_MARKS = {"skip", "skipif", "xfail", "parametrize", "usefixtures", "filterwarnings", "tryfirst", "trylast"}


class Branch(pytest.Collector):
    def __init__(self, **keys: Any) -> None:
        super().__init__(**keys)
        self.children: list[pytest.Item | pytest.Collector] = []

    def collect(self) -> Iterable[pytest.Item | pytest.Collector]:
        return self.children


class Contract(Branch, pytest.File):
    pass


class Gate(Branch):
    pass


class Clause(Branch):
    pass


class CaseItem(pytest.Item):
    def __init__(self, case: Case, line: int, **keys: Any) -> None:
        super().__init__(**keys)
        self.case = case
        self.line = line

    def runtest(self) -> None:
        """`ContractPlugin.pytest_runtest_protocol` reports the verdict itself. To return here would read as a pass."""
        raise RuntimeError("another plugin tried to run this contract's case by itself; turn it off with -p no:NAME")

    def reportinfo(self) -> tuple[Path, int, str]:
        return self.path, self.line - 1, self.case.key


def build_tree(session: pytest.Session, plan: Plan, path: Path) -> Contract:
    # pytest derives node ids from this path. They begin with the file's bare name, wherever the contract is.
    name = re.sub(r"[^\w.+ -]", "_", path.name)
    root = Contract.from_parent(session, path=session.config.rootpath / name)
    branches: dict[tuple[str, ...], Branch] = {}
    marks = _Marks(session.config)

    def branch(kind: type[Branch], parent: Branch, name: str, *mark_names: tuple[str, str]) -> Branch:
        key = (kind.__name__, parent.nodeid, name)
        if key not in branches:
            branches[key] = kind.from_parent(parent, name=name, path=path)
            parent.children.append(branches[key])
            for family, value in mark_names:
                marks.put(branches[key], family, value)
        return branches[key]

    for case in plan.cases:
        keys = case.clause.keys
        parent = branch(Gate, root, keys.gate, ("gate", keys.gate)) if keys.gate else root
        family = keys.measure.partition(".")[0]
        parent = branch(Clause, parent, keys.id, ("measure", keys.measure), ("family", family), ("force", keys.force))
        line = plan.contract.file.line((*case.clause.where, "require", case.requirement.metric.name))
        item = CaseItem.from_parent(parent, name=case.name, case=case, line=line)
        marks.put(item, "host", case.host)
        for group in plan.roster.hosts.get(case.host, ()):
            marks.put(item, "group", group)
        parent.children.append(item)
    return root


class _Marks:
    """Each name is a mark of its own, as in `-m "G2 and gpu-01"`, and also `-m 'gate(name="G2")'`."""

    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self._known: dict[str, pytest.MarkDecorator] = {}
        self._made: dict[tuple[str, str], list[pytest.Mark]] = {}

    def put(self, node: pytest.Item | pytest.Collector, family: str, value: str) -> None:
        if (family, value) not in self._made:
            made = self._made[family, value] = [self._mark(family)(name=value).mark]
            plain = re.sub(r"[^\w.-]", "_", value)
            if plain not in _PYTESTS_OWN_MARKS and plain[:1].isalnum():
                made.append(self._mark(plain).mark)
        node.own_markers += self._made[family, value]

    def _mark(self, name: str) -> pytest.MarkDecorator:
        if name not in self._known:
            self._config.addinivalue_line("markers", f"{name}: from the contract")
            self._known[name] = getattr(pytest.mark, name)
        return self._known[name]
