"""Runs that did not measure as the ones before them did."""

from dataclasses import dataclass

from ..contract.model import Clause
from ..measures.describe import keys_of
from .timeline import Run


@dataclass(frozen=True)
class MethodChange:
    run: Run
    clause: str
    differences: list[str]
    amended: bool  # the contract's own text changed with it


def method_changes(runs: list[Run]) -> list[MethodChange]:
    changes, last = [], dict[str, Run]()
    for run in runs:
        for clause in sorted(run.measured):
            earlier, last[clause] = last.get(clause, run), run
            if found := differences(earlier.contract.by_id[clause], run.contract.by_id[clause]):
                changes.append(MethodChange(run, clause, found, earlier.contract.sha256 != run.contract.sha256))
    return changes


def differences(before: Clause, after: Clause) -> list[str]:
    if before is after:
        return []
    old, new = _method_of(before), _method_of(after)
    if before.keys.measure != after.keys.measure:
        return [f"the measure is {after.keys.measure}, not {before.keys.measure}"]
    changed = (key for key in new if key in old and old[key] != new[key])
    return list(dict.fromkeys(f"{key[1]} is {new[key] or 'unset'}, not {old[key] or 'unset'}" for key in changed))


def _method_of(clause: Clause) -> dict[tuple[str, str], str]:
    keys = {("", "scope"): str(clause.keys.scope), ("", "after"): clause.keys.after or ""}
    for terms in clause.variants:
        for arm, method in (("", terms.method), ("the baseline's ", terms.baseline)):
            keys |= {(str(terms.variant), arm + key.name): key.value for key in keys_of(method)} if method else {}
    return keys
