"""Takes the turn of several hosts at once, for work that holds one host while it waits for another.

A run gets all of them or gives all back, so two runs cannot wait for each other, whatever they call their hosts.
"""

import contextlib
import random
import threading
import time
from collections.abc import Iterator

from ..agent.basics import RESERVATION_SECONDS, TURN_SECONDS
from ..errors import GpuacceptError, Stopped, Unmeasurable
from ..evidence.record import reason_in
from ..reasons import Reason
from .transport.connection import Connection
from .transport.fleet import Fleet

RENEW_SECONDS = RESERVATION_SECONDS / 4
GIVE_UP_SECONDS = 5
_TAKE, _GIVE_UP = {"op": "reserve"}, {"op": "unreserve"}


@contextlib.contextmanager
def reserving(fleet: Fleet, hosts: list[str]) -> Iterator[dict[str, Reason]]:
    """Yields the hosts that another run still had when patience ran out. All the others are ours meanwhile."""
    busy, over = _take_all(fleet, hosts), threading.Event()

    def keep(connection: Connection) -> None:
        while not over.wait(RENEW_SECONDS):
            _tell(connection, _TAKE)
        _tell(connection, _GIVE_UP)

    keepers = [threading.Thread(target=keep, args=(fleet[host],), daemon=True) for host in hosts if host not in busy]
    try:
        for keeper in keepers:
            keeper.start()
        yield busy
    finally:
        over.set()
    deadline = time.monotonic() + GIVE_UP_SECONDS
    for keeper in keepers:
        keeper.join(max(deadline - time.monotonic(), 0))


def _take_all(fleet: Fleet, hosts: list[str]) -> dict[str, Reason]:
    def take(host: str) -> Reason | None:
        try:
            reply = fleet[host].request(_TAKE)
        except Unmeasurable:
            return None  # its job will say what is wrong with it
        return reason_in(reply, "busy") if "busy" in reply else None

    deadline = time.monotonic() + TURN_SECONDS
    while True:
        began = time.monotonic()
        busy = {host: why for host, why in zip(hosts, fleet.at_once(take, hosts), strict=True) if why}
        if not busy or time.monotonic() > deadline:
            return busy
        fleet.at_once(lambda host: _tell(fleet[host], _GIVE_UP), set(hosts) - set(busy))
        # Random, and longer than a try, so that two runs that met do not keep meeting. No plugin can seed this one.
        if fleet.stopping.wait(random.SystemRandom().uniform(0, 0.3 + min(4 * (time.monotonic() - began), 30))):
            raise Stopped


def _tell(connection: Connection, request: dict[str, str]) -> None:
    if connection.connected:  # a reservation ends with its link
        with contextlib.suppress(GpuacceptError):
            connection.attempt(request)
