"""Runs the tenant's own command."""

from __future__ import annotations

import re

from ..job import Job

_PLAIN_WORDS = re.compile(r"\w[\w.+-]*( [\w./%=,:@+-]+)*", re.ASCII)
_ALSO_BUILT_IN = ("echo", "false", "kill", "printf", "pwd", "test", "time", "true")


def run(job: Job) -> None:
    script, timeout = job.args["run"], job.args["timeout"]
    job.together()
    program = _plain_program(job, script)
    job.shell("command", script, timeout, argv=[program, *script.split()[1:]] if program else None).wait()


def _plain_program(job: Job, script: str) -> str | None:
    """Its path, if it needs no shell. As make does: starting a shell takes longer than most checks."""
    name = script.partition(" ")[0]
    path = job.site.find(name) if _PLAIN_WORDS.fullmatch(script) and name not in _ALSO_BUILT_IN else None
    try:
        with open(path or "", "rb", buffering=0) as program:
            return path if program.read(4) == b"\x7fELF" else None
    except OSError:
        return None
