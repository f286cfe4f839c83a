import json
import re
from collections.abc import Mapping
from decimal import Decimal
from typing import Annotated

from pydantic import AfterValidator

from ...agent.basics import NO_MATCH, STAGES
from ...errors import BadKey, Unmeasurable
from ...evidence.record import how_it_ended
from ...evidence.round import Round
from ...language.fields import Duration, Text
from ...language.limits import Range, looks_numeric
from ...language.metrics import Metric
from ...language.text import one_line, plain, quoted
from ...language.units import NUMBER, TEXT, TIME, VERSION, Dimension, dimension_of, find_unit, parse_quantity
from ...verdict.reading import Findings, Label, Reading
from ..base import Context, JobSpec, Measure
from ..lateness import allowing_for_lateness
from ..method import Limits, Method
from ..roles import PlainText, Role, ShellCommand

LONGEST_VALUE = 1000
BROKEN_PIPE = 141  # as in `... | head -1`
_NOT_AMOUNTS = {"text": TEXT, "version": VERSION}
_ZERO = re.compile(r"0+(\.0*)?( ?[A-Za-zµ%/]+)?")
_MACHINE_NUMBER = re.compile(r"[-+]?(\d{1,30}(\.\d{0,30})?|\.\d{1,30})([eE][-+]?\d{1,2})?", re.ASCII)


def _check_unit(unit: str) -> str:
    unit = plain(unit)
    if unit.lower() in _NOT_AMOUNTS:
        return unit.lower()
    if not dimension_of(unit):
        raise ValueError(
            f"{quoted(unit)} is not a clear unit; write one like GB/s, Gbit/s, ms, GiB, %, text or version"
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
    """The command. It runs in bash with `pipefail`, in the home folder, with `LC_ALL=C`."""
    unit: Annotated[Text, AfterValidator(_check_unit), Role.PLAIN] | None = None
    """The unit of the number that it prints, or `text` or `version`. Without it, the limit decides."""
    regex: Annotated[Text, AfterValidator(_check_regex), Role.PLAIN] | None = None
    """Finds the value in the output: its one group, or the whole match. Every match must meet the limit."""
    json_path: PlainText | None = None
    """Finds the value in JSON output, as in `jobs[0].read.bw_bytes`."""
    timeout: Duration = 300.0
    """How long it may run."""


class Command(Measure[CommandMethod]):
    """The command is run on the host, and what it prints is the value. A command that ends with a status other than 0
    is an error, except that a plain `grep` may find nothing. So is a 0 that comes with a complaint on stderr. `|| true`
    would hide a tool that failed in silence, so leave it out."""

    name = "command"
    method = CommandMethod
    metrics = (Metric("value", NUMBER, "What the command prints: an amount in `unit`, or text.", adds_up=True),)
    tried_on = "real shells"
    location_keys = frozenset({"run"})

    def metric(self, name: str, method: CommandMethod | None, written: str | list[str]) -> Metric | None:
        if name != "value":
            return None
        meaning = self.metrics[0].meaning
        if method and method.unit:
            dimension = _dimension(method.unit)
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
        amount = all(isinstance(limit, Range) for limit in limits.values())
        return method.with_defaults(unit=None if amount else "text")

    def job(self, method: CommandMethod, context: Context) -> JobSpec:
        return JobSpec("command", {"run": method.run, "timeout": method.timeout}, method.timeout + 30)

    def read_round(self, method: CommandMethod, evidence: Round) -> Findings:
        values = dict.fromkeys(_values(method, evidence))
        if method.unit in _NOT_AMOUNTS:
            return {"value": [Label(value) for value in values]}
        return {"value": [Reading.exact(_amount(value, method.unit)) for value in values]}

    def read_total(self, method: CommandMethod, evidence: Mapping[str, Round]) -> Findings:
        values = [value for each in evidence.values() for value in _values(method, each)]
        total = Reading.exact(sum(_amount(value, method.unit) for value in values))
        if Metric("value", _dimension(method.unit), "").takes_tolerance:
            shortest = min(each.steps["command"]["seconds"] for each in evidence.values())
            total = allowing_for_lateness(total, evidence.values(), shortest)
        return {"value": total}


def _has_a_unit(written: str | list[str]) -> bool:
    amount = re.fullmatch(r"[\d.,]+(?: (\S+)|(\D+/s))", plain(str(written)))
    return bool(amount and dimension_of(amount[1] or amount[2]))


def _dimension(unit: str | None) -> Dimension:
    return _NOT_AMOUNTS.get(unit or "") or dimension_of(unit or "") or NUMBER


def _output(method: CommandMethod, evidence: Round) -> str:
    step, stdout = evidence.steps["command"], evidence.text("command.stdout")
    if step["exit"] == 0:
        return stdout
    complaint, _, told = evidence.text("command.stderr").partition(STAGES)
    statuses = [int(status) for status in told.split()] or [step["exit"]]
    no_match = 1 if step["argv"][0].endswith("/grep") else NO_MATCH  # one that ran with no shell
    faults = [status for status in statuses[:-1] if status not in (0, no_match, BROKEN_PIPE)]
    if statuses[-1] not in (0, no_match):
        faults.append(statuses[-1])
    elif step["exit"] not in statuses:  # something after the pipeline failed
        faults.append(step["exit"])
    if stdout.strip() and not complaint.strip() and not faults and (told or "|" not in method.run):
        return stdout
    status = faults[0] if faults else 1 if step["exit"] == NO_MATCH else step["exit"]
    ending = how_it_ended("command", status, stdout, complaint)
    if status == 1 and "grep" in method.run and not complaint.strip():
        raise Unmeasurable(
            "grep_not_plain", t"{ending}; only a plain grep may find nothing, as in `sudo cat FILE | grep -c TEXT`"
        )
    raise Unmeasurable.because(ending)


def _values(method: CommandMethod, evidence: Round) -> list[str]:
    output = _output(method, evidence)
    if method.regex:
        values = [found.strip() for found in re.findall(method.regex, output, re.MULTILINE)]
        if not values:
            raise Unmeasurable("regex_no_match", t"`regex` matches nothing in {quoted(output)}")
    else:
        values = [_at_path(output, method.json_path) if method.json_path else output.strip()]
    if not all(values):
        raise Unmeasurable("command_no_value", t"the command printed no value")
    if len(set(values)) > LONGEST_VALUE or any(len(value) > LONGEST_VALUE for value in values):
        raise Unmeasurable(
            "command_too_much", t"the command printed too much ({quoted(output)}); pick the value with `regex`"
        )
    # `|| true`, `$(…)` and `sh -c` hide the status of a tool that failed, and a count of its lines is then 0.
    printed_zero = any(map(_ZERO.fullmatch, values))
    if printed_zero and (complaint := evidence.text("command.stderr").partition(STAGES)[0].strip()):
        raise Unmeasurable(
            "command_zero",
            t"the command printed 0 and complained {quoted(complaint)}, so a tool in it may have failed; mend that, or "
            t"silence only the tool whose warning is harmless",
        )
    return [one_line(value, LONGEST_VALUE) for value in values]


def _at_path(output: str, path: str) -> str:
    try:
        found = json.loads(output)
        for key in re.findall(r"[^.\[\]$]+", path):
            found = found[int(key)] if isinstance(found, list) else found[key]
    except ValueError, LookupError, TypeError, RecursionError:
        raise Unmeasurable("no_json_value", t"there is no JSON value at {quoted(path)} in {quoted(output)}") from None
    if found is None or isinstance(found, (list, dict)):
        raise Unmeasurable("json_not_one_value", t"{quoted(path)} is not one value")
    return found if isinstance(found, str) else json.dumps(found)


def _amount(text: str, unit: str | None) -> float:
    """The amount in its base unit. A program that prints 1.200 means 1.2, though a person may mean 1,200."""
    dimension = _dimension(unit)
    if number := _MACHINE_NUMBER.match(text):
        spelling = find_unit(text[number.end() :].strip() or unit or "", dimension)
        if spelling is not None:
            return float(Decimal(number[0]) * dimension.units[spelling])
    try:
        return float(parse_quantity(f"{text} {unit or ''}", dimension).amount)
    except ValueError:
        raise Unmeasurable(
            "command_not_number", t"the command printed {quoted(text)}, not a number; pick the value with `regex`"
        ) from None


MEASURE = Command()
