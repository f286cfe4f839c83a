"""Reads a whole contract. Mistakes gather in the file, so that the hosts file's can be shown with them."""

from pathlib import Path
from typing import Any

from pydantic import TypeAdapter, ValidationError

from ..language.text import as_key, quoted, suggest
from ..language.validate import validate
from ..language.yamlfile import Where, YamlFile
from .agreed import agreed_methods
from .clause import read_clause
from .model import SERVERS_CLAUSE, Clause, Contract, Methods
from .references import check_references
from .schema import ClauseKeys, ContractKeys, Gate, Tolerance

MOST_CLAUSES = 1000


def load_contract(path: Path) -> Contract:
    """A contract alone, with no hosts."""
    contract = open_contract(path)
    contract.file.raise_mistakes()
    return contract


def open_contract(path: Path, agreed: Methods | None = None) -> Contract:
    """With the methods that were recorded beside it, unless others are given."""
    file = YamlFile.read(path)
    return read_contract(file, agreed or agreed_methods(path, file.content))


def read_contract(file: YamlFile, agreed: Methods | None = None) -> Contract:
    """As much of the contract as is sound. `agreed` holds methods that were recorded earlier."""
    if not isinstance(file.data, dict):
        file.mistake((), "this is not a contract; it begins `contract: TITLE` and has `clauses:`")
        file.raise_mistakes()
    top = validate(ContractKeys, file.data, file, ())
    data = {as_key(key): value for key, value in file.data.items()}
    written = data["clauses"] if isinstance(data.get("clauses"), list) else []
    if len(written) > MOST_CLAUSES:
        file.mistake(("clauses",), f"there are more than the limit of {MOST_CLAUSES:,} clauses")
        file.raise_mistakes()
    tolerance = top.tolerance if top else _salvaged(Tolerance, data.get("tolerance"), 0.0)
    gates = top.gates if top else _salvaged(list[Gate], data.get("gates", []), None)
    entries = [*_server_clauses(data.get("servers")), *((("clauses", i), keys) for i, keys in enumerate(written))]
    clauses = []
    for where, entry in entries:
        if keys := validate(ClauseKeys, entry, file, where) or _salvaged_clause(entry):
            clauses.append(read_clause(file, where, keys, tolerance, (agreed or {}).get(keys.id, [])))
    _check_unique(file, "clause", [(clause.id, clause.where) for clause in clauses])
    if gates is not None:
        _check_unique(file, "gate", [(gate.id, ("gates", index)) for index, gate in enumerate(gates)])
        clauses = _in_gate_order(file, clauses, gates)
    contract = Contract(
        file, top or ContractKeys.model_construct(contract="", clauses=[]), tuple(gates or ()), tuple(clauses)
    )
    check_references(contract)
    return contract


def _salvaged(kind: Any, value: Any, otherwise: Any) -> Any:
    try:
        return TypeAdapter(kind).validate_python(value)
    except ValidationError:
        return otherwise


def _salvaged_clause(entry: Any) -> ClauseKeys | None:
    """Without its faulty keys, so that the mistakes in its method and limits are found in the same go."""
    if not isinstance(entry, dict):
        return None
    keys = {as_key(key): value for key, value in entry.items()}
    for _ in range(2):
        try:
            return ClauseKeys.model_validate(keys)
        except ValidationError as invalid:
            faulty = {error["loc"][0] for error in invalid.errors()}
        if faulty & {"method", "each", "baseline"} or "method" not in keys:
            break
        keys = {key: value for key, value in keys.items() if key not in faulty}
    return None


def _server_clauses(servers: Any) -> list[tuple[Where, dict[str, Any]]]:
    def clause(suffix: str, hosts: str, count: Any) -> dict[str, Any]:
        keys = {"id": SERVERS_CLAUSE + suffix, "title": "Distinct servers", "hosts": hosts, "scope": "total"}
        return {**keys, "measure": "servers", "require": {"count": count}}

    if isinstance(servers, dict):
        return [(("servers", as_key(group)), clause(f"-{group}", group, count)) for group, count in servers.items()]
    return [] if servers is None else [(("servers",), clause("", "all", servers))]


def _check_unique(file: YamlFile, kind: str, ids: list[tuple[str, Where]]) -> None:
    first: dict[str, Where] = {}
    for name, where in ids:
        if first.setdefault(name.casefold(), where) != where:
            line = file.line(first[name.casefold()])
            file.mistake((*where, "id"), f"the {kind} id {quoted(name)} is repeated (first on line {line}); change one")


def _in_gate_order(file: YamlFile, clauses: list[Clause], gates: list[Gate]) -> list[Clause]:
    """The count of servers comes first, and clauses of no gate last."""
    order = {gate.id: index for index, gate in enumerate(gates)}
    for clause in clauses:
        if (gate := clause.keys.gate) and gate not in order:
            remedy = suggest(gate, order) if order else "declare it under `gates`"
            file.mistake((*clause.where, "gate"), f"unknown gate {quoted(gate)}; {remedy}")
    return sorted(clauses, key=lambda clause: -1 if clause.implied else order.get(clause.keys.gate or "", len(order)))
