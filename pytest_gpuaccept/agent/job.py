"""What a kind of job is given to work with."""

from __future__ import annotations

import fnmatch
import os
import time
from typing import Any, Callable

from . import scratch, signals
from .basics import Refusal, read_json
from .process import GRACE_SECONDS, Process
from .site import Site
from .spool import JobFolder
from .statuses import Statuses


def home() -> str:
    folder = os.path.expanduser("~")
    return folder if os.path.isdir(folder) else "/"


class Task:
    """One request from the controller: the state that all its rounds share."""

    def __init__(self, site: Site, folder: JobFolder, request: dict[str, Any], inputs: dict[str, bytes]) -> None:
        self.site = site
        self.folder = folder
        self.inputs = inputs
        self.lifetime: float = request["limit"]
        self.in_step: bool = request.get("together", False)
        self.kept: dict[str, dict[str, Any]] = {}
        self.questions = 0
        self.sharers: int = request.get("sharers", 1)  # hosts that take space on one volume at once
        self.defers: bool = request.get("defers", False)
        self.busy: dict[str, float] | None = None  # what others were using before the first load
        self.began = time.monotonic()
        self.scratch_folders: dict[str, list[str]] = {}  # by arm

    def tidy(self, arm: str, failed: bool) -> None:
        """After a round of a long job: remove the arm's scratch folders, unless its next round will use them."""
        if failed:
            self.kept.pop(arm, None)
        if not self.kept.get(arm):
            for folder in self.scratch_folders.pop(arm, ()):
                scratch.remove(folder)


class Job:
    """One round of one arm. All that it writes in `folder` becomes evidence."""

    def __init__(self, task: Task, folder: str, plan: dict[str, Any]) -> None:
        self.task = task
        self.site = task.site
        self.folder = folder
        self.args: dict[str, Any] = plan["args"]
        self.facts: dict[str, Any] = {}  # stored in job.json
        self.kept = task.kept.setdefault(plan["arm"], {})  # outlives this round, for the arm's later ones
        self.steps: list[dict[str, Any]] = []
        self.before_timing: Callable[[], None] | None = None
        self._arm: str = plan["arm"]
        self._processes: list[Process] = []
        self._taken = 0  # bytes of space, in this round

    def input(self, name: str) -> bytes:
        """Data that came with the job and is never stored: a key, prompts, a long trace."""
        return self.task.inputs[f"{self._arm}/{name}"]

    def start(
        self,
        name: str,
        argv: list[str],
        timeout: float,
        env: dict[str, str] | None = None,
        cwd: str = "",
        statuses: Statuses | None = None,
    ) -> Process:
        """Start a program. Its output goes to `name`.stdout and `name`.stderr. It is stopped when the round ends."""
        argv = [self.site.require(argv[0]), *argv[1:]]
        environment = {**self.site.environment(), **(env or {})}
        with signals.held():
            process = Process(os.path.join(self.folder, name), argv, environment, cwd or self.folder, timeout, statuses)
            self._processes.append(process)
            self.steps.append(process.step)
            process.step.update({"env": env} if env else {})
            self.task.folder.owns_process(process.pid)
        return process

    def run(
        self, name: str, argv: list[str], timeout: float = 60, env: dict[str, str] | None = None, cwd: str = ""
    ) -> Process:
        return self.start(name, argv, timeout, env, cwd).wait()

    def shell(
        self, name: str, script: str, timeout: float, env: dict[str, str] | None = None, argv: list[str] | None = None
    ) -> Process:
        """Start a tenant's command, in their home folder. `argv` does the same as `script`, with no shell."""
        bash = bool(self.site.find("bash"))
        statuses = Statuses(script, bash, os.path.join(self.folder, f"{name}.statuses"))
        shell = ["bash", "--norc", "-o", "pipefail"] if bash else ["sh"]
        if argv and statuses.script == script:
            return self.start(name, argv, timeout, env, home(), statuses)
        process = self.start(name, [*shell, "-c", statuses.script], timeout, env, home(), statuses)
        process.step["argv"][-1] = script  # as someone would repeat it by hand
        return process

    def prepare(self, name: str, script: str, timeout: float) -> None:
        """Run a tenant's command to its end, and spare what it starts in the background, such as their own server."""
        # Such a server may log the key and the prompts that this job sends it.
        private = f"{self._arm}/key" in self.task.inputs
        process = self.shell(name, f"exec >/dev/null 2>&1; {script}" if private else script, timeout).wait()
        if private and process.exit:
            raise Refusal(
                "private_setup_failed",
                "{name} ended with status {status}; run it by hand, as its output is not kept",
                name=name,
                status=process.exit,
            )
        self.leave_running(process.check())

    def leave_running(self, process: Process) -> None:
        """Spare it when the round ends."""
        self._processes.remove(process)

    def stop_processes(self, grace: float = GRACE_SECONDS) -> None:
        while self._processes:
            self._processes.pop().stop(grace)

    def volume(self) -> dict[str, Any]:
        """The mount behind `path`, recorded, and held to what the method pins it to."""
        from . import mounts, thin

        mount = self.facts["mount"] = mounts.describe(self.args["path"])
        if mount["thin"]:
            thin.deduct_deleted(mount["thin"], self.site.root(create=False))
            self._growth = thin.Growth(mount)
        if not self.args.get("mount_point"):
            mounts.check_mounted(mount, self.args.get("mounted_elsewhere"))
        for key, fact in (("filesystem", "type"), ("source", "source"), ("mount_point", "mount_point")):
            pinned = self.args.get(key)
            if pinned and not fnmatch.fnmatchcase(mount[fact].lower(), pinned.lower()):
                raise Refusal(
                    "mount_not_as_pinned",
                    "the {key} of {path} is {found}, not {pinned}; is the volume mounted?",
                    key=key,
                    path=mount["path"],
                    found=mount[fact],
                    pinned=pinned,
                )
        return mount

    def storage(self) -> dict[str, Any]:
        """As `volume`, for a job that times it."""
        mount = self.volume()
        if mount["memory"]:
            raise Refusal(
                "path_in_memory",
                "{path} is in memory ({filesystem}), not on storage; name a path on the volume",
                path=mount["path"],
                filesystem=mount["type"],
            )
        return mount

    def take_space(self, mount: dict[str, Any], needed_bytes: int) -> None:
        """Call before writing that much. It refuses what the volume is not known to hold."""
        from . import thin

        scratch.check_space(mount, needed_bytes)
        if mount["thin"]:
            thin.take(mount["thin"], self.site.root(), needed_bytes)
        self._taken += needed_bytes

    def wait_within_room(self, process: Process) -> Process:
        """For a program whose writes to the volume have no known bound: stop it before a thin volume runs out."""
        from . import thin

        mount = self.facts["mount"]
        if not mount["thin"] or mount["thin"]["room"] >= mount["size"] - mount["used"]:
            return process.wait()
        try:
            while not process.ended_within(0.01):
                self._growth.check()
        finally:
            process.stop(grace=0)
            thin.take(mount["thin"], self.site.root(), max(self._growth.most - self._taken, 0))
        return process

    def scratch(self, mount: dict[str, Any], needed_bytes: int) -> str:
        """A fresh folder on that volume. It is removed after the last round, however the job ends."""
        scratch.remove_abandoned(mount["path"])
        self.take_space(mount, needed_bytes * self.task.sharers)
        folder = scratch.new_name(mount["path"], self.task.lifetime)
        self.task.folder.owns_scratch(folder)
        self.task.scratch_folders.setdefault(self._arm, []).append(folder)
        scratch.create(folder)
        return folder

    def ask(self, question: Any) -> Any:
        """Wait for the controller's answer. A job that asks cannot be part of a soak."""
        self.task.questions += 1
        self.task.folder.put_question(self.task.questions, question)
        path = self.task.folder.answer_path(self.task.questions)
        while not os.path.exists(path):
            time.sleep(0.01)
        return read_json(path)

    def together(self) -> float:
        """Call just before timed work. With `scope: total`, it waits for the instant at which all hosts start.

        Returns that instant on this host's clock, so that times relative to it compare across hosts.
        """
        if before_timing := self.before_timing:
            self.before_timing = None
            before_timing()
        if not self.task.in_step:
            return time.time()
        instant = self.ask("ready")
        if instant is None:
            raise Refusal("no_total", "another host could not take part, so there is no total")
        time.sleep(min(max(instant - time.time(), 0), 60))
        self.facts["started_late"] = max(self.facts.get("started_late", 0.0), time.time() - instant)
        return float(instant)
