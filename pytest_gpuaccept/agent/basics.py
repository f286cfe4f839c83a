"""What every part of the agent needs: its exceptions, and small files."""

from __future__ import annotations

import contextlib
import functools
import json
import os
import time
from typing import Any, List

SETUP_SECONDS = 3600  # how long a clause's `setup` may run
TURN_SECONDS = 600  # how long a run waits for another to leave a host
RESERVATION_SECONDS = 120  # unless renewed: sshd may take hours to notice that a controller is gone
PROBE_PATIENCE = 1.0  # seconds after which a round trip is lost
MOST_FRAMES = 20  # of a stored traceback
_compact = json.JSONEncoder(separators=(",", ":")).encode


class Names(List[str]):
    """A failure's value whose format is the word that joins it, as in `{folders: or }`."""

    def __format__(self, separator: str) -> str:
        return separator.join(self)


class Failure(BaseException):
    """Why something failed: a code and named values, from which `str.format` makes the sentence.

    A code has one wording. A value is a name, a number, a tool's own words or another failure; never a phrase of ours.
    """

    def __init__(self, code: str, wording: str, /, **values: Any) -> None:
        super().__init__(wording.format(**values))
        self.code = code
        self.why: dict[str, Any] = {"code": code, "values": {name: _stored(each) for name, each in values.items()}}

    def as_record(self, key: str = "error") -> dict[str, Any]:
        return {key: str(self), "why": self.why}


def _stored(value: Any) -> Any:
    if isinstance(value, Failure):
        return value.why
    return value if isinstance(value, (str, int, float, list)) else str(value)


class Refusal(Failure, Exception):
    """The job cannot give valid evidence. The message is shown to the user, so it names the remedy."""


class Interrupted(Failure):
    """The job was told to stop, or passed its deadline."""


def no_direct_io() -> Refusal:
    return Refusal(
        "no_direct_io", "this filesystem refuses direct I/O, and without it the page cache would be measured"
    )


def read_text(path: str) -> str:
    """A small file of /proc or /sys, stripped; empty where it cannot be read."""
    try:
        with open(path, "rb", buffering=0) as file:
            return file.read().decode(errors="replace").strip()
    except OSError:
        return ""


def list_folder(path: str) -> list[str]:
    try:
        return sorted(os.listdir(path))
    except OSError:
        return []


def write_json(path: str, value: Any, flushed: bool = False) -> None:
    """Write it so that a reader sees all of it or none."""
    with open(path + ".part", "wb") as file:
        file.write(json.dumps(value).encode())
        if flushed:
            file.flush()
            os.fsync(file.fileno())
    os.replace(path + ".part", path)


def read_json(path: str) -> Any:
    with open(path) as file:
        return json.load(file)


def append_line(path: str, value: Any) -> None:
    with open(path, "ab") as file:
        file.write(_compact(value).encode() + b"\n")


def read_lines(path: str) -> list[Any]:
    """What `append_line` wrote, less any line that a full disk or a power cut damaged."""
    values = []
    with contextlib.suppress(FileNotFoundError), open(path, "rb") as file:
        for line in file:
            with contextlib.suppress(ValueError):
                values.append(json.loads(line))
    return values


def program_failure(name: str, status: int | None, stdout: str, stderr: str) -> Refusal:
    """How a program failed, with its last words."""
    if status and status < 0:
        ending = Refusal("program_killed", "{name} was killed by signal {signal}", name=name, signal=-status)
    else:
        ending = Refusal("program_failed", "{name} ended with status {status}", name=name, status=status)
    said = stderr.strip() or stdout.strip()
    tail = said if len(said) <= 300 else said[-300:].partition("\n")[2] or said[-300:]
    return Refusal("program_last_words", "{ending}: {said}", ending=ending, said=tail) if tail else ending


def frames_of(error: BaseException) -> list[str]:
    """Its traceback, innermost last. It names modules, since paths differ between machines."""
    frames, entry = [], error.__traceback__
    while entry:
        frame = entry.tb_frame
        frames.append(f"{frame.f_globals.get('__name__')}:{entry.tb_lineno} in {frame.f_code.co_name}")
        entry = entry.tb_next
    return frames


def utc(seconds: float) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(seconds)) + f".{int(seconds % 1 * 1000):03}Z"


def start_ticks(pid: int) -> str:
    """When a process started. With its pid, this names one process for as long as the kernel runs."""
    fields = read_text(f"/proc/{pid}/stat").rpartition(")")[2].split()
    return fields[19] if len(fields) > 19 else ""


@functools.lru_cache(maxsize=None)
def identity() -> dict[str, Any]:
    """Which host this is, and which start of it. A container's restart keeps the boot id, and changes process 1."""
    return {
        "hostname": os.uname().nodename,
        "boot_id": read_text("/proc/sys/kernel/random/boot_id"),
        "init_started": start_ticks(1),
    }
