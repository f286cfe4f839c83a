"""Keeps two runs from loading one host at the same time. The jobs of one run may."""

from __future__ import annotations

import contextlib
import fcntl
import os
import time
from typing import Iterator

from .basics import Refusal, list_folder
from .site import Site
from .spool import is_locked, try_lock

PATIENCE_SECONDS = 600


@contextlib.contextmanager
def taking_turn(site: Site) -> Iterator[None]:
    deadline = time.monotonic() + PATIENCE_SECONDS
    while True:
        handle, other = _try_turn(site)
        if handle is not None:
            break
        if time.monotonic() > deadline:
            raise Refusal(
                "host_loaded_by_run",
                "run {run} is loading this host; wait for it, or end it with `gpuaccept stop`",
                run=other,
            )
        time.sleep(0.1)
    try:
        yield
    finally:
        os.close(handle)


def _try_turn(site: Site) -> tuple[int | None, str]:
    root = site.root()
    with open(os.path.join(root, "turns"), "w") as turns:
        fcntl.flock(turns, fcntl.LOCK_EX)
        for name in list_folder(root):
            run = name.partition("@")[0]
            if run != site.run and is_locked(os.path.join(root, name, "loading"), fcntl.LOCK_EX):
                return None, run
        return try_lock(os.path.join(site.run_folder(), "loading"), fcntl.LOCK_SH), site.run
