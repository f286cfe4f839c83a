"""All that is noted about the host around a load."""

from __future__ import annotations

import contextlib
import os
from typing import Any, Iterator

from . import counters, mounts, others
from .basics import Names, Refusal
from .job import Job
from .watch import watching


@contextlib.contextmanager
def observing(job: Job, plan: dict[str, Any], record: dict[str, Any]) -> Iterator[None]:
    task, loads, mount = job.task, plan["loads"], None
    if job.args.get("path"):
        with contextlib.suppress(Refusal):  # the job itself will say so
            mount = mounts.describe(job.args["path"])
    disks = counters.disks_of(mount)
    if task.busy is None:
        # Others' use of a disk can be told from ours while we run. Their use of the rest can be only beforehand.
        resources = [name for name in loads if name != "disk" or task.defers]
        task.busy = others.look(job.site, resources, mount, thorough=task.defers)
        if task.defers and task.busy:
            raise Refusal(
                "deferred", "deferred: the tenant's own processes are using the {busy: and }", busy=Names(task.busy)
            )
    # The tenant's command may hand our load to another user's process, as `docker run` does.
    alone = not any(job.args.get(key) for key in ("start", "save", "load"))
    tally = others.Tally(mount, alone) if "disk" in loads or "network" in loads else None
    if tally:
        job.before_timing = tally.restart  # our own preparation would dwarf what others do during the test
    with contextlib.ExitStack() as stack:
        if plan.get("watch", True):
            stack.enter_context(watching(job.site, os.path.join(job.folder, "watch.jsonl"), disks))
        yield
    record["others"] = {"before": task.busy, "during": tally.rates() if tally else {}, "loads": loads}
