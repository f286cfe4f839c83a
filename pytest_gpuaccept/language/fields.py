"""Field types for the files that users write. YAML gives every scalar as text; these convert it.

A number that is not text comes from a stored record, and is already in base units.
"""

import re
from typing import Annotated, Any

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    WithJsonSchema,
    model_validator,
)

from .limits import parse_yes_no
from .text import as_key, plain, quoted
from .units import COUNT, NUMBER, SHARE, SIZE, TIME, Dimension, parse_quantity

_SCALAR = WithJsonSchema({"type": ["string", "number", "boolean"]})


class Section(BaseModel):
    """A mapping in a user's file: no unknown keys, and its keys in any letter case."""

    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True, use_attribute_docstrings=True)

    @model_validator(mode="before")
    @classmethod
    def _spell_keys(cls, data: Any) -> Any:
        if data == "":
            return {}
        return {as_key(key): value for key, value in data.items()} if isinstance(data, dict) else data


def quantity(dimension: Dimension, whole: bool = False) -> BeforeValidator:
    def convert(value: Any) -> Any:
        if not isinstance(value, str):
            return value
        amount = parse_quantity(value, dimension).amount
        if dimension is COUNT and amount % 1:
            raise ValueError(f"{quoted(value)} is not a whole number")
        return int(amount) if whole else float(amount)

    return BeforeValidator(convert)


def _as_list(value: Any) -> Any:
    return [value] if isinstance(value, str) else value


def _check_name(name: str) -> str:
    if not re.fullmatch(r"[\w(§][\w .()§-]{0,63}", name):
        raise ValueError(f"{quoted(name)} cannot be a name; use 1 to 64 letters, digits, spaces and . _ - ( )")
    return name


def _check_host_path(path: str) -> str:
    if not (path == "~" or path.startswith(("/", "~/"))) or not path.isprintable():
        raise ValueError(f"{quoted(path)} is not a full path on the host; write it like /mnt/data")
    return path


AnyCase = BeforeValidator(lambda value: plain(value).lower() if isinstance(value, str) else value)
"""For a `Literal` of words: `Annotated[Literal["read", "write"], AnyCase]`."""

# The bare dimension in each alias tells the annex and the reference how to show the field.
Size = Annotated[int, Field(gt=0), quantity(SIZE, whole=True), _SCALAR, SIZE]
Duration = Annotated[float, Field(gt=0, le=90 * 86400), quantity(TIME), _SCALAR, TIME]
Pause = Annotated[float, Field(ge=0, le=90 * 86400), quantity(TIME), _SCALAR, TIME]
Share = Annotated[float, Field(ge=0, le=1), quantity(SHARE), _SCALAR, SHARE]
Count = Annotated[int, Field(gt=0), quantity(COUNT, whole=True), _SCALAR, COUNT]
Number = Annotated[float, quantity(NUMBER), _SCALAR, NUMBER]
YesNo = Annotated[bool, BeforeValidator(lambda v: parse_yes_no(v) if isinstance(v, str) else v), _SCALAR]
Text = Annotated[str, Field(min_length=1), _SCALAR]
Name = Annotated[str, AfterValidator(plain), AfterValidator(_check_name), _SCALAR]
HostPath = Annotated[str, AfterValidator(_check_host_path)]
Texts = Annotated[list[Text], BeforeValidator(_as_list), WithJsonSchema({"type": ["string", "number", "array"]})]
"""One value or a list of them."""
