"""signoff.csv: a row for every attempt at every case."""

import csv
import io
import math
import re
from typing import Any

from ..language.text import without_controls
from ..lease.acceptance import Acceptance
from ..lease.runs import Run
from ..run.record import CaseResult

# A spreadsheet would run what follows. In many countries it also ends a cell at a semicolon.
_BEFORE_A_FORMULA = re.compile(r"(?:^|(?<=[;\n\r\t]))(?=[ \"]*+[=+\-@＝＋－＠])|^(?=[\t\r])")


def as_csv(acceptance: Acceptance) -> bytes:
    """With a byte-order mark, without which Excel does not read it as UTF-8."""
    rows = [
        _row(acceptance, case, run, run is track.run)
        for clause in acceptance.agreement.clauses
        for track in (acceptance.tracks[each.id] for each in acceptance.by_clause[clause.id])
        for case, run in [(each.result, each.run) for each in track.tried] or [(track.result, track.run)]
    ]
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(rows[0])
    writer.writerows(map(_cell, row.values()) for row in rows)
    return text.getvalue().encode("utf-8-sig", errors="replace")


def _row(acceptance: Acceptance, case: CaseResult, run: Run, counts: bool) -> dict[str, Any]:
    waiver = acceptance.waived.get(case.id) if counts else None
    return {
        "case": case.id,
        "gate": case.gate,
        "clause": case.clause,
        "title": acceptance.agreement.by_id[case.clause].title,
        "metric": case.metric,
        "variant": ", ".join(f"{key}={value}" for key, value in case.variant.items()),
        "host": case.host,
        "force": case.force,
        "promised": case.limit,
        "measured": case.shown,
        "verdict": case.verdict,
        "counts": "yes" if counts else "no",
        "reason": case.reason,
        "value": case.value,
        "low": case.low,
        "high": case.high,
        "unit": case.unit,
        "margin": case.margin,
        "main_arm": case.measured,
        "baseline_arm": case.baseline,
        "behind_group": case.behind,
        "measured_at": case.measured_at and f"{case.measured_at:%Y-%m-%dT%H:%M:%SZ}",
        "run": run.record.id,
        "evidence": case.evidence,
        "waived_by": waiver and waiver.keys.name,
        "waiver_reason": waiver and waiver.keys.reason,
        "waiver_expires": waiver and waiver.keys.expires,
    }


def _cell(value: Any) -> Any:
    if isinstance(value, str):
        return _BEFORE_A_FORMULA.sub("'", without_controls(value))
    return None if isinstance(value, float) and not math.isfinite(value) else value
