"""Fills a draft in with what a trial machine has."""

import contextlib
import math
import tempfile
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

from ..collect.inquiry import Inquiry
from ..collect.live_run import LiveRun
from ..contract.model import Clause
from ..hosts.inventory import Inventory
from ..language.limits import version_parts
from ..language.metrics import Metric
from ..language.units import SIZE, VERSION, show
from ..run.folder import RunFolder
from ..run.plan import Case, Plan, Roster
from ..run.record import CaseResult
from .draft import Draft

_INVENTORY = ("host", "gpu", "storage.capacity", "network.port")
_GPU_LOADS = ("gpu.compute", "network.collective")
SIZE_MARGIN = 0.99  # like machines differ a little in what firmware and formatting keep


def largest_volume(inventory: Inventory, host: str) -> str | None:
    """Where a tenant most likely keeps data. It raises if the host cannot be logged in to."""
    with contextlib.closing(Inquiry(inventory)) as inquiry:
        points = inquiry.answers(host, [{"kind": "mount_points"}])[0].get("paths", [])
        questions = [{"kind": "volume", "path": path, "timed": True, "writes": True, "space": 0} for path in points]
        answers = inquiry.answers(host, questions, patience=5)
    usable = [each["mount"] for each in answers if each.get("faults") == []]
    best = max(usable, key=lambda mount: (mount["mount_point"] != "/", mount["available"]), default=None)
    return best and str(best["path"])


def fill_in(draft: Draft, inventory: Inventory, host: str) -> list[str]:
    """Returns the limits that were kept although the trial machine misses them: a fault is not made a term."""
    by_clause: dict[str, list[tuple[Case, CaseResult]]] = defaultdict(list)
    for case, result in _surveyed(draft, replace(inventory, hosts={host: inventory.hosts[host]})):
        by_clause[case.clause.id].append((case, result))
    missed = []
    for clause_id, pairs in by_clause.items():
        clause = draft.contract.by_id[clause_id]
        if all(not _can_pass(result) for _, result in pairs):
            _leave_out_clause(draft, clause, pairs[0][1])
            continue
        for case, result in pairs:
            where = (*clause.where, "require", result.metric)
            if not _can_pass(result):
                draft.leave_out(clause, _why(result), result.metric)
            elif draft.is_marked(where):
                draft.put(where, _limit(result, case.requirement.metric), f"the trial machine has {result.shown}")
            elif result.verdict != "pass":
                missed.append(f"clause {clause_id}: {result.reason}")
    return missed


def _surveyed(draft: Draft, inventory: Inventory) -> list[tuple[Case, CaseResult]]:
    with tempfile.TemporaryDirectory() as scratch:
        plan, folder = Plan(draft.read(), Roster.of(inventory), Path(scratch)), RunFolder.new_in(Path(scratch))
        cases = [case for case in plan.cases if case.terms.measure.name in _INVENTORY]
        results = {result.id: result for result in LiveRun(plan, inventory, folder).measure(cases).cases}
    return [(case, results[case.key]) for case in cases]


def _can_pass(result: CaseResult) -> bool:
    """Whether some limit could pass on this machine."""
    if isinstance(result.value, float):
        return result.low is not None and math.isfinite(result.low) and result.verdict != "error"
    return result.verdict in ("pass", "fail")


def _why(result: CaseResult) -> str:
    if result.verdict == "fail" and isinstance(result.value, float):  # against a figure that was only an example
        return f"the trial machine shows {result.shown}, which may overstate the tenant's share, so no floor could pass"
    return f"on the trial machine {result.reason}"


def _leave_out_clause(draft: Draft, clause: Clause, result: CaseResult) -> None:
    draft.leave_out(clause, _why(result))
    if clause.keys.measure == "gpu" and "count" in clause.keys.require:
        for other in draft.contract.clauses:
            if other.keys.measure in _GPU_LOADS:
                draft.leave_out(other, _why(result))
            elif "gpu_errors" in other.keys.require:
                draft.leave_out(other, _why(result), "gpu_errors")


def _limit(result: CaseResult, metric: Metric) -> str:
    if isinstance(result.value, str):
        return f"at least {version_parts(result.value)[0]}" if metric.dimension is VERSION else result.value
    amount = result.low or 0.0
    if metric.dimension is SIZE and amount:
        step = 10 ** (math.floor(math.log10(amount * SIZE_MARGIN)) - 2)
        amount = amount * SIZE_MARGIN // step * step
    return f"{'at least' if metric.better else 'exactly'} {show(amount, metric.dimension, digits=6, trim=True)}"
