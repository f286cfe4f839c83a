"""Logs in with the user's keys, certificates and SSH agent. The agent is never forwarded."""

import base64
import contextlib
import copy
import functools
import io
import os
import re
import socket
from collections.abc import Iterator
from pathlib import Path

import paramiko
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, rsa
from paramiko.agent import AgentSSH

from ...errors import HostError, Unreachable
from ...reasons import Reason
from .ssh_config import SshSettings


class _HeldKey(paramiko.PKey):
    """A key or a certificate, just as the agent lists it. paramiko's own class would offer a certificate's bare key."""

    def __init__(self, listed: paramiko.AgentKey) -> None:
        self._agent, self._name, self._blob = listed.agent, listed.name, listed.blob
        self.public_blob = None

    def asbytes(self) -> bytes:
        return self._blob

    @property
    def _fields(self) -> tuple[bytes]:
        """What paramiko compares keys by."""
        return (self._blob,)

    def get_name(self) -> str:
        return self._name

    def sign_ssh_data(self, data: bytes, algorithm: str | None = None) -> paramiko.Message:
        signer = paramiko.AgentKey(self._agent, self._blob)
        # The agent may hold no bare key beside the certificate.
        signer.inner_key = None  # type: ignore[attr-defined]
        return signer.sign_ssh_data(data, algorithm)


def authenticate(transport: paramiko.Transport, settings: SshSettings) -> None:
    with _agent_keys(settings) as held:
        for key in _candidates(settings, held):
            with contextlib.suppress(paramiko.AuthenticationException):
                transport.auth_publickey(settings.user, key)
            if transport.is_authenticated():
                return
            if not transport.is_active():
                break
    # pam_nologin's words, which sshd sends before it hangs up. `get_banner` forgets them by then.
    banner = repr(transport.auth_handler and transport.auth_handler.banner)
    if closed := re.search("System is (booting up|going down)", banner):
        raise Unreachable("ssh_no_logins_yet", t"{settings.hostname} takes no logins while it restarts", closed[0])
    locked = next((path for path in settings.files("identityfile") if path.is_file() and _load(path) is None), None)
    remedy = Reason("ssh_check_identity", t"check `User` and `IdentityFile`, or load a key with ssh-add")
    if locked:
        remedy = Reason("ssh_load_key", t"load {locked} with ssh-add")
    raise HostError(
        "ssh_no_key_accepted",
        t"no key was accepted for {settings.user}@{settings.hostname}; {remedy}. "
        t"For a password or a second factor, set `via: [ssh, {settings.alias}]` and keep a ControlMaster open",
    )


def _candidates(settings: SshSettings, held: list[_HeldKey]) -> Iterator[paramiko.PKey]:
    """Named keys first: a server hangs up after a few wrong ones."""
    files = settings.files("identityfile")
    certificates = [*settings.files("certificatefile"), *(Path(f"{path}-cert.pub") for path in files)]
    loaded = [key for key in map(_load, filter(Path.is_file, files)) if key]
    public = [_public_blob(Path(f"{path}{suffix}")) for path in files for suffix in ("", ".pub", "-cert.pub")]
    named = [key for key in held if any(key.asbytes() in blob for blob in public)]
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
    """A public key or a certificate. For a private key of OpenSSH's, bytes that include its public half."""
    try:
        text = path.read_text()
        is_private = text.startswith("-----BEGIN OPENSSH PRIVATE KEY-----")
        return base64.b64decode(
            "".join(text.split("-----")[2].split()) if is_private else text.split()[1], validate=True
        )
    except OSError, ValueError, IndexError:
        return b""


def _load(path: Path) -> paramiko.PKey | None:
    return _load_version(path, path.stat().st_mtime_ns)


@functools.lru_cache(maxsize=64)
def _load_version(path: Path, _changed_at: int) -> paramiko.PKey | None:
    """None for a key with a passphrase, or of a kind that only an agent can use."""
    try:
        data = path.read_bytes()
        if b"BEGIN OPENSSH PRIVATE KEY" in data:
            key: object = serialization.load_ssh_private_key(data, None)
        else:
            key = serialization.load_pem_private_key(data, None)  # paramiko's own reader lacks PKCS#8
    except Exception:
        return None
    match key:
        case rsa.RSAPrivateKey():
            return paramiko.RSAKey(key=key)
        case ec.EllipticCurvePrivateKey(curve=ec.SECP256R1() | ec.SECP384R1() | ec.SECP521R1()):
            return paramiko.ECDSAKey(vals=(key, key.public_key()))
        case ed25519.Ed25519PrivateKey():
            form = serialization.Encoding.PEM, serialization.PrivateFormat.OpenSSH, serialization.NoEncryption()
            return paramiko.Ed25519Key(file_obj=io.StringIO(key.private_bytes(*form).decode()))
    return None


@contextlib.contextmanager
def _agent_keys(settings: SshSettings) -> Iterator[list[_HeldKey]]:
    named = settings.options.get("identityagent", ["SSH_AUTH_SOCK"])[0]
    address = os.environ.get(named, "") if named == "SSH_AUTH_SOCK" else str(settings.path(named))
    with socket.socket(socket.AF_UNIX) as connection:
        agent = AgentSSH()
        if address and named != "none":
            with contextlib.suppress(OSError, paramiko.SSHException):
                connection.settimeout(60)
                connection.connect(address)
                agent._connect(connection)  # type: ignore[attr-defined]  # paramiko.Agent reads only $SSH_AUTH_SOCK
        yield [_HeldKey(key) for key in agent.get_keys()]
