"""From evidence to results. A live run, a resumed one and an offline check all come through here."""

import contextlib
from collections import defaultdict
from dataclasses import replace
from datetime import UTC, datetime
from functools import cached_property

from ..errors import Unmeasurable
from ..evidence.record import on_host
from ..evidence.round import Round
from ..language.limits import Range
from ..language.text import one_line
from ..measures.arms import comparable, identity_of, read_arm
from ..measures.base import Terms
from ..reasons import Reason, joined
from ..verdict.reading import Finding, Findings, Unknown
from ..verdict.rule import Judgement, judge
from .agreement import agreement_of, stored_variant
from .folder import RunFolder
from .plan import TOTAL, Case, Measurement, Plan
from .record import CaseResult, Results, RunRecord, decision
from .stragglers import mark_stragglers


class _NotMeasured(Unmeasurable):
    """No try was made, so the case is `not_run`, and no error."""


class Assessment:
    def __init__(self, folder: RunFolder, record: RunRecord, plan: Plan) -> None:
        self.folder, self.record, self.plan = folder, record, plan
        self._selected = None if record.selected is None else set(record.selected)
        self._results: dict[Case, CaseResult] = {}
        self._identity: dict[str, dict[str, str]] = defaultdict(dict)

    @classmethod
    def of(cls, folder: RunFolder) -> Assessment:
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
            build=record.build,
            contract=record.contract,
            started=record.started,
            ended=record.ended,
            periodic=record.periodic,
            identity={host: dict(sorted(facts.items())) for host, facts in sorted(self._identity.items()) if facts},
            agreement=agreement_of(self.plan),
            cases=cases,
        )

    def findings(self, case: Case, baseline: bool = False) -> Findings:
        """All that one arm of a case's measurement found, with its samples; for charts."""
        try:
            return self._baseline(case) if baseline else self._read(case.terms, case.host, "main")
        except Unmeasurable, _NotMeasured:
            return {}

    def recorded(self, case: Case) -> Findings:
        """As `findings`, but also from evidence that was borrowed from an earlier run."""
        with contextlib.suppress(Unmeasurable):
            return self._of_other_clause(case.terms, case.host, case.clause.id)
        return {}

    def finding(self, case: Case, baseline: bool = False) -> Finding:
        return self.findings(case, baseline).get(case.requirement.metric.name, _absent(case))

    def rounds(self, measurement: Measurement, host: str, arm: str = "main", or_borrowed: bool = False) -> list[Round]:
        """The host's rounds of one arm, or of `both`; empty if any round is missing."""
        planned = measurement.terms.rounds
        for borrowed in (False, True) if or_borrowed else (False,):
            directory = self.folder.evidence_dir(measurement.id, host, borrowed)
            if directory.has(each.name for each in planned):
                return [directory.round(each.name) for each in planned if arm in (each.arm, "both")]
        return []

    @cached_property
    def _siblings(self) -> dict[tuple[Terms, str], list[Case]]:
        """Cases that are judged on one reading of the evidence."""
        siblings = defaultdict(list)
        for case in self.plan.cases:
            siblings[case.terms, case.host].append(case)
        return siblings

    def _judge_together(self, cases: list[Case]) -> None:
        first, chosen = cases[0], [case for case in cases if self.is_selected(case)]
        judgements = dict.fromkeys(cases, Judgement("not_run", Reason("deselected", t"deselected")))
        evidence: dict[str, list[Round]] = {}
        try:
            if chosen:
                evidence = self._evidence(first.measurement, first.host)
                judgements |= self._judge(chosen, evidence)
        except Unmeasurable as error:
            deferred = error.why.find("deferred") if self.record.periodic else None
            untried = deferred or isinstance(error, _NotMeasured)
            judgements |= dict.fromkeys(chosen, Judgement("not_run" if untried else "error", deferred or error.why))
        started = min((rounds[0].record["started"] for rounds in evidence.values()), default=None)
        for case, judgement in judgements.items():
            self._results[case] = _result(case, judgement, started)

    def _judge(self, cases: list[Case], evidence: dict[str, list[Round]]) -> dict[Case, Judgement]:
        first = cases[0]
        differences = self._compare_identities(first, evidence)
        findings = self._read(first.terms, first.host, "main", evidence)
        baseline: Findings = {}
        no_baseline = None
        try:
            baseline = comparable(first.terms, findings, self._baseline(first, evidence))
        except Unmeasurable as error:
            no_baseline = Unknown(error.why)
        judgements = {}
        for case in cases:
            metric, limit = case.requirement.metric, case.requirement.limit
            finding = findings.get(metric.name, _absent(case))
            other = baseline.get(metric.name, no_baseline)
            judgement = judge(finding, limit, metric, case.terms.force, other)
            judgements[case] = (
                replace(judgement, note=joined(judgement.note, differences)) if judgement.arms else judgement
            )
        return judgements

    def _baseline(self, case: Case, evidence: dict[str, list[Round]] | None = None) -> Findings:
        if case.clause.baseline_clause:
            return self._of_other_clause(case.terms, case.host, case.clause.baseline_clause)
        return self._read(case.terms, case.host, "baseline", evidence) if case.terms.baseline else {}

    def _of_other_clause(self, terms: Terms, subject: str, clause_id: str) -> Findings:
        other, subject = self.plan.source(terms, subject, clause_id)
        try:
            return self._read(other, subject, "main", self._evidence(self.plan.measurement_of[other], subject, True))
        except _NotMeasured:
            raise Unmeasurable(
                "no_recorded_result", t"clause {clause_id} has no recorded result under this method; run it first"
            ) from None

    def _evidence(self, measurement: Measurement, subject: str, or_borrowed: bool = False) -> dict[str, list[Round]]:
        """Both arms' rounds in the order in which they ran, for each host that the subject stands for."""
        evidence = {}
        for host in measurement.hosts if subject == TOTAL else [subject]:
            evidence[host] = self.rounds(measurement, host, "both", or_borrowed)
            if not evidence[host]:
                raise self._why_none(measurement, subject, host)
        return evidence

    def _why_none(self, measurement: Measurement, subject: str, host: str) -> Unmeasurable:
        def about(host: str, why: Reason) -> Reason:
            return on_host(host, why) if subject == TOTAL else why

        if withheld := self.record.withheld.get(measurement.id, {}).get(host):
            return _NotMeasured.because(about(host, Reason.stored(withheld["why"], withheld["text"])))
        for each in measurement.hosts if subject == TOTAL else [host]:
            if trouble := self.folder.evidence_dir(measurement.id, each).trouble:
                return Unmeasurable.because(about(each, trouble))
        return _NotMeasured("not_reached", t"the run ended before this was measured")

    def _read(self, terms: Terms, subject: str, arm: str, evidence: dict[str, list[Round]] | None = None) -> Findings:
        evidence = evidence or self._evidence(self.plan.measurement_of[terms], subject)
        clause = self.plan.contract.by_id[terms.clause_id]
        context = self.plan.context(clause, subject, lambda other: self._of_other_clause(terms, subject, other))
        return read_arm(terms, arm, evidence, context, total=subject == TOTAL)

    def _compare_identities(self, case: Case, evidence: dict[str, list[Round]]) -> Reason | None:
        """Notes each host's identity, and says how the baseline arm's differs."""
        differences: dict[str, tuple[str, str]] = {}
        for host, rounds in evidence.items():
            ours, theirs = identity_of(case.terms, "main", rounds), identity_of(case.terms, "baseline", rounds)
            if case.clause.baseline_clause:
                with contextlib.suppress(Unmeasurable):
                    other, subject = self.plan.source(case.terms, case.host, case.clause.baseline_clause)
                    recorded = self.rounds(
                        self.plan.measurement_of[other], host if subject == TOTAL else subject, "both", True
                    )
                    theirs = identity_of(other, "main", recorded) if recorded else {}
            differences |= {key: (ours[key], theirs[key]) for key in ours if theirs.get(key, ours[key]) != ours[key]}
            name = rounds[0].record.get("host", {}).get("hostname")
            self._identity[host].update(ours, **({"hostname": one_line(name)} if name else {}))
        facts = [
            Reason("fact_differs", t"{key} ({ours} against {theirs})") for key, (ours, theirs) in differences.items()
        ]
        return Reason("arms_differ", t"the arms differ in {facts}") if facts else None


def _absent(case: Case) -> Unknown:
    return Unknown(Reason("metric_absent", t"{case.requirement.metric.name} was not measured"))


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
        variant=stored_variant(case.terms.variant),
        force=case.terms.force,
        measure=case.terms.measure.name,
        limit=str(limit),
        verdict=judgement.verdict,
        reason=one_line(judgement.reason, 1500),
        why=judgement.why.as_data(),
        subject=judgement.subject,
        note=judgement.note and judgement.note.as_data(),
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
