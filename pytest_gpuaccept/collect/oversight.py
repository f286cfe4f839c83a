"""A run seen from another terminal: how far it is, and how to stop it."""

import contextlib
import os
import signal
import socket
import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..errors import GpuacceptError, Unmeasurable
from ..evidence.files import UNFINISHED, read_json, write_json
from ..hosts.inventory import load_inventory
from ..reasons import Reason
from ..run.assessment import Assessment
from ..run.folder import RunFolder, runs_in
from ..run.plan import NO_HOST, Measurement
from .posix import require_posix
from .rebuilt import rebuilt_hosts
from .transport.fleet import Fleet

STOP_SECONDS = 30
PROGRESS = {"op": "ask", "module": "progress", "args": {}}
_CONTROLLER = f"controller{UNFINISHED}"

type Reply = dict[str, Any] | Reason


@dataclass(frozen=True)
class Step:
    measurement: Measurement
    done: int
    hosts: int


@contextlib.contextmanager
def stoppable(folder: RunFolder) -> Iterator[None]:
    """Meanwhile `stop_controller` can interrupt this process."""
    if threading.current_thread() is not threading.main_thread():  # no other can take a signal
        yield
        return
    # Not SIGTERM: a laptop that shuts down, or a CI job that times out, must not end a soak.
    before = signal.signal(signal.SIGUSR1, signal.default_int_handler)
    try:
        write_json(folder.path / _CONTROLLER, {"pid": os.getpid(), "machine": socket.gethostname()})
        yield
    finally:
        (folder.path / _CONTROLLER).unlink(missing_ok=True)
        signal.signal(signal.SIGUSR1, before or signal.SIG_DFL)


def has_controller(folder: RunFolder) -> bool:
    free = folder.lock()
    folder.unlock()
    return not free


def unfinished_runs(place: Path, warn: Callable[[str], None]) -> list[RunFolder]:
    """`place` is one run's folder, or the folder of runs."""
    require_posix()
    if not place.is_dir():
        raise GpuacceptError(f"{place} does not exist; name the folder that --contract-out did")
    if (place / "run.json").exists():
        return [] if RunFolder(place).record().finished else [RunFolder(place)]
    unfinished = []
    for folder in runs_in(place):
        try:
            unfinished += [] if folder.record().finished else [folder]
        except GpuacceptError as error:  # a damaged folder must not hide the run that is going on
            warn(f"left out: {error}")
    return unfinished


def steps_of(folder: RunFolder) -> list[Step]:
    assessment = Assessment.of(folder)
    hosts: dict[Measurement, set[str]] = {}
    for case in filter(assessment.is_selected, assessment.plan.cases):
        hosts.setdefault(case.measurement, set()).update(case.hosts)
    return [
        Step(
            each,
            sum(folder.evidence_dir(each.id, host).has(r.name for r in each.terms.rounds) for host in names),
            len(names),
        )
        for each, names in hosts.items()
    ]


def ask_hosts(folder: RunFolder, hosts_file: Path | None, request: dict[str, Any]) -> dict[str, Reply]:
    """Each host's reply, or why it gave none."""

    def ask(host: str) -> Reply:
        if host not in fleet.connections:
            return Reason("host_unlisted", t"it is no longer in the hosts file; name one that lists it with --hosts")
        try:
            return fleet[host].attempt(request)
        except Unmeasurable as error:
            return error.why

    with _fleet_of(folder, hosts_file) as fleet:
        hosts = [host for host in folder.record().roster.hosts if host != NO_HOST]
        return dict(zip(hosts, fleet.at_once(ask, hosts), strict=True))


def has_running_jobs(folder: RunFolder, hosts_file: Path | None) -> bool:
    """Whether any host reports a running job. A host that cannot be asked counts as idle."""
    try:
        replies = ask_hosts(folder, hosts_file, PROGRESS).values()
    except GpuacceptError:
        return False
    return any(reply["answer"]["running"] for reply in replies if not isinstance(reply, Reason))


def stop_controller(folder: RunFolder) -> None:
    """Interrupts the controller as Ctrl-C would: it stops the hosts' work, cleans up and writes the results."""
    controller = read_json(folder.path / _CONTROLLER, None)
    if not controller or controller["machine"] != socket.gethostname():
        raise GpuacceptError(
            f"the controller of {folder.path} is starting, ending or on another machine; stop it there"
        )
    os.kill(controller["pid"], signal.SIGUSR1)
    deadline = time.monotonic() + STOP_SECONDS
    while has_controller(folder):
        if time.monotonic() > deadline:
            raise GpuacceptError(f"process {controller['pid']} has not ended after {STOP_SECONDS} s; try again")
        time.sleep(0.1)


@contextlib.contextmanager
def _fleet_of(folder: RunFolder, hosts_file: Path | None) -> Iterator[Fleet]:
    record = folder.record()
    path = hosts_file or Path(os.path.normpath(folder.path / (record.hosts_file or "../../hosts.yaml")))
    if not path.exists():
        raise GpuacceptError(f"the run's hosts file is no longer at {path}; name it with --hosts")
    inventory = load_inventory(path)
    with contextlib.closing(Fleet(inventory, record.id, rebuilt_hosts(folder.path.parent, inventory))) as fleet:
        yield fleet
