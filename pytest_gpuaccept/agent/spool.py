"""A job's folder on the host. Its lock is held for as long as the job's process lives."""

from __future__ import annotations

import contextlib
import fcntl
import json
import os
import signal
import time
from typing import Any

from . import scratch
from .basics import append_line, identity, list_folder, read_json, read_lines, read_text, start_ticks, write_json

UNFETCHED_DAYS = 45


def try_lock(path: str, kind: int = fcntl.LOCK_EX) -> int | None:
    """An open handle that holds the lock, or None if another process holds it."""
    handle = os.open(path, os.O_RDWR | os.O_CREAT, 0o600)
    try:
        fcntl.flock(handle, kind | fcntl.LOCK_NB)
    except BlockingIOError:
        os.close(handle)
        return None
    return handle


def is_locked(path: str) -> bool:
    if not os.path.exists(path):
        return False
    # Shared, so that two who only look do not take each other for the holder.
    handle = try_lock(path, fcntl.LOCK_SH)
    if handle is not None:
        os.close(handle)
    return handle is None


class JobFolder:
    def __init__(self, path: str) -> None:
        self.path = path
        self.output = os.path.join(path, "out")
        self.lock = os.path.join(path, "lock")
        self._pid = os.path.join(path, "pid")
        self._stop_mark = os.path.join(path, "stop")
        self._belongings = os.path.join(path, "belongings")

    @property
    def started(self) -> bool:
        return os.path.exists(self._pid)

    @property
    def alive(self) -> bool:
        return is_locked(self.lock)

    @property
    def stopped_by_us(self) -> bool:
        """A host that shuts down sends the same signal."""
        return os.path.exists(self._stop_mark)

    def claim(self) -> None:
        write_json(self._pid, os.getpid())

    def stop(self) -> None:
        if self.alive and self.started:
            with contextlib.suppress(OSError):
                os.mkdir(self._stop_mark)
            with contextlib.suppress(ProcessLookupError):
                os.kill(int(read_text(self._pid)), signal.SIGTERM)

    def owns_scratch(self, folder: str) -> None:
        append_line(self._belongings, {"scratch": folder})

    def disowns_scratch(self, folder: str) -> None:
        """It is meant to outlive the job."""
        append_line(self._belongings, {"kept": folder})

    def owns_process(self, pid: int) -> None:
        append_line(self._belongings, {"pid": pid, "ticks": start_ticks(pid), "boot_id": identity()["boot_id"]})

    def forget_processes(self) -> None:
        """All have ended; a long job's list would otherwise grow with every round."""
        with open(self._belongings + ".part", "w") as file:
            file.writelines(json.dumps(item) + "\n" for item in read_lines(self._belongings) if "pid" not in item)
        os.replace(self._belongings + ".part", self._belongings)

    def clean_up(self) -> list[str]:
        """Also for a job that was killed before it could do so itself. Returns the folders that are left."""
        belongings = read_lines(self._belongings)
        for item in belongings:
            same = item.get("ticks") and item["ticks"] == start_ticks(item["pid"])
            if same and item["boot_id"] == identity()["boot_id"]:
                with contextlib.suppress(OSError):
                    os.killpg(item["pid"], signal.SIGKILL)
        folders = [
            item["scratch"] for item in belongings if "scratch" in item and {"kept": item["scratch"]} not in belongings
        ]
        for folder in folders:
            scratch.remove(folder)
        left = [folder for folder in folders if not scratch.is_gone(folder)]
        if belongings and not left:
            with contextlib.suppress(FileNotFoundError):
                os.remove(self._belongings)
        return left

    def put_question(self, number: int, value: Any) -> None:
        write_json(os.path.join(self.path, "question"), {"number": number, "value": value})

    def open_question(self) -> dict[str, Any] | None:
        path = os.path.join(self.path, "question")
        question: dict[str, Any] | None = read_json(path) if os.path.exists(path) else None
        return question if question and not os.path.exists(self.answer_path(question["number"])) else None

    def answer_path(self, number: int) -> str:
        return os.path.join(self.path, f"answer-{number}")


def jobs_in(run_folder: str) -> list[JobFolder]:
    return [JobFolder(os.path.join(run_folder, name)) for name in list_folder(run_folder) if name.startswith("job-")]


def remove_tree(folder: str) -> None:
    import shutil

    shutil.rmtree(folder, ignore_errors=True)


def sweep(root: str) -> None:
    """Remove what dead jobs left. Their output stays for a while, since their run may yet be resumed."""
    for name in list_folder(root):
        folder = os.path.join(root, name)
        with contextlib.suppress(OSError):
            jobs = jobs_in(folder)
            dead = [job for job in jobs if job.started and not job.alive]
            for job in dead:
                job.clean_up()
            newest = max(os.path.getmtime(path) for path in [folder, *(job.path for job in jobs)])
            if "@" in name and len(dead) == len(jobs) and newest < time.time() - UNFETCHED_DAYS * 86400:
                remove_tree(folder)
