"""One clause on the sign-off page: its results, folded, and its charts."""

from collections import defaultdict
from dataclasses import dataclass, field

from markupsafe import Markup

from ..errors import GpuacceptError
from ..language.text import one_line
from ..language.units import show
from ..lease.acceptance import Acceptance
from ..lease.runs import Run
from ..lease.waivers import Waiver
from ..run.agreement import AgreedClause
from ..run.plan import Case
from ..run.record import CaseResult
from .activity import timelines, utilization_charts
from .figures import Plot, Sampled, across_hosts, against_variants, drawn, sample_plots
from .folding import Row, badness, fold
from .wording import reason_of


@dataclass(frozen=True)
class Entry:
    """A line of a clause's table."""

    row: Row
    first: bool  # of its limit
    promised: tuple[str, str]  # as written, and what its arithmetic and tolerance come to
    run: Run
    waiver: Waiver | None
    arms: tuple[str, str, str] | None  # measured, baseline and the difference

    @property
    def remark(self) -> str:
        """The sentence of a plain pass says no more than the figures do."""
        case = self.row.worst
        plain_pass = case.verdict == "pass" and not case.note and case.why["code"] != "unspecified"
        return "" if plain_pass else reason_of(case)


@dataclass
class Pictures:
    charts: list[Markup] = field(default_factory=list)
    timelines: list[Markup] = field(default_factory=list)
    utilization: list[Markup] = field(default_factory=list)
    utilization_of: str = ""
    trouble: str = ""


class ClauseSheet:
    def __init__(self, acceptance: Acceptance, clause: AgreedClause, planned: dict[Run, dict[str, Case]]) -> None:
        self._acceptance, self._planned = acceptance, planned
        self.cases = acceptance.by_clause[clause.id]
        self._rows = fold(self.cases)
        self.worst = min(self.cases, key=lambda case: (case.id in acceptance.waived, badness(case)))
        self.clause, worst = clause, self._case(self.worst)
        self.method = worst and worst.clause  # as in the run that counts; None where this build refuses it
        self.decision = acceptance.decision_on(self.cases)

    @property
    def sources(self) -> dict[int, list[str]]:
        """The folders of its evidence, by the number of their run."""
        folders: dict[int, dict[str, None]] = defaultdict(dict)
        for case in self.cases:
            if case.evidence:
                folders[self._run(case).number][case.evidence.removesuffix(f"/{case.host}")] = None
        return {number: list(folders[number]) for number in sorted(folders)}

    def entries(self) -> list[Entry]:
        entries, seen = [], set()
        for row in self._rows:
            by_waiver = defaultdict(list)
            for case in row.cases:
                by_waiver[self._acceptance.waived.get(case.id)].append(case)
            for waiver, cases in sorted(by_waiver.items(), key=lambda item: item[0] is not None):
                worst, first = cases[0], row.metric not in seen
                bounds = self._acceptance.tracks[worst.id].case.bounds
                promised = (bounds.text, bounds.worked_out) if bounds else (worst.limit, "")
                entries.append(Entry(Row(cases), first, promised, self._run(worst), waiver, self._arms(worst)))
                seen.add(row.metric)
        return entries

    def pictures(self) -> Pictures:
        if not all(map(self._case, self.cases)):
            return Pictures(trouble="this release cannot read the clause as it was written")
        try:
            return self._pictures()
        except (GpuacceptError, ValueError, LookupError, TypeError, ArithmeticError) as error:
            # Samples come from hosts. The verdicts do not depend on a chart, and the run has yet to be sealed.
            return Pictures(trouble=one_line(repr(error)))

    def _pictures(self) -> Pictures:
        limits: dict[str, list[CaseResult]] = defaultdict(list)
        for row in self._rows:
            limits[row.metric] += row.cases
        by_metric: dict[str, list[tuple[Case, CaseResult]]] = defaultdict(list)
        for results in limits.values():
            worst = min(results, key=_unmeasured_last)
            by_metric[worst.metric].append((self._planned_case(worst), worst))
        plots: list[Plot] = []
        worst_of_each = []
        for variants in by_metric.values():
            case, result = min(variants, key=lambda each: _unmeasured_last(each[1]))
            if result.value is not None and case.requirement.metric.dimension.numeric:
                plots += against_variants(variants) if case.terms.variant else ()
                plots += across_hosts(case, limits[Row([result]).metric])
                worst_of_each.append(result)
        sampled = self._sampled(sorted(worst_of_each, key=badness))
        pictures = Pictures(
            charts=drawn([plot for each in sampled for plot in sample_plots(each)] + plots),
            timelines=[figure for each in sampled for figure in timelines(each)],
        )
        # It answers "why was it slow?", which is always asked of a model server.
        if sampled and (any(row.worst.verdict != "pass" for row in self._rows) or self.worst.measure == "inference"):
            pictures.utilization, pictures.utilization_of = utilization_charts(sampled[0]), sampled[0].where
        return pictures

    def _sampled(self, worst_first: list[CaseResult]) -> list[Sampled]:
        """The worst host of each limit that was not passed, or else of the tightest. A soak shows every limit's."""
        terms = self._planned_case(self.worst).terms
        is_soak = bool(terms.measure.repeated(terms.method))
        chosen = [each for each in worst_first if is_soak or each.verdict != "pass"] or worst_first[:1]
        sampled = []
        for run, host, variant in dict.fromkeys((self._run(each), each.host, str(each.variant)) for each in chosen):
            own = [each for each in self.cases if each.host == host and str(each.variant) == variant]
            own = [each for each in own if self._run(each) is run and each.value is not None]
            limits = [(self._planned_case(each), each) for each in own]
            assert run.assessment
            sampled.append(Sampled(run.assessment, limits))
        return sampled

    def _run(self, result: CaseResult) -> Run:
        return self._acceptance.tracks[result.id].run

    def _case(self, result: CaseResult) -> Case | None:
        run = self._run(result)
        if run not in self._planned:
            self._planned[run] = {case.key: case for case in run.assessment.plan.cases} if run.assessment else {}
        return self._planned[run].get(result.id)

    def _planned_case(self, result: CaseResult) -> Case:
        return self._planned[self._run(result)][result.id]

    def _arms(self, result: CaseResult) -> tuple[str, str, str] | None:
        bounds = self._acceptance.tracks[result.id].case.bounds
        if result.measured is None or result.baseline is None or bounds is None:
            return None
        dimension, gap = bounds.metric.dimension, result.measured - result.baseline
        main, baseline, difference = (show(each, dimension) for each in (result.measured, result.baseline, abs(gap)))
        return main, baseline, f"{difference} {'higher' if gap > 0 else 'lower'}" if gap else "no difference"


def _unmeasured_last(result: CaseResult) -> tuple[bool, tuple[int, float]]:
    return result.value is None, badness(result)
