"""Writes a first contract and hosts file."""

import ipaddress
import itertools
import re
import tempfile
from dataclasses import dataclass, field, replace
from pathlib import Path

from ..errors import GpuacceptError, Mistakes, Unmeasurable
from ..hosts.inventory import Inventory, expand, load_inventory
from ..language.text import quoted, suggest
from ..run.plan import Plan, Roster
from .draft import EXAMPLE_PATH, Draft, as_yaml
from .opening import lists_no_hosts
lazy from .trial import fill_in, largest_volume

_HOSTS = """\
# How to reach each host. Addresses stay out of the contract, so that its hash outlives a rebuild.
hosts:
{entries}\
  # gpu-[01-08]: {{}}                             # names that your own `ssh` can log in to
  # store: {{ssh: "ubuntu@203.0.113.7:2222"}}
  # pod: {{via: [kubectl, exec, -i, trainer-0, --]}}
  # here: {{local: true}}                         # this machine
"""
_EVENTS = """
events:
  stop_start:
    manual: Stop the instance in the provider's console, and start it again.
    # Only a command can be timed. Put one in place of `manual`, like this:
    # run: provider-cli stop {host} && provider-cli start {host}
"""


@dataclass
class Start:
    written: list[Path]
    has_hosts: bool
    gates: list[str]
    remarks: list[str] = field(default_factory=list)


def start(contract_path: Path, packs: list[str], hosts: list[str], trial: str | None, path: str | None) -> Start:
    """Nothing is written until all is ready, and no file is ever replaced."""
    hosts_path = contract_path.parent / "hosts.yaml"
    if contract_path.name == hosts_path.name:
        raise GpuacceptError("--contract: hosts.yaml is the hosts file's name; choose another")
    if contract_path.exists() or contract_path.is_symlink():
        raise GpuacceptError(f"{contract_path} exists, and is left as it is; name a new file with --contract")
    if hosts and hosts_path.exists():
        raise GpuacceptError(f"{hosts_path} exists, and is left as it is; list the hosts there, without --host")
    draft, files, remarks = Draft(packs), {}, []
    inventory = None if lists_no_hosts(hosts_path) else load_inventory(hosts_path)
    entries = _entries(hosts or ([trial] if trial else []))
    if not hosts_path.exists():
        files[hosts_path] = _hosts_text(entries) + (_EVENTS if "stability" in packs else "")
        inventory = _inventory(files[hosts_path]) if entries else None
    if trial:
        remarks += _from_trial(draft, *_trial_host(trial, inventory), path)
    elif path:
        draft.put_path(path)
    else:
        draft.put_path(EXAMPLE_PATH, "EDIT")
    if mistakes := draft.read().file.mistakes:
        raise GpuacceptError(f"no contract could be drafted: {mistakes[0].message}")
    if inventory:
        _fit(draft, inventory, counted=bool(hosts) or hosts_path.exists())
    remarks += (f"left out {', '.join(what)}: {why}" for why, what in draft.left_out.items())
    files = {contract_path: draft.text, **files}
    contract_path.parent.mkdir(parents=True, exist_ok=True)
    for place, text in files.items():
        with place.open("x", encoding="utf-8") as file:
            file.write(text)
    return Start(list(files), inventory is not None, [gate.id for gate in draft.contract.gates], remarks)


def _entries(destinations: list[str]) -> dict[str, str]:
    """A destination that holds a user or an address gets a plain name, since names appear on the sign-off page."""
    entries: dict[str, str] = {}
    free_names = (name for number in itertools.count(1) if (name := f"server-{number:02}") not in destinations)
    for destination in dict.fromkeys(destinations):
        if destination == "local":
            entries["here"] = "{local: true}"
        elif "@" in destination or ":" in destination or _is_address(destination):
            entries |= {next(free_names): f"{{ssh: {as_yaml(each)}}}" for each in _each_of(destination)}
        else:
            entries[destination] = "{}"
    return entries


def _each_of(destination: str) -> list[str]:
    """An IPv6 address has brackets too."""
    try:
        return expand(destination) if re.search(r"\[[\d,-]+\]", destination) else [destination]
    except ValueError as error:
        raise GpuacceptError(f"--host: {error}") from None


def _is_address(text: str) -> bool:
    try:
        return bool(ipaddress.ip_address(text))
    except ValueError:
        return False


def _hosts_text(entries: dict[str, str]) -> str:
    return _HOSTS.format(entries="".join(f"  {as_yaml(name)}: {keys}\n" for name, keys in entries.items()))


def _inventory(text: str) -> Inventory:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "hosts.yaml"
        path.write_text(text, encoding="utf-8")
        try:
            return load_inventory(path)
        except Mistakes as found:
            raise GpuacceptError("\n".join(mistake.message for mistake in found.mistakes)) from None


def _trial_host(trial: str, inventory: Inventory | None) -> tuple[Inventory, str]:
    if inventory and trial in inventory.hosts:
        return inventory, trial
    own = _inventory(_hosts_text(_entries([trial])))
    if len(own.hosts) != 1:
        raise GpuacceptError(f"--from takes one host, not {quoted(trial)}; {suggest(trial, own.hosts)}")
    return replace(own, ssh_config=inventory.ssh_config if inventory else None), next(iter(own.hosts))


def _from_trial(draft: Draft, inventory: Inventory, host: str, path: str | None) -> list[str]:
    try:
        found = largest_volume(inventory, host)
    except Unmeasurable as error:
        raise GpuacceptError(f"--from: {error}") from None
    draft.put_path(path or found or EXAMPLE_PATH, "" if path or found else "EDIT")
    if mistakes := draft.read().file.mistakes:
        raise GpuacceptError(f"--path: {mistakes[0].message}")
    remarks = [f"storage is tested in {found}; --path names another folder"] if found and not path else []
    return remarks + [f"the trial machine misses {miss}" for miss in fill_in(draft, inventory, host)]


def _fit(draft: Draft, inventory: Inventory, counted: bool) -> None:
    """Leave out what these hosts cannot run, such as a clause between two servers where there is one."""
    if counted:
        draft.put(("servers",), str(len(inventory.hosts)), "never accepted on fewer distinct machines")
    plan = Plan(draft.read(), Roster.of(inventory), Path.cwd())
    plan.check_surroundings()
    file = plan.contract.file
    starts = {file.line(clause.where): clause.id for clause in plan.contract.clauses}
    for mistake in file.mistakes:
        clause_id = starts[max(line for line in starts if line <= mistake.line)]
        draft.leave_out(draft.contract.by_id[clause_id], mistake.message)
