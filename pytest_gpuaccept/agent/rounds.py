"""Runs one round of a job, and writes its record whatever happens."""

from __future__ import annotations

import contextlib
import importlib
import os
import time
from typing import Any

from . import signals
from .basics import MOST_FRAMES, SETUP_SECONDS, Failure, Interrupted, frames_of, identity, utc, write_json
from .job import Job, Task


def module_of(kind: str) -> Any:
    return importlib.import_module(f"{__package__}.jobs.{kind}")


def run_round(task: Task, folder: str, plan: dict[str, Any]) -> bool:
    """Run it, and say whether it ran to its end."""
    os.makedirs(folder, exist_ok=True)
    job, started, began = Job(task, folder, plan), time.time(), time.monotonic()
    record = {"kind": plan["kind"], "args": plan["args"], "host": identity(), "started": started, "utc": utc(started)}
    try:
        if plan.get("setup"):
            job.prepare("setup", plan["setup"], SETUP_SECONDS)
        with contextlib.ExitStack() as stack:
            if plan.get("loads"):
                from .observe import observing

                stack.enter_context(observing(job, plan, record))
            module_of(plan["kind"]).run(job)
        record.update(status="done")
    except Interrupted as interruption:
        record.update(interruption.as_record(), status="stopped" if interruption.code == "job_stopped" else "error")
        raise
    except Exception as error:
        record.update(explain(error).as_record(), status="error")
    finally:
        with signals.held():
            job.stop_processes()
            record.update(seconds=time.monotonic() - began, steps=job.steps, facts=job.facts)
            write_json(os.path.join(folder, "job.json"), record)
    return bool(record["status"] == "done")


def explain(error: BaseException) -> Failure:
    if isinstance(error, Failure):
        return error
    if isinstance(error, OSError) and error.filename:
        return Failure("host_file_error", "{path}: {said}", path=error.filename, said=error.strerror or error)
    if isinstance(error, OSError):
        return Failure("host_system_error", "on the host: {said}", said=error.strerror or error)
    wording = "gpuaccept's own agent failed ({exception}: {said})"
    frames = frames_of(error)[-MOST_FRAMES:]
    return Failure("agent_crashed", wording, exception=type(error).__name__, said=error, traceback=frames)
