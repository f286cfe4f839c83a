"""Which hosts share what a measurement loads, and so must take turns; and which lack a volume that others have."""

import re
from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from typing import Any

from ..agent.mounts import stands_in_for
from ..errors import Unmeasurable
from ..evidence.record import Mount
from ..measures.base import Footprint
from .transport.fleet import Fleet


def queues(fleet: Fleet, hosts: list[str], footprints: Sequence[Footprint]) -> list[list[str]]:
    if any(footprint.shared for footprint in footprints):
        return [hosts]
    paths = {footprint.path for footprint in footprints if footprint.path and footprint.loads}
    if not paths or len(hosts) < 2:
        return [[host] for host in hosts]
    stores = fleet.at_once(partial(_stores, fleet, paths), hosts)
    return _linked(dict(zip(hosts, stores, strict=True)))


def mounted_elsewhere(fleet: Fleet, hosts: list[str], footprints: Sequence[Footprint]) -> dict[str, dict[str, Any]]:
    """For each path that is on a volume of one `host` and only a folder on others, which are `lacking`."""
    found = {}
    for path in {footprint.path for footprint in footprints if footprint.path and len(hosts) > 1}:
        mounts = zip(hosts, fleet.at_once(partial(_mount, fleet, path), hosts), strict=True)
        stored = {host: mount for host, mount in mounts if mount and not mount["memory"]}
        example, point = max(
            ((host, mount["mount_point"]) for host, mount in stored.items()),
            key=lambda each: len(each[1]),
            default=("", ""),
        )
        if lacking := [host for host, mount in stored.items() if stands_in_for(mount, point)]:
            found[path] = {"host": example, "mount_point": point, "lacking": lacking}
    return found


def _mount(fleet: Fleet, path: str, host: str) -> Mount | None:
    try:
        mount: Mount = fleet[host].ask("mounts", path=path)
    except Unmeasurable:
        return None  # its job will say what is wrong
    return mount


def _stores(fleet: Fleet, paths: set[str], host: str) -> set[str]:
    mounts = filter(None, (_mount(fleet, path, host) for path in paths))
    return {name for mount in mounts for name in names_of(mount, fleet[host].hello["boot_id"] or host)}


def names_of(mount: Mount, machine: str) -> set[str]:
    """All that the storage behind a mount is known by. Two exports of one server compete too."""
    if not mount["network"]:
        return {f"{machine} {mount['device']}"}
    options = dict(option.partition("=")[::2] for option in mount.get("super_options", ()))
    servers = [re.split(":/", mount["source"])[0], options.get("addr")]
    names = {f"{mount['type'][:3]} {server}" for server in servers if server}
    # A server with two addresses shows the same folder through both.
    return names | {f"folder {stamp} {mount['size']}"} if (stamp := mount.get("stamp")) else names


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
