"""Keeps two runs from loading one host at the same time. The jobs of one run may."""

from __future__ import annotations

import contextlib
import fcntl
import os
import time
from typing import Iterator

from .basics import RESERVATION_SECONDS, TURN_SECONDS, Refusal, list_folder
from .site import Site
from .spool import is_locked, try_lock

_LOADING, _RESERVED = "loading", "reserved"


@contextlib.contextmanager
def taking_turn(site: Site) -> Iterator[None]:
    deadline = time.monotonic() + TURN_SECONDS
    while True:
        handle, other = _try_turn(site, _LOADING)
        if handle is not None:
            break
        if time.monotonic() > deadline:
            raise _loaded_by(other)
        time.sleep(0.1)
    try:
        yield
    finally:
        os.close(handle)


def _loaded_by(run: str) -> Refusal:
    return Refusal(
        "host_loaded_by_run", "run {run} is loading this host; wait for it, or end it with `gpuaccept stop`", run=run
    )


class Reservation:
    """A turn that the controller holds between jobs. It ends with the link, or when it is no longer renewed."""

    def __init__(self, site: Site) -> None:
        self._site = site
        self._handle: int | None = None

    def take(self) -> Refusal | None:
        """Takes or renews it, without waiting. Returns why it could not."""
        handle, other = _try_turn(self._site, _RESERVED)
        self._close()
        self._handle = handle
        return _loaded_by(other) if handle is None else None

    def give_up(self) -> None:
        self._close()
        if folder := self._site.run_folder(create=False):
            with contextlib.suppress(FileNotFoundError):
                os.remove(os.path.join(folder, _RESERVED))  # the agent of a link that dropped may still lock it

    def _close(self) -> None:
        if self._handle is not None:
            os.close(self._handle)
            self._handle = None


def _try_turn(site: Site, kind: str) -> tuple[int | None, str]:
    """A handle that holds the turn, or else the run that has it."""
    root = site.root()
    with open(os.path.join(root, "turns"), "w") as turns:
        fcntl.flock(turns, fcntl.LOCK_EX)
        for name in list_folder(root):
            run = name.partition("@")[0]
            if run != site.run and _has_turn(os.path.join(root, name)):
                return None, run
        path = os.path.join(site.run_folder(), kind)
        handle = try_lock(path, fcntl.LOCK_SH)
        os.utime(path)
        return handle, ""


def _has_turn(run_folder: str) -> bool:
    reserved = os.path.join(run_folder, _RESERVED)
    with contextlib.suppress(FileNotFoundError):
        if is_locked(reserved, fcntl.LOCK_EX) and time.time() - os.path.getmtime(reserved) < RESERVATION_SECONDS:
            return True
    return is_locked(os.path.join(run_folder, _LOADING), fcntl.LOCK_EX)
