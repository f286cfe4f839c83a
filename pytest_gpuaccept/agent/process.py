"""One outside program, with its output in plain files and its facts in the job's record."""

from __future__ import annotations

import contextlib
import os
import signal
import subprocess
import threading
import time
from typing import Any

from .basics import Refusal, program_failure, utc
from .statuses import Statuses, hidden_failure

LARGEST_OUTPUT = 32 << 20
GRACE_SECONDS = 2


class Process:
    def __init__(
        self,
        stem: str,
        argv: list[str],
        env: dict[str, str],
        cwd: str,
        timeout: float,
        statuses: Statuses | None = None,
    ) -> None:
        self._statuses = statuses
        self._paths = (stem + ".stdout", stem + ".stderr")
        self._timeout = timeout
        self._ended = threading.Event()
        self._began = time.monotonic()
        started = time.time()
        self.step: dict[str, Any] = {"name": os.path.basename(stem), "argv": argv, "started": started}
        self.step["utc"] = utc(started)
        with open(self._paths[0], "wb", 0) as stdout, open(self._paths[1], "wb", 0) as stderr:
            try:
                self._child = subprocess.Popen(
                    argv, stdin=subprocess.DEVNULL, stdout=stdout, stderr=stderr, env=env, cwd=cwd,
                    start_new_session=True,
                )  # fmt: skip
            except OSError as error:
                raise Refusal(
                    "program_cannot_start", "{name} cannot be started: {said}", name=argv[0], said=error.strerror
                ) from None
        self.pid = self._child.pid
        threading.Thread(target=self._reap, daemon=True).start()

    @property
    def running(self) -> bool:
        return not self._ended.is_set()

    @property
    def exit(self) -> int | None:
        """Its exit status: negative for a signal, and None while it runs. For a script, also one that it hid."""
        hidden = self._hidden_failure
        return int(hidden["status"]) if hidden else self._child.returncode

    @property
    def _hidden_failure(self) -> dict[str, Any] | None:
        return hidden_failure(self.step.get("failures", [])) if self._child.returncode == 0 else None

    @property
    def stdout(self) -> str:
        return _read(self._paths[0])

    @property
    def stderr(self) -> str:
        return _read(self._paths[1])

    def wait(self) -> Process:
        """Wait until it ends. One that overruns its time or its output limit is stopped and refused."""
        while not self.ended_within(0.05):
            pass
        return self

    def ended_within(self, seconds: float) -> bool:
        ended = self._ended.wait(seconds)
        name = self.step["name"]
        if any(os.path.getsize(path) > LARGEST_OUTPUT for path in self._paths):
            self.stop()
            for path in self._paths:
                os.truncate(path, min(os.path.getsize(path), 1 << 16))
            raise Refusal(
                "program_output_limit",
                "{name} printed more than the limit of {limit} MiB",
                name=name,
                limit=LARGEST_OUTPUT >> 20,
            )
        if not ended and time.monotonic() - self._began > self._timeout:
            self.stop()
            raise Refusal(
                "program_timeout",
                "{name} was still running after {seconds:.0f} s, and was stopped",
                name=name,
                seconds=self._timeout,
            )
        return ended

    def check(self) -> Process:
        if self.exit:
            hidden = self._hidden_failure
            name = f"{self.step['name']}: {hidden['program']}" if hidden else self.step["name"]
            raise program_failure(name, self.exit, self.stdout, self.stderr)
        return self

    def stop(self, grace: float = GRACE_SECONDS) -> None:
        """End it, and whatever it started."""
        deadline = time.monotonic() + grace
        left = self._signal(signal.SIGTERM)
        while left and time.monotonic() < deadline:
            time.sleep(0.005)
            left = self._signal(0)
        if left:
            self._signal(signal.SIGKILL)
        self._ended.wait(GRACE_SECONDS)

    def _signal(self, number: int) -> bool:
        """Signal its process group, and say whether any of it was still there."""
        with contextlib.suppress(OSError):
            os.killpg(self.pid, number)
            return True
        return False

    def _reap(self) -> None:
        _, status, usage = os.wait4(self.pid, 0)
        code = -os.WTERMSIG(status) if os.WIFSIGNALED(status) else os.WEXITSTATUS(status)
        if self._statuses:
            self.step.update(failures=self._statuses.failures(code), followed=self._statuses.followed)
        self._child.returncode = code
        self.step.update(
            exit=code,
            seconds=time.monotonic() - self._began,
            cpu_seconds=usage.ru_utime + usage.ru_stime,
            device_read_bytes=usage.ru_inblock * 512,
            device_write_bytes=usage.ru_oublock * 512,
        )
        self._ended.set()


def _read(path: str) -> str:
    with open(path, errors="replace", encoding="utf-8") as file:
        return file.read(LARGEST_OUTPUT)
