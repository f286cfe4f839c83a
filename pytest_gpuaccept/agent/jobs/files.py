"""Creates, stats, reads and deletes many small files."""

from __future__ import annotations

import json
import sys

from .. import programs
from ..basics import Refusal
from ..counters import Traffic
from ..job import Job
from ..resources import host_facts
from ..transfer.buffers import aligned

PHASES = ("create", "stat", "read", "delete")
INODE_BYTES = 1024  # with its entry in a folder


def run(job: Job) -> None:
    args, mount = job.args, job.storage()
    job.facts.update(host_facts())
    if mount["inodes"] and args["files"] > mount["free_inodes"] // 2:
        raise Refusal(
            "few_inodes",
            "{path} has room for only {free:,} more files; test with under half",
            path=mount["path"],
            free=mount["free_inodes"],
        )
    folder = job.scratch(mount, args["files"] * (aligned(args["file_size"]) + INODE_BYTES))
    plan = json.dumps({"folder": folder, **{key: args[key] for key in ("files", "file_size", "jobs", "batches")}})
    program = programs.place("small_files", job.folder)
    for phase in PHASES:
        traffic = Traffic()
        job.run(phase, [sys.executable, "-I", "-S", program, phase, plan], args["patience"]).check()
        job.facts.setdefault("traffic", {})[phase] = traffic.since()
