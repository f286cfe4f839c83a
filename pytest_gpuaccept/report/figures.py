"""The charts of one clause. Only the worst hosts are read again, so their cost does not grow with the fleet."""

import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property

from markupsafe import Markup

from ..language.limits import Range
from ..language.metrics import Metric
from ..language.units import COUNT, NUMBER, SHARE, TIME, show
from ..measures.base import Measure
from ..measures.method import TimedMethod
from ..run.assessment import Assessment
from ..run.plan import TOTAL, Case
from ..run.record import CaseResult
from ..verdict.reading import Curve, Findings, Reading
from .charts import FULL, HALF, Axis, Band, Line, Rule, chart
from .folding import badness
from .wording import in_words, limit_name, variant_name

FEWEST_HOSTS_CHARTED = 4
MOST_WHISKERS = 80
ROOM_FOR_NAMES = 56  # characters, along half a page


@dataclass(frozen=True)
class Plot:
    title: str
    x: Axis
    y: Axis
    lines: list[Line]
    rules: list[Rule] = field(default_factory=list)
    bands: list[Band] = field(default_factory=list)


@dataclass
class Sampled:
    """One host's samples for one variant of a clause, and its result on each limit."""

    assessment: Assessment
    limits: list[tuple[Case, CaseResult]]

    @property
    def case(self) -> Case:
        return self.limits[0][0]

    @property
    def where(self) -> str:
        case = self.case
        host = "all hosts together" if case.host == TOTAL else case.host
        return f"{host}, {variant_name(case.terms.variant)}" if case.terms.variant else host

    @cached_property
    def main(self) -> Findings:
        return self.assessment.findings(self.case)

    @cached_property
    def baseline(self) -> Findings:
        return self.assessment.findings(self.case, baseline=True)


def drawn(plots: list[Plot]) -> list[Markup]:
    """In twos, after one of full width where their number is odd."""
    return [
        chart(
            plot.title,
            plot.x,
            plot.y,
            plot.lines,
            plot.rules,
            plot.bands,
            HALF if index or len(plots) % 2 == 0 else FULL,
        )
        for index, plot in enumerate(plots)
    ]


def reading_in(findings: Findings, metric: Metric) -> Reading | None:
    """Of several devices, the worst."""
    finding = findings.get(metric.name)
    readings = [part for part in (finding if isinstance(finding, list) else [finding]) if isinstance(part, Reading)]
    return (max if metric.better == "lower" else min)(readings, key=lambda each: each.value, default=None)


def sample_plots(sampled: Sampled) -> Iterator[Plot]:
    """Limits that were judged on the same samples share a chart."""
    over_time: dict[Curve, Plot] = {}
    spread: dict[Curve, Plot] = {}
    for case, result in sorted(sampled.limits, key=lambda each: each[1].metric == "burst_duration"):
        metric, rules = case.requirement.metric, _rules(case, result)
        if metric.name == "burst_duration":
            rate = next((each for each in case.terms.measure.metrics if each.over_time), metric)
            curve = next(iter(over_time), None) or ((found := reading_in(sampled.main, rate)) and found.over_time)
            if curve:
                plot = over_time.setdefault(curve, _over_time(sampled, rate, None, curve))
                plot.rules.extend(Rule(rule.label, rule.value, vertical=True) for rule in rules)
                if result.high is not None and math.isfinite(result.high) and (fall := _main_arm(result)):
                    plot.rules.append(Rule(f"falls after {show(fall, TIME)}", fall, vertical=True, limit=False))
        elif (reading := reading_in(sampled.main, metric)) and reading.over_time:
            curve = reading.over_time
            over_time.setdefault(curve, _over_time(sampled, metric, _unit(case), curve)).rules.extend(rules)
        elif reading and reading.distribution:
            curve = reading.distribution
            plot = spread.setdefault(curve, _spread(sampled, metric, curve))
            plot.rules.extend(Rule(rule.label, rule.value, vertical=True) for rule in rules)
    yield from over_time.values()
    yield from spread.values()


def _over_time(sampled: Sampled, metric: Metric, unit: str | None, curve: Curve) -> Plot:
    name = in_words(metric.name.removeprefix("peak_").removeprefix("sustained_"))
    other = reading_in(sampled.baseline, metric)
    method = sampled.case.terms.method
    warmup = method.warmup if isinstance(method, TimedMethod) else 0
    return Plot(
        f"{name} over time: {sampled.where}{_which_repeat(sampled)}",
        Axis("Time", TIME),
        Axis("", metric.dimension, unit),
        _arms(curve, other.over_time if other else None),
        bands=[Band("warm-up", 0, warmup)] if warmup else [],
    )


def _spread(sampled: Sampled, metric: Metric, curve: Curve) -> Plot:
    other = reading_in(sampled.baseline, metric)
    lines = _arms(curve, other.distribution if other else None)
    name = in_words(metric.name.rpartition("_")[0] or metric.name)
    values = [value for line in lines for value in line.x if 0 < value < math.inf]
    return Plot(
        f"{name}, distribution: {sampled.where}{_which_repeat(sampled)}",
        Axis("", metric.dimension, log=bool(values) and max(values) > 20 * min(values)),
        Axis("Share at or below", SHARE),
        lines,
    )


def _arms(main: Curve, baseline: Curve | None) -> list[Line]:
    arms = (("measured", main), ("baseline", baseline))
    return [Line(label, curve.x, curve.y) for label, curve in arms if curve]


def _which_repeat(sampled: Sampled) -> str:
    terms = sampled.case.terms
    # A measure that reads its repeats in the usual way keeps the samples of the first.
    first_only = terms.method.repeats > 1 and type(terms.measure).read is Measure.read
    return f" (repeat 1 of {terms.method.repeats})" if first_only else ""


def against_variants(variants: list[tuple[Case, CaseResult]]) -> Iterator[Plot]:
    """One metric against the first key of `each`, given the worst host at each value."""
    key = next(iter(variants[0][0].terms.variant))
    by_rest = defaultdict(list)
    for case, result in variants:
        by_rest[tuple(case.terms.variant.items())[1:]].append((case, result))
    for rest, points in by_rest.items():
        cases, results = zip(*points, strict=True)
        metric, places = cases[0].requirement.metric, range(len(points))
        if sum(_main_arm(result) is not None for result in results) < 2:
            continue
        lines = [Line("measured", places, [*map(_main_arm, results)], dots=True, intervals=[*map(_whisker, results)])]
        if any(result.baseline is not None for result in results):
            lines.append(Line("baseline", places, [result.baseline for result in results], dots=True))
        for index, bounds in enumerate(zip(*(_bounds(*point) for point in points), strict=True)):
            if any(map(math.isfinite, bounds)):
                lines.append(Line("ceiling" if index else "floor", places, bounds, tone="bad"))
        fixed = f", at {variant_name(dict(rest))}" if rest else ""
        whose = ", worst host" if len(cases[0].measurement.hosts) > 1 and cases[0].host != TOTAL else ""
        yield Plot(
            f"{in_words(metric.name)} against {key.replace('_', ' ')}{fixed}{whose}",
            Axis(in_words(key), names=[case.terms.variant[key] for case in cases]),
            Axis("", metric.dimension, _unit(cases[0])),
            lines,
        )


def across_hosts(case: Case, results: list[CaseResult]) -> Iterator[Plot]:
    """One limit on all its hosts, where some of them stand out."""
    ranked = sorted((each for each in results if isinstance(each.value, float)), key=lambda each: badness(each)[1])
    values = [each.value for each in ranked if isinstance(each.value, float)]
    limit, metric = case.requirement.limit, case.requirement.metric
    notable = ranked[0].guaranteed and any(each.verdict != "pass" or each.behind for each in ranked)
    if not (notable and len(values) >= FEWEST_HOSTS_CHARTED and len(set(values)) > 2 and isinstance(limit, Range)):
        return
    names = [each.host for each in ranked] if sum(len(each.host) + 2 for each in ranked) <= ROOM_FOR_NAMES else []
    lines = []
    for label, passed in (("passed", True), ("did not pass", False)):
        places = [index for index, each in enumerate(ranked) if (each.verdict == "pass") == passed]
        whiskers = [_whisker(ranked[index]) for index in places] if len(ranked) <= MOST_WHISKERS else []
        x, y = [index + (not names) for index in places], [values[index] for index in places]
        lines += (
            [Line(label, x, y, joined=False, intervals=whiskers, tone="main" if passed else "bad")] if places else []
        )
    yield Plot(
        f"{limit_name(ranked[0]) or 'Measured'}, on {len(ranked):,} hosts",
        Axis("Hosts, worst first", COUNT, names=names),
        Axis("Ratio to baseline", NUMBER) if limit.relative else Axis("", metric.dimension, limit.unit),
        lines,
        [Rule(limit.text, end) for end in (limit.low, limit.high)],
    )


def _unit(case: Case) -> str | None:
    limit = case.requirement.limit
    return limit.unit if isinstance(limit, Range) else None


def _main_arm(result: CaseResult) -> float | None:
    return result.measured if result.unit == "ratio" or not isinstance(result.value, float) else result.value


def _whisker(result: CaseResult) -> tuple[float, float]:
    """The interval of a ratio belongs to neither arm."""
    if result.value is None or result.unit == "ratio":
        return 0, 0
    return -math.inf if result.low is None else result.low, math.inf if result.high is None else result.high


def _bounds(case: Case, result: CaseResult) -> tuple[float, float]:
    """The floor and the ceiling in the metric's own unit; not finite where there is none."""
    limit = case.requirement.limit
    if not isinstance(limit, Range):
        return math.nan, math.nan
    scale = (result.baseline or math.nan) if limit.relative else 1
    return limit.low * scale, limit.high * scale


def _rules(case: Case, result: CaseResult) -> list[Rule]:
    metric, limit = case.requirement.metric, case.requirement.limit
    ends = dict.fromkeys(end for end in _bounds(case, result) if math.isfinite(end))
    text = limit.text if isinstance(limit, Range) else ""
    return [Rule("" if index else f"{in_words(metric.name)}: {text}", end) for index, end in enumerate(ends)]
