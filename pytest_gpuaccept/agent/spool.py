"""A job's folder on the host. Its lock is held for as long as the job's process lives."""

from __future__ import annotations

import contextlib
import fcntl
import json
import os
import shutil
import signal
import time
from typing import Any

from . import scratch
from .basics import append_line, identity, list_folder, read_json, read_lines, start_ticks, write_json

UNFETCHED_DAYS = 45
_STATE = ".state"


def try_lock(path: str, kind: int = fcntl.LOCK_EX, create: bool = True) -> int | None:
    """An open handle that holds the lock, or None if another process holds it."""
    handle = os.open(path, os.O_RDWR | (os.O_CREAT if create else 0), 0o600)
    try:
        fcntl.flock(handle, kind | fcntl.LOCK_NB)
    except BlockingIOError:
        os.close(handle)
        return None
    return handle


def is_locked(path: str, against: int = fcntl.LOCK_SH) -> bool:
    """Whether another process holds the lock. The test takes a shared one, so two tests do not see each other."""
    try:
        handle = try_lock(path, against, create=False)  # a look must not bring back a file that is being removed
    except (FileNotFoundError, NotADirectoryError):
        return False
    if handle is not None:
        os.close(handle)
    return handle is None


class JobFolder:
    """It holds a folder for each round, and hidden files for the rest. It exists once the job has started."""

    def __init__(self, path: str) -> None:
        self.path = path
        self.lock = path + _STATE  # a line when it starts, and one when it ends
        self._stop_mark = f"{path}/.stop"
        self._belongings = f"{path}/.belongings"
        self._question = f"{path}/.question"

    @property
    def started(self) -> bool:
        return os.path.exists(self.path)

    @property
    def ending(self) -> dict[str, Any] | None:
        """How the job ended; None if it still runs, or died."""
        ending: dict[str, Any] | None = self._state().get("ending")
        return ending

    @property
    def alive(self) -> bool:
        return is_locked(self.lock)

    @property
    def stopped_by_us(self) -> bool:
        """Whether the controller stopped it. A host that shuts down sends the same signal."""
        return os.path.exists(self._stop_mark)

    def rounds(self) -> list[str]:
        return [name for name in list_folder(self.path) if not name.startswith(".")]

    def claim(self) -> None:
        append_line(self.lock, {"pid": os.getpid(), "ending": None})
        os.mkdir(self.path)

    def end(self, ending: dict[str, Any]) -> None:
        append_line(self.lock, {"ending": ending})

    def stop(self) -> None:
        if self.alive and self.started:
            with contextlib.suppress(OSError):
                os.mkdir(self._stop_mark)
            with contextlib.suppress(ProcessLookupError):
                os.kill(self._state()["pid"], signal.SIGTERM)

    def owns_scratch(self, folder: str) -> None:
        append_line(self._belongings, {"scratch": folder})

    def disowns_scratch(self, folder: str) -> None:
        """Keep this scratch folder after the job has ended."""
        append_line(self._belongings, {"kept": folder})

    def owns_process(self, pid: int) -> None:
        append_line(self._belongings, {"pid": pid, "ticks": start_ticks(pid), "boot_id": identity()["boot_id"]})

    def forget_what_is_gone(self) -> None:
        """Drop ended processes and removed folders from the list, which would grow with every round of a long job."""
        items = (item for item in read_lines(self._belongings) if "pid" not in item)
        left = [item for item in items if "scratch" not in item or not scratch.is_gone(item["scratch"])]
        with open(self._belongings + ".part", "w") as file:
            file.writelines(json.dumps(item) + "\n" for item in left)
        os.replace(self._belongings + ".part", self._belongings)

    def clean_up(self) -> list[str]:
        """Remove the job's processes and scratch folders, even if it was killed. Returns the folders that are left."""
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
        write_json(self._question, {"number": number, "value": value})

    def open_question(self) -> dict[str, Any] | None:
        question: dict[str, Any] | None = read_json(self._question) if os.path.exists(self._question) else None
        return question if question and not os.path.exists(self.answer_path(question["number"])) else None

    def answer_path(self, number: int) -> str:
        return f"{self.path}/.answer-{number}"

    def _state(self) -> dict[str, Any]:
        return {key: value for line in read_lines(self.lock) for key, value in line.items()}


def jobs_in(run_folder: str) -> list[JobFolder]:
    names = (name[: -len(_STATE)] for name in list_folder(run_folder) if name.endswith(_STATE))
    return [JobFolder(f"{run_folder}/{name}") for name in names]


def remove_tree(folder: str) -> None:
    """Remove one of our own folders. A link is left alone."""
    shutil.rmtree(folder, ignore_errors=True)


def sweep(root: str) -> None:
    """Remove what dead jobs left. Their output stays for a while, since their run may yet be resumed."""
    for name in list_folder(root):
        folder = os.path.join(root, name)
        with contextlib.suppress(OSError):
            jobs = jobs_in(folder)
            for job in jobs:
                if job.started and not job.alive:
                    job.clean_up()
            newest = max(os.path.getmtime(path) for path in [folder, *(job.lock for job in jobs)])
            expired = "@" in name and newest < time.time() - UNFETCHED_DAYS * 86400
            if expired and not any(job.alive for job in jobs):
                remove_tree(folder)
