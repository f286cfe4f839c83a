"""Runs that did not measure as the ones before them did."""

from dataclasses import dataclass
from typing import Any

from ..contract.agreed import method_changes
from ..measures import registry
from ..measures.describe import show_value
from .runs import Run


@dataclass(frozen=True)
class MethodChange:
    run: Run
    clause: str
    differences: list[str]
    amended: bool  # the contract's own text changed with it


def changes_of_method(runs: list[Run]) -> list[MethodChange]:
    changes, last = [], dict[str, Run]()
    for run in runs:
        for clause in sorted(run.measured):
            earlier, last[clause] = last.get(clause, run), run
            if found := differences(earlier, run, clause):
                changes.append(MethodChange(run, clause, found, earlier.record.contract != run.record.contract))
    return changes


def differences(before: Run, after: Run, clause: str) -> list[str]:
    if before.scope is after.scope:
        return []
    old, new = (run.scope.agreement.by_id[clause] for run in (before, after))
    if old.measure != new.measure:
        return [f"the measure is {new.measure}, not {old.measure}"]
    methods = ({clause: run.record.methods.get(clause, [])} for run in (before, after))
    was_scope, scope = ("total" if each.total_of else "each" for each in (old, new))
    keys = [("scope", was_scope, scope), ("after", old.after, new.after)]
    keys += (each[1:] for each in method_changes(*methods))
    return [
        f"{key} is {_shown(new.measure, key, now)}, not {_shown(new.measure, key, was)}"
        for key, was, now in keys
        if was != now
    ]


def _shown(measure_name: str, key: str, value: Any) -> str:
    measure = registry.get(measure_name)
    field = measure and measure.method.model_fields.get(key)
    return (show_value(value, field) if field else str(value or "")) or "unset"
