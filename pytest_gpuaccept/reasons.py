"""Why something ended as it did, as data. Code may test a reason's code, and never reads its sentence."""

import functools
import math
import re
from collections.abc import Iterator, Mapping
from string.templatelib import Template
from typing import Any, Self, TypedDict


class Why(TypedDict):
    """A reason as it is stored. A value is text, a number, another `Why`, or a list of them."""

    code: str
    values: dict[str, Any]


class Explanation(TypedDict):
    """A stored reason, with the sentence that was made from it."""

    why: Why
    text: str


class Reason:
    """`Reason("few_samples", t"{total:,} samples cannot bound it")` has the code `few_samples` and the value `total`.

    A code has one wording. A value is named after the last lower-case name in its expression, so `show(late, TIME)`
    gives `late`. It is a name, a shown amount, a count, a tool's own words or another reason; never a phrase of ours.
    """

    __slots__ = ("_wording", "code", "values")

    def __init__(self, code: str, wording: Template) -> None:
        self.code, self._wording = code, wording
        self.values: dict[str, Any] = {}
        for part in wording.interpolations:
            name = _name_of(part.expression)
            while (taken := self.values.setdefault(name, part.value)) is not part.value and taken != part.value:
                name += "_"

    @classmethod
    def stored(cls, why: Mapping[str, Any], sentence: str) -> Self:
        """One that a host or an earlier run has already put into words."""
        reason = cls(str(why["code"]), Template(sentence))
        reason.values = dict(why["values"])
        return reason

    def as_explanation(self) -> Explanation:
        return {"why": self.as_data(), "text": str(self)}

    def as_data(self) -> Why:
        return {"code": self.code, "values": {name: _as_data(value) for name, value in self.values.items()}}

    def find(self, code: str) -> Reason | None:
        """Itself or a reason within it, if one has this code."""
        return next((each for each in self._family() if each.code == code), None)

    def has(self, code: str) -> bool:
        return self.find(code) is not None

    def _family(self) -> Iterator[Reason]:
        yield self
        for value in self.values.values():
            for each in value if isinstance(value, list) else [value]:
                yield from each._family() if isinstance(each, Reason) else ()

    def __str__(self) -> str:
        return "".join(
            part if isinstance(part, str) else _shown(part.value, part.format_spec) for part in self._wording
        )

    def __repr__(self) -> str:
        return f"Reason({self.code!r}, {str(self)!r})"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Reason) and (self.code, self.values) == (other.code, other.values)

    def __hash__(self) -> int:
        return hash(self.code)


def joined(*parts: Reason | None) -> Reason | None:
    """All that are given, each once; None if there is none."""
    lists = (part.values["reasons"] if part.code == "several" else [part] for part in parts if part)
    reasons = list(dict.fromkeys(reason for each in lists for reason in each))
    return Reason("several", t"{reasons}") if len(reasons) > 1 else next(iter(reasons), None)


@functools.cache
def _name_of(expression: str) -> str:
    names = re.findall(r"(?<![\w'\"])[a-z_]\w*(?![\w(])|(?<=\[['\"])\w+", expression)
    return str(names[-1]).strip("_") if names else expression.lower()


def _shown(value: Any, spec: str) -> str:
    return "; ".join(map(str, value)) if isinstance(value, list) else format(value, spec)


def _as_data(value: Any) -> Any:
    if isinstance(value, list):
        return [_as_data(each) for each in value]
    if isinstance(value, Reason):
        return value.as_data()
    if isinstance(value, float) and math.isfinite(value):
        return float(value)  # and not numpy's
    return value if isinstance(value, (int, dict)) or value is None else str(value).encode(errors="replace").decode()
