"""The hosts file: how to reach each host, and the provider's lifecycle events."""

import fnmatch
import math
import os
import re
from dataclasses import dataclass, field
from itertools import product
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import Field, model_validator

from ..language.fields import Count, Duration, Name, Section, Text, Texts, YesNo
from ..language.text import as_key, quoted, suggest, typed_path
from ..language.validate import validate
from ..language.yamlfile import Where, YamlFile
from .events import Event

MOST_HOSTS = 4096
RESERVED_NAMES = ("all", "total", "contract")
_RANGE = re.compile(r"\[([\d,\s-]+)\]", re.ASCII)


class Settings(Section):
    """Keys that may stand at the top of the file, for all hosts, or under one host."""

    python: Text | None = None
    """The Python that runs the agent, 3.8 or later. By default the usual places are searched."""
    path: Texts = Field(default_factory=list)
    """Folders on the host that are searched for tools first."""
    tools: Text | None = None
    """A folder on the controller that is handed to the host for the length of a run."""
    workdir: Text | None = None
    """Where jobs keep their output on the host. By default /var/tmp, or the next usable place."""
    timeout: Duration = 15.0
    """How long a login may take."""
    rejoin: Duration = 120.0
    """How long a lost host is tried again, beyond the expected end of its job."""


class HostEntry(Settings):
    ssh: Text | None = None
    """`[user@]host[:port]`; by default the host's name. `{host}` stands for the name."""
    via: Texts = Field(default_factory=list)
    """A command that runs its last argument on the host, over a pipe. `{host}` stands for the name."""
    local: YesNo = False
    """The controller itself."""
    address: Text | None = None
    """Its address on the data network. By default, the address that SSH goes to."""
    groups: Texts = Field(default_factory=list)
    """Names that a clause's `hosts` may use."""

    @model_validator(mode="after")
    def _one_way_in(self) -> Self:
        if bool(self.ssh) + bool(self.via) + self.local > 1:
            raise ValueError("`ssh`, `via` and `local` exclude each other; keep one")
        if self.ssh and not re.fullmatch(r"[^\s-]\S*", self.ssh):
            raise ValueError(f"{quoted(self.ssh)} is not an SSH destination; write it like user@host:22")
        if len(self.via) == 1 and " " in self.via[0]:
            raise ValueError("`via` is a list of words, like [kubectl, exec, -i, trainer-0, --]")
        return self


class Peer(Section):
    """A server that is not logged in to, such as the provider's iperf3 server."""

    address: Text
    port: Annotated[Count, Field(le=65535)] | None = None


class HostsFile(Settings):
    ssh_config: Text | None = None
    """An OpenSSH configuration file. By default the user's own."""
    hosts: dict[str, Any]
    """Each host by name. `gpu-[01-08]` stands for eight, and `$NAME` for the list in that environment variable."""
    peers: dict[Name, Peer] = Field(default_factory=dict)
    """Servers that network clauses may name as `peer`."""
    events: dict[Name, Event] = Field(default_factory=dict)
    """Lifecycle events, run on the controller."""


@dataclass(frozen=True)
class Host:
    name: str
    entry: HostEntry
    tools: Path | None = None


@dataclass(frozen=True)
class Inventory:
    hosts: dict[str, Host]
    path: Path
    ssh_config: Path | None = None
    peers: dict[str, Peer] = field(default_factory=dict)
    events: dict[str, Event] = field(default_factory=dict)

    @property
    def folder(self) -> Path:
        return self.path.parent

    @property
    def groups(self) -> dict[str, list[str]]:
        """The groups of each host."""
        return {name: host.entry.groups for name, host in self.hosts.items()}


def select(groups: dict[str, list[str]], patterns: list[str]) -> list[str]:
    """The hosts that names, groups and patterns stand for, in the file's order. No match is a mistake."""
    chosen: set[str] = set()
    for pattern in patterns:
        names = {name.lower() for name in expand(pattern)}
        wildcards = [name for name in names if "*" in name or "?" in name]
        found = [
            host
            for host, member_of in groups.items()
            if names.intersection(("all", host.lower(), *map(str.lower, member_of)))
            or any(fnmatch.fnmatchcase(host.lower(), wildcard) for wildcard in wildcards)
        ]
        known = dict.fromkeys([*groups, *(group for member_of in groups.values() for group in member_of)])
        absent = sorted(names.difference(wildcards, map(str.lower, known), ["all"]))
        if absent or not found:
            name = absent[0] if absent else pattern
            raise ValueError(f"no host or group in the hosts file matches {quoted(name)}; {suggest(name, known)}")
        chosen.update(found)
    return [host for host in groups if host in chosen]


def expand(pattern: str) -> list[str]:
    """`gpu-[01-03,07]` as four names. This is also how Slurm writes node lists."""
    names: list[str] = []
    for item in re.findall(r"(?:\[[^\]]*\]|[^,\s])+", pattern[:20_000]):
        pieces = _RANGE.split(item)
        choices = [_numbers(piece) if index % 2 else [piece] for index, piece in enumerate(pieces)]
        if len(names) + math.prod(map(len, choices)) > MOST_HOSTS:
            raise ValueError(f"{quoted(pattern)} stands for more than the limit of {MOST_HOSTS:,} hosts")
        names += map("".join, product(*choices))
    return names


def _numbers(ranges: str) -> list[str]:
    numbers: list[str] = []
    for piece in ranges.replace(" ", "").split(","):
        match = re.fullmatch(r"(\d{1,9})(?:-(\d{1,9}))?", piece)
        if not match or int(match[2] or match[1]) < int(match[1]):
            raise ValueError(f"{quoted(piece)} is not a range; write it like [01-08]")
        span = range(int(match[1]), int(match[2] or match[1]) + 1)
        if len(numbers) + len(span) > MOST_HOSTS:
            raise ValueError(f"[{ranges[:40]}] stands for more than the limit of {MOST_HOSTS:,} hosts")
        numbers += [str(number).zfill(len(match[1])) for number in span]
    return numbers


def load_inventory(path: Path) -> Inventory:
    file = YamlFile.read(path)
    data = _with_hosts_as_mapping(file.data)
    top = validate(HostsFile, data, file, ())
    folder = path.absolute().parent
    shared = top.model_dump(include=set(Settings.model_fields), exclude_unset=True) if top else {}
    written = data["hosts"] if isinstance(data, dict) and isinstance(data.get("hosts"), dict) else {}
    hosts: dict[str, Host] = {}
    for pattern, keys in written.items():
        where = ("hosts", as_key(pattern))
        if own := validate(HostEntry, keys, file, where):
            entry = own.model_copy(update={k: v for k, v in shared.items() if k not in own.model_fields_set})
            tools = _existing(file, (*where, "tools") if own.tools else ("tools",), folder, entry.tools)
            _add_hosts(hosts, file, where, pattern, Host("", entry, tools))
    ssh_config = _existing(file, ("ssh_config",), folder, top.ssh_config) if top else None
    if not hosts and not file.mistakes:
        file.mistake(("hosts",), "there are no hosts; add one, like `gpu-01: {ssh: user@address}`")
    file.raise_mistakes()
    assert top
    return Inventory(hosts, path.absolute(), ssh_config, top.peers, top.events)


def _with_hosts_as_mapping(data: Any) -> Any:
    """A plain list of names, or one node list, needs no settings."""
    if not isinstance(data, dict):
        return data
    data = {as_key(key): value for key, value in data.items()}
    names = [data["hosts"]] if isinstance(data.get("hosts"), str) else data.get("hosts")
    if isinstance(names, list) and all(isinstance(name, str) for name in names):
        data["hosts"] = {name: {} for name in names if name}
    return data


def _add_hosts(hosts: dict[str, Host], file: YamlFile, where: Where, pattern: str, like: Host) -> None:
    try:
        for name in expand(_from_environment(pattern)):
            if not re.fullmatch(r"\w[\w.@:-]{0,99}", name) or name.lower() in RESERVED_NAMES:
                raise ValueError(f"{quoted(name)} cannot name a host; use a plain name, and put its address in `ssh`")
            if name in hosts:
                raise ValueError(f"{name} is listed twice; keep one")
            if len(hosts) >= MOST_HOSTS:
                raise ValueError(f"there are more than the limit of {MOST_HOSTS:,} hosts")
            hosts[name] = Host(name, like.entry, like.tools)
    except ValueError as error:
        file.mistake(where, str(error))


def _from_environment(pattern: str) -> str:
    """The value of a variable such as `$SLURM_JOB_NODELIST`; any other pattern as it is."""
    variable = re.fullmatch(r"\$\{?(\w+)\}?", pattern)
    if variable and not os.environ.get(variable[1], "").strip():
        raise ValueError(f"the environment variable {variable[1]} is not set; set it to a list of hosts")
    return os.environ[variable[1]] if variable else pattern


def _existing(file: YamlFile, where: Where, folder: Path, name: str | None) -> Path | None:
    if name is None:
        return None
    path = folder / typed_path(name)
    if not path.exists():
        file.mistake(where, f"{quoted(name)} does not exist; a path here is relative to this file")
    return path
