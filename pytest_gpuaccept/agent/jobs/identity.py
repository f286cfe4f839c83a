"""Tells one machine from another."""

from __future__ import annotations

from ..basics import identity
from ..job import Job


def run(job: Job) -> None:
    job.facts.update(identity())
