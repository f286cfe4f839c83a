"""Saves a checkpoint and loads it cold: generated shards, or what the tenant's own commands write."""

from __future__ import annotations

import errno
import os
import stat
import time
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Iterator

from .. import scratch, signals
from ..basics import Refusal
from ..job import Job
from ..resources import host_facts
from ..transfer import buffers, cold, shards
from ..transfer.reading import read_files
from ..transfer.threads import Clock

STREAMS = 16
SMALLEST_SHARE = 0.98  # of `size`, for what the tenant's command saves
VISIBLE_SECONDS = 90  # NFS may remember for a minute that a name was absent


def run(job: Job) -> None:
    args, mount = job.args, job.storage()
    job.facts.update(host_facts())
    if args.get("saved"):
        _load(job, _seen_from_here(args["saved"], mount))
        return
    folder = job.scratch(mount, args["size"])
    saved = _save_by_command(job, folder) if args["save"] else _save_shards(job, folder)
    if not args["load_from"]:
        _load(job, saved)
    elif job.ask(saved) != "loaded":
        raise Refusal("load_from_in_soak", "`load_from` needs the controller, so it cannot be part of a soak")
    # Now, so that the next round has the space and does not share the volume with the removal.
    with signals.held():
        scratch.remove(folder)
    buffers.flush(mount["path"])


def _save_shards(job: Job, folder: str) -> dict[str, Any]:
    args = job.args
    plan = shards.plan_shards(folder, args["size"], args["shards"], args["block_size"], args["queue_depth"])
    job.facts["save"] = shards.save(plan, buffers.writes_directly(folder), job.together)
    return plan


def _save_by_command(job: Job, folder: str) -> dict[str, Any]:
    clock = Clock(job.together)
    _command(job, "save", folder)
    with ThreadPoolExecutor(STREAMS) as pool:
        list(pool.map(buffers.flush, [folder, *(path for path, _ in _contents(folder))]))
    ended = time.monotonic()
    size = sum(_less_holes(*file) for file in _files(folder))
    job.facts["save"] = clock.record(size, ended)
    if size < SMALLEST_SHARE * job.args["size"]:
        raise Refusal(
            "checkpoint_wrong_size",
            "`save` left {saved:,} bytes in $CHECKPOINT_DIR, and `size` is {size:,}",
            saved=size,
            size=job.args["size"],
        )
    return {"folder": folder}


def _contents(folder: str) -> Iterator[tuple[str, os.stat_result]]:
    """Files and folders. A link to data elsewhere is no part of what was saved."""
    for parent, folders, names in os.walk(folder):
        for path in (os.path.join(parent, name) for name in folders + names):
            status = os.lstat(path)
            if stat.S_ISREG(status.st_mode) or stat.S_ISDIR(status.st_mode):
                yield path, status


def _files(folder: str) -> list[tuple[str, int]]:
    return sorted(
        (path, each.st_size) for path, each in _contents(folder) if stat.S_ISREG(each.st_mode) and each.st_size
    )


def _less_holes(path: str, size: int) -> int:
    data = offset = 0
    with cold.opened(path) as handle:
        try:
            while offset < size:
                start = os.lseek(handle, offset, os.SEEK_DATA)
                offset = os.lseek(handle, start, os.SEEK_HOLE)
                data += offset - start
        except OSError as error:
            return data if error.errno == errno.ENXIO else size
    return data


def _command(job: Job, name: str, folder: str) -> None:
    process = job.shell(name, job.args[name], job.args["timeout"], {"CHECKPOINT_DIR": folder})
    (job.wait_within_room(process) if name == "save" else process.wait()).check()
    process.stop(grace=0)  # so that nothing goes on writing after the clock has stopped


def _seen_from_here(saved: dict[str, Any], mount: dict[str, Any]) -> dict[str, Any]:
    folder = os.path.join(mount["path"], os.path.basename(saved["folder"]))
    saved = {**saved, "folder": folder}
    paths = shards.shard_paths(saved) if "sizes" in saved else [folder]
    deadline = time.monotonic() + (VISIBLE_SECONDS if mount["network"] else 0)
    while not all(map(os.path.exists, paths)):
        if time.monotonic() > deadline:
            raise Refusal(
                "checkpoint_not_shared",
                "the checkpoint is not in {path} there; both need one shared volume and one user",
                path=mount["path"],
            )
        time.sleep(0.2)
    return saved


def _load(job: Job, saved: dict[str, Any]) -> None:
    if job.args["load"]:
        files = _files(saved["folder"])
        cached = cold.make_cold(files)
        clock = Clock(job.together)
        _command(job, "load", saved["folder"])
        record = {**clock.record(sum(size for _, size in files)), "cached_share": cached}
        record["device_read_bytes"] = job.steps[-1]["device_read_bytes"]
    elif job.args["save"]:
        record = read_files(_files(saved["folder"]), "read", STREAMS, job.together)
    else:
        files = list(zip(shards.shard_paths(saved), saved["sizes"]))
        direct = buffers.reads_directly(files[0][0])
        record = {} if direct else {"cached_share": cold.make_cold(files)}
        record.update(shards.load(saved, direct, job.together))
    job.facts["load"] = record
