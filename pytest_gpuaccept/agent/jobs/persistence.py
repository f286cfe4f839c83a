"""Leaves flushed data on a volume before an event, and looks for it afterwards."""

from __future__ import annotations

import hashlib
import os
import threading
import time
from typing import Any, Callable

from .. import mounts, scratch
from ..basics import Refusal
from ..counters import Traffic
from ..job import Job

FILES = 8
PIECE_BYTES = 4 << 20
PAUSE_SECONDS = 0.2


def run(job: Job) -> None:
    {"plant": _plant, "check": _check, "remove": _remove}[job.args["step"]](job)


def _plant(job: Job) -> None:
    mount = job.volume()
    job.take_space(mount, job.args["size"])
    folder = job.facts["folder"] = scratch.new_name(mount["path"], job.args["keep_seconds"])
    job.task.folder.owns_scratch(folder)
    scratch.create(folder)
    size = -(-job.args["size"] // FILES)
    job.facts["files"] = {
        f"data-{number}": _write(os.path.join(folder, f"data-{number}"), size) for number in range(FILES)
    }
    for directory in (folder, mount["path"]):
        handle = os.open(directory, os.O_RDONLY)
        try:
            os.fsync(handle)
        finally:
            os.close(handle)
    job.task.folder.disowns_scratch(folder)


def _write(path: str, size: int) -> str:
    digest = hashlib.sha256()
    with open(path, "xb") as file:
        for offset in range(0, size, PIECE_BYTES):
            piece = os.urandom(min(PIECE_BYTES, size - offset))
            digest.update(piece)
            file.write(piece)
        file.flush()
        os.fsync(file.fileno())
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    return digest.hexdigest()


def _remove(job: Job) -> None:
    scratch.remove(job.args["folder"])


def _check(job: Job) -> None:
    """Times are seconds after the event was triggered."""
    args = job.args
    zero = time.monotonic() - (time.time() - args["triggered"])
    deadline = max(zero + args["timeout"], time.monotonic() + args["least_patience"])

    def until(name: str, holds: Callable[[], bool | None]) -> bool:
        """`holds` gives None where it ran out of time. That counts only at the deadline, as it may just be slow."""
        stage: dict[str, Any] = job.facts.setdefault(name, {"last_failed": None, "first_good": None})
        while True:
            began = time.monotonic()
            held = holds()
            if held:
                stage["first_good"] = time.monotonic() - zero
                return True
            over = time.monotonic() > deadline
            if over or held is not None:
                stage["last_failed"] = began - zero
            if over:
                return False
            time.sleep(PAUSE_SECONDS + (began - zero) / 500)

    def verify() -> None:
        try:
            if until("mounted", lambda: _is_mounted(args["folder"], args["mount_point"])):
                traffic, began = Traffic(), time.monotonic()
                job.facts["files"] = {name: _hash(os.path.join(args["folder"], name)) for name in args["files"]}
                job.facts.update(verifying_seconds=time.monotonic() - began, traffic=traffic.since())
        except OSError as error:
            job.facts["unreadable"] = error.strerror

    if args["restore"]:
        job.prepare("restore", args["restore"], args["timeout"])
    # Beside the probes of the service, so that our reading does not count against its start.
    verifier = threading.Thread(target=verify, daemon=True)
    verifier.start()
    if args["ready"]:
        until("ready", lambda: _is_ready(job))
    verifier.join()


def _is_mounted(folder: str, mount_point: str) -> bool:
    """An unmounted volume would look erased."""
    while not os.path.exists(folder):
        folder = os.path.dirname(folder)
    try:
        return bool(mounts.describe(folder)["mount_point"] == mount_point)
    except Refusal:
        return False


def _is_ready(job: Job) -> bool | None:
    del job.steps[int(bool(job.args["restore"])) :]  # only the last probe is kept
    probe = job.shell("ready", job.args["ready"], max(30, time.monotonic() - job.task.began))
    try:
        probe.wait()
    except Refusal:
        return None
    finally:
        job.stop_processes()
    if probe.exit in (126, 127):
        raise Refusal("ready_cannot_run", "`ready` cannot run: {said}", said=probe.stderr.strip()[-200:])
    return probe.exit == 0


def _hash(path: str) -> str | None:
    """None for a file that is gone."""
    digest = hashlib.sha256()
    try:
        with open(path, "rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)  # a container's restart keeps the cache
            for piece in iter(lambda: file.read(PIECE_BYTES), b""):
                digest.update(piece)
    except FileNotFoundError:
        return None
    return digest.hexdigest()
