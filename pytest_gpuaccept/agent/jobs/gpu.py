"""Records what the makers' tools say about the GPUs."""

from __future__ import annotations

from ..gpu_tools import survey
from ..job import Job


def run(job: Job) -> None:
    survey(job, links=job.args["links"])
