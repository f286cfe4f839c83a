"""Which hosts share what a measurement loads, and so must take turns."""

import re
from collections import defaultdict
from collections.abc import Sequence

from ..errors import Unmeasurable
from ..measures.base import Footprint
from .transport.connection import Connection
from .transport.fleet import Fleet


def queues(fleet: Fleet, hosts: list[str], footprints: Sequence[Footprint]) -> list[list[str]]:
    if any(footprint.shared for footprint in footprints):
        return [hosts]
    paths = {footprint.path for footprint in footprints if footprint.path and footprint.loads}
    if not paths or len(hosts) < 2:
        return [[host] for host in hosts]
    stores = fleet.at_once(lambda host: {_storage(fleet[host], path) for path in paths}, hosts)
    return _linked(dict(zip(hosts, stores, strict=True)))


def _storage(connection: Connection, path: str) -> str:
    try:
        mount = connection.ask("mounts", path=path)
    except Unmeasurable:
        return connection.name  # its job will say what is wrong
    if mount["network"]:
        return f"{mount['type'][:3]} {re.split(':/', mount['source'])[0]}"  # two exports of a server compete too
    return f"{connection.hello['boot_id'] or connection.name} {mount['device']}"


def _linked(stores: dict[str, set[str]]) -> list[list[str]]:
    """Groups of hosts that are joined through any store."""
    leader = {host: host for host in stores}

    def leader_of(host: str) -> str:
        while leader[host] != host:
            host = leader[host]
        return host

    first_user: dict[str, str] = {}
    for host, used in stores.items():
        for store in used:
            leader[leader_of(host)] = leader_of(first_user.setdefault(store, host))
    groups = defaultdict(list)
    for host in stores:
        groups[leader_of(host)].append(host)
    return list(groups.values())
