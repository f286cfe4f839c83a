"""Runs the tenant's own command."""

from __future__ import annotations

from ..job import Job


def run(job: Job) -> None:
    job.together()
    job.shell("command", job.args["run"], job.args["timeout"]).wait()
