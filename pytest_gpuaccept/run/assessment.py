"""From evidence to results. A live run, a resumed one and an offline check all come through here."""

from collections import defaultdict
from datetime import UTC, datetime
from functools import cached_property

from ..errors import Unmeasurable
from ..evidence.round import Round
from ..language.limits import Range
from ..language.text import one_line
from ..measures.base import Terms
from ..verdict.intervals import over_repeats
from ..verdict.reading import Finding, Findings, Unknown
from ..verdict.rule import Judgement, judge
from .folder import RunFolder
from .plan import TOTAL, Case, Measurement, Plan
from .record import CaseResult, Results, RunRecord, decision
from .stragglers import mark_stragglers

# What a parser raises on output of a shape that it has not met.
_MISREAD = (ValueError, LookupError, TypeError, AttributeError, ArithmeticError, RecursionError)


class _NotMeasured(Exception):
    pass


class Assessment:
    def __init__(self, folder: RunFolder, record: RunRecord, plan: Plan) -> None:
        self.folder, self.record, self.plan = folder, record, plan
        self._selected = None if record.selected is None else set(record.selected)
        self._results: dict[Case, CaseResult] = {}
        self._identity: dict[str, dict[str, str]] = defaultdict(dict)

    @classmethod
    def of(cls, folder: RunFolder) -> "Assessment":
        return cls(folder, folder.record(), folder.plan())

    def is_selected(self, case: Case) -> bool:
        return self._selected is None or case.key in self._selected

    def result(self, case: Case) -> CaseResult:
        """Kept once worked out, so ask only after the case's measurement is over."""
        if case not in self._results:
            self._judge_together(self._siblings[case.terms, case.host])
        return self._results[case]

    def results(self) -> Results:
        cases = mark_stragglers(self.plan, [self.result(case) for case in self.plan.cases])
        record = self.record
        return Results(
            verdict=decision(cases),
            run=record.id,
            version=record.version,
            contract=record.contract,
            started=record.started,
            ended=record.ended,
            identity={host: dict(sorted(facts.items())) for host, facts in sorted(self._identity.items()) if facts},
            cases=cases,
        )

    def finding(self, case: Case, baseline: bool = False) -> Finding:
        """What a case was judged on, with its samples; for charts."""
        try:
            findings = self._baseline(case) if baseline else self._read(case.terms, case.host, "main")
        except (Unmeasurable, _NotMeasured) as error:
            return Unknown(str(error))
        return findings.get(case.requirement.metric.name, Unknown("it was not measured"))

    def rounds(self, measurement: Measurement, host: str, arm: str = "main") -> list[Round]:
        """Empty unless all of the host's rounds are there."""
        shelf, planned = self.folder.shelf(measurement.id, host), measurement.terms.rounds
        if not shelf.has(each.name for each in planned):
            return []
        return [shelf.round(each.name) for each in planned if arm in (each.arm, "both")]

    @cached_property
    def _siblings(self) -> dict[tuple[Terms, str], list[Case]]:
        """Cases that are judged on one reading of the evidence."""
        siblings = defaultdict(list)
        for case in self.plan.cases:
            siblings[case.terms, case.host].append(case)
        return siblings

    def _judge_together(self, cases: list[Case]) -> None:
        first, chosen = cases[0], [case for case in cases if self.is_selected(case)]
        judgements = dict.fromkeys(cases, Judgement("not_run", "deselected"))
        evidence: dict[str, list[Round]] = {}
        try:
            if chosen:
                evidence = self._evidence(first.measurement, first.host)
                judgements |= self._judge(chosen, evidence)
        except _NotMeasured as why:
            judgements |= dict.fromkeys(chosen, Judgement("not_run", str(why)))
        except Unmeasurable as why:
            judgements |= dict.fromkeys(chosen, Judgement("error", str(why)))
        started = min((rounds[0].record["started"] for rounds in evidence.values()), default=None)
        for case, judgement in judgements.items():
            self._results[case] = _result(case, judgement, started)

    def _judge(self, cases: list[Case], evidence: dict[str, list[Round]]) -> dict[Case, Judgement]:
        first = cases[0]
        findings = self._read(first.terms, first.host, "main", evidence)
        baseline: Findings = {}
        why_no_baseline = "it has no such figure"
        try:
            baseline = self._baseline(first, evidence)
        except (Unmeasurable, _NotMeasured) as why:
            why_no_baseline = str(why)
        judgements = {}
        for case in cases:
            metric, limit = case.requirement.metric, case.requirement.limit
            finding = findings.get(metric.name, Unknown(f"{metric.name} was not measured"))
            other = baseline.get(metric.name, Unknown(why_no_baseline))
            judgements[case] = judge(finding, limit, metric, case.terms.force, other)
        return judgements

    def _baseline(self, case: Case, evidence: dict[str, list[Round]] | None = None) -> Findings:
        if case.clause.baseline_clause:
            return self._of_other_clause(case.terms, case.host, case.clause.baseline_clause)
        return self._read(case.terms, case.host, "baseline", evidence) if case.terms.baseline else {}

    def _of_other_clause(self, terms: Terms, subject: str, clause_id: str) -> Findings:
        other, subject = self.plan.source(terms, subject, clause_id)
        try:
            return self._read(other, subject, "main")
        except _NotMeasured:
            raise Unmeasurable(f"clause {clause_id} has no recorded result under this method; run it first") from None

    def _evidence(self, measurement: Measurement, subject: str) -> dict[str, list[Round]]:
        """Both arms' rounds in the order in which they ran, for each host that the subject stands for."""
        evidence = {}
        for host in measurement.hosts if subject == TOTAL else [subject]:
            evidence[host] = self.rounds(measurement, host, "both")
            if not evidence[host]:
                prefix = f"{host}: " if subject == TOTAL else ""
                if why := self.record.withheld.get(measurement.id, {}).get(host):
                    raise _NotMeasured(prefix + why)
                if trouble := self._trouble(measurement, subject):
                    raise Unmeasurable(trouble)
                raise _NotMeasured("the run ended before this was measured")
        return evidence

    def _trouble(self, measurement: Measurement, subject: str) -> str:
        if subject != TOTAL:
            return self.folder.shelf(measurement.id, subject).trouble
        troubles = ((host, self._trouble(measurement, host)) for host in measurement.hosts)
        return next((f"{host}: {trouble}" for host, trouble in troubles if trouble), "")

    def _read(self, terms: Terms, subject: str, arm: str, evidence: dict[str, list[Round]] | None = None) -> Findings:
        clause, measure = self.plan.contract.by_id[terms.clause_id], terms.measure
        evidence = evidence or self._evidence(self.plan.measurement_of[terms], subject)
        method = terms.baseline if arm == "baseline" else terms.method
        by_host = _valid_rounds(terms, arm, evidence, subject == TOTAL)
        try:
            if arm == "main":
                for host, rounds in by_host.items():
                    self._note_identity(terms, host, rounds[0])
            if subject == TOTAL:
                together = (dict(zip(by_host, same, strict=True)) for same in zip(*by_host.values(), strict=True))
                return over_repeats([measure.read_total(method, each) for each in together])
            context = self.plan.context(clause, subject, lambda other: self._of_other_clause(terms, subject, other))
            return measure.read(method, by_host[subject], context)
        except _MISREAD as error:
            raise Unmeasurable(f"gpuaccept could not read the evidence ({one_line(repr(error))})") from error

    def _note_identity(self, terms: Terms, host: str, evidence: Round) -> None:
        facts = terms.measure.identity(evidence)
        if name := evidence.record.get("host", {}).get("hostname"):
            facts["hostname"] = name
        self._identity[host].update({one_line(key): one_line(value) for key, value in facts.items()})


def _valid_rounds(terms: Terms, arm: str, evidence: dict[str, list[Round]], named: bool) -> dict[str, list[Round]]:
    """One arm's rounds. A failed round ends the job, so the first failure in either arm is the cause."""
    planned, failures = terms.rounds, []
    for host, rounds in evidence.items():
        failed = [(plan, each) for plan, each in zip(planned, rounds, strict=True) if each.record["status"] != "done"]
        if any(plan.arm == arm for plan, _ in failed):
            where = (f"{host}: " if named else "") + ("in the baseline arm, " if failed[0][0].arm != arm else "")
            failures.append(where + one_line(failed[0][1].record.get("error", "the job did not finish"), 600))
    if failures:
        raise Unmeasurable(min(failures, key=lambda why: "another host" in why))
    return {
        host: [each for plan, each in zip(planned, rounds, strict=True) if plan.arm == arm]
        for host, rounds in evidence.items()
    }


def _result(case: Case, judgement: Judgement, started: float | None) -> CaseResult:
    metric, limit = case.requirement.metric, case.requirement.limit
    measured, baseline = judgement.arms or (None, None)
    place = f"evidence/{case.measurement.id}" + ("" if case.host == TOTAL else f"/{case.host}")
    ran = judgement.verdict != "not_run"
    return CaseResult(
        id=case.key,
        clause=case.clause.id,
        metric=metric.name,
        host=case.host,
        gate=case.clause.keys.gate,
        variant={key: int(v) if v.isascii() and v.isdigit() else v for key, v in case.terms.variant.items()},
        force=case.terms.force,
        measure=case.terms.measure.name,
        limit=str(limit),
        verdict=judgement.verdict,
        reason=one_line(judgement.reason, 1500),
        value=judgement.value,
        low=judgement.low,
        high=judgement.high,
        unit="ratio" if isinstance(limit, Range) and limit.relative else metric.dimension.base,
        shown=judgement.shown,
        interval=judgement.interval,
        margin=judgement.margin,
        measured=measured,
        baseline=baseline,
        measured_at=datetime.fromtimestamp(round(started), UTC) if started and ran else None,
        evidence=place if ran else None,
    )
