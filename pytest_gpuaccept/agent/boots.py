"""When this host started, and when it began to take logins, as far as it shows a tenant."""

from __future__ import annotations

import os
import struct
import time

from .basics import Refusal, read_text, start_ticks
from .job import Job

START_UP_SECONDS = 120  # without systemd, an sshd that starts later than this may have been restarted
_UNITS = (
    "basic.target",
    "multi-user.target",
    "systemd-user-sessions.service",
    "ssh.service",
    "sshd.service",
    "ssh.socket",
    "sshd.socket",
)


def logged_boots() -> list[float]:
    """A host may have restarted several times before anybody looked."""
    record, boot = struct.Struct("h338xi40x"), 2  # utmp's type and seconds
    try:
        with open("/var/log/wtmp", "rb") as file:
            log = file.read(record.size * 100_000)
    except OSError:
        return []
    return [when for kind, when in record.iter_unpack(log[: len(log) - len(log) % record.size]) if kind == boot]


def age(pid: int) -> float:
    """Seconds since the process started."""
    return float(read_text("/proc/uptime").split()[0]) - int(start_ticks(pid) or 0) / os.sysconf("SC_CLK_TCK")


def logins_age(job: Job) -> float | None:
    """Logins have been possible for at most this many seconds. None where the host does not show it."""
    if not os.path.isdir("/run/systemd/system"):
        return _listeners_age()
    try:
        shown = job.run("systemctl", ["systemctl", "show", "--value", "-p", "ActiveEnterTimestampMonotonic", *_UNITS])
        opened = opened_at([int(each) / 1e6 for each in shown.stdout.split()], os.getuid() == 0)
    except (Refusal, ValueError):
        return None
    return time.monotonic() - opened if opened else None


def opened_at(times: list[float], root: bool) -> float:
    """The last step of the boot that a login needs. `times` says when each of `_UNITS` became active, or is 0."""
    basic, booted, sessions, ssh, sshd, *sockets = times
    # Behind a socket, sshd starts at the first login. And one that started after the boot was restarted.
    service = 0 if any(sockets) else max(ssh, sshd)
    steps = (basic, service, 0 if root else sessions)
    return max(each if each <= booted or not booted else 0 for each in steps)


def _listeners_age() -> float | None:
    """Of the sshd that this login came through."""
    pid = os.getppid()
    while pid:
        if "[listener]" in read_text(f"/proc/{pid}/cmdline"):
            return age(pid) if age(1) - age(pid) <= START_UP_SECONDS else None
        fields = read_text(f"/proc/{pid}/stat").rpartition(")")[2].split()
        pid = int(fields[1]) if fields else 0
    return None
