"""A failed clause's recorded commands as shell text, so that it can be repeated without this product."""

import math
import re
import shlex
import textwrap
from collections.abc import Iterator
from pathlib import PurePosixPath

from ..evidence.record import Step
from ..evidence.round import Round
from ..language.text import one_line
from ..measures.describe import keys_of, procedure
from ..run.assessment import Assessment
from ..run.plan import Case
from ..run.record import CaseResult

_SCRATCH = re.compile(r"/\.gpuaccept-\d+-[0-9a-f]{16}")
_LINKED_SCRATCH = "--directory=volume/."  # how fio is given an awkward path
_VARIABLE = re.compile(r"[A-Za-z_]\w*", re.ASCII)
_OWN_LOAD = "This load is gpuaccept's own, so there is no outside command to paste; the method above describes it."
WIDTH = 110
LEEWAY_SECONDS = 60  # to start the other end


def scripts_for(assessment: Assessment, case: Case, failures: list[CaseResult], host: str) -> dict[str, str]:
    """One for each job of the first repeat, by its folder's name; later repeats reuse what the first prepared.

    `failures` are of the measurement of `case`. All that a host or a user wrote is quoted, or stands in a comment.
    """
    heading, scripts = _heading(assessment, case, failures), {}
    directory = assessment.folder.evidence_dir(case.measurement.id, host).folder
    for planned in case.terms.rounds[: 2 if case.terms.baseline else 1]:
        jobs = {each.name: Round.at(each) for each in sorted(directory.glob(f"{planned.name}.*")) if each.is_dir()}
        jobs = {
            name: job for name, job in {planned.name: Round.at(directory / planned.name), **jobs}.items() if job.steps
        }
        for name, job in jobs.items():
            machine = job.record.get("host", {}).get("hostname", host)
            order = " Start it before the script of the same name without .server." if name.endswith(".server") else ""
            order += " Start the script of the same name with .server first." if f"{name}.server" in jobs else ""
            where = f"This ran on {machine}; its output is in evidence/{case.measurement.id}/{host}/{name}.{order}"
            scripts[name] = [*heading, *_comment(where), *_block(job, name)]
        if not jobs:
            scripts[planned.name] = [*heading, *_comment(_OWN_LOAD)]
    servers_first = sorted(scripts, key=lambda name: not name.endswith(".server"))
    return {name: "\n".join(scripts[name]) + "\n" for name in servers_first}


def _heading(assessment: Assessment, case: Case, failures: list[CaseResult]) -> list[str]:
    lines = ["#!/bin/sh"]
    for result in failures:
        lines += _comment(f"Clause {result.clause}, {result.metric} on {result.host}: {result.reason}")
    lines += ["#", *_comment(f"Method: {procedure(case.terms.measure)}")]
    lines += _comment("; ".join(f"{key.name}: {key.value}" for key in keys_of(case.terms.method) if key.value))
    if case.terms.measure.where_to_read:
        lines += _comment(f"Where to read it: {case.terms.measure.where_to_read}")
    if case.clause.total:
        lines += _comment("The limit is on the sum of all hosts, so start their scripts at the same time.")
    if case.clause.keys.after:
        lines += _comment(f"It was measured after the event '{case.clause.keys.after}'.")
    if disruption := assessment.plan.footprints(case.measurement)[0].disruption:
        lines += _comment(f"Take care: {disruption}.")
    return [*lines, "#"]


def _block(evidence: Round, name: str) -> Iterator[str]:
    """A subshell, so that pasting it leaves the reader's own shell as it was."""
    steps = evidence.record["steps"]
    words = [str(word).rstrip("/") for step in steps for word in (*step["argv"], *step.get("env", {}).values())]
    volume = evidence.facts.get("mount", {}).get("path", "")
    yield from ("(", "export LC_ALL=C", 'cd "$(mktemp -d)" || exit; echo "Logs go to $PWD"')
    if volume and any(_SCRATCH.search(word) or word == _LINKED_SCRATCH for word in words):
        yield f"scratch=$(mktemp -d {shlex.quote(volume.rstrip('/') + '/.gpuaccept-repeat-XXXXXX')}) || exit"
        yield "export scratch; trap 'rm -rf \"$scratch\"' EXIT; trap exit INT TERM HUP"
        yield from ['ln -s "$scratch" volume'] if _LINKED_SCRATCH in words else []
    alongside = False
    for step, following in zip(steps, [*steps[1:], None], strict=True):
        command = _command(step, volume, name)
        overlaps = following and following["started"] < step["started"] + step.get("seconds", 0) - 0.05
        if PurePosixPath(step["argv"][0]).name.startswith("python"):
            yield from _comment(f"{step['name']}: {_OWN_LOAD}")
        elif step.get("exit", -1) < 0:
            yield from _comment("This one ran until it was stopped.")
            yield f"timeout {math.ceil(step.get('seconds', 0)) + LEEWAY_SECONDS} sh -c {shlex.quote(command)} &"
            alongside = True
        else:
            yield command + (" &" if overlaps else "")
            alongside = alongside or bool(overlaps)
    yield from ["wait", ")"] if alongside else [")"]


def _command(step: Step, volume: str, round_name: str) -> str:
    """The program goes by its name alone, since the tenant may have had it in a folder of their own."""
    program, *arguments = step["argv"]
    name = PurePosixPath(program).name
    variables = [
        f"{key}={'.' if value.endswith('/' + round_name) else _word(value, volume)}"  # the job's own folder is gone
        for key, value in step.get("env", {}).items()
        if _VARIABLE.fullmatch(key)
    ]
    command = " ".join([*variables, shlex.quote(name), *(_word(each, volume) for each in arguments)])
    at_home = name in ("bash", "sh") or step["name"] == "command"  # as a tenant's command ran
    return f"(cd && {command})" if at_home else command


def _word(word: str, volume: str) -> str:
    pieces = re.split(re.escape(volume.rstrip("/")) + _SCRATCH.pattern, word) if volume else [word]
    return '"$scratch"'.join(piece and shlex.quote(piece) for piece in pieces) or "''"


def _comment(text: str) -> list[str]:
    return [f"# {line}" for line in textwrap.wrap(one_line(text, 4000), WIDTH, break_long_words=False)]
