"""Host keys, checked strictly. paramiko's own reader stops at a marker line and ignores wildcards."""

import base64
import functools
import hashlib
import hmac
import re
import shlex
from dataclasses import dataclass
from pathlib import Path

from ...errors import HostError
from ...reasons import Reason
from .ssh_config import SshSettings


class WrongHostKey(HostError):
    pass


@dataclass(frozen=True)
class _Line:
    marker: str
    names: str
    key: str  # "type base64"

    def covers(self, name: str) -> bool:
        if self.names.startswith("|1|"):
            try:
                salt, digest = map(base64.b64decode, self.names[3:].split("|"))
            except ValueError:
                return False
            return hmac.digest(salt, name.encode(), "sha1") == digest
        matching = [pattern for pattern in self.names.lower().split(",") if _matches(pattern.lstrip("!"), name)]
        return bool(matching) and not any(pattern.startswith("!") for pattern in matching)


def _matches(pattern: str, name: str) -> bool:
    if "*" not in pattern and "?" not in pattern:
        return pattern == name
    return bool(re.fullmatch(re.escape(pattern).replace(r"\*", ".*").replace(r"\?", "."), name))


@functools.lru_cache(maxsize=16)
def _read(path: Path, _changed_at: int) -> list[_Line]:
    lines = []
    for line in path.read_text(errors="replace").splitlines():
        fields = line.split()
        marker = fields.pop(0) if fields and fields[0].startswith("@") else ""
        if len(fields) >= 3 and not fields[0].startswith("#"):
            lines.append(_Line(marker, fields[0], f"{fields[1]} {fields[2]}"))
    return lines


def fingerprint(key: str) -> str:
    kind, _, blob = key.partition(" ")
    return f"{kind} SHA256:{base64.b64encode(hashlib.sha256(base64.b64decode(blob)).digest()).decode().rstrip('=')}"


class KnownKeys:
    """The keys that one destination may show. `adopted` is one that a rebuild brought."""

    def __init__(self, settings: SshSettings, adopted: str | None = None) -> None:
        self._settings = settings
        files = [path for path in settings.known_hosts_files if path.is_file()]
        lines = [line for path in files for line in _read(path, path.stat().st_mtime_ns)]
        name = settings.key_name
        self._lines = [line for line in lines if line.covers(name)]
        self.keys = [line.key for line in self._lines if not line.marker] + ([adopted] if adopted else [])

    def check(self, key: str, any_new_key: bool = False) -> None:
        settings, alias = self._settings, self._settings.alias
        name, file = shlex.quote(settings.key_name), shlex.quote(str(settings.known_hosts_files[0]))
        if any(line.marker == "@revoked" and line.key == key for line in self._lines):
            raise WrongHostKey("host_key_revoked", t"the host key of {alias} is marked as revoked in known_hosts")
        if key in self.keys or any_new_key:
            return
        if self.keys:
            raise WrongHostKey(
                "host_key_changed",
                t"the host key of {alias} has changed; check {fingerprint(key)} with the provider, "
                t"run `ssh-keygen -R {name} -f {file}`, and log in once with ssh",
            )
        if any(line.marker == "@cert-authority" for line in self._lines):
            raise WrongHostKey(
                "host_key_certified",
                t"the host key of {alias} is known only by its certificate authority, which paramiko cannot "
                t"check; set `via: [ssh, {alias}]` in the hosts file",
            )
        add = Reason("host_key_add", t"log in once with ssh, or add the line '{settings.key_name} {key}' to {file}")
        if file == "/dev/null":
            add = Reason(
                "host_key_no_file", t"set `UserKnownHostsFile` to a real file for it, and log in once with ssh"
            )
        elif len(key) > 200:
            add = Reason("host_key_log_in", t"log in once with ssh")
        raise WrongHostKey(
            "host_key_unknown",
            t"the host key of {alias} is unknown; check {fingerprint(key)} with the provider, then {add}",
        )
