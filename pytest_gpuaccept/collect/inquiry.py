"""Questions to hosts outside a run, which change nothing there."""

from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

from ..hosts.inventory import Inventory
from ..measures.base import Footprint
from .rebuilt import rebuilt_hosts
from .sharing import mounted_elsewhere, queues
from .transport.fleet import Fleet


class Inquiry:
    def __init__(self, inventory: Inventory, runs: Path | None = None) -> None:
        self._fleet = Fleet(inventory, "inquiry", rebuilt_hosts(runs, inventory) if runs else None)

    def answers(self, host: str, questions: list[dict[str, Any]], **options: Any) -> list[dict[str, Any]]:
        """From `agent/checkup.py`. A host that drops the link raises at once, and is not waited for."""
        request = {"op": "ask", "module": "checkup", "args": {"questions": questions, **options}}
        return list(self._fleet[host].attempt(request)["answer"]["answers"])

    def at_once[Result](self, work: Callable[[str], Result], hosts: Iterable[str]) -> list[Result]:
        return self._fleet.at_once(work, hosts)

    def queues(self, hosts: list[str], footprints: Sequence[Footprint]) -> list[list[str]]:
        return queues(self._fleet, hosts, footprints)

    def mounted_elsewhere(self, hosts: list[str], footprints: Sequence[Footprint]) -> dict[str, dict[str, Any]]:
        return mounted_elsewhere(self._fleet, hosts, footprints)

    def boot_id(self, host: str) -> str | None:
        """None until the host has answered."""
        return self._fleet[host].hello.get("boot_id")

    def close(self) -> None:
        self._fleet.close()
