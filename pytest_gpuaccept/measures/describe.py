"""A measure's own declaration in words, for the annex, the sign-off page and the reference."""

import inspect
from dataclasses import dataclass
from typing import Any

from pydantic.fields import FieldInfo

from ..language.units import Dimension, show_exactly
from .base import Measure
from .method import Method
from .roles import parts_of


@dataclass(frozen=True)
class Key:
    name: str
    value: str  # as it would be written; empty where it has none
    stated: bool
    meaning: str


def procedure(measure: Measure[Any]) -> str:
    return " ".join(inspect.cleandoc(type(measure).__doc__ or "").split())


def keys_of(method: Method) -> list[Key]:
    """Every key with its resolved value, the shared `repeats` and `setup` last."""
    values = method.model_dump(by_alias=True) | dict.fromkeys(method.idle_keys())
    return [
        Key(name, show_value(values[name], field), method.states(name), meaning_of(field))
        for name, field in fields_of(type(method)).items()
    ]


def fields_of(kind: type[Method]) -> dict[str, FieldInfo]:
    """A method's fields, by the names that a contract writes."""
    fields = {field.alias or name: field for name, field in kind.model_fields.items()}
    return dict(sorted(fields.items(), key=lambda item: item[0] in Method.model_fields))


def meaning_of(field: FieldInfo) -> str:
    return " ".join((field.description or "").split())


def show_value(value: Any, field: FieldInfo) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, (int, float)):
        dimension = next(
            (each for each in parts_of([field.annotation, *field.metadata]) if isinstance(each, Dimension)), None
        )
        return show_exactly(value, dimension) if dimension else f"{value:g}"
    if isinstance(value, dict):
        return ", ".join(f"{key}: {each}" for key, each in value.items() if each is not None)
    return ", ".join(map(str, value)) if isinstance(value, (list, tuple)) else str(value or "")
