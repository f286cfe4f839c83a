"""The detached process that runs a job. It needs no connection, and cleans up after itself."""

from __future__ import annotations

import contextlib
import os
import select
from typing import Any

from . import frames, signals
from .basics import Failure, Interrupted
from .job import Task
from .rounds import explain, run_round
from .site import Site
from .spool import JobFolder, try_lock
from .turn import taking_turn

STARTED, ENDED = b"s", b"e"
IDLE_SECONDS = 600


class Worker:
    """A process that runs jobs. Quick jobs share one, as a fork costs more than they do; a load has its own."""

    def __init__(self, site: Site) -> None:
        self._site = site
        self.idle = True
        orders, self._orders = os.pipe()
        self._news, news = os.pipe()
        self._pid = os.fork()
        if self._pid == 0:
            try:
                _detach(orders, news)
                _serve(site, orders, news)
            finally:
                os._exit(0)
        os.close(orders)
        os.close(news)

    def start(self, folder: JobFolder, request: dict[str, Any], payload: bytes) -> bool:
        """Give it a job, and say whether it took it; not if this worker has gone."""
        order = memoryview(frames.encode({**request, "folder": folder.path, "tools": self._site.handed_tools}, payload))
        try:
            while order:
                order = order[os.write(self._orders, order) :]
        except BrokenPipeError:
            return False
        self.idle = False
        return os.read(self._news, 1) == STARTED

    def wait(self, seconds: float) -> None:
        if not self.idle and select.select([self._news], [], [], seconds)[0]:
            os.read(self._news, 1)
            self.idle = True

    def dismiss(self) -> None:
        os.close(self._orders)
        os.close(self._news)
        with contextlib.suppress(ChildProcessError):
            os.waitpid(self._pid, os.WNOHANG)


def _detach(*kept: int) -> None:
    os.setsid()
    nowhere = os.open(os.devnull, os.O_RDWR)
    for handle in (0, 1, 2):
        os.dup2(nowhere, handle)
    for handle in set(range(3, max(*kept, nowhere) + 32)).difference(kept):
        with contextlib.suppress(OSError):
            os.close(handle)
    signals.install()


def _serve(site: Site, orders: int, news: int) -> None:
    with open(orders, "rb") as stream:
        while True:
            request, payload = frames.decode(frames.reader_of(stream))
            folder, site.handed_tools = JobFolder(request["folder"]), request["tools"]
            lock = try_lock(folder.lock)
            ending = {}
            if lock is None or folder.started:  # by the agent of a link that has since dropped
                _tell(news, STARTED)
            else:
                folder.claim()
                _tell(news, STARTED)
                ending = _work(Task(site, folder, request, _split(payload, request["inputs"])), request)
            if lock is not None:
                os.close(lock)
            if request.get("loads") or "error" in ending:
                return
            signals.set_deadline(IDLE_SECONDS)
            _tell(news, ENDED)


def _tell(news: int, word: bytes) -> None:
    with contextlib.suppress(BrokenPipeError):
        os.write(news, word)


def _split(payload: bytes, sizes: list[tuple[str, int]]) -> dict[str, bytes]:
    inputs, offset = {}, 0
    for name, size in sizes:
        inputs[name] = payload[offset : offset + size]
        offset += size
    return inputs


def _work(task: Task, request: dict[str, Any]) -> dict[str, Any]:
    ending: dict[str, Any] = {}
    try:
        with contextlib.ExitStack() as stack:
            if request.get("loads"):
                stack.enter_context(taking_turn(task.site))
            stack.callback(_clean_up, task)  # within the turn: removing large files is a load too
            signals.set_deadline(task.lifetime)
            for plan in request["rounds"]:
                if not run_round(task, os.path.join(task.folder.path, plan["name"]), plan):
                    ending = Failure("earlier_round_failed", "an earlier round failed").as_record()
                    break
    except (Exception, Interrupted) as error:
        failure = explain(error)
        ending = {**failure.as_record(), "stopped": failure.code == "job_stopped" and task.folder.stopped_by_us}
    task.folder.end(ending)
    return ending


def _clean_up(task: Task) -> None:
    with signals.held():
        task.folder.clean_up()
