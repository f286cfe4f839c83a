"""A history as a text file for node_exporter's textfile collector."""

import math
from collections.abc import Iterator
from datetime import UTC, datetime, time
from pathlib import Path

from prometheus_client import CollectorRegistry, generate_latest
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from ..evidence.files import write_whole
from ..language.text import without_controls
from ..lease.history import History
from .compliance import changes_in, metric_of

_CASE = ("clause", "metric", "host", "force")
_GAUGES = {
    "last_run_timestamp_seconds": ("When the latest run began.", ()),
    "runs_left_out": ("Runs that are unfinished, damaged or changed.", ()),
    "changes": ("Swaps, changed methods and contract edits so far.", ("kind",)),
    "case_breach": ("1 while the latest verdict on a guaranteed case is a fail.", _CASE),
    "case_unproven": ("1 while a case has an error or is inconclusive, never ran, or was deferred too long.", _CASE),
    "case_drift": ("1 while a case passes but has lastingly moved towards its limit.", _CASE),
    "case_decided_timestamp_seconds": ("When a case last passed or failed.", _CASE),
    "case_value": ("Its figure then, in base units.", (*_CASE, "unit")),
    "case_limit": ("Its limit, in base units.", (*_CASE, "unit", "bound")),
    "claim_credit": ("A service credit that can still be claimed.", ("clause", "month", "currency")),
    "claim_deadline_timestamp_seconds": ("The start of the last day to claim, in UTC.", ("clause", "month")),
}
Sample = tuple[str, tuple[str, ...], float]


def write_metrics(history: History, path: Path) -> None:
    """Whole, so that a scrape never sees half a file."""
    registry = CollectorRegistry()
    registry.register(_Gauges(history))
    write_whole(path, generate_latest(registry))


class _Gauges(Collector):
    def __init__(self, history: History) -> None:
        self._history = history

    def collect(self) -> Iterator[GaugeMetricFamily]:
        families = {
            name: GaugeMetricFamily(f"gpuaccept_{name}", meaning, labels=("contract", *labels))
            for name, (meaning, labels) in _GAUGES.items()
        }
        for name, labels, value in (*self._overall(), *self._cases()):
            families[name].add_metric(
                [without_controls(each) for each in (self._history.timeline.title, *labels)], value
            )
        yield from families.values()

    def _overall(self) -> Iterator[Sample]:
        history, kinds = self._history, [change.kind for change in changes_in(self._history)]
        yield "last_run_timestamp_seconds", (), history.latest.started.timestamp()
        yield "runs_left_out", (), len(history.timeline.left_out)
        yield from (("changes", (kind,), kinds.count(kind)) for kind in ("swap", "method", "contract"))
        for claim in (claim for claim in history.claims if claim.owed and not claim.lapsed):
            if claim.amount is not None:
                yield "claim_credit", (claim.clause, claim.month, claim.currency), round(claim.amount, 2)
            if claim.last_day:
                deadline = datetime.combine(claim.last_day, time(), UTC).timestamp()
                yield "claim_deadline_timestamp_seconds", (claim.clause, claim.month), deadline

    def _cases(self) -> Iterator[Sample]:
        """What was not measured has no sample, as a zero would read as a figure."""
        for standing in self._history.standings:
            case = standing.track.case
            labels = case.clause.id, metric_of(case), case.host, "guaranteed" if case.guaranteed else "target"
            yield "case_breach", labels, standing.state == "breach"
            yield "case_unproven", labels, standing.state in ("unproven", "not run")
            yield "case_drift", labels, standing.state == "drift"
            if standing.decided:
                yield "case_decided_timestamp_seconds", labels, standing.decided.at.timestamp()
            if case.bounds:
                limit = case.bounds.range
                unit = "ratio" if limit.relative else case.bounds.metric.dimension.base
                value = standing.decided and standing.decided.value
                if isinstance(value, float) and math.isfinite(value):
                    yield "case_value", (*labels, unit), value
                for bound, end in (("low", limit.low), ("high", limit.high)):
                    yield from [("case_limit", (*labels, unit, bound), end)] if math.isfinite(end) else []
