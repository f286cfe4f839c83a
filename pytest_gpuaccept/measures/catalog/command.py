import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Annotated

from pydantic import AfterValidator

from ...errors import BadKey
from ...evidence.round import Round
from ...language.fields import Duration, Text
from ...language.limits import Range, VersionBound, looks_like_a_version, looks_numeric
from ...language.metrics import Metric
from ...language.text import plain, quoted
from ...language.units import NUMBER, TEXT, TIME, VERSION, Dimension, dimension_of
from ...reasons import Reason
from ...verdict.reading import Findings, Label, Part, Reading
from ..base import Context, JobSpec, Measure
from ..command import failures, values
from ..lateness import allowing_for_lateness
from ..method import Limits, Method
from ..roles import PlainText, Role, ShellCommand

_KINDS = {"text": TEXT, "version": VERSION, "number": NUMBER}
_ABOUT_VERSIONS = re.compile(r"(?i:version|release|nvcc|ofed_info|fw_ver)|uname -r| -V\b")


def _check_unit(unit: str) -> str:
    unit = plain(unit)
    if unit.lower() in _KINDS:
        return unit.lower()
    if not dimension_of(unit):
        raise ValueError(
            f"{quoted(unit)} is not a clear unit; write one like GB/s, Gbit/s, ms, GiB, %, number, text or version"
        )
    return unit


def _check_regex(pattern: str) -> str:
    try:
        groups = re.compile(pattern).groups
    except (re.error, RecursionError, OverflowError) as error:
        raise ValueError(f"this is not a regular expression: {error}") from None
    if groups > 1:
        raise ValueError("capture only the value; write other groups as (?:…)")
    return pattern


class CommandMethod(Method):
    run: ShellCommand
    """The command. It runs in bash with `pipefail`, or else in `sh`, in the home folder, with `LC_ALL=C`."""
    unit: Annotated[Text, AfterValidator(_check_unit), Role.PLAIN] | None = None
    """The unit of the number that it prints, or `number`, `text` or `version`. Without it, the limit decides."""
    regex: Annotated[Text, AfterValidator(_check_regex), Role.PLAIN] | None = None
    """Finds the value in the output: its one group, or the whole match. Every match must meet the limit."""
    json_path: PlainText | None = None
    """Finds the value in JSON output, as in `jobs[0].read.bw_bytes`."""
    timeout: Duration = 300.0
    """How long it may run."""


class Command(Measure[CommandMethod]):
    """The command is run on the host, and each line that it prints must meet the limit. A program in it that fails is
    an error, unless its status is an answer, as when `grep` finds nothing. Where the script handles the failure, what
    it prints counts, but not a 0 or a word of its own. Nor does a 0 that comes with a complaint on stderr."""

    name = "command"
    method = CommandMethod
    metrics = (Metric("value", NUMBER, "What the command prints: an amount in `unit`, or text.", adds_up=True),)
    tried_on = "bash, dash and busybox sh"
    revisions = (
        Reason(
            "command_lines_and_statuses",
            t"each line is judged, a failure anywhere in the script is seen, and kB from /proc is 1,024 bytes",
        ),
    )
    location_keys = frozenset({"run"})

    def metric(self, name: str, method: CommandMethod | None, written: str | list[str]) -> Metric | None:
        if name != "value":
            return None
        meaning = self.metrics[0].meaning
        if method and method.unit:
            dimension = _dimension(method.unit)
        elif looks_like_a_version(written):
            dimension = VERSION
        elif not (looks_numeric(written) or _has_a_unit(written)):
            dimension = TEXT
        else:
            spelling = re.search(r"[^\d\s.,]*$", plain(str(written)))
            if method and spelling and dimension_of(spelling[0]):
                raise ValueError(f"say what the command prints, like `unit: {spelling[0]}` in `method`")
            dimension = (spelling and dimension_of(spelling[0])) or NUMBER
        if not dimension.numeric:
            return Metric(name, dimension, meaning)
        rate = Metric(name, dimension, meaning).takes_tolerance
        return Metric(
            name, dimension, meaning, "lower" if dimension is TIME else "higher" if rate else None, adds_up=True
        )

    def complete(self, method: CommandMethod, limits: Limits) -> CommandMethod:
        if method.regex and method.json_path:
            raise BadKey("regex", "`regex` and `json_path` exclude each other; keep one")
        if any(isinstance(limit, VersionBound) for limit in limits.values()):
            return method.with_defaults(unit="version")
        amount = all(isinstance(limit, Range) for limit in limits.values())
        return method.with_defaults(unit=None if amount else "text")

    def job(self, method: CommandMethod, context: Context) -> JobSpec:
        return JobSpec("command", {"run": method.run, "timeout": method.timeout}, method.timeout + 30)

    def read_round(self, method: CommandMethod, evidence: Round) -> Findings:
        return {"value": _parts(method, evidence)}

    def read_total(self, method: CommandMethod, evidence: Mapping[str, Round]) -> Findings:
        parts = [part for each in evidence.values() for part in _parts(method, each)]
        total = Reading.exact(sum(part.value for part in parts if isinstance(part, Reading)))
        if Metric("value", _dimension(method.unit), "").takes_tolerance:
            shortest = min(each.steps["command"]["seconds"] for each in evidence.values())
            total = allowing_for_lateness(total, evidence.values(), shortest)
        return {"value": total}


def _has_a_unit(written: str | list[str]) -> bool:
    amount = re.fullmatch(r"[\d.,]+(?: (\S+)|(\D+/s))", plain(str(written)))
    return bool(amount and dimension_of(amount[1] or amount[2]))


def _dimension(unit: str | None) -> Dimension:
    return _KINDS.get(unit or "") or dimension_of(unit or "") or NUMBER


def _parts(method: CommandMethod, evidence: Round) -> list[Part]:
    found = values.in_output(failures.output_of(evidence), method.regex, method.json_path)
    dimension = _dimension(method.unit)
    if dimension is VERSION:
        found = values.versions(found)
    elif dimension.numeric:
        found = values.side_by_side(found)
    failures.refuse_an_empty_answer(evidence, method.run, [text for _, text in found], dimension.numeric)
    if not dimension.numeric:
        return [Label(text, subject=place) for place, text in found]
    unit = "" if dimension is NUMBER else method.unit or ""
    from_kernel = bool(re.search(r"/proc\b|meminfo", method.run))
    likely_version = bool(_ABOUT_VERSIONS.search(method.run))
    return [
        replace(
            Reading.exact(values.amount(text, unit, dimension, from_kernel), place),
            spelled=text if not method.unit and re.fullmatch(r"\d+\.\d+", text, re.ASCII) else "",
            likely_version=likely_version,
        )
        for place, text in found
    ]


MEASURE = Command()
