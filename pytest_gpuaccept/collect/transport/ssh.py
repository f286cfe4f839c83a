"""Logins through paramiko, with jump hosts shared and paced."""

import contextlib
import logging
import socket
import threading
import time
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import paramiko

from ...errors import HostError, Unreachable
from ...language.text import one_line
from ...reasons import Reason
from .credentials import authenticate
from .known_hosts import KnownKeys
from .pipes import CommandPipe
from .ssh_config import SshSettings, resolve

LOGINS_A_SERVER = 8  # sshd starts dropping them at 10
LOGINS_AT_ONCE = 32
MOST_JUMPS = 8
IDLE_POLL_SECONDS = 2  # paramiko would wake every idle link ten times a second

_log = logging.getLogger(__name__)
_log.addHandler(logging.NullHandler())
_log.propagate = False  # paramiko logs a traceback for each failure that we explain in a line


class SshPipe:
    def __init__(self, transport: paramiko.Transport, timeout: float) -> None:
        self._transport = transport
        self.host_key = _key_text(transport.get_remote_server_key())
        self.stream = transport.open_session(timeout=timeout)
        # paramiko waits for the answer with no time limit.
        watchdog = threading.Timer(timeout, self.close)
        watchdog.start()
        try:
            self.stream.exec_command("sh")
        finally:
            watchdog.cancel()

    def complaints(self) -> str:
        return self.stream.recv_stderr(2000).decode(errors="replace") if self.stream.recv_stderr_ready() else ""

    def close(self) -> None:
        _hang_up(self._transport)


class Ssh:
    def __init__(self, config: Path | None) -> None:
        self._config = config
        self._servers: dict[object, threading.Semaphore] = defaultdict(lambda: threading.Semaphore(LOGINS_A_SERVER))
        self._handshakes = threading.Semaphore(LOGINS_AT_ONCE)
        self._jump_locks: dict[str, threading.RLock] = defaultdict(threading.RLock)
        self._jumps: dict[str, paramiko.Transport] = {}
        self._jump_failures: dict[str, tuple[float, HostError]] = {}
        self._proxies: list[tuple[SshSettings, CommandPipe]] = []
        self._lock = threading.Lock()

    def open(self, settings: SshSettings, timeout: float, adopted_key: str | None, any_new_key: bool) -> SshPipe:
        try:
            transport = self._log_in(settings, settings.get("proxyjump"), timeout, 0, adopted_key, any_new_key)
        except Unreachable as error:
            for said in (proxy.complaints() for used_by, proxy in self._proxies if used_by is settings):
                # Where a ProxyCommand is ssh, the host that it connects to is the jump host.
                error.complaints = said.replace("connect to host", "connect to jump host") or error.complaints
            raise
        with _explained(settings, transport):
            return SshPipe(transport, timeout)

    def close(self) -> None:
        for jump in list(self._jumps.values()):
            _hang_up(jump)
        for _, proxy in self._proxies:
            proxy.close()

    def _log_in(
        self,
        settings: SshSettings,
        jumps: str,
        timeout: float,
        depth: int,
        adopted_key: str | None = None,
        any_new_key: bool = False,
    ) -> paramiko.Transport:
        known = KnownKeys(settings, adopted_key)
        jump = self._jump(jumps, timeout, depth + 1) if jumps else None
        # Each ProxyCommand is most likely a login to one bastion.
        server = settings.get("proxycommand") or (jumps, settings.hostname, settings.port)
        with self._lock:
            pace = self._servers[server]
        with pace:
            with _explained(settings):
                transport = paramiko.Transport(self._connect(settings, jump, timeout))
            with self._handshakes, _explained(settings, transport):
                transport.set_log_channel(_log.name)
                transport.banner_timeout = transport.handshake_timeout = transport.auth_timeout = timeout
                _prefer(transport, known.keys)
                transport.start_client(timeout=timeout)
                known.check(_key_text(transport.get_remote_server_key()), any_new_key)
                authenticate(transport, settings)
        transport.set_keepalive(30)
        transport.sock.settimeout(IDLE_POLL_SECONDS)
        return transport

    def _connect(self, settings: SshSettings, jump: paramiko.Transport | None, timeout: float) -> Any:
        address = (settings.hostname, settings.port)
        if jump:
            try:
                return jump.open_channel("direct-tcpip", address, ("127.0.0.1", 0), timeout=timeout)
            except (paramiko.SSHException, EOFError, OSError) as error:
                if isinstance(error, paramiko.ChannelException) or _answers(jump, timeout):
                    raise
                _hang_up(jump)
                raise Unreachable("jump_host_silent", t"the jump host stopped answering", "jump host") from None
        if command := settings.get("proxycommand"):
            proxy = CommandPipe(["sh", "-c", "exec " + settings.expanded(command)])
            self._proxies.append((settings, proxy))
            return proxy.stream
        connection = socket.create_connection(address, timeout)
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        return connection

    def _jump(self, jumps: str, timeout: float, depth: int) -> paramiko.Transport:
        """One login to a bastion serves every host behind it."""
        if depth > MOST_JUMPS:
            raise HostError(
                "too_many_jumps", t"more than {MOST_JUMPS} jump hosts lead to {jumps}; ProxyJump probably names itself"
            )
        asked_at = time.monotonic()
        with self._lock:
            lock = self._jump_locks[jumps]
        with lock:
            failed_at, failure = self._jump_failures.get(jumps, (0.0, None))
            if failure and failed_at >= asked_at:
                raise failure  # one timeout for all who waited
            if jumps not in self._jumps or not self._jumps[jumps].is_active():
                earlier, _, last = jumps.rpartition(",")
                settings = resolve(last, self._config)
                try:
                    self._jumps[jumps] = self._log_in(settings, earlier or settings.get("proxyjump"), timeout, depth)
                except HostError as error:
                    failure = type(error).because(Reason("jump_host", t"jump host: {error.why}"))
                    self._jump_failures[jumps] = (time.monotonic(), failure)
                    raise failure from None
            return self._jumps[jumps]


def _answers(transport: paramiko.Transport, timeout: float) -> bool:
    try:
        transport.open_session(timeout=timeout).close()
    except (paramiko.SSHException, EOFError, OSError) as error:
        return isinstance(error, paramiko.ChannelException)  # a refusal is an answer
    return True


def _hang_up(transport: paramiko.Transport) -> None:
    if isinstance(transport.sock, socket.socket):
        with contextlib.suppress(OSError):
            transport.sock.shutdown(socket.SHUT_RDWR)  # closing alone would not wake its reader
    transport.close()


def _key_text(key: paramiko.PKey) -> str:
    return f"{key.get_name()} {key.get_base64()}"


def _prefer(transport: paramiko.Transport, known_keys: list[str]) -> None:
    """A kind of host key that is known, as OpenSSH does; and GCM, since paramiko compares other MACs in Python."""
    kinds = {key.partition(" ")[0] for key in known_keys}
    options = transport.get_security_options()
    options.key_types = sorted(
        options.key_types, key=lambda kind: ("ssh-rsa" if kind.startswith("rsa-") else kind) not in kinds
    )
    options.ciphers = sorted(options.ciphers, key=lambda cipher: "-gcm" not in cipher)


@contextlib.contextmanager
def _explained(settings: SshSettings, transport: paramiko.Transport | None = None) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if transport:
            transport.close()
        if isinstance(error, HostError):
            raise
        if isinstance(error, paramiko.ssh_exception.IncompatiblePeer):
            raise HostError(
                "ssh_incompatible",
                t"{one_line(str(error))}; set `via: [ssh, {settings.alias}]` in the hosts file to use OpenSSH",
            ) from None
        said = getattr(error, "strerror", None) or str(error)
        cause = one_line(said) or Reason("ssh_closed", t"the connection closed")
        if isinstance(error, TimeoutError) or "No existing session" in said:
            cause = Reason("ssh_timeout", t"no answer in time")
        raise Unreachable(
            "ssh_unreachable", t"cannot reach {settings.hostname} port {settings.port}: {cause}", said
        ) from None
