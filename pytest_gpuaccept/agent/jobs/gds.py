"""Reads into a GPU with gdsio, with cuFile's fallback to ordinary I/O turned off."""

from __future__ import annotations

import glob
import os
from typing import Any

from ..basics import Refusal
from ..job import Job
from ..process import Process
from ..resources import host_facts
from ..transfer import buffers, shards

MIB = 1 << 20
TIMEOUT = 300


def run(job: Job) -> None:
    args, mount = job.args, job.storage()
    job.facts.update(host_facts())
    gdsio = _find(job, "gdsio") or job.site.require("gdsio")
    # Whole blocks, and at least one for each thread.
    size = max((args["working_set"] if args["timed"] else 0) // args["jobs"] // args["block_size"], 1)
    size *= args["block_size"]
    job.facts["working_set"] = size * args["jobs"]
    if "folder" not in job.kept:
        job.kept["folder"] = _fill(job, mount, size)
    command = [gdsio, "-D", job.kept["folder"], "-d", str(args["gpu"]), "-w", str(args["jobs"]), "-x", "0", "-I", "0"]
    command += ["-i", f"{args['block_size'] >> 10}K"]
    trial = [*command, "-s", f"{args['block_size'] >> 10}K"]
    if gdscheck := _find(job, "gdscheck") or _find(job, "gdscheck.py"):
        _run(job, "gdscheck", [gdscheck, "-p"])
    if not _moved_data(_run(job, "direct", trial)):
        _run(job, "compatible", trial, fallback=True)  # shows that the direct path, and nothing else, is what failed
    elif args["timed"]:
        _run(job, "gdsio", [*command, "-s", f"{size >> 10}K", "-T", str(round(args["duration"]))])


def _find(job: Job, name: str) -> str | None:
    return job.site.find(name) or max(glob.glob(f"/usr/local/cuda-*/gds/tools/{name}"), default=None)


def _fill(job: Job, mount: dict[str, Any], size: int) -> str:
    """Not by gdsio, which stops short of the end. An unwritten extent would read at memory speed."""
    folder = job.scratch(mount, size * job.args["jobs"])
    plan = shards.plan_shards(folder, size * job.args["jobs"], job.args["jobs"], 4 * MIB, 2)
    if not buffers.writes_directly(folder):
        raise Refusal("gds_no_direct_io", "this filesystem refuses direct I/O, which GPUDirect Storage needs")
    shards.save(plan, True)
    for number, path in enumerate(shards.shard_paths(plan)):
        os.rename(path, os.path.join(folder, f"gdsio.{number}"))
    return folder


def _run(job: Job, name: str, command: list[str], fallback: bool = False) -> Process:
    switch = str(fallback).lower()
    environment = {
        "CUFILE_ALLOW_COMPAT_MODE": switch,
        "CUFILE_FORCE_COMPAT_MODE": switch,
        "CUFILE_LOGFILE_PATH": os.path.join(job.folder, f"{name}.cufile.log"),
        "CUFILE_LOGGING_LEVEL": "TRACE" if name == "direct" else "INFO",  # only that names each read's path
        "CUDA_DEVICE_ORDER": "PCI_BUS_ID",
    }
    return job.run(name, command, TIMEOUT + job.args["duration"], environment)


def _moved_data(process: Process) -> bool:
    return not process.exit and "Throughput" in process.stdout and "error" not in process.stdout.lower()
