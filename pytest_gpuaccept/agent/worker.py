"""The detached process of one job. It needs no connection, and cleans up after itself."""

from __future__ import annotations

import contextlib
import os
from typing import Any

from . import signals
from .basics import Interrupted, write_json
from .job import Task
from .rounds import explain, module_of, run_round
from .site import Site
from .spool import JobFolder, try_lock


def launch(site: Site, folder: JobFolder, request: dict[str, Any], inputs: dict[str, bytes]) -> int | None:
    """Returns a handle that becomes readable when the job ends; None if another agent has just started it."""
    for plan in request["rounds"]:
        module_of(plan["kind"])  # compiled once here, not in each job
    os.makedirs(folder.output, exist_ok=True)
    lock = try_lock(folder.lock)
    if lock is None:
        return None
    ended, alive = os.pipe()
    if os.fork() == 0:
        try:
            _detach()
            folder.claim()
            _work(Task(site, folder, request, inputs), request)
        finally:
            os.close(lock)
            os.close(alive)  # sooner than the exit would
            os._exit(0)
    os.close(lock)
    os.close(alive)
    return ended


def _detach() -> None:
    os.setsid()
    nowhere = os.open(os.devnull, os.O_RDWR)
    for handle in (0, 1, 2):
        os.dup2(nowhere, handle)
    signals.install()


def _work(task: Task, request: dict[str, Any]) -> None:
    ending: dict[str, Any] = {}
    try:
        with contextlib.ExitStack() as stack:
            if request.get("loads"):
                from .turn import taking_turn

                stack.enter_context(taking_turn(task.site))
            stack.callback(_clean_up, task)  # within the turn: removing large files is a load too
            signals.set_deadline(task.lifetime)
            for plan in request["rounds"]:
                if not run_round(task, os.path.join(task.folder.output, plan["name"]), plan):
                    ending["error"] = "an earlier round failed"
                    break
    except (Exception, Interrupted) as error:
        ending = {"error": explain(error), "stopped": str(error) == signals.STOPPED}
    write_json(os.path.join(task.folder.path, "ending"), ending)


def _clean_up(task: Task) -> None:
    with signals.held():
        task.folder.clean_up()
