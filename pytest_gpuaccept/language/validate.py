"""Holds part of a YAML file to a model, and words each fault for the person who wrote it."""

import re
import typing
from collections.abc import Callable, Iterable
from typing import Any

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from .text import as_key, quoted, suggest
from .yamlfile import Where, YamlFile

_SHAPES = {
    "string_type": "one value, not a list or a mapping; put it in quotes if it begins with [ or {",
    "list_type": "a list, like [a, b]",
    "dict_type": "a mapping, with one 'key: value' a line",
    "model_type": "a mapping, with one 'key: value' a line",
}
_BOUNDS = {"gt": "above", "ge": "at least", "lt": "below", "le": "at most"}


def validate[M: BaseModel](
    model: type[M], data: Any, file: YamlFile, where: Where, locate: Callable[[Where], Where] | None = None
) -> M | None:
    """The model, or None with the mistakes added to `file`. `locate` finds a key that was written elsewhere."""
    try:
        return model.model_validate(data)
    except ValidationError as invalid:
        errors = [error for error in invalid.errors() if error["type"] != "default_factory_not_called"]
    messages = [(error, _word(error, model)) for error in errors]
    # A misspelt key is one mistake, not an unknown key and a missing one.
    misspelt = " ".join(message for error, message in messages if error["type"] == "extra_forbidden")
    for error, message in messages:
        if error["type"] == "missing" and f"mean '{error['loc'][-1]}'" in misspelt:
            continue
        place = tuple(as_key(part) if isinstance(part, str) else part for part in error["loc"])
        if error["type"] == "extra_forbidden" and not where and not locate and place in file.anchored and not place[1:]:
            message = f"unknown key {quoted(str(place[0]))}; if it only holds an anchor, begin its name with x-"
        file.mistake(locate(place) if locate else (*where, *place), message)
    return None


def unknown_key(key: str, known: Iterable[str], kind: str = "key") -> str:
    if re.match(r"\d{3}(\D|$)|\d+.*of.the.time", key):
        return f"a comma inside {{…}} cut a value short before {quoted(key)}; put the whole value in quotes"
    return f"unknown {kind} {quoted(key)}; {suggest(as_key(key), known)}"


def _word(error: ErrorDetails, model: type[BaseModel]) -> str:
    kind, context = error["type"], error.get("ctx", {})
    key = next((part for part in reversed(error["loc"]) if isinstance(part, str)), "this")
    if kind == "extra_forbidden":
        return unknown_key(key, _keys_at(model, error["loc"][:-1]))
    if kind == "missing":
        return f"'{key}' is missing; add it"
    if error["input"] == "" and error["loc"]:
        return f"'{key}' is empty; give it a value or remove it"
    if kind == "value_error":
        return f"{key}: {context['error']}" if error["loc"] else str(context["error"])
    if kind == "literal_error":
        words = re.findall("'([^']*)'", context["expected"])
        return f"{key} cannot be {quoted(str(error['input']))}; {suggest(str(error['input']), words)}"
    if bound := next((name for name in _BOUNDS if name in context), None):
        return f"{key} must be {_BOUNDS[bound]} {context[bound]:,}"
    if kind in _SHAPES:
        return f"{key} must be {_SHAPES[kind]}"
    return f"{key}: {error['msg']}"


def _keys_at(model: type[BaseModel], where: Where) -> list[str]:
    for part in where:
        if isinstance(part, str) and part in model.model_fields:
            model = _model_in(model.model_fields[part].annotation) or model
    return list(model.model_fields)


def _model_in(annotation: Any) -> type[BaseModel] | None:
    if typing.get_origin(annotation) is None and isinstance(annotation, type) and issubclass(annotation, BaseModel):
        return annotation
    return next(filter(None, map(_model_in, typing.get_args(annotation))), None)
