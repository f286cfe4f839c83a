"""signoff.html: static and self-contained."""

import hashlib
from collections import defaultdict
from dataclasses import dataclass

from ..audit.verify import Verification
from ..evidence.files import write_whole
from ..lease.acceptance import Acceptance
from ..lease.attempts import COUNTING_RULE, Attempt, Track
from ..lease.runs import Run
from ..lease.timeline import Timeline
from ..run.agreement import AgreedGate
from ..run.assessment import Assessment
from ..run.plan import Case
from ..run.record import CaseResult, Results
from ..verdict.rule import RULE
from . import fleet, terms, wording
from .cautions import cautions, clauses_named
from .clauses import ClauseSheet
from .folding import badness, cause_of, fold, show_margin
from .pages import render


@dataclass(frozen=True)
class GateSheet:
    gate: AgreedGate | None  # None for clauses of no gate
    sheets: list[ClauseSheet]
    cases: list[CaseResult]
    decision: str


def write_signoff(assessment: Assessment, results: Results) -> None:
    """One run's own page. It is sealed with the run, so it can name the hash of the results but not of the seal."""
    run = Run(assessment.folder, assessment.record, Verification(assessment=assessment, results=results))
    run.digest = hashlib.sha256(results.as_file()).hexdigest()
    write_whole(assessment.folder.path / "signoff.html", signoff_page(Acceptance(Timeline.of([run]))))


def signoff_page(acceptance: Acceptance) -> str:
    contract, agreement = acceptance.contract, acceptance.agreement
    planned: dict[Run, dict[str, Case]] = {}
    sheets = [ClauseSheet(acceptance, each, planned) for each in agreement.clauses if each.id in acceptance.by_clause]
    kind = "Periodic re-test" if acceptance.periodic else "Acceptance sign-off"
    guaranteed = [case for case in acceptance.cases if case.guaranteed]
    headline = wording.RETEST_OUTCOMES[acceptance.decision] if acceptance.periodic else acceptance.decision
    return render(
        "signoff.html",
        kind=kind,
        headline=headline,
        title=contract.title,
        footer=f"{kind}: {headline}. Contract SHA-256 {contract.sha256[:16]}…",
        acceptance=acceptance,
        contract=contract,
        agreement=agreement,
        guaranteed=guaranteed,
        failures=fold(case for case in guaranteed if case.verdict == "fail" and case.id not in acceptance.waived),
        cautions=cautions(acceptance),
        gates=_by_gate(acceptance, sheets),
        sheets=sheets,
        unproven=_unproven(acceptance),
        retests=_retests(acceptance),
        worst_attempts=_worst_attempts,
        methods_digests=dict.fromkeys(terms.methods_digest(run.record.methods) for run in acceptance.runs),
        host_map=fleet.host_map(acceptance),
        stragglers=fleet.stragglers(acceptance),
        hardware=fleet.identity(acceptance),
        measured_in=lambda cases: _measured_in(acceptance, cases),
        rules=[RULE, COUNTING_RULE],
        wording=wording,
        terms=terms,
        margin=show_margin,
        clauses_named=clauses_named,
    )


def _by_gate(acceptance: Acceptance, sheets: list[ClauseSheet]) -> list[GateSheet]:
    gates = []
    for gate in (*acceptance.agreement.gates, None):
        if own := [sheet for sheet in sheets if sheet.clause.gate == (gate and gate.id)]:
            cases = [case for sheet in own for case in sheet.cases]
            gates.append(GateSheet(gate, own, cases, acceptance.decision_on(cases)))
    return gates


def _measured_in(acceptance: Acceptance, cases: list[CaseResult]) -> str:
    counted = (acceptance.tracks[case.id].counted for case in cases)
    return wording.period({each.at for each in counted if each and each.verdict != "not_run"})


def _unproven(acceptance: Acceptance) -> list[list[CaseResult]]:
    """By cause, worst first: a dead host is one line however many clauses it has."""
    causes = defaultdict(list)
    for case in sorted((case for case in acceptance.cases if case.verdict not in ("pass", "fail")), key=badness):
        judged = case.verdict == "inconclusive"
        cause = (case.clause, wording.limit_name(case)) if judged else cause_of(case, case.host)
        causes[case.verdict, case.guaranteed, cause].append(case)
    return sorted(causes.values(), key=lambda cases: not cases[0].guaranteed)


def _retests(acceptance: Acceptance) -> list[list[Track]]:
    """Cases tried more than once, with hosts of one history folded. Those that always passed come last."""
    histories = defaultdict(list)
    for each in acceptance.tracks.values():
        if len(each.tried) > 1:
            history = tuple((attempt.run, attempt.result.verdict) for attempt in each.tried)
            histories[each.result.clause, wording.limit_name(each.result), history].append(each)
    return sorted(histories.values(), key=lambda alike: all(a.result.verdict == "pass" for a in alike[0].tried))


def _worst_attempts(alike: list[Track]) -> list[Attempt]:
    same_run = zip(*(each.tried for each in alike), strict=True)
    return [min(attempts, key=lambda attempt: badness(attempt.result)) for attempts in same_run]
