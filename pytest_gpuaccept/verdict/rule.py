"""The decision rule: pass when the whole interval meets the limit, fail when all of it misses."""

import math
from dataclasses import dataclass, replace
from typing import Literal

from ..language.limits import Limit, Range, VersionBound, differs_as_version, version_parts
from ..language.metrics import Metric
from ..language.text import quoted
from ..reasons import Reason, joined
from .intervals import ratio_of
from .reading import Finding, Label, Part, Reading, Unknown
from .sentences import FORCES, Wording

Verdict = Literal["pass", "fail", "inconclusive", "error", "not_run"]
WORST_FIRST: tuple[Verdict, ...] = ("fail", "error", "inconclusive", "not_run", "pass")
RULE = (
    "Each figure has a 95% interval. A case passes when the whole interval meets the limit, and fails when the whole "
    "interval misses it; otherwise it is inconclusive. A possible bias opens one end of the interval. What could not "
    "be measured is an error: never a breach, and never a pass. The contract is accepted when every guaranteed case "
    "passes, rejected when one fails, and otherwise incomplete."
)


@dataclass(frozen=True)
class Judgement:
    verdict: Verdict
    why: Reason
    value: float | str | None = None
    low: float | None = None
    high: float | None = None
    shown: str = ""  # the value, in the limit's own unit
    interval: str = ""
    margin: float | None = None  # as a share of the limit; negative is a miss
    arms: tuple[float, float] | None = None  # measured and baseline
    subject: str = ""  # the GPU, port or host that it is about, where there are several
    note: Reason | None = None

    @property
    def reason(self) -> str:
        return f"{self.subject}{': ' if self.subject else ''}{joined(self.why, self.note)}"


def judge(
    finding: Finding, limit: Limit, metric: Metric, force: str = "guaranteed", baseline: Finding | None = None
) -> Judgement:
    parts = finding if isinstance(finding, list) else [finding]
    if not parts:
        return Judgement("error", Reason("nothing_found", t"nothing was found to take {metric.name} from"))
    judgements = [_judge_part(part, limit, metric, force, baseline) for part in parts]
    return min(judgements, key=lambda each: (WORST_FIRST.index(each.verdict), each.margin or 0))


def _judge_part(part: Part, limit: Limit, metric: Metric, force: str, baseline: Finding | None) -> Judgement:
    if isinstance(part, Unknown):
        judgement = Judgement("error", part.why)
    elif isinstance(part, Label) and not isinstance(limit, Range):
        judgement = _judge_label(part, limit, metric, force)
    elif isinstance(part, Reading) and differs_as_version(limit, part.spelled, part.likely_version):
        found, promised = part.spelled, quoted(str(limit))
        why = Reason(
            "number_or_version", t"{found} and {promised} may be versions; write `unit: version` or `unit: number`"
        )
        judgement = Judgement("error", why)
    elif isinstance(part, Reading) and isinstance(limit, Range):
        judgement = _judge_amount(part, Wording(limit, metric, force), baseline)
    else:
        kind = metric.dimension.name
        judgement = Judgement("error", Reason("other_kind", t"{metric.name} was not read as {kind}"))
    return replace(judgement, subject=part.subject, note=None if isinstance(part, Unknown) else part.note)


def _judge_label(label: Label, limit: Limit, metric: Metric, force: str) -> Judgement:
    assert not isinstance(limit, Range)
    name, found = metric.name, quoted(label.value)
    if isinstance(limit, VersionBound) and not version_parts(label.value):
        return Judgement("error", Reason("not_a_version", t"{name} is {found}, which is not a version"))
    verdict: Verdict
    if label.doubt:
        verdict, why = "inconclusive", Reason("doubtful_answer", t"{name} is {found}, but {label.doubt}")
    elif limit.holds(label.value):
        verdict, why = "pass", Reason("as_promised", t"{name} is {found}, as promised")
    else:
        verdict, why = (
            "fail",
            Reason("not_as_promised", t"{name} is {found}, not the {FORCES[force]} {quoted(str(limit))}"),
        )
    return Judgement(verdict, why, label.value, shown=label.value)


def _judge_amount(reading: Reading, wording: Wording, baseline: Finding | None) -> Judgement:
    limit, arms = wording.limit, None
    if limit.relative:
        other = _matching(baseline, reading.subject)
        ratio = ratio_of(reading, other) if isinstance(other, Reading) else other
        if isinstance(ratio, Unknown):
            return Judgement("error", ratio.why)
        assert isinstance(other, Reading)
        reading, arms = ratio, (reading.value, other.value)
    elif limit.share_of_time:
        if not reading.windows:
            return Judgement("error", Reason("no_series", t"there is no time series to take a share of"))
        reading = _level_held(reading, limit)
    if math.isnan(reading.value) or math.isnan(reading.low) or math.isnan(reading.high):
        return Judgement("error", Reason("not_a_number", t"the reading is not a number"))
    verdict = _decide(reading, limit)
    return Judgement(
        verdict,
        wording.reason(verdict, reading, arms),
        reading.value,
        reading.low,
        reading.high,
        wording.amount(reading.value),
        wording.interval(reading),
        wording.margin(reading.value),
        arms,
    )


def _decide(reading: Reading, limit: Range) -> Verdict:
    # No amount that a limit is put on is negative, unless it was read as such.
    low = max(reading.low, 0.0) if reading.value >= 0 and reading.low == -math.inf else reading.low
    if limit.holds(low) and limit.holds(reading.high):
        return "pass"
    if limit.too_low(reading.high) or limit.too_high(low):
        return "fail"
    flawless = reading.counted and (reading.value == limit.high == 0 or reading.value == limit.low == 1)
    return "pass" if flawless and math.isfinite(reading.high - reading.low) else "inconclusive"


def _matching(baseline: Finding | None, subject: str) -> Reading | Unknown:
    parts = baseline if isinstance(baseline, list) else [baseline]
    part = next((each for each in parts if each and (len(parts) == 1 or each.subject == subject)), None)
    if isinstance(part, Reading):
        return part
    why = part.why if isinstance(part, Unknown) else Reason("no_such_figure", t"it has no such figure")
    return Unknown(Reason("no_baseline", t"the baseline arm was not measured: {why}"))


def _level_held(reading: Reading, limit: Range) -> Reading:
    """The level that the windows met for the limit's share of the time."""
    share, floor = limit.share_of_time or 1.0, math.isfinite(limit.low)
    best_first = sorted(reading.windows, reverse=floor)
    level = Reading.around(best_first[math.ceil(round(share * len(best_first), 9)) - 1], reading.window_error)
    # What was seen to miss is a breach. To pass takes a margin.
    margin = Reading.around(level.value, max(reading.window_error, reading.window_scatter))
    level = replace(level, low=margin.low) if floor else replace(level, high=margin.high)
    level = level.noting(reading.note)
    if reading.high == math.inf:
        level = level.may_be_higher(reading.doubt)
    if reading.low == -math.inf:
        level = level.may_be_lower(reading.doubt)
    if share < 1 and len(best_first) < (needed := math.ceil(round(1 / (1 - share), 6))):
        had = len(best_first)
        why = Reason(
            "few_windows", t"this share of the time takes {needed:,} windows, and there were {had:,}; raise `duration`"
        )
        level = level.may_be_lower(why) if floor else level.may_be_higher(why)
    return level
