"""The user's own SSH settings for one destination."""

import getpass
import os
import re
import shutil
import subprocess
import threading
from dataclasses import dataclass
from pathlib import Path

lazy import paramiko

from ...errors import HostError
from ...language.text import one_line

_DESTINATION = re.compile(r"(?:ssh://)?(?:(.+)@)?(?:\[(.+)\]|([^:]+|.*:.*:.*))(?::(\d{1,5}))?")
_DEFAULT_KEYS = ["~/.ssh/id_ed25519", "~/.ssh/id_ecdsa", "~/.ssh/id_rsa"]
_FEW_AT_ONCE = threading.Semaphore(8)


@dataclass(frozen=True)
class SshSettings:
    alias: str
    options: dict[str, list[str]]

    def get(self, name: str, default: str = "") -> str:
        value = self.options.get(name, [default])[0]
        return default if value.lower() == "none" else value

    @property
    def hostname(self) -> str:
        return self.get("hostname", self.alias)

    @property
    def port(self) -> int:
        return int(self.get("port", "22"))

    @property
    def user(self) -> str:
        return self.get("user") or getpass.getuser()

    @property
    def key_name(self) -> str:
        """The name that known_hosts has it under."""
        plain = self.hostname if self.port == 22 else f"[{self.hostname}]:{self.port}"
        return self.get("hostkeyalias", plain).lower()

    @property
    def known_hosts_files(self) -> list[Path]:
        names = f"{self.get('userknownhostsfile', '~/.ssh/known_hosts')} {self.get('globalknownhostsfile')}"
        # `ssh -G` drops the quotes around a name with a space in it.
        return [self.path(name) for name in re.split(r" +(?=[/~%])|(?<=known_hosts) +", names.strip())]

    def files(self, name: str) -> list[Path]:
        default = _DEFAULT_KEYS if name == "identityfile" else []
        return [self.path(value) for value in self.options.get(name, default)]

    def path(self, value: str) -> Path:
        return Path(os.path.expanduser(os.path.expandvars(self.expanded(value))))

    def expanded(self, value: str) -> str:
        tokens = {"%": "%", "h": self.hostname, "p": str(self.port), "r": self.user, "n": self.alias}
        tokens |= {"d": str(Path.home()), "i": str(os.getuid()), "u": os.environ.get("USER", "")}
        return re.sub("%(.)", lambda match: tokens.get(match[1], match[0]), value)


def resolve(destination: str, config: Path | None) -> SshSettings:
    match = _DESTINATION.fullmatch(destination)
    if not match:
        raise HostError(
            "ssh_bad_destination", t"'{one_line(destination)}' is not an SSH destination; write it like user@host:22"
        )
    user, alias, port = match[1], match[2] or match[3], match[4]
    options = _ask_openssh(alias, user, port, config) if shutil.which("ssh") else _read_config(alias, config)
    return SshSettings(alias, options | {key: [value] for key, value in (("user", user), ("port", port)) if value})


def _ask_openssh(alias: str, user: str | None, port: str | None, config: Path | None) -> dict[str, list[str]]:
    """Only OpenSSH reads its own Include and Match lines rightly."""
    flags = [word for flag, value in (("-F", config), ("-l", user), ("-p", port)) if value for word in (flag, value)]
    command = ["ssh", "-G", *map(str, flags), "--", alias]
    try:
        with _FEW_AT_ONCE:
            # In a session of its own: killed by Ctrl-C, it would leave us no way in to stop the host's work.
            done = subprocess.run(
                command, capture_output=True, text=True, stdin=subprocess.DEVNULL, timeout=30, start_new_session=True
            )
    except subprocess.TimeoutExpired:
        raise HostError("ssh_config_hangs", t"`ssh -G {alias}` did not answer; check the SSH configuration") from None
    if done.returncode:
        raise HostError(
            "ssh_config_unreadable", t"the SSH configuration cannot be read: {one_line(done.stderr)}", done.stderr
        )
    options: dict[str, list[str]] = {}
    for line in done.stdout.splitlines():
        name, _, value = line.partition(" ")
        options.setdefault(name, []).append(value)
    return options


def _read_config(alias: str, config: Path | None) -> dict[str, list[str]]:
    path = config or Path("~/.ssh/config").expanduser()
    text = path.read_text() if path.exists() else ""
    if re.search(r"^\s*(include|match)\b", text, re.IGNORECASE | re.MULTILINE):
        raise HostError(
            "ssh_config_needs_openssh",
            t"{path} uses Include or Match, which only OpenSSH reads rightly; install its client",
        )
    found = paramiko.SSHConfig.from_text(re.sub(r"\s#.*", "", text)).lookup(alias)
    return {name: value if isinstance(value, list) else [value] for name, value in found.items() if value}
