"""Looks for what would stop a contract's jobs, for `gpuaccept doctor`. It writes nothing."""

from __future__ import annotations

import os
import re
import resource
import socket
import subprocess
import threading
import time
from typing import Any, Callable

from . import cgroups, scratch, spool
from .basics import Refusal, list_folder, read_text
from .job import Job, Task
from .site import Site, has_room

PATIENCE_SECONDS = 20
CONNECT_SECONDS = 5
MOST_MOUNTS = 100


def ask(site: Site, args: dict[str, Any]) -> dict[str, Any]:
    """The answer to each question, in their order: what it found, or its `fault`."""
    kinds: dict[str, Callable[[Site, dict[str, Any]], dict[str, Any]]] = {
        "spool": _spool, "tool": _tool, "volume": _volume, "endpoint": _endpoint, "probe": _probe,
        "mount_points": _mount_points, "cgroup": _cgroup, "memlock": _memlock,
    }  # fmt: skip
    questions = args["questions"]
    answers: list[dict[str, Any]] = [{"hung": True} for _ in questions]

    def answer(index: int) -> None:
        try:
            answers[index] = kinds[questions[index]["kind"]](site, questions[index])
        except (Refusal, OSError) as error:
            answers[index] = {"fault": str(error)}

    # A thread each, since a dead network mount blocks whoever looks at it.
    threads = [threading.Thread(target=answer, args=(index,), daemon=True) for index in range(len(questions))]
    for thread in threads:
        thread.start()
    deadline = time.monotonic() + args.get("patience", PATIENCE_SECONDS)
    for thread in threads:
        thread.join(max(deadline - time.monotonic(), 0))
    return {"answers": list(answers)}


def _can_write(folder: str) -> bool:
    return os.path.isdir(folder) and os.access(folder, os.W_OK | os.X_OK)


def _nearest_existing(path: str) -> str:
    path = os.path.abspath(os.path.expanduser(path))
    while not os.path.lexists(path):
        path = os.path.dirname(path)
    return path


def _spool(site: Site, question: dict[str, Any]) -> dict[str, Any]:
    root = site.root(create=False)
    places = filter(_can_write, map(_nearest_existing, site.bases))
    place = min(places, key=lambda each: not has_room(each), default="")
    if not place:
        raise site.unwritable()
    space = os.statvfs(place)
    folders = list_folder(root) if root else []
    running = [name for name in folders if any(job.alive for job in spool.jobs_in(os.path.join(root, name)))]
    return {
        "place": place,
        "available": space.f_bavail * space.f_frsize if space.f_blocks else None,
        "noexec": bool(space.f_flag & os.ST_NOEXEC),
        "runs": sorted({name.partition("@")[0] for name in running}),
    }


def _tool(site: Site, question: dict[str, Any]) -> dict[str, Any]:
    return {"path": next(filter(None, map(site.find, question["names"])), None)}


def _probe(site: Site, question: dict[str, Any]) -> dict[str, Any]:
    """Asks a tool about itself."""
    program, *rest = question["argv"]
    if not (path := site.find(program)):
        return {}
    try:
        done = subprocess.run(
            [path, *rest],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            env=site.environment(),
            timeout=PATIENCE_SECONDS - 2,
        )
    except subprocess.TimeoutExpired:
        return {"hung": True}
    return {"exit": done.returncode, "output": done.stdout[:2000].decode(errors="replace")}


def _volume(site: Site, question: dict[str, Any]) -> dict[str, Any]:
    # A job that never runs, so that the checks are the very ones that a real job makes.
    job = Job(Task(site, spool.JobFolder(""), {"limit": 0}, {}), "", {"args": question, "arm": "main"})
    mount = job.storage() if question["timed"] else job.volume()
    path, faults = mount["path"], []
    if not question["writes"]:
        if question["timed"] and not os.access(path, os.R_OK):
            faults.append(f"{path} cannot be read by this user; log in as one who can")
    elif mount["read_only"]:
        faults.append(f"{path} is mounted read-only; mount it for writing, or name another path")
    elif not _can_write(path):
        faults.append(f"cannot write in {path}; `path` must be a folder of the tenant's")
    try:
        scratch.check_space(mount, question["space"])
        if question.get("sizes_itself"):
            scratch.check_size_is_known(mount)
    except Refusal as refusal:
        faults.append(str(refusal))
    return {"mount": mount, "faults": faults}


def _mount_points(site: Site, question: dict[str, Any]) -> dict[str, Any]:
    """Folders that may be a tenant's, without looking at any of them."""
    points = [line.split(" ")[1] for line in read_text("/proc/self/mounts").split("\n") if " " in line]
    own = [point for point in points if not re.match(r"/($|(proc|sys|dev|run|boot|etc|usr|snap|var/lib)(/|$))", point)]
    return {"paths": ["/var/tmp", os.path.expanduser("~"), *dict.fromkeys(own)][:MOST_MOUNTS]}


def _cgroup(site: Site, question: dict[str, Any]) -> dict[str, Any]:
    return {"hidden": question["name"] in cgroups.own_limits()["hidden"]}


def _memlock(site: Site, question: dict[str, Any]) -> dict[str, Any]:
    most = resource.getrlimit(resource.RLIMIT_MEMLOCK)[1]
    return {"most": None if most == resource.RLIM_INFINITY else most}


def _endpoint(site: Site, question: dict[str, Any]) -> dict[str, Any]:
    socket.create_connection((question["host"], question["port"]), CONNECT_SECONDS).close()
    return {}
