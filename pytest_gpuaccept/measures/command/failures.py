"""Whether a script's output can be believed, given what failed in it."""

import re

from ...agent.statuses import BROKEN_PIPE
from ...errors import Unmeasurable
from ...evidence.record import Failed, how_it_ended
from ...evidence.round import Round
from ...language.text import one_line, quoted
from ...reasons import Reason

_ZERO = re.compile(r"[-+]?0*\.?0+\.?(e[-+]?\d+)?( ?[A-Za-zµ%/]+)?")
# Older evidence has no `failures`. Its stderr ends with the last pipeline's statuses, where 213 is a grep's "no match".
_OLD_STATUSES, _OLD_NO_MATCH = "pipeline statuses:", 213


def output_of(evidence: Round) -> str:
    """What the script printed, unless a failure in it went unhandled."""
    status, stdout = evidence.steps["command"]["exit"], evidence.text("command.stdout")
    failures = _failures(evidence)
    for failure in failures:
        if failure["kind"] == "unreadable":
            program = one_line(failure["program"], 80)
            raise Unmeasurable(
                "command_may_not_read",
                t"{program} cannot read its source as this user, so it found nothing; use a login that may, or "
                t"`sudo` with no password",
            )
        if failure["kind"] == "unhandled":
            raise Unmeasurable.because(_ending(failure, evidence))
    answers = {BROKEN_PIPE, *(failure["status"] for failure in failures if failure["kind"] == "answer")}
    if status and not (status in answers and stdout.strip()):
        raise Unmeasurable.because(how_it_ended("command", status, stdout, _complaint(evidence)))
    return stdout


def refuse_an_empty_answer(evidence: Round, script: str, values: list[str], numeric: bool) -> None:
    """Refuse what a script prints when it has seen nothing: a 0, or a word of its own such as "clean"."""
    failures, complaint = _failures(evidence), _complaint(evidence)
    zero = next(filter(_ZERO.fullmatch, values), None)
    said = " ".join(re.findall(r"(?:\b(?:echo|printf?)\b|=|:-)[^;|&\n]*", script)).replace("\\n", " ")
    own = next((each for each in values if re.search(rf"(?<![\w.$/]){re.escape(each)}(?![\w./])", said)), None)
    for failure in failures:
        says_no = failure["asked"] and failure["status"] == 1 and not complaint
        # `a || echo 5` gives a figure on purpose, and `a | grep -q Xid || echo 1` by mistake.
        suspect = zero or (None if says_no or (numeric and failure["replaced"]) else own)
        if suspect and failure["kind"] == "handled":
            ending = _ending(failure, evidence)
            raise Unmeasurable("command_after_failure", t"{quoted(suspect)} proves nothing, because {ending}")
    found_nothing = not numeric and any(failure["kind"] == "answer" for failure in failures)
    # A failure within a script file, or in a tool that ends with 0 regardless, shows only on stderr.
    if complaint and (suspect := zero or (own if found_nothing else None)):
        raise Unmeasurable(
            "command_zero",
            t"the command printed {quoted(suspect)} and complained {quoted(complaint)}, so a tool in it may have "
            t"failed; mend that, or silence only the tool whose warning is harmless",
        )
    if (zero or own) and not evidence.steps["command"].get("followed", True):
        raise Unmeasurable(
            "command_not_followed",
            t"a failure in this script would not be seen; write it more plainly, with $(…) for backquotes",
        )


def _complaint(evidence: Round) -> str:
    return evidence.text("command.stderr").partition(_OLD_STATUSES)[0].strip()


def _ending(failure: Failed, evidence: Round) -> Reason:
    name = "command" if failure["program"] == "exit" else one_line(failure["program"], 80)
    return how_it_ended(name, failure["status"], evidence.text("command.stdout"), _complaint(evidence))


def _failures(evidence: Round) -> list[Failed]:
    step = evidence.steps["command"]
    if "failures" in step:
        return step["failures"]
    answers = (BROKEN_PIPE, 1 if step["argv"][0].endswith("/grep") else _OLD_NO_MATCH)
    told = evidence.text("command.stderr").partition(_OLD_STATUSES)[2]
    statuses = [int(status) for status in told.split()] or [step["exit"]]
    kinds = {status: "answer" if status in answers else "unhandled" for status in statuses if status}
    return [
        Failed(program="command", status=status, kind=kind, piped=False, asked=False, replaced=False, silenced=False)
        for status, kind in kinds.items()
    ]
