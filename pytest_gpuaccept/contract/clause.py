"""One clause's method, limits, variants and baseline, each held to its measure's declaration."""

import itertools
import math
from typing import Any

from pydantic import ValidationError

from ..errors import BadKey
from ..language.limits import Range, parse_limit
from ..language.text import as_key, plain, quoted, suggest
from ..language.validate import unknown_key, validate
from ..language.yamlfile import Where, YamlFile
from ..measures import registry
from ..measures.base import Measure, Requirement, Terms
from ..measures.method import Method
from .model import Clause
from .schema import ClauseKeys

MOST_VARIANTS = 64
BASELINE_REPEATS = 3


def read_clause(file: YamlFile, where: Where, keys: ClauseKeys, tolerance: float, agreed: list[Any]) -> Clause:
    """A clause with mistakes comes back with no variants."""
    if not registry.get(keys.measure):
        file.mistake((*where, "measure"), unknown_key(keys.measure, registry.names(), "measure"))
        return Clause(keys, where)
    mistakes = len(file.mistakes)
    reader = _Reader(file, where, keys, tolerance if keys.tolerance is None else keys.tolerance)
    variants = [
        reader.terms(values, agreed[index] if index < len(agreed) else {})
        for index, values in enumerate(reader.combinations())
    ]
    sound = tuple(terms for terms in variants if terms) if len(file.mistakes) == mistakes else ()
    return Clause(keys, where, sound, reader.baseline_clause)


def _spelled(keys: dict[str, Any] | None) -> dict[str, Any]:
    return {as_key(key): value for key, value in (keys or {}).items()}


class _Reader:
    def __init__(self, file: YamlFile, where: Where, keys: ClauseKeys, tolerance: float) -> None:
        self._file, self._where, self._keys, self._tolerance = file, where, keys, tolerance
        self._measure: Measure[Any] = registry.find(keys.measure)
        self._method, self._each, self._arm = _spelled(keys.method), _spelled(keys.each), _spelled(keys.baseline)
        self.baseline_clause: str | None = None
        if keys.baseline is not None:
            self._check_baseline()
        if not keys.require:
            self._mistake("require", "`require` is empty; add a limit, like `metric: at least …`")

    def combinations(self) -> list[dict[str, str]]:
        for key, values in self._each.items():
            if not (isinstance(values, list) and values and all(isinstance(value, str) for value in values)):
                self._mistake("each", f"`each` takes a list of plain values, like `{key}: [8, 16, 32]`", key)
                return []
            if len(set(map(_squeezed, values))) < len(values):
                self._mistake("each", f"a value of {key} is repeated; keep one", key)
            if key in self._method:
                self._mistake("each", f"{quoted(key)} is in both `each` and `method`; keep one", key)
        if math.prod(map(len, self._each.values())) > MOST_VARIANTS:
            self._mistake("each", f"`each` makes more than the limit of {MOST_VARIANTS} variants")
            return []
        return [dict(zip(self._each, values, strict=True)) for values in itertools.product(*self._each.values())]

    def terms(self, variant: dict[str, str], agreed: dict[str, Any]) -> Terms | None:
        written = self._method | variant
        method = self._validated(written, {})
        found = [self._requirement(name, limit, method, variant) for name, limit in self._keys.require.items()]
        requirements = tuple(each for each in found if each)
        if method is None or len(requirements) < len(found):
            return None
        if self._keys.baseline is not None and not any(_is_relative(each) for each in requirements):
            self._mistake("baseline", "no limit is against this baseline; write one like 'at least 25% below baseline'")
        method = self._completed(method, requirements, agreed.get("main"))
        baseline = self._validated(written, self._arm) if self._arm and method else None
        baseline = baseline and self._completed(baseline, requirements, agreed.get("baseline"))
        if method is None:
            return None
        return Terms(self._keys.id, self._measure, method, requirements, self._keys.force, baseline, variant)

    def _mistake(self, section: str, message: str, *rest: str) -> None:
        self._file.mistake((*self._where, section, *rest), message)

    def _check_baseline(self) -> None:
        allowed = sorted({*self._measure.location_keys, "setup"})
        if not self._arm:
            self._mistake("baseline", f"`baseline` is empty; give it `clause`, or any of {', '.join(allowed)}")
        if "clause" in self._arm:
            if len(self._arm) > 1 or not isinstance(self._arm["clause"], str):
                self._mistake("baseline", "a recorded baseline is written `baseline: {clause: ID}`, with no other key")
            self.baseline_clause, self._arm = plain(str(self._arm["clause"])), {}
        for key in self._arm:
            if key in self._measure.method.model_fields and key not in allowed:
                message = f"the arms must carry the same load, so {quoted(key)} cannot differ; {', '.join(allowed)} can"
                self._mistake("baseline", message, key)

    def _locate(self, place: Where, arm: dict[str, Any]) -> Where:
        key = place[0] if place else None
        return (*self._where, "baseline" if key in arm else "each" if key in self._each else "method", *place)

    def _validated(self, written: dict[str, Any], arm: dict[str, Any]) -> Method | None:
        keys = written | arm
        method: Method | None = validate(self._measure.method, keys, self._file, (), lambda p: self._locate(p, arm))
        return method and method.stating(frozenset(keys))

    def _completed(self, method: Method, requirements: tuple[Requirement, ...], agreed: Any) -> Method | None:
        if self._arm:
            method = method.with_defaults(repeats=max(method.repeats, BASELINE_REPEATS))
        try:
            method = self._measure.complete(method, {each.metric.name: each.limit for each in requirements})
        except BadKey as bad:
            self._file.mistake(self._locate((bad.key,), {}), str(bad))
            return None
        return self._as_agreed(method, agreed) if agreed else method

    def _as_agreed(self, method: Method, agreed: dict[str, Any]) -> Method | None:
        """A later release's defaults must not change a method that was recorded."""
        kind = type(method)
        stated = frozenset(key for key in kind.model_fields if method.states(key))
        defaults = {key: value for key, value in agreed.items() if key in kind.model_fields and key not in stated}
        try:
            return kind.model_validate(method.model_dump() | defaults).stating(stated)
        except ValidationError as invalid:
            key = "".join(map(str, invalid.errors()[0]["loc"][:1]))
            self._mistake("method", f"the recorded value of `{key}` is no longer allowed; make a new annex")
            return None

    def _requirement(
        self, name: str, written: Any, method: Method | None, variant: dict[str, str]
    ) -> Requirement | None:
        place = [as_key(name)]
        try:
            if isinstance(written, dict):
                value = self._value_for(written, variant)
                written, place = written[value], [*place, value]
            if not (isinstance(written, str) or all(isinstance(each, str) for each in written)):
                raise ValueError(f"the limit on {name} must be a value or a list of values")
            metric = self._measure.metric(as_key(name), method, written)
            if metric is None:
                known = [each.name for each in self._measure.metrics]
                raise ValueError(unknown_key(name, known, f"{self._measure.name} metric"))
            requirement = Requirement(metric, parse_limit(written, metric, self._tolerance))
            self._check_fit(requirement)
        except ValueError as error:
            self._mistake("require", str(error), *place)
            return None
        return requirement

    def _value_for(self, limits: dict[str, Any], variant: dict[str, str]) -> str:
        if len(variant) != 1:
            raise ValueError("a limit is a mapping only with one key in `each`; write it like 'at least 5 GB/s'")
        ((key, value),) = variant.items()
        values = {_squeezed(each) for each in self._each[key]}
        if stray := [written for written in limits if _squeezed(written) not in values]:
            raise ValueError(f"{quoted(stray[0])} is not a value of {key}; {suggest(stray[0], self._each[key])}")
        written = next((each for each in limits if _squeezed(each) == _squeezed(value)), None)
        if written is None:
            raise ValueError(f"there is no limit for {key} {value}; add one")
        return written

    def _check_fit(self, requirement: Requirement) -> None:
        if _is_relative(requirement) and self._keys.baseline is None:
            raise ValueError("this limit is against a baseline, but the clause has none; add `baseline`")
        if self._keys.scope == "total" and not requirement.metric.adds_up:
            raise ValueError(
                f"{requirement.metric.name} does not add up over hosts; give it a clause with `scope: each`"
            )


def _is_relative(requirement: Requirement) -> bool:
    return isinstance(requirement.limit, Range) and requirement.limit.relative


def _squeezed(value: str) -> str:
    return plain(value).replace(" ", "")
