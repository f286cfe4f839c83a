"""The five verdicts in terms of pytest's three outcomes, and the exit status."""

from collections.abc import Iterable

import pytest

from ..run.record import CaseResult
from .nodes import CaseItem

UNPROVEN = 10
Status = tuple[str, str, tuple[str, dict[str, bool]]]

# "failed" and "error" are categories that pytest itself reads, so its other plugins keep working.
_STATUSES: dict[str, Status] = {
    "pass": ("passed", ".", ("PASS", {"green": True})),
    "fail": ("failed", "F", ("FAIL", {"red": True})),
    "inconclusive": ("inconclusive", "?", ("INCONCLUSIVE", {"yellow": True})),
    "error": ("error", "E", ("ERROR", {"red": True})),
    "not_run": ("not run", "s", ("NOT RUN", {"yellow": True})),
    "target": ("short of target", "x", ("SHORT OF TARGET", {"yellow": True})),
}


def sentence(result: CaseResult) -> str:
    verdict = result.verdict.replace("_", " ")
    return f"{verdict}: clause {result.clause}, {result.metric} on {result.host}: {result.reason}"


def put_verdict(report: pytest.TestReport, item: CaseItem, result: CaseResult) -> None:
    """An outcome of our own would read as a pass in JUnit, so the verdict travels beside it."""
    properties = [
        ("verdict", result.verdict),
        ("force", result.force),
        ("limit", result.limit),
        ("measured", result.shown),
    ]
    item.user_properties += properties
    report.user_properties += properties
    report.duration = item.seconds
    if result.verdict == "pass":
        return
    if result.guaranteed and result.verdict != "not_run":
        report.outcome, report.longrepr = "failed", sentence(result)
    else:
        report.outcome, report.longrepr = "skipped", (str(item.path), item.line, sentence(result))


def status_of(report: pytest.TestReport) -> Status | None:
    properties = dict(getattr(report, "user_properties", ()))
    if getattr(report, "when", "") != "call" or "verdict" not in properties:
        return None
    missed_target = properties["force"] == "target" and properties["verdict"] not in ("pass", "not_run")
    return _STATUSES["target" if missed_target else str(properties["verdict"])]


def exit_status(selected: Iterable[CaseResult]) -> int:
    verdicts = {case.verdict for case in selected if case.guaranteed}
    return 1 if "fail" in verdicts else 0 if verdicts <= {"pass"} else UNPROVEN
