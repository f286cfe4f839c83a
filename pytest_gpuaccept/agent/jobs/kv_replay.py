"""Replays a KV cache's reads and writes, as the controller has planned them."""

from __future__ import annotations

import contextlib
import os

from .. import scratch, signals
from ..basics import no_direct_io
from ..job import Job
from ..resources import host_facts
from ..thin import COPY_ON_WRITE
from ..transfer import buffers
from ..transfer.replay import Replay, Script, Store


def run(job: Job) -> None:
    args, mount = job.args, job.storage()
    job.facts.update(host_facts())
    script = Script(job.input)
    store = job.kept.pop("store", None)
    if store is None:
        size = args["slots"] * args["slot_size"]
        if mount["thin"] and mount["type"] in COPY_ON_WRITE:
            size = max(size, min(size + args["plan"]["written"], scratch.room({**mount, "thin": None})))
        folder = job.scratch(mount, size)
        if not buffers.writes_directly(folder):
            raise no_direct_io()
        store = Store(folder, args["slots"], args["slot_size"], args["io_size"])
        with contextlib.closing(store):
            store.create()
            job.facts["fill"] = store.fill(script.primed())
    with contextlib.closing(store):
        store.open()
        replay = Replay(store, script, paced=not args["concurrency"])
        job.facts["replay"] = replay.run(args["workers"], job.together)
        replay.write_log(os.path.join(job.folder, "requests.csv"))
        job.facts["faults"] = store.faults(script.last_written())
    if args["plan"]["written"]:
        # The next round must meet the cache as this one did, and write data that the volume has not seen.
        with signals.held():
            scratch.remove(store.folder)
        buffers.flush(mount["path"])
    else:
        job.kept["store"] = store
