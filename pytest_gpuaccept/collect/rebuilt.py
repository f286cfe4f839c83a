"""`rebuilt-hosts.json`, beside the runs: the keys and addresses that events have brought."""

import threading
from dataclasses import asdict
from pathlib import Path

from ..errors import GpuacceptError
from ..evidence.files import read_json, write_json
from ..hosts.inventory import Host, Inventory
from .transport.connection import Rebuilt

_WRITING = threading.Lock()


def _name(host: Host) -> str:
    """A host that the hosts file has since moved is another host."""
    return f"{host.name} {host.entry.ssh or ''}".strip()


def rebuilt_hosts(out: Path, inventory: Inventory) -> dict[str, Rebuilt]:
    path = out / "rebuilt-hosts.json"
    try:
        stored = read_json(path, {})
        return {name: Rebuilt(**stored[_name(host)]) for name, host in inventory.hosts.items() if _name(host) in stored}
    except ValueError, TypeError:
        raise GpuacceptError(f"{path} is damaged; remove it, and add the rebuilt hosts' keys to known_hosts") from None


def keep_rebuilt(out: Path, host: Host, rebuilt: Rebuilt) -> None:
    path = out / "rebuilt-hosts.json"
    with _WRITING:
        write_json(path, read_json(path, {}) | {_name(host): asdict(rebuilt)})
