"""Logs in with the user's keys, certificates and SSH agent. The agent is never forwarded."""

import base64
import contextlib
import copy
import functools
import os
import socket
from collections.abc import Iterator
from pathlib import Path

import paramiko
from paramiko.agent import AgentSSH

from ...errors import HostError
from ...reasons import Reason
from .ssh_config import SshSettings


def authenticate(transport: paramiko.Transport, settings: SshSettings) -> None:
    with _agent_keys(settings) as held:
        for key in _candidates(settings, held):
            with contextlib.suppress(paramiko.AuthenticationException):
                transport.auth_publickey(settings.user, key)
            if transport.is_authenticated():
                return
            if not transport.is_active():
                break
    locked = next((path for path in settings.files("identityfile") if path.is_file() and _load(path) is None), None)
    remedy = Reason("ssh_check_identity", t"check `User` and `IdentityFile`, or load a key with ssh-add")
    if locked:
        remedy = Reason("ssh_load_key", t"load {locked} with ssh-add")
    raise HostError(
        "ssh_no_key_accepted",
        t"no key was accepted for {settings.user}@{settings.hostname}; {remedy}. "
        t"For a password or a second factor, set `via: [ssh, {settings.alias}]` and keep a ControlMaster open",
    )


def _candidates(settings: SshSettings, held: list[paramiko.AgentKey]) -> Iterator[paramiko.PKey]:
    """Named keys first: a server hangs up after a few wrong ones."""
    files = [path for path in settings.files("identityfile") if path.is_file()]
    certificates = [*settings.files("certificatefile"), *(Path(f"{path}-cert.pub") for path in files)]
    loaded = [key for key in map(_load, files) if key]
    public = {_public_blob(Path(f"{path}{suffix}")) for path in files for suffix in ("", ".pub", "-cert.pub")}
    named = [key for key in held if key.blob in public]
    for certificate in filter(Path.is_file, certificates):
        yield from filter(None, (_certified(key, certificate) for key in [*loaded, *held]))
    yield from loaded
    yield from named
    if settings.get("identitiesonly") != "yes":
        yield from (key for key in held if key not in named)


def _certified(key: paramiko.PKey, certificate: Path) -> paramiko.PKey | None:
    """The key with that certificate, if the certificate is for it."""
    blob = key.asbytes()
    key_material = blob[4 + int.from_bytes(blob[:4]) :]
    if key_material not in _public_blob(certificate):
        return None
    certified = copy.copy(key)
    certified.public_blob = paramiko.pkey.PublicBlob.from_file(str(certificate))
    return certified


def _public_blob(path: Path) -> bytes:
    try:
        return base64.b64decode(path.read_text().split()[1], validate=True)
    except OSError, ValueError, IndexError:
        return b""


def _load(path: Path) -> paramiko.PKey | None:
    return _load_version(path, path.stat().st_mtime_ns)


@functools.lru_cache(maxsize=64)
def _load_version(path: Path, _changed_at: int) -> paramiko.PKey | None:
    """None for a key with a passphrase, or of a kind that only an agent can use."""
    try:
        key = paramiko.PKey.from_path(path)
    except Exception:
        return None
    key.public_blob = None  # a certificate beside it is tried apart, as it may have expired
    return key


@contextlib.contextmanager
def _agent_keys(settings: SshSettings) -> Iterator[list[paramiko.AgentKey]]:
    named = settings.options.get("identityagent", ["SSH_AUTH_SOCK"])[0]
    address = os.environ.get(named, "") if named == "SSH_AUTH_SOCK" else str(settings.path(named))
    with socket.socket(socket.AF_UNIX) as connection:
        agent = AgentSSH()
        if address and named != "none":
            with contextlib.suppress(OSError, paramiko.SSHException):
                connection.settimeout(60)
                connection.connect(address)
                agent._connect(connection)  # type: ignore[attr-defined]  # paramiko.Agent reads only $SSH_AUTH_SOCK
        yield list(agent.get_keys())
