"""Judges a soak's rounds one at a time, and keeps only what the figures need."""

from collections import Counter, defaultdict
from typing import Any

from ...errors import Unmeasurable
from ...language.metrics import Metric
from ...reasons import Reason, joined
from ...verdict.reading import Findings, Part, Reading, Span, Unknown
from ...verdict.rule import WORST_FIRST, Verdict, judge
from ...verdict.timeline import drift_of
from ..arms import comparable, read_arm
from ..base import Context, Terms
from .legs import rounds_of
from .pace import Lap

_KINDS = {"pass": "good", "fail": "bad"}


class Tally:
    def __init__(self, repeated: list[Terms], context: Context, every: float) -> None:
        self.spans: list[Span] = []
        self.laps: list[Lap] = []
        self.kinds: Counter[str] = Counter()
        self.first_doubt: Reason | None = None
        self._repeated, self._context, self._every = repeated, context, every
        self._only_targets = all(terms.force == "target" for terms in repeated)
        self._values: dict[tuple[str, Metric], list[float]] = defaultdict(list)

    def add(self, entry: dict[str, Any]) -> None:
        verdicts = [
            verdict
            for terms, stored in zip(self._repeated, entry["clauses"], strict=True)
            for verdict in self._judge(terms, stored)
            if terms.force == "guaranteed" or self._only_targets
        ]
        verdict, why = min(verdicts, key=lambda each: WORST_FIRST.index(each[0]))
        kind = _KINDS.get(verdict, "missing")
        self.kinds[kind] += 1
        self.first_doubt = self.first_doubt or (why if kind == "missing" else None)
        self.laps.append(Lap(entry["started"], entry["ended"], kind, entry.get("prepared", False)))
        ends = max(entry["started"] + self._every, entry["ended"])
        self.spans.append(Span(entry["started"], ends, kind, None if kind == "good" else why))

    def drifts(self) -> list[Part]:
        parts = [drift_of(values, metric.better, subject) for (subject, metric), values in self._values.items()]
        return parts or [Unknown(Reason("nothing_to_drift", t"no repeated clause gave an amount that could drift"))]

    def _judge(self, terms: Terms, stored: list[dict[str, str]]) -> list[tuple[Verdict, Reason]]:
        evidence = {self._context.host: rounds_of(stored, len(terms.rounds))}
        try:
            findings = read_arm(terms, "main", evidence, self._context)
            baseline: Findings = read_arm(terms, "baseline", evidence, self._context) if terms.baseline else {}
            baseline = comparable(terms, findings, baseline)
        except Unmeasurable as error:
            return [("error", Reason("soak_clause", t"clause {terms.clause_id}: {error.why}"))]
        verdicts = []
        for each in terms.requirements:
            name = each.metric.name
            found = findings.get(name, Unknown(Reason("soak_unmeasured", t"{name} was not measured")))
            judgement = judge(found, each.limit, each.metric, terms.force, baseline.get(name))
            figure, why = " ".join((name, *terms.variant.values())), joined(judgement.why, judgement.note)
            if judgement.subject:
                why = Reason("soak_part", t"{judgement.subject}: {why}")
            verdicts.append((judgement.verdict, Reason("soak_figure", t"clause {terms.clause_id} {figure}: {why}")))
            if isinstance(judgement.value, (int, float)):
                subject = f"clause {terms.clause_id} {figure}"
                self._values[subject, each.metric].append(judgement.arms[0] if judgement.arms else judgement.value)
        return verdicts


def new_errors(looks: list[Findings]) -> Part:
    """The rises in each GPU's count of uncorrected errors. A reboot resets the counts, so a fall is a fresh start."""
    if not looks:
        return Unknown(Reason("gpus_unwatched", t"the GPUs were not watched; set `watch_gpus: yes`"))
    latest: dict[str, float] = {}
    risen = 0.0
    for findings in looks:
        found = findings["uncorrected_errors"]
        for part in found if isinstance(found, list) else [found]:
            if not isinstance(part, Reading):
                why = part.why if isinstance(part, Unknown) else part.doubt
                return Unknown(Reason("gpus_uncounted", t"the GPUs' errors could not be counted: {why}"), part.subject)
            before = latest.get(part.subject, part.value)
            risen += part.value - before if part.value >= before else part.value
            latest[part.subject] = part.value
    if len(looks) > 1:
        return Reading.exact(risen)
    return Unknown(Reason("gpus_seen_once", t"the GPUs were looked at only once"))
