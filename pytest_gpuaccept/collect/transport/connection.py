"""A host for the length of a run: logged in to once, and again whenever the link drops."""

import contextlib
import hashlib
import threading
import time
from dataclasses import dataclass
from typing import Any

from ...errors import HostError, Stopped, Unreachable
from ...hosts.inventory import Host
from .absence import shows_absence
from .link import Link, OnFile, Refused
from .pipes import CommandPipe, Pipe
from .ssh_config import resolve
lazy from .fleet import Fleet

CLOCK_PROBES = 5
LONGEST_TRY = 120.0  # seconds; a longer gap between two tries means that the controller slept


@dataclass(frozen=True)
class Rebuilt:
    """Where a host was found after an event, and the key that it brought."""

    key: str | None = None
    destination: str | None = None


class Connection:
    def __init__(self, host: Host, fleet: Fleet, rebuilt: Rebuilt) -> None:
        self.host = host
        self.name = host.name
        self.rebuilt = rebuilt
        self.hello: dict[str, Any] = {}
        self.host_key = ""
        self.failure: HostError | None = None  # once set, every request raises it at once
        self.last_absent = 0.0  # when the last login began that showed the host to be away, since 1970
        self._ssh_address = ""
        self._fleet = fleet
        self._link: Link | None = None
        self._has_tools = False
        self._lock = threading.RLock()
        self._watching_since = self._last_try = time.time()

    @property
    def address(self) -> str:
        """Where other hosts reach it."""
        self.log_in()
        return self.host.entry.address or self._ssh_address or self.name

    @property
    def connected(self) -> bool:
        return self._link is not None

    @property
    def watched_for(self) -> float:
        """For how long we have been in touch, or have kept trying with nothing in the way on our side."""
        return self._last_try - self._watching_since

    def log_in(self) -> None:
        if not self.hello:
            self.request({"op": "clock"})

    def ask(self, module: str, **args: Any) -> Any:
        """The answer of an agent module's `ask`, which changes nothing on the host."""
        return self.request({"op": "ask", "module": module, "args": args})["answer"]

    def clock_offset(self) -> float:
        """The host's clock less ours, from the quickest of a few round trips."""
        probes = []
        for _ in range(CLOCK_PROBES):
            sent = time.time()
            theirs = self.request({"op": "clock"})["time"]
            received = time.time()
            probes.append((received - sent, theirs - (sent + received) / 2))
        return float(min(probes)[1])

    def request(
        self, header: dict[str, Any], payload: bytes = b"", on_file: OnFile | None = None, due_in: float = 0
    ) -> dict[str, Any]:
        """Every request is safe to repeat, so a lost link is rejoined. `due_in` is how long the job has yet to run."""
        give_up_at, pause = None, 0.1
        while True:
            try:
                reply = self.attempt(header, payload, on_file)
                self._note_try(watching=True)
                return reply
            except HostError as error:
                self._note_try(watching=shows_absence(error))
                give_up_at = give_up_at or time.monotonic() + max(due_in, 0) + self.host.entry.rejoin
                if self.failure or time.monotonic() > give_up_at or not isinstance(error, Unreachable):
                    self.failure = error
                    raise
            if on_file:
                on_file("", b"")
            if self._fleet.stopping.wait(pause) and pause > 1:
                raise Stopped
            pause = min(pause * 2, 5)

    def attempt(self, header: dict[str, Any], payload: bytes = b"", on_file: OnFile | None = None) -> dict[str, Any]:
        with self._lock:
            if self.failure:
                raise self.failure
            try:
                link = self._link or self.reconnect()
                if "start" in header and self.host.tools and not self._has_tools:
                    self._hand_over_tools(link)
                return link.request(header, payload, on_file)
            except Refused:
                raise
            except BaseException as error:
                self.close()  # a reply may be half read
                if isinstance(error, HostError) and not self.hello:
                    self.failure = error  # only a host that has answered once is worth waiting for
                raise

    def reconnect(self, any_new_key: bool = False) -> Link:
        with self._lock:
            self.close()
            entry = self.host.entry
            tag = hashlib.sha256(self.name.encode()).hexdigest()[:12]  # two names may lead to one machine
            settings = {"run": self._fleet.run_id, "host": tag, "workdir": entry.workdir, "path": entry.path}
            # Commands such as ssh and kubectl most likely all go through one server, so they are paced.
            with self._fleet.command_logins if entry.via else contextlib.nullcontext():
                began = time.time()
                try:
                    link = self._link = self._open_link(settings, any_new_key)
                except HostError as error:
                    if shows_absence(error):
                        self.last_absent = began
                    raise
            self.hello, self.failure, self._has_tools = link.hello, None, False
            if self._fleet.closed:  # the run ended during this login, so nobody else would close it
                self.close()
                raise Stopped
            return link

    def close(self) -> None:
        link, self._link = self._link, None
        if link:
            link.close()

    def _note_try(self, watching: bool) -> None:
        now = time.time()  # unlike the monotonic clock, it goes on in a closed laptop
        if now - self._last_try > LONGEST_TRY or not watching:
            self._watching_since = now
        self._last_try = now

    def _open_link(self, settings: dict[str, Any], any_new_key: bool) -> Link:
        entry = self.host.entry
        pipe = self._open_pipe(entry.timeout, any_new_key)
        try:
            return Link(pipe, entry.python, settings, entry.timeout, reached=not entry.via)
        except BaseException:
            pipe.close()
            raise

    def _open_pipe(self, timeout: float, any_new_key: bool) -> Pipe:
        entry = self.host.entry
        if entry.local:
            self._ssh_address = "127.0.0.1"
            return CommandPipe(["sh"])
        if entry.via:
            argv = [word.replace("{host}", self.name) for word in entry.via]
            return CommandPipe([*argv, "sh"], self._fleet.inventory.folder)
        destination = self.rebuilt.destination or (entry.ssh or "{host}").replace("{host}", self.name)
        settings = resolve(destination, self._fleet.inventory.ssh_config)
        pipe = self._fleet.ssh.open(settings, timeout, self.rebuilt.key, any_new_key)
        self._ssh_address, self.host_key = settings.hostname, pipe.host_key
        return pipe

    def _hand_over_tools(self, link: Link) -> None:
        assert self.host.tools
        toolbox = self._fleet.toolbox(self.host.tools)
        header = {"op": "tools", "sha256": toolbox.sha256}
        if not link.request(header)["present"]:
            for offset, piece in toolbox.pieces():
                if self._fleet.stopping.is_set():
                    raise Stopped
                link.request({**header, "offset": offset}, piece)
            link.request({**header, "complete": True, "wait": 300})
        self._has_tools = True
