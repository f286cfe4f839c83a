"""A failed clause's recorded commands as shell text, so that it can be repeated without this product."""

import re
import shlex
import textwrap
from collections.abc import Iterator
from pathlib import PurePosixPath
from typing import Any

from ..evidence.round import Round
from ..language.text import one_line
from ..measures.describe import keys_of, procedure
from ..run.assessment import Assessment
from ..run.plan import Case

_SCRATCH = re.compile(r"/\.gpuaccept-\d+-[0-9a-f]{16}")
_LINKED_SCRATCH = "--directory=volume"  # how fio is given an awkward path
_VARIABLE = re.compile(r"[A-Za-z_]\w*", re.ASCII)
WIDTH = 110


def script(assessment: Assessment, cases: list[Case], host: str) -> str:
    """`cases` failed on one measurement. All that a host or a user wrote is quoted, or stands in a comment."""
    case = cases[0]
    terms, lines = case.terms, ["#!/bin/sh"]
    for each in cases:
        result = assessment.result(each)
        lines += _comment(f"Clause {result.clause}, {result.metric} on {result.host}: {result.reason}")
    lines += ["#", *_comment(f"Method: {procedure(terms.measure)}")]
    lines += _comment("; ".join(f"{key.name}: {key.value}" for key in keys_of(terms.method) if key.value))
    if case.clause.total:
        lines += _comment("The limit is on the sum of all hosts, so start their scripts at the same time.")
    if case.clause.keys.after:
        lines += _comment(f"It was measured after the event '{case.clause.keys.after}'.")
    if disruption := next((each.disruption for each in assessment.plan.footprints(case.measurement)), ""):
        lines += _comment(f"Take care: {disruption}.")
    shelf = assessment.folder.shelf(case.measurement.id, host)
    # Later repeats reuse what the first prepared, so only the first stands alone.
    for planned in terms.rounds[: 2 if terms.baseline else 1]:
        for helper in sorted(shelf.folder.glob(f"{planned.name}.*/job.json")):
            lines += ["", *_comment(f"On another machine ({helper.parent.suffix[1:]}), meanwhile:")]
            lines += [f"#   {one_line(_command(step, ''), 4000)}" for step in Round.at(helper.parent).steps.values()]
        place = f"evidence/{case.measurement.id}/{host}/{planned.name}"
        lines += ["", *_comment(f"On {host}. What was printed then is in {place}."), *_block(shelf.round(planned.name))]
    return "\n".join(lines) + "\n"


def _block(evidence: Round) -> Iterator[str]:
    """A subshell, so that pasting it leaves the reader's own shell as it was."""
    steps = evidence.record.get("steps", [])
    if not steps:
        yield from _comment("No outside program ran here: the figure comes from the method above.")
        return
    words = [word.rstrip("/") for step in steps for word in step["argv"]]
    volume = evidence.facts.get("mount", {}).get("path", "")
    yield from ("(", "export LC_ALL=C", 'cd "$(mktemp -d)" || exit; echo "Logs go to $PWD"')
    if volume and any(_SCRATCH.search(word) or word == _LINKED_SCRATCH for word in words):
        yield f"scratch=$(mktemp -d {shlex.quote(volume.rstrip('/') + '/.gpuaccept-repeat-XXXXXX')}) || exit"
        yield "trap 'rm -rf \"$scratch\"' EXIT; trap exit INT TERM HUP"
        yield from ['ln -s "$scratch" volume'] if _LINKED_SCRATCH in words else []
    alongside = False
    for step, following in zip(steps, [*steps[1:], None], strict=True):
        overlaps = following and following["started"] < step["started"] + step.get("seconds", 0) - 0.05
        if step.get("exit", -1) < 0:  # it ran until it was stopped, as a monitor does
            yield f"# until the rest has ended: {one_line(_command(step, volume), 4000)}"
        else:
            yield _command(step, volume) + (" &" if overlaps else "")
            alongside = alongside or bool(overlaps)
    yield from ["wait", ")"] if alongside else [")"]


def _command(step: dict[str, Any], volume: str) -> str:
    """The program goes by its name alone, since the tenant may have had it in a folder of their own."""
    program, *arguments = step["argv"]
    name = PurePosixPath(program).name
    variables = [
        f"{key}={_word(value, volume)}" for key, value in step.get("env", {}).items() if _VARIABLE.fullmatch(key)
    ]
    command = " ".join([*variables, shlex.quote(name), *(_word(each, volume) for each in arguments)])
    return f"(cd && {command})" if name in ("bash", "sh") else command  # a tenant's command ran in the home folder


def _word(word: str, volume: str) -> str:
    pieces = re.split(re.escape(volume.rstrip("/")) + _SCRATCH.pattern, word) if volume else [word]
    return '"$scratch"'.join(piece and shlex.quote(piece) for piece in pieces) or "''"


def _comment(text: str) -> list[str]:
    return [f"# {line}" for line in textwrap.wrap(one_line(text, 4000), WIDTH, break_long_words=False)]
