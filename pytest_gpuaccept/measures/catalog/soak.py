import contextlib
import itertools
import time
from collections.abc import Sequence
from dataclasses import replace
from typing import Annotated, Any

from pydantic import Field

from ...errors import BadKey, HostError, Unmeasurable
from ...evidence.round import Round
from ...language.fields import Duration, Texts, YesNo
from ...language.limits import Range
from ...language.metrics import Metric
from ...language.text import listed
from ...language.units import COUNT, SHARE, TIME, show
from ...reasons import Reason, joined
from ...verdict.reading import Findings, Reading, Span, Unknown
from ...verdict.timeline import longest_outage, seconds_of, timeline, with_holes
from .. import registry
from ..arms import read_arm
from ..base import Collector, Context, Footprint, JobSpec, Measure, Terms
from ..method import Limits, Method
from ..roles import Role
from ..soaking.legs import Leg, legs_of, rounds_of
from ..soaking.pace import Pace, pace_of
from ..soaking.tally import Tally, new_errors

MOST_ROUNDS = 50_000
MOST_LEGS = 200
SHARE_STORAGE = Reason(
    "soak_shares_storage", t"share storage, and taking turns needs the controller; soak that clause on one of them"
)
UNWATCHED = Reason(
    "restart_unwatched",
    t"the host restarted while no controller was watching, so nobody knows how often; keep one running",
)


class SoakMethod(Method):
    repeat: Annotated[Texts, Field(min_length=1), Role.PLAIN]
    """The ids of the clauses that make up a round. Each runs on the hosts that it names."""
    duration: Duration
    """How long the soak lasts."""
    every: Annotated[Duration, Field(ge=0.1)] = 600.0
    """From the start of one round to the start of the next. By default 10 min, or a tenth of a shorter `duration`."""
    watch_gpus: YesNo = False
    """Read the GPUs' error counts every five minutes. By default, where `gpu_errors` has a limit."""

    @property
    def heartbeat(self) -> float:
        return min(self.every, 5.0)


class Soak(Measure[SoakMethod]):
    """The named clauses are repeated on each host at a fixed interval, by a job that needs no connection. A round
    passes when all their guaranteed limits are met. A reboot is an outage until the host takes logins again, as far as
    the host or the controller's probes show. It counts from the first missed heartbeat if a controller was watching, or
    the host went down suddenly and logs its boots, and otherwise from the boot. Other time in which no round ran, a
    round proved nothing or hung, or the host was paused, is missing coverage: it counts neither for the provider nor
    against, and nor do the rounds that were due in it. A round hung if it took over a second more than one and a half
    times the usual. Rounds that usually take longer than the interval follow each other with no pause."""

    name = "soak"
    method = SoakMethod
    metrics = (
        Metric("rounds_passed", SHARE, "Of all rounds that were due; those due during a reboot fail.", "higher"),
        Metric("coverage", SHARE, "The share of the time in which the host's state is known.", "higher"),
        Metric("longest_outage", TIME, "The longest stretch of failed rounds and reboots.", "lower"),
        Metric("drift", SHARE, "How much worse the last fifth is than the first, for the worst figure.", "lower"),
        Metric("gpu_errors", COUNT, "New uncorrected memory errors, over all GPUs.", "lower"),
        Metric("restarts", COUNT, "How often the host or its container restarted.", "lower"),
    )
    tried_on = "namespaces and emulated machines for minutes, with reboots; 72 hours only as generated evidence"
    unattended = False
    revisions = (
        Reason(
            "soak_hangs_and_logins",
            t"an outage lasts until logins are possible, and a hung round or a paused host is missing coverage",
        ),
    )

    def complete(self, method: SoakMethod, limits: Limits) -> SoakMethod:
        if method.repeats > 1:
            raise BadKey("repeats", "a soak runs once; lengthen `duration`, or use `baseline: {clause: ID}`")
        every = max(min(method.every, method.duration / 10), 0.1)
        method = method.with_defaults(every=every, watch_gpus="gpu_errors" in limits)
        if not 1 <= method.duration / method.every <= MOST_ROUNDS:
            raise BadKey("every", f"`duration` must hold from 1 to {MOST_ROUNDS:,} rounds; change `every`")
        return method

    def repeated(self, method: SoakMethod) -> list[str]:
        return list(dict.fromkeys(method.repeat))

    def check(self, method: SoakMethod, context: Context) -> None:
        if not all(map(context.terms, method.repeat)):
            return  # that clause has a mistake of its own
        if idle := [host for host in context.hosts if not self._terms(method, replace(context, host=host))]:
            raise BadKey("repeat", f"none of these clauses is for {listed(idle)}; set this clause's `hosts`")
        for terms in self._terms(method, context):
            for footprint in _footprints([terms], context):
                if footprint.disruption:
                    raise BadKey("repeat", f"clause {terms.clause_id} cannot run unattended: {footprint.disruption}")
                if footprint.shared and len(context.hosts) > 1:
                    raise BadKey("repeat", f"in clause {terms.clause_id} hosts take turns, which needs the controller")

    def footprint(self, method: SoakMethod, context: Context) -> Footprint:
        parts = _footprints(self._terms(method, context), context)
        rounds = method.duration / max(method.every, sum(part.seconds for part in parts))
        written, sent = (rounds * sum(getattr(part, what) for part in parts) for what in ("written", "sent"))
        tools = tuple(dict.fromkeys(tool for part in parts for tool in part.tools))
        return Footprint(method.duration, written, sent, tools=tools)

    def collect(self, collector: Collector) -> None:
        (planned,) = collector.rounds
        queues = collector.queues(_footprints(self._terms(planned.method, collector.context), collector.context))
        rivals = {host: queue for queue in queues for host in queue}

        def soak(host: str) -> None:
            if len(rivals[host]) > 1:
                raise Unmeasurable("soak_rivals", t"{listed(rivals[host])} {SHARE_STORAGE}")
            legs = self._run_legs(collector, host, planned.name, planned.method)
            facts: dict[str, float] = {"legs": legs}
            if last := collector.stored(host, f"{planned.name}.leg{legs}"):
                with contextlib.suppress(Unmeasurable):  # what the legs proved still stands
                    facts["time_lost"] = Leg.of(last).time_lost(time.time(), collector.ask(host, "jobs.soak"))
            collector.store(host, planned.name, facts)

        collector.at_once(soak, collector.hosts)

    def _run_legs(self, collector: Collector, host: str, name: str, method: SoakMethod) -> int:
        """After a reboot or a kill, a new leg takes up the time that is left, if only to note when the host booted."""
        job, origin, fruitless = self.job(method, replace(collector.context, host=host)), None, 0

        def run_leg(leg_name: str) -> Round:
            # A host that has just booted may have its clock wrong.
            args = {"origin": origin, "clock_offset": collector.clock_offset(host)}
            args |= {"watched_for": collector.watched_for(host), "last_absent": collector.last_absent(host)}
            return collector.run(host, replace(job, args=job.args | args), leg_name, setup=method.setup)

        for number in range(1, MOST_LEGS + 1):
            try:
                leg = Leg.of(collector.stored(host, f"{name}.leg{number}") or run_leg(f"{name}.leg{number}"))
            except Unmeasurable as error:
                if number == 1 or isinstance(error, HostError):
                    raise
                return number - 1  # what the earlier legs proved still stands
            origin, status = origin or leg.state.get("origin"), leg.evidence.record["status"]
            fruitless = 0 if leg.state.get("rounds") else fruitless + (status != "stopped")
            if status == "done" or fruitless >= 3:
                break
        return number

    def job(self, method: SoakMethod, context: Context) -> JobSpec:
        inputs: dict[str, bytes] = {}
        limit = 600.0

        def plans(index: object, terms: Terms) -> list[dict[str, Any]]:
            nonlocal limit
            found = []
            for each in terms.rounds:
                job, arm = terms.measure.job(each.method, context), f"main/{index}-{each.arm}"
                inputs.update(job.inputs_for(arm))
                limit += job.limit
                found.append(
                    job.plan(each.name, arm, each.method.setup, terms.measure.footprint(each.method, context).loads)
                )
            return found

        args = {
            "duration": method.duration,
            "every": method.every,
            "heartbeat": method.heartbeat,
            "clauses": list(itertools.starmap(plans, enumerate(self._terms(method, context)))),
            "gpus": plans("gpus", _gpu_terms()) if method.watch_gpus else None,
        }
        inputs = {name.removeprefix("main/"): data for name, data in inputs.items()}  # it is put back on the way
        return JobSpec("soak", args, method.duration + limit, inputs, counts_if_stopped=True)

    def read(self, method: SoakMethod, rounds: Sequence[Round], context: Context) -> Findings:
        legs = legs_of(rounds[0])
        known = [leg for leg in legs if leg.state]
        if not known:
            raise Unmeasurable.because(legs[-1].evidence.failure or Reason("soak_empty", t"the soak left no evidence"))
        repeated = self._terms(method, context)
        tally, looks = Tally(repeated, context, method.every), []
        start, reboots, all_seen = known[0].state["origin"], 0, True
        end = start + method.duration
        for earlier, leg in zip([None, *known], known, strict=False):
            outages, seen = earlier.outages_before(leg, method.heartbeat) if earlier else ([], True)
            tally.spans += outages
            reboots += sum(span.kind == "outage" and span.start < end for span in outages)
            all_seen &= seen
            for entry in leg.entries():
                tally.add(entry) if "clauses" in entry else looks.append(_gpu_findings(entry["gpus"], context))
        spans = timeline(tally.spans, start, end, method.every)
        pace = pace_of(tally.laps, method.every, _footprints(repeated, context), end)
        holes = [*pace.hangs, *(pause for leg in known for pause in leg.pauses())]
        passed = _rounds_passed(method, tally, spans, pace)
        spans = with_holes(spans, holes)
        figures = {
            "rounds_passed": passed,
            "coverage": _coverage(method, spans),
            "longest_outage": longest_outage(spans, pace.seconds),
        }
        if lost := rounds[0].facts.get("time_lost"):
            figures = _with_time_lost(figures, lost, method.duration)
        restarts = Reading.exact(reboots) if all_seen else Reading.exact(reboots).may_be_higher(UNWATCHED)
        gpu_errors = new_errors(looks)
        if len(known) < len(legs) or legs[-1].evidence.failure:
            figures, restarts = _with_lost_legs(figures, restarts)
        if isinstance(gpu_errors, Reading) and (len(legs) > 1 or restarts.doubt):
            why = Reason("soak_broken_off", t"the soak was broken off, and a restart clears the GPUs' counts")
            gpu_errors = gpu_errors.may_be_higher(why)
        drawn = {name: replace(figure, spans=tuple(spans)) for name, figure in figures.items()}
        return {**drawn, "restarts": restarts, "gpu_errors": gpu_errors, "drift": tally.drifts()}

    def _terms(self, method: SoakMethod, context: Context) -> list[Terms]:
        """The terms of the repeated clauses; if the context names a host, only those that run on it."""
        ids = (
            each for each in self.repeated(method) if not context.host or context.host in context.hosts_of.get(each, ())
        )
        return [terms for each in ids for terms in context.terms(each) if terms.measure.unattended]


def _footprints(repeated: list[Terms], context: Context) -> list[Footprint]:
    return [terms.measure.footprint(each.method, context) for terms in repeated for each in terms.rounds]


def _gpu_terms() -> Terms:
    measure = registry.find("gpu")
    return Terms("gpus", measure, measure.complete(measure.method(), {"uncorrected_errors": Range("0", high=0)}), ())


def _gpu_findings(stored: list[dict[str, str]], context: Context) -> Findings:
    try:
        found = read_arm(_gpu_terms(), "main", {context.host: rounds_of(stored, 1)}, context)
        return {"uncorrected_errors": found["uncorrected_errors"]}
    except Unmeasurable as error:
        return {"uncorrected_errors": Unknown(error.why)}


def _rounds_passed(method: SoakMethod, tally: Tally, spans: list[Span], pace: Pace) -> Reading:
    good, bad = tally.kinds["good"], tally.kinds["bad"] + round(seconds_of(spans, "outage") / pace.seconds)
    missing = seconds_of(spans, "missing")
    unproven = max(tally.kinds["missing"], round(missing / pace.seconds)) + round(pace.overdue / pace.seconds)
    due = max(good + bad + unproven, 1)
    why = tally.first_doubt or Reason("no_round_for", t"no round ran for {show(missing, TIME)}")
    if pace.overdue > missing:
        why = max(pace.hangs, key=lambda span: span.end - span.start).why or why
    doubt = Reason("rounds_unproven", t"{unproven:,} rounds proved nothing ({why})") if unproven else None
    if unproven == 1:
        doubt = Reason("round_unproven", t"1 round proved nothing ({why})")
    note = Reason("rounds_passed", t"{good:,} of {due:,} rounds")
    if pace.seconds > method.every:
        note = Reason("rounds_back_to_back", t"{note}, which at {show(pace.seconds, TIME)} each outlast `every`")
    return Reading(good / due, good / due, (good + unproven) / due, doubt, note=note)


def _coverage(method: SoakMethod, spans: list[Span]) -> Reading:
    coverage = Reading.exact(1 - seconds_of(spans, "missing") / method.duration)
    if gaps := [span for span in spans if span.kind == "missing"]:
        why = max(gaps, key=lambda span: span.end - span.start).why
        return coverage.may_be_higher(
            Reason("coverage_unknown", t"nothing shows that the provider is at fault ({why})")
        )
    return coverage


def _with_time_lost(figures: dict[str, Reading], lost: float, duration: float) -> dict[str, Reading]:
    """The host's own timeline does not show that time, so nobody knows where it lies."""
    why = Reason("clock_stood_still", t"the host's clock lost {show(lost, TIME)}, as that of a paused machine does")
    shown, outage = duration / (duration + lost), figures["longest_outage"]
    opened = {
        name: replace(each, low=each.low * shown, doubt=joined(each.doubt, why)) for name, each in figures.items()
    }
    return opened | {"longest_outage": replace(outage, high=outage.high + lost, doubt=joined(outage.doubt, why))}


def _with_lost_legs(figures: dict[str, Reading], restarts: Reading) -> tuple[dict[str, Reading], Reading]:
    why = Reason(
        "soak_evidence_lost",
        t"part of the soak's evidence was lost on the host; set `workdir` to a volume that is kept",
    )
    opened = {name: figure.may_be_lower(why) for name, figure in figures.items()}
    return opened | {"longest_outage": figures["longest_outage"].may_be_higher(why)}, restarts.may_be_higher(why)


MEASURE = Soak()
