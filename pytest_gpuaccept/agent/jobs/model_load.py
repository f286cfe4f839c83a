"""Loads weights cold: the tenant's own files, generated ones, or through the tenant's service."""

from __future__ import annotations

import os
from typing import Any

from ..basics import write_json
from ..job import Job
from ..resources import host_facts
from ..transfer import buffers, cold, shards
from ..transfer.reading import BLOCK, read_files
from ..transfer.weights import find_weights

FILE_SIZE = 5_000_000_000  # as Hugging Face has long cut up its models
MOST_WRITERS = 64


def run(job: Job) -> None:
    args = job.args
    job.facts.update(host_facts())
    files = _weights(job, job.storage()) if args["path"] else []
    job.facts.update(size=sum(size for _, size in files), files=len(files))
    write_json(os.path.join(job.folder, "files.json"), dict(files))
    if not args["start"]:
        job.facts["load"] = read_files(files, args["access"], args["streams"], job.together)
        return
    from ..transfer.service import time_service

    coldness = {"cached_share": cold.make_cold(files)} if files else {}
    record = time_service(job, {"MODEL_PATH": job.facts["mount"]["path"]} if files else {})
    job.facts["load"] = {**record, **coldness, "bytes": job.facts["size"]}


def _weights(job: Job, mount: dict[str, Any]) -> list[tuple[str, int]]:
    size = job.args["size"]
    if not size:
        return find_weights(mount, job.args["files"])
    if "files" not in job.kept:
        folder, count = job.scratch(mount, size), min(-(-size // FILE_SIZE), MOST_WRITERS)
        plan = shards.plan_shards(folder, size, count, BLOCK, max(16 // count, 1))
        shards.save(plan, buffers.writes_directly(folder))
        job.kept["files"] = list(zip(shards.shard_paths(plan), plan["sizes"]))
    return list(job.kept["files"])
