"""docs/reference.md, from the product's own declarations."""

import inspect
import re
import typing
from collections.abc import Iterable, Iterator
from types import SimpleNamespace
from typing import Any, Literal

import typer.main
from pydantic import BaseModel
from pydantic.fields import FieldInfo

from pytest_gpuaccept import plugin
from pytest_gpuaccept.advice.check import RULES
from pytest_gpuaccept.cli.app import build
from pytest_gpuaccept.contract.schema import ClauseKeys, ContractKeys
from pytest_gpuaccept.hosts.inventory import HostEntry, HostsFile, Settings
from pytest_gpuaccept.language.metrics import Metric
from pytest_gpuaccept.language.units import Dimension
from pytest_gpuaccept.measures import registry
from pytest_gpuaccept.measures.base import Measure
from pytest_gpuaccept.measures.describe import fields_of, meaning_of, procedure, show_value
from pytest_gpuaccept.measures.method import Method
from pytest_gpuaccept.measures.roles import parts_of

Fields = dict[str, FieldInfo]
_PARTS = (
    "Measures",
    "The contract file",
    "The hosts file",
    "pytest's options",
    "The gpuaccept command",
    "Rules of check",
)
_BARE = {"higher": "at least", "lower": "at most", None: "exactly"}


def reference_page() -> str:
    parts = (_measures(), _contract(), _hosts(), _options(), _commands(), _rules())
    blocks = ["# Reference", "<!-- Written by scripts/reference. Edit the docstrings, and run it. -->"]
    blocks.append(" · ".join(_link(title) for title in _PARTS))
    for title, part in zip(_PARTS, parts, strict=True):
        blocks += [f"## {title}", *part]
    return "\n\n".join(blocks) + "\n"


def _link(heading: str) -> str:
    return f"[{heading}](#{re.sub(r'[^a-z0-9_ -]', '', heading.lower()).replace(' ', '-')})"


def _table(headings: str, rows: Iterable[Iterable[str]]) -> str:
    names = headings.split("|")
    lines = [names, ["---"] * len(names), *rows]
    return "\n".join("| " + " | ".join(cell.replace("|", "\\|") for cell in line) + " |" for line in lines)


def _code(*texts: str) -> str:
    return ", ".join(f"`{text}`" for text in texts if text)


def _measures() -> Iterator[str]:
    measures = [registry.find(name) for name in registry.names()]
    yield _table("measure|tried on", ((_link(each.name), each.tried_on) for each in measures))
    yield "Every `method` also takes these keys. Where a measure's own table lists one, that holds instead."
    yield _keys(Method.model_fields)
    for measure in measures:
        yield from _measure(measure)


def _measure(measure: Measure[Any]) -> Iterator[str]:
    yield f"### {measure.name}"
    yield procedure(measure)
    shared = {name: (field.default, field.description) for name, field in Method.model_fields.items()}
    fields = fields_of(measure.method).items()
    if own := {name: field for name, field in fields if shared.get(name) != (field.default, field.description)}:
        yield _keys(own)
    yield _table("metric|is|bare figure|meaning", map(_metric, measure.metrics))
    abilities = {
        "Adds up with `scope: total`": [metric.name for metric in measure.metrics if metric.adds_up],
        "Takes a share of the time": [metric.name for metric in measure.metrics if metric.over_time],
        "A `baseline` may differ in": sorted(measure.location_keys),
    }
    if sentences := [f"{words}: {_code(*names)}." for words, names in abilities.items() if names]:
        yield " ".join(sentences)


def _metric(metric: Metric) -> tuple[str, ...]:
    kind = _code(*metric.choices) or metric.dimension.name
    return _code(metric.name), kind, _BARE[metric.better] if metric.dimension.numeric else "", metric.meaning


def _keys(fields: Fields) -> str:
    rows = ((_code(name), _takes(field), _default(field), meaning_of(field)) for name, field in fields.items())
    return _table("key|takes|default|meaning", rows)


def _default(field: FieldInfo) -> str:
    if field.is_required():
        return "required"
    plain = isinstance(field.default, (str, int, float))
    return (
        _code(show_value(field.default, field)) if plain and (field.default != 0 or _takes(field) != "a size") else ""
    )


def _model_of(field: FieldInfo) -> type[BaseModel] | None:
    return next(
        (each for each in parts_of([field.annotation]) if inspect.isclass(each) and issubclass(each, BaseModel)), None
    )


def _takes(field: FieldInfo) -> str:
    parts = [*parts_of([field.annotation]), *field.metadata]
    for part in parts:
        if (origin := typing.get_origin(part)) is Literal:
            return _code(*map(str, typing.get_args(part)))
        if origin in (list, dict):
            return "a list" if origin is list else "a mapping"
    if dimension := next((each for each in parts if isinstance(each, Dimension)), None):
        return dimension.name
    return "a mapping" if _model_of(field) else "yes or no" if bool in parts else "text" if str in parts else ""


def _section(model: type[BaseModel], leaving_out: Iterable[str] = ()) -> Iterator[str]:
    fields = {name: field for name, field in model.model_fields.items() if name not in leaving_out}
    yield _keys(fields)
    for name, field in fields.items():
        if inner := _model_of(field):
            yield f"In `{name}`: {' '.join((inner.__doc__ or '').split())}".strip()
            yield from _section(inner)


def _contract() -> Iterator[str]:
    yield "Editors can complete and check these keys with [specs/contract.schema.json](../specs/contract.schema.json)."
    yield from _section(ContractKeys)
    yield "### A clause"
    yield from _section(ClauseKeys)


def _hosts() -> Iterator[str]:
    yield "Its JSON Schema is [specs/hosts.schema.json](../specs/hosts.schema.json)."
    yield from _section(HostsFile, Settings.model_fields)
    yield "### A host"
    yield from _section(HostEntry, Settings.model_fields)
    yield "### Settings"
    yield Settings.__doc__ or ""
    yield from _section(Settings)


def _options() -> Iterator[str]:
    rows = []

    def add(name: str, help: str, metavar: str = "", **_: Any) -> None:
        rows.append((_code(f"{name}={metavar}" if metavar else name), help))

    parser: Any = SimpleNamespace(getgroup=lambda *_: SimpleNamespace(addoption=add))
    plugin.pytest_addoption(parser)
    yield _table("option|meaning", rows)


def _commands() -> Iterator[str]:
    group: Any = typer.main.get_command(build())
    for name, command in sorted(group.commands.items()):
        yield f"### gpuaccept {name}"
        yield " ".join((command.help or "").split())
        if rows := [_parameter(each) for each in command.params if not getattr(each, "hidden", False)]:
            yield _table("argument|default|meaning", rows)


def _parameter(parameter: Any) -> tuple[str, ...]:
    value = parameter.metavar or parameter.name.upper()
    if parameter.param_type_name == "option":
        value = max(parameter.opts, key=len) + ("" if parameter.is_flag else f" {value}")
    default = "" if parameter.default is None or parameter.default is False else str(parameter.default)
    return _code(value), "required" if parameter.required else _code(default), parameter.help or ""


def _rules() -> Iterator[str]:
    yield "What `gpuaccept check` looks for. `--ignore RULE` leaves one out."
    yield _table("rule|level|what it finds", ((_code(each.name), each.level, each.meaning) for each in RULES.values()))
