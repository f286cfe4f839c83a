"""A history for the terminal."""

import math
from collections.abc import Iterator

from ..language.text import counted, first_lines, one_line
from ..lease.history import History
from ..lease.runs import Run
from ..verdict.rule import WORST_FIRST
from .columns import columns
from .compliance import Group, changes_in, claim_sentence, groups_of, headline, notes_on

STRIP = 20  # characters; one stands for several runs where there are more
MOST_LINES = 15
_MARKS = {"pass": ".", "fail": "F", "inconclusive": "?", "error": "E", "not_run": "s"}


def history_lines(history: History) -> Iterator[str]:
    runs, groups = history.timeline.runs, groups_of(history.standings)
    span = f"{runs[0].started:%Y-%m-%d} to {runs[-1].started:%Y-%m-%d}"
    yield f"{one_line(history.timeline.title)}: {counted(len(runs), 'run')}, {span}"
    yield ""
    each_mark = math.ceil(len(runs) / STRIP)
    places = {run: index // each_mark for index, run in enumerate(runs)}
    rows = [
        (each.case.clause.id, each.metric, each.hosts, each.case.limit, each.first, each.latest,
         _strip(each, places), each.state)
        for each in groups
    ]  # fmt: skip
    yield from columns(("clause", "metric", "hosts", "promised", "first", "latest", "runs", "now"), rows, right=(4, 5))
    scale = f"; a mark is the worst of {each_mark} runs" if each_mark > 1 else ""
    yield f"runs: . pass, F fail, ? inconclusive, E error, s deferred or withheld{scale}"
    if any(len(each.standings) > 1 for each in groups):
        yield "first and latest are of the row's worst host"
    sections = {
        "In breach": [each.sentence for each in groups if each.state == "breach"],
        "Not proven": [each.sentence for each in groups if each.state == "unproven"],
        "Drifting, but not in breach": [each.sentence for each in groups if each.state == "drift"],
        "Remedies": [claim_sentence(claim, history) for claim in history.claims],
        "Changes": [f"{each.run.started:%Y-%m-%d} {each.kind}: {each.sentence}" for each in changes_in(history)],
        "Notes": notes_on(history),
    }
    for heading, lines in sections.items():
        if lines:
            yield from ("", heading, *(f"  {line}" for line in first_lines(lines, MOST_LINES, "; see --html")))
    state, tally = headline(history)
    yield from ("", f"{state.upper()}: {tally}")


def _strip(group: Group, places: dict[Run, int]) -> str:
    seen = {(each.run, each.verdict) for standing in group.standings for each in standing.track.attempts}
    marks = [" "] * (max(places.values()) + 1)
    for run, verdict in sorted(seen, key=lambda each: -WORST_FIRST.index(each[1])):
        marks[places[run]] = _MARKS[verdict]
    return "".join(marks)
