"""A history as a static, self-contained page."""

import math
import statistics
from collections import defaultdict

from markupsafe import Markup

from ..language.units import NUMBER
from ..lease.history import History
from ..lease.runs import Run
from .charts import HALF, Axis, Line, Rule, chart
from .compliance import Change, Group, changes_in, credit_of, deadline_of, groups_of, headline, notes_on, shortfall_of
from .folding import host_ranges
from .pages import render

MOST_MARKS = 12
FEW_RUNS = 40
_COLOURS = {"breach": "fail", "holds": "pass", "unproven": "error", "drift": "inconclusive"}


def history_page(history: History) -> str:
    groups, changes = groups_of(history.standings), changes_in(history)
    limits: dict[tuple[str, str], list[Group]] = defaultdict(list)
    for group in groups:
        limits[group.case.clause.id, group.metric].append(group)
    return render(
        "history.html",
        kind="Compliance history",
        title=history.timeline.title,
        history=history,
        headline=headline(history),
        groups=groups,
        changes=changes,
        notes=notes_on(history),
        figures=[figure for alike in limits.values() if (figure := _figure(alike, changes))],
        colour=lambda state: _COLOURS.get(state, "not_run"),
        credit_of=credit_of,
        shortfall_of=shortfall_of,
        deadline_of=deadline_of,
        host_ranges=host_ranges,
    )


def _figure(groups: list[Group], changes: list[Change]) -> Markup | None:
    """One limit over time: the worst host of each run, and the median where there are several."""
    case, tracks = groups[0].case, [standing.track for group in groups for standing in group.standings]
    attempts, by_run = [each for track in tracks for each in track.attempts], defaultdict[Run, list[float]](list)
    for each in attempts:
        if isinstance(each.value, float):
            by_run[each.run].append(each.value)
    if not case.bounds or len(by_run) < 2 or len({each for run in by_run for each in by_run[run]}) < 2:
        return None
    limit = case.bounds.range

    def worst(values: list[float]) -> float:
        return min(min(values), max(values), key=lambda value: min(value - limit.low, limit.high - value))

    runs = sorted(by_run, key=lambda run: run.started)
    times, worsts = [run.started.timestamp() for run in runs], [worst(by_run[run]) for run in runs]
    lines = [Line("worst host" if len(tracks) > 1 else case.host, times, worsts, dots=len(runs) <= FEW_RUNS)]
    if len(tracks) > 2:
        lines.append(Line("median host", times, [statistics.median(by_run[run]) for run in runs]))
    failed = {each.run for each in attempts if each.verdict == "fail"}
    if points := [(time, value) for run, time, value in zip(runs, times, worsts, strict=True) if run in failed]:
        label = "breach" if case.guaranteed else "target missed"
        lines.append(Line(label, [x for x, _ in points], [y for _, y in points], joined=False, tone="bad"))
    rules = [Rule("limit", end) for end in {limit.low, limit.high} if math.isfinite(end)]
    marked = list(dict.fromkeys(change.run.started.timestamp() for change in changes))[:MOST_MARKS]
    rules += [Rule("change", time, vertical=True, limit=False) for time in marked]
    up = Axis("x baseline", NUMBER) if limit.relative else Axis("", case.bounds.metric.dimension, limit.unit)
    title = f"{case.clause.title or 'Clause ' + case.clause.id}: {groups[0].metric}"
    return chart(
        f"{case.clause.id} {title}" if case.clause.title else title, Axis(dates=True), up, lines, rules, size=HALF
    )
