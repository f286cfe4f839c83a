"""Times a tenant's service from its start command until it is ready, and leaves it stopped."""

from __future__ import annotations

import http.client
import time
import urllib.parse
from typing import Any

from .. import signals
from ..basics import Refusal
from ..job import Job
from .threads import Clock

PROBE_SECONDS = 30
STOP_SECONDS = 300
GONE_SECONDS = 10


def time_service(job: Job, env: dict[str, str]) -> dict[str, Any]:
    args = job.args
    if _ready(job):
        raise Refusal(
            "service_already_up",
            "`ready` holds before `start`, so the service is already up; stop it, for example in `setup`",
        )
    clock = Clock(job.together)
    not_ready = clock.began
    try:
        service = job.shell("start", args["start"], args["timeout"] + 2 * PROBE_SECONDS, env)
        while True:
            asked = time.monotonic()
            if _ready(job):
                record = {**clock.record(0), "not_ready": not_ready - clock.began}
                break
            not_ready, waited = asked, asked - clock.began
            if waited > args["timeout"]:
                raise Refusal(
                    "service_not_ready",
                    "the service was not ready after {seconds:g} s; see start.stderr, or raise `timeout`",
                    seconds=args["timeout"],
                )
            time.sleep(min(max(waited / 500, 0.02), 1))
            if service.ended_within(0):
                service.check()
    finally:
        with signals.held():
            stopping = args["stop"] and job.shell("stop", args["stop"], STOP_SECONDS, env).wait()
            job.stop_processes(GONE_SECONDS)
    if stopping:
        stopping.check()
    deadline = time.monotonic() + GONE_SECONDS
    while _ready(job):
        if time.monotonic() > deadline:
            raise Refusal(
                "service_still_up",
                "`ready` still holds after the service was stopped; stop it, and give a `stop` that does",
            )
        time.sleep(0.1)
    return record


def _ready(job: Job) -> bool:
    ready = job.args["ready"]
    if ready.startswith(("http://", "https://")):
        return _answers(ready)
    job.steps[:] = [step for step in job.steps if step["name"] != "ready"]  # only the last of thousands is kept
    probe = job.shell("ready", ready, PROBE_SECONDS)
    try:
        status = probe.wait().exit
    except Refusal:
        return False  # a server that is loading may leave a request unanswered
    finally:
        probe.stop(grace=0)
        job.leave_running(probe)
    if status in (126, 127):
        probe.check()
    return status == 0


def _answers(url: str) -> bool:
    """Straight to the address given, with no proxy and no redirect."""
    parts = urllib.parse.urlsplit(url)
    kind = http.client.HTTPSConnection if parts.scheme == "https" else http.client.HTTPConnection
    connection = kind(parts.netloc, timeout=PROBE_SECONDS)
    try:
        connection.request("GET", urllib.parse.urlunsplit(("", "", parts.path or "/", parts.query, "")))
        return 200 <= connection.getresponse().status < 300
    except (OSError, http.client.HTTPException):
        return False
    finally:
        connection.close()
