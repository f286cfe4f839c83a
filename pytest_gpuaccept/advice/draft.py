"""A contract put together from packs, and edited as text so that their comments survive."""

import json
import re
from pathlib import Path

from ..contract.load import read_contract
from ..contract.model import Clause, Contract
from ..errors import GpuacceptError
from ..language.text import one_line, quoted, suggest
from ..language.yamlfile import Where, YamlFile
from .rules.figures import MARK

PACKS = ("arrival", "baseline", "workload", "stability")
EXAMPLE_PATH = "/mnt/data"
_COMMENT_COLUMN = 42
_HEAD = """\
# Begun by `gpuaccept init`. Each line marked EDIT holds an example: put in what your lease says, and remove the mark.
# `gpuaccept check` finds the marks that are left, and other weaknesses.
contract: Draft GPU lease                 # EDIT
parties: {customer: You, provider: Your provider}         # EDIT
servers: 1                                # EDIT: never accepted on fewer distinct machines
"""


def pack_text(name: str) -> str:
    package = Path(__file__).resolve().parent.parent
    # A wheel has them inside the package, and a checkout beside it.
    folder = package / "suites" if (package / "suites").is_dir() else package.parent / "suites"
    return (folder / f"{name}.yaml").read_text(encoding="utf-8")


def as_yaml(text: str) -> str:
    """Text from a host or a user as one value, whatever it holds."""
    is_plain = re.fullmatch(r"[\w/~][\w/.,%()+@-]*( [\w/.,%()+@-]+)*", text, re.ASCII)
    return text if is_plain else json.dumps(text, ensure_ascii=not text.isprintable())


class Draft:
    """Edits keep every line's number, so a place in `contract` stays good until `text` is taken."""

    def __init__(self, packs: list[str]) -> None:
        for name in packs:
            if name not in PACKS:
                raise GpuacceptError(f"there is no pack {quoted(name)}; {suggest(name, PACKS)}")
        gates, clauses = [], []
        for name in (name for name in PACKS if name in packs):
            purpose, _, rest = pack_text(name).partition("\ncontract:")
            own_gates, _, own_clauses = rest.partition("\ngates:\n")[2].partition("\nclauses:\n")
            gates.append(own_gates)
            clauses.append(re.sub("(?m)^#", "  #", purpose) + f"\n\n{own_clauses}")
        text = f"{_HEAD}\ngates:\n{''.join(gates)}\nclauses:\n" + "\n".join(clauses)
        self._lines = text.split("\n")
        self._reasons: dict[int, str] = {}
        self.left_out: dict[str, list[str]] = {}  # what, by reason
        self.contract = self.read()

    def read(self) -> Contract:
        return read_contract(YamlFile("the draft", "\n".join(self._lines).encode()))

    @property
    def text(self) -> str:
        lines = []
        for index, line in enumerate(self._lines):
            if reason := self._reasons.get(index):
                lines.append(f"{line[: line.index('#')]}{MARK}: left out, because {reason}")
            lines.append(line)
        return "\n".join(lines)

    def is_marked(self, where: Where) -> bool:
        return MARK in self._lines[self._index(where)]

    def put(self, where: Where, value: str, comment: str = "") -> None:
        index = self._index(where)
        line = f"{self._lines[index].partition(':')[0]}: {as_yaml(value)}"
        self._lines[index] = f"{line:{_COMMENT_COLUMN - 1}} # {one_line(comment)}" if comment else line

    def put_path(self, path: str, comment: str = "") -> None:
        for clause in self.contract.clauses:
            if clause.keys.method.get("path") == EXAMPLE_PATH:
                self.put((*clause.where, "method", "path"), path, comment)

    def leave_out(self, clause: Clause, reason: str, metric: str | None = None) -> None:
        """Comment out one limit, or the whole clause."""
        first = last = self._index((*clause.where, "require", metric) if metric else clause.where)
        if self._lines[first].lstrip().startswith("#"):
            return
        while not metric and self._lines[last + 1]:
            last += 1
        indent = len(self._lines[first]) - len(self._lines[first].lstrip())
        for index in range(first, last + 1):
            self._lines[index] = f"{self._lines[index][:indent]}# {self._lines[index][indent:]}"
        reason = self._reasons[first] = one_line(reason, 400)
        self.left_out.setdefault(reason, []).append(f"{clause.id} {metric or clause.keys.title}")

    def _index(self, where: Where) -> int:
        return self.contract.file.line(where) - 1
