"""All the hosts of one run, and work on many of them at once."""

import contextlib
import threading
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
lazy import resource

from ...errors import GpuacceptError
from ...hosts.inventory import Inventory
from ..posix import require_posix
from .connection import Connection, Rebuilt
from .toolbox import Toolbox
lazy from .ssh import Ssh

STOP_SECONDS = 6.0


class Fleet:
    def __init__(self, inventory: Inventory, run_id: str, rebuilt: Mapping[str, Rebuilt] | None = None) -> None:
        require_posix()
        self.inventory = inventory
        self.run_id = run_id
        self.stopping = threading.Event()
        self.closed = False
        self.command_logins = threading.Semaphore(8)
        self.toolboxes: dict[Path, Toolbox] = {}
        self.connections = {
            name: Connection(host, self, (rebuilt or {}).get(name, Rebuilt())) for name, host in inventory.hosts.items()
        }
        self._ssh: Ssh | None = None
        self._lock = threading.Lock()
        self._open_files = resource.getrlimit(resource.RLIMIT_NOFILE)
        _allow_many_sockets(*self._open_files)

    def __getitem__(self, name: str) -> Connection:
        return self.connections[name]

    @property
    def ssh(self) -> Ssh:
        with self._lock:
            if self._ssh is None:
                self._ssh = Ssh(self.inventory.ssh_config)
            return self._ssh

    def toolbox(self, folder: Path) -> Toolbox:
        with self._lock:
            if folder not in self.toolboxes:
                self.toolboxes[folder] = Toolbox(folder)
            return self.toolboxes[folder]

    def log_in_ahead(self, names: Iterable[str]) -> None:
        """Start every login now, so that all dead hosts together cost one timeout."""

        def log_in(name: str) -> None:
            with contextlib.suppress(GpuacceptError):  # kept as the connection's failure
                self[name].log_in()

        for name in names:
            threading.Thread(target=log_in, args=(name,), daemon=True).start()

    def at_once[Item, Result](self, work: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
        """A thread for each item. On Ctrl-C they get a little while to stop their hosts' work."""
        return run_at_once(work, list(items), self.stopping)

    def close(self) -> None:
        self.closed = True
        self.stopping.set()
        for connection in self.connections.values():
            connection.close()
        for toolbox in self.toolboxes.values():
            toolbox.close()
        if self._ssh:
            self._ssh.close()
        with contextlib.suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, self._open_files)


def run_at_once[Item, Result](
    work: Callable[[Item], Result], items: list[Item], stopping: threading.Event, patience: float | None = None
) -> list[Result]:
    """With `patience`, the results of those that are not done by then are left out."""
    results: dict[int, Result] = {}
    errors: list[BaseException] = []
    left, lock, all_done = len(items), threading.Lock(), threading.Event()

    def one(index: int) -> None:
        nonlocal left
        try:
            results[index] = work(items[index])
        except BaseException as error:
            errors.append(error)
        with lock:
            left -= 1
            if not left:
                all_done.set()

    try:
        for index in range(len(items)):
            # Daemons, so that a hung host cannot keep the process from ending.
            threading.Thread(target=one, args=(index,), daemon=True).start()
        if items:
            all_done.wait(patience)
    except KeyboardInterrupt:
        stopping.set()
        all_done.wait(STOP_SECONDS)
        raise
    if errors:
        raise errors[0]
    return [results[index] for index in range(len(items)) if index in results]


def _allow_many_sockets(soft: int, hard: int) -> None:
    wanted = 16384 if hard == resource.RLIM_INFINITY else min(hard, 16384)
    with contextlib.suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, wanted), hard))
