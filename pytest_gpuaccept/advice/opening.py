"""Opens a contract with its hosts file or, before there are any hosts, with stand-ins for them."""

from pathlib import Path

from ..contract.load import load_contract
from ..contract.model import Contract
from ..errors import GpuacceptError, Mistakes
from ..hosts.inventory import MOST_HOSTS, Inventory, expand
from ..language.limits import Range
from ..language.text import as_key, quoted, suggest
from ..language.yamlfile import YamlFile
from ..measures.base import Terms
from ..run.plan import Measurement, Plan, Roster, open_plan

Selection = dict[Measurement, list[Terms]]
"""Measurements in their order, each with the clauses that share it."""


def open_early(contract_path: Path, hosts_path: Path | None) -> tuple[Plan, Inventory | None]:
    if hosts_path or not lists_no_hosts(contract_path.parent / "hosts.yaml"):
        return open_plan(contract_path, hosts_path)
    contract = load_contract(contract_path)
    plan = Plan(contract, _stand_ins(contract), contract_path.absolute().parent)
    contract.file.raise_mistakes()
    return plan, None


def in_gates(plan: Plan, gates: list[str] | None) -> Selection:
    """The measurements that `--contract-gate` would select."""
    known = [gate.id for gate in plan.contract.gates]
    for gate in gates or ():
        if gate not in known:
            raise GpuacceptError(f"--gate: the contract has no gate {quoted(gate)}; {suggest(gate, known)}")
    selection: Selection = {}
    for terms, measurement in plan.measurement_of.items():
        if not gates or measurement.clause.keys.gate in gates or measurement.clause.implied:
            selection.setdefault(measurement, []).append(terms)
    return selection


def lists_no_hosts(path: Path) -> bool:
    """Whether the hosts file is absent, or is as `gpuaccept init` leaves it for hosts that are not known yet."""
    try:
        data = YamlFile.read(path).data
    except Mistakes:
        return not path.exists()
    return isinstance(data, dict) and {as_key(key): value for key, value in data.items()}.get("hosts") == ""


def _stand_ins(contract: Contract) -> Roster:
    """As many hosts as `servers` says. A name that ends in a digit is taken for one host, and others for groups."""
    hosts: dict[str, list[str]] = {}
    counted = set()
    for clause in contract.clauses:
        if clause.implied and isinstance(limit := clause.variants[0].requirements[0].limit, Range):
            group = clause.keys.hosts[0]
            counted.add(group)
            count = int(min(max(limit.low, 1), MOST_HOSTS))
            hosts |= {f"{group} {number + 1}": [group] for number in range(count)}
    names = dict.fromkeys(name for clause in contract.clauses for name in _names(clause.keys.hosts))
    single = [name for name in names if name not in counted and name[-1].isdigit() and "*" not in name]
    groups = [name for name in names if name not in counted and name not in single]
    hosts = hosts or {f"host {number + 1}": [] for number in range(max(len(single), 1))}
    members = list(hosts.values())
    for index, name in enumerate(single):
        members[index % len(members)].append(name)
    for name in groups:
        # `gpu-*` most likely means the group `gpu`.
        for own in [own for own in members if own and name.startswith(own[0])] or members:
            own.append(name)
    return Roster(hosts=hosts)


def _names(patterns: list[str]) -> list[str]:
    try:
        return [name for pattern in patterns for name in expand(pattern)]
    except ValueError:
        return []  # the plan says what is wrong with it
