import math
from dataclasses import asdict, replace
from typing import Any

from ...errors import BadKey, Unmeasurable
from ...evidence.record import Mount
from ...evidence.round import Round
from ...language.fields import Duration, Name, Size
from ...language.limits import Range
from ...language.metrics import Metric
from ...language.text import quoted, suggest
from ...language.units import TEXT, TIME, show
from ...reasons import Reason, joined
from ...verdict.reading import Findings, Label, Part, Reading, Unknown
from ..base import Arrival, Collector, Context, EventMeasure, Footprint, JobSpec, PlannedRound
from ..method import VOLUME_KEYS, Limits, VolumeMethod
from ..roles import ShellCommand
from ..storage.trust import why_copied, why_unflushed

KEEP_SECONDS = 120 * 86400  # a manual event may take its time
LEAST_PATIENCE = 5.0
SLOWEST = 2e6  # bytes a second
_STAGES = ("mounted_time", "verified_time", "recovery_time")
_NOT_REMOUNTED = Reason(
    "not_remounted", t"the volume was not mounted again, so its data could not be looked at; `restore` can mount it"
)


class RecoveryMethod(VolumeMethod):
    event: Name
    """An event in the hosts file."""
    size: Size = 256 << 20
    """How much data is written before the event."""
    restore: ShellCommand | None = None
    """A command run once when the host is back, for the tenant's own part, such as mounting the volume."""
    ready: ShellCommand | None = None
    """A command that ends with status 0 once the service is up. It is tried until it does."""
    timeout: Duration = 1800.0
    """How long after the trigger the host, the mount and the service are waited for. By default 30 min, or twice the
    longest limit if that is more."""


class Recovery(EventMeasure[RecoveryMethod]):
    """Random data is written under the path and flushed, and its hashes are kept off the host. The event is triggered;
    a new boot id or a new process 1 proves that it happened. The host is probed until it is back, the mount is waited
    for, and the data is read again. Each time runs from the trigger, and lies between the last probe that showed
    the host to be away and the first good one. The time that the trigger takes to reach the provider, a slow login and
    a probe that fails on the tenant's side widen the interval, and cannot fail a limit. `erased` is what the tenant can
    see; it is not proof that the medium was sanitised. Where the host may hold a copy of a remote volume, `kept` takes
    data that is seen to come back over the network."""

    name = "recovery"
    method = RecoveryMethod
    metrics = (
        Metric("data", TEXT, "`kept`, `erased` or `corrupted`.", choices=("kept", "erased", "corrupted")),
        Metric("reachable_time", TIME, "Until the restarted host can be logged in to.", "lower"),
        Metric("mounted_time", TIME, "Until the volume is mounted where it was.", "lower"),
        Metric("verified_time", TIME, "Until the data has been read back.", "lower"),
        Metric("recovery_time", TIME, "Until the data has been read back and `ready` holds.", "lower"),
    )
    tried_on = "real sshd hosts in namespaces; reboots and power cuts of emulated machines; no provider's API"
    location_keys = VOLUME_KEYS
    revisions = (
        Reason(
            "recovery_own_time",
            t"a slow login, a slow trigger and a failure on the tenant's side no longer count towards a breach",
        ),
    )

    def complete(self, method: RecoveryMethod, limits: Limits) -> RecoveryMethod:
        if method.states("repeats") and method.repeats > 1:
            raise BadKey("repeats", "an event happens once in a gate; put the clause in another gate to repeat it")
        ceilings = [each.high for each in limits.values() if isinstance(each, Range) and not each.relative]
        longest = max(filter(math.isfinite, ceilings), default=0)
        method = method.with_defaults(repeats=1, timeout=max(method.timeout, 2 * longest))
        if method.timeout < longest:
            raise BadKey("timeout", "`timeout` is shorter than a limit, so a slow host could never fail; raise it")
        return method

    def check(self, method: RecoveryMethod, context: Context) -> None:
        if method.event not in context.events:
            remedy = suggest(method.event, context.events) if context.events else "declare it there under `events`"
            raise BadKey("event", f"the hosts file has no event {quoted(method.event)}; {remedy}")

    def event(self, method: RecoveryMethod) -> tuple[str, float]:
        return method.event, method.timeout

    def footprint(self, method: RecoveryMethod, context: Context) -> Footprint:
        disruption = Reason("triggers_event", t"it triggers the event {method.event}")
        return Footprint(min(method.timeout, 120), method.size, path=method.path, disruption=disruption)

    def before_event(self, collector: Collector, host: str, triggered: bool) -> None:
        for planned in collector.rounds:
            if triggered and not collector.stored(host, f"{planned.name}.planting"):
                raise Unmeasurable(
                    "event_before_data", t"the event took place before this clause's data was written; start a new run"
                )
            if not triggered and collector.stored(host, f"{planned.name}.removal"):
                raise Unmeasurable(
                    "data_removed", t"the data was removed when the event could not be triggered; start a new run"
                )
            method = planned.method
            args = method.model_dump() | {"step": "plant", "keep_seconds": KEEP_SECONDS}
            job = JobSpec("persistence", args, 300 + method.size / SLOWEST)
            collector.run(host, job, f"{planned.name}.planting", setup=method.setup).valid()

    def after_event(self, collector: Collector, host: str, arrival: Arrival) -> None:
        if arrival.back:
            for planned in collector.rounds:
                _check_data(collector, host, planned, arrival)
            self.abandon(collector, host)
        for planned in collector.rounds:
            mount = _planted(collector, host, planned.name)["mount"]
            collector.store(host, planned.name, {"arrival": asdict(arrival), "mount": mount})

    def abandon(self, collector: Collector, host: str) -> None:
        for planned in collector.rounds:
            args = {"step": "remove", "folder": _planted(collector, host, planned.name)["folder"]}
            collector.run(host, JobSpec("persistence", args, 600), f"{planned.name}.removal")

    def read_round(self, method: RecoveryMethod, evidence: Round) -> Findings:
        arrival = Arrival(**evidence.facts["arrival"])
        first_seen = arrival.first_seen if arrival.back else None
        reachable = _between(arrival.last_absent, first_seen, Reason("the_host", t"the host"))
        if arrival.hindered:
            why = Reason(
                "probes_hindered", t"the last probes failed in a way that may be ours; try `locate` and a login"
            )
            reachable = replace(reachable, doubt=why)
        findings: dict[str, Part] = {"reachable_time": reachable}
        if not arrival.back:
            why = Reason("host_not_back", t"the host did not come back, so its data could not be looked at")
            findings |= {**dict.fromkeys(_STAGES, reachable), "data": Unknown(why)}
        elif failure := (check := evidence.beside("check")).failure:
            findings |= dict.fromkeys(("data", *_STAGES), Unknown(failure))
        else:
            data = _data(evidence.beside("planting").facts["files"], check.facts)
            stages = _stages(reachable, check.facts, data)
            if method.restore:
                delay = check.record["started"] - arrival.triggered - arrival.last_absent
                stages = {name: _sooner_by(delay, part, reachable) for name, part in stages.items()}
            findings |= {"data": data, **stages}
            findings |= _mount_doubts(findings, evidence.mount, method.size, check.facts.get("traffic"))
        return {name: _from_handover(part, arrival) for name, part in findings.items()}


def _mount_doubts(
    findings: dict[str, Part], mount: Mount, size: int, traffic: dict[str, float] | None
) -> dict[str, Part]:
    """A copy on the host shows neither that the volume kept the data, nor how fast it gives it back."""
    data = findings["data"]
    if not isinstance(data, Label):
        return {}
    if data.value != "kept":
        return {"data": replace(data, note=joined(data.note, why_unflushed(mount)))}
    if not (cached := why_copied(mount, size, traffic)):
        return {}
    why = Reason("read_back_from_copy", t"it was not seen to come back over the network, and {cached}")
    read = {name: findings[name] for name in ("verified_time", "recovery_time")}
    opened = {name: part.may_be_higher(why) for name, part in read.items() if isinstance(part, Reading)}
    return {"data": replace(data, doubt=why), **opened}


def _from_handover(part: Part, arrival: Arrival) -> Part:
    """The provider's time begins when it has the order, and we know only by when that was."""
    if not isinstance(part, Reading):
        return part
    if not arrival.timed:
        return part.may_be_lower(
            Reason("event_untimed", t"nobody saw when a manual event began; trigger it with `run` or `http` to time it")
        )
    taken = show(arrival.handed_over, TIME)
    why = Reason("between_probes", t"the trigger took up to {taken}, and a probe takes as long as `locate` and a login")
    return replace(part, low=max(part.low - arrival.handed_over, 0), doubt=part.doubt or why)


def _check_data(collector: Collector, host: str, planned: PlannedRound, arrival: Arrival) -> None:
    method, planted = planned.method, _planted(collector, host, planned.name)
    args = method.model_dump() | {
        "step": "check",
        "folder": planted["folder"],
        "files": list(planted["files"]),
        "mount_point": planted["mount"]["mount_point"],
        "triggered": arrival.triggered,
        # Nothing that needs `restore` can begin before we run it.
        "least_patience": max(LEAST_PATIENCE, method.timeout - arrival.last_absent if method.restore else 0),
    }
    job = JobSpec("persistence", args, 2 * method.timeout + 300 + method.size / SLOWEST)
    collector.run(host, job, f"{planned.name}.check")


def _planted(collector: Collector, host: str, name: str) -> dict[str, Any]:
    planting = collector.stored(host, f"{name}.planting")
    assert planting
    return planting.facts


def _sooner_by(delay: float, part: Part, reachable: Reading) -> Part:
    """The host may have been back for `delay` when we ran `restore`, and that time is ours."""
    if not isinstance(part, Reading):
        return part
    why = Reason("restore_late", t"`restore` was run up to {show(delay, TIME)} after the host was back")
    return replace(part, low=max(part.low - max(delay, 0), reachable.low), doubt=part.doubt or why)


def _between(last_failed: float, first_good: float | None, what: Reason) -> Reading:
    if first_good is not None:
        return Reading(first_good, last_failed, first_good)
    note = Reason("still_not_back", t"{what} was still not back after {show(last_failed, TIME)}")
    return Reading(last_failed, last_failed, math.inf, Reason("raise_timeout", t"raise `timeout`"), note=note)


def _stages(reachable: Reading, facts: dict[str, Any], data: Part) -> dict[str, Part]:
    def stage(name: str, what: Reason) -> Reading:
        return _between(facts[name]["last_failed"] or reachable.low, facts[name]["first_good"], what)

    mounted = stage("mounted", Reason("the_mount", t"the mount"))
    if "unreadable" in facts:
        return {"mounted_time": mounted, "verified_time": data, "recovery_time": data}
    reading = facts.get("verifying_seconds", 0)
    verified = replace(mounted, value=mounted.value + reading, low=mounted.low + reading, high=mounted.high + reading)
    stages = [verified, stage("ready", Reason("the_service", t"the service"))] if "ready" in facts else [verified]
    last = max(stages, key=lambda each: each.high)
    recovered = replace(last, low=max(each.low for each in stages))
    if isinstance(data, Label) and data.value != "kept":
        recovered = recovered.noting(Reason("data_not_kept", t"the data was {data.value}"))
    return {"mounted_time": mounted, "verified_time": verified, "recovery_time": recovered}


def _data(planted: dict[str, str], facts: dict[str, Any]) -> Part:
    if "unreadable" in facts:
        return Unknown(Reason("data_unreadable", t"the data cannot be read back: {facts['unreadable']}"))
    if "files" not in facts:
        return Unknown(_NOT_REMOUNTED)
    found = facts["files"]
    if found == planted:
        return Label("kept")
    gone = sum(digest is None for digest in found.values())
    if gone == len(planted):
        return Label(
            "erased", note=Reason("erased_as_seen", t"that is what the tenant can see, not proof of sanitisation")
        )
    changed = sum(digest not in (None, planted[name]) for name, digest in found.items())
    note = Reason("files_changed", t"of {len(planted)} files, {changed} changed and {gone} went missing")
    return Label("corrupted", note=note)


MEASURE = Recovery()
