"""Lists the network ports."""

from __future__ import annotations

from .. import network
from ..job import Job


def run(job: Job) -> None:
    job.facts.update(interfaces=network.interfaces(), rdma=network.rdma_ports())
    if job.site.find("ibstat"):
        job.run("ibstat", ["ibstat"])
