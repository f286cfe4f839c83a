"""The table and the sentences that end a run in the terminal."""

import io
import os
from collections import Counter

import pytest
from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from ..collect.session import Session
from ..language.text import first_lines, one_line
from ..report.folding import Row, fold, host_ranges, sentences, show_margin
from ..report.wording import RETEST_OUTCOMES
from ..run.record import CaseResult, Results, decision

MOST_SENTENCES = 30
_COLOURS = {"pass": "green", "fail": "red", "error": "red", "inconclusive": "yellow", "not_run": "dim"}
_HEADINGS = ("clause", "metric", "hosts", "promised", "measured", "margin", "verdict")


def write_summary(terminal: pytest.TerminalReporter, session: Session, results: Results, mishap: str) -> None:
    chosen = [case for case in results.cases if case.selected]
    terminal.section(one_line(results.contract.title, 60))
    terminal.write(_table(fold(chosen), terminal))
    for lines in (sentences(chosen), _stragglers(chosen), session.notices, [mishap] if mishap else []):
        if lines:
            terminal.write_line("")
        for line in first_lines(lines, MOST_SENTENCES, ", in the sign-off page"):
            terminal.write_line(line)
    counted = chosen if results.periodic else results.cases
    verdict = decision(counted)
    colour = {"accepted": "green", "rejected": "red", "incomplete": "yellow"}[verdict]
    headline = RETEST_OUTCOMES[verdict] if results.periodic else verdict
    terminal.write_line("")
    terminal.write_line(f"{headline.upper()}: {_tally(counted)}", bold=True, **{colour: True})
    if not session.record.finished and not mishap:
        terminal.write_line("The run is unfinished; --contract-resume goes on with it.")
    folder = min(os.path.relpath(session.folder.path), str(session.folder.path), key=len)
    terminal.write_line(f"Sign-off page: {folder}/signoff.html")
    terminal.write_line("Beside it: report.html, results.json and the evidence")


def _table(rows: list[Row], terminal: pytest.TerminalReporter) -> str:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True, safe_box=True)
    for heading in _HEADINGS:
        right = heading in ("measured", "margin")
        table.add_column(
            heading, justify="right" if right else "left", overflow="fold", no_wrap=heading in ("margin", "verdict")
        )
    for row in rows:
        case = row.worst
        verdict = case.verdict.replace("_", " ") + ("" if case.guaranteed else " (target)")
        colour = _COLOURS[case.verdict] if case.guaranteed or case.verdict == "pass" else "yellow"
        cells = (case.clause, row.metric, row.hosts, case.limit, case.shown, show_margin(case.margin))
        table.add_row(*(Text(one_line(cell, 90)) for cell in cells), Text(verdict, colour))
    page = io.StringIO()
    width = terminal.config.get_terminal_writer().fullwidth if terminal.isatty else 160
    Console(file=page, width=width, force_terminal=terminal.hasmarkup, no_color=not terminal.hasmarkup).print(table)
    return "".join(line.rstrip() + "\n" for line in page.getvalue().splitlines())


def _stragglers(cases: list[CaseResult]) -> list[str]:
    rows = fold(case for case in cases if case.behind and case.verdict == "pass")
    return [
        f"note: clause {row.worst.clause}, {row.metric} on {host_ranges(case.host for case in row.cases)}: passed, but "
        f"{'up to ' if len(row.cases) > 1 else ''}{max(case.behind or 0 for case in row.cases):.0%} "
        "behind the group's median"
        for row in rows
    ]


def _tally(cases: list[CaseResult]) -> str:
    counts = Counter(case.verdict for case in cases if case.guaranteed)
    if not counts:
        return "none of these cases is guaranteed"
    words = {"fail": "failed", "error": "could not be measured", "inconclusive": "inconclusive", "not_run": "not run"}
    rest = [f"{counts[verdict]:,} {word}" for verdict, word in words.items() if counts[verdict]]  # type: ignore[index]
    return ", ".join([f"{counts['pass']:,} of {counts.total():,} guaranteed cases passed", *rest])
