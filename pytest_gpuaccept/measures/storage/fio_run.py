"""What one run of fio shows, and what may have biased it."""

import math
from dataclasses import dataclass, replace

from ...errors import Unmeasurable
from ...evidence.round import Round
from ...reasons import Reason, joined
from ...tools.fio import BIN_WIDTH, FioJob, parse_logs, parse_report
from ...verdict.intervals import percentile_of
from ...verdict.reading import Findings, Reading, Unknown
from ...verdict.series import Series, burst_duration, rate_readings
from ..catalog.storage_io import MIB, PERCENTILES, IoMethod
from ..rates import covering
from .trust import Claim, server_note, why_cached
from .volumes import root_disk_note

CPU_BOUND = 0.9
BLOCKED = 0.8  # of fio's time, spent in submitting
FULL_QUEUE, IDLE_QUEUE = 28, 0.2  # requests at the disks, on average; the shortest queues hold 32
_LARGE_BLOCKS = Reason(
    "default_blocks",
    t"our default blocks of 1 MiB suit bandwidth; give IOPS a clause of their own, or state `block_size`",
)


@dataclass(frozen=True)
class FioRun:
    """One valid run of fio, and what may have biased it."""

    timed: FioJob
    series: Series
    start: float  # seconds after the instant that all hosts share
    cached: Reason | None
    moved: int  # bytes, with the warm-up
    working_set: int
    shallow: Reason | None
    serial: Reason | None
    cpu_bound: Reason | None
    note: Reason | None
    drained: bool  # writing the working set may have spent the burst credit

    @classmethod
    def of(cls, method: IoMethod, evidence: Round) -> FioRun:
        jobs, facts = parse_report(evidence.output("fio")), evidence.facts
        phases = {"warmup": method.warmup} if method.warmup else {}
        phases["timed"] = method.duration - method.warmup
        if [job.name for job in jobs] != list(phases):
            raise Unmeasurable("fio_other_job", t"fio's report is not of the job that was asked for")
        series = None
        for job in jobs:
            planned = phases[job.name]
            if job.seconds < planned * 0.98 - 0.05:
                raise Unmeasurable("fio_cut_short", t"fio was cut short after {job.seconds:g} s of {planned:g} s")
            logs = [evidence.text(name) for name in evidence.names(f"{job.name}_bw.*.log")]
            if job.name == "warmup" and not any(logs):  # it ended before fio's first row was due
                part = Series.of([job.seconds], [job.moved], method.block_size)
            else:
                part = parse_logs(logs, evidence.record["args"]["log_ms"] / 1000, job, method.block_size)
            part = part.until(planned)
            series = series.then(part) if series else part
        assert series
        # Gaps in the log show that requests complete in lumps. The amount in doubt there is part of every interval.
        series = replace(series, lump=min(series.unplaced, method.queue_depth * method.jobs * method.block_size))
        timed, step = jobs[-1], evidence.steps["fio"]
        start = step["started"] - facts["together"]
        reached = step["device_read_bytes"] + step["device_write_bytes"]
        claim, moved = _claim_of(method), sum(job.moved for job in jobs)
        cached = why_cached(evidence, claim, moved, facts["working_set"], reached, facts.get("traffic"))
        note = joined(server_note(evidence.mount, claim), root_disk_note(evidence.mount))
        serial = _why_serial(method, timed, facts.get("disks"), step["seconds"])
        shallow = _why_shallow(method, timed) or serial
        cpu_bound = _why_cpu_bound(method, timed, facts["cpus"])
        drained = facts["written"] and not method.states("rest")
        return cls(timed, series, start, cached, moved, facts["working_set"], shallow, serial, cpu_bound, note, drained)


def _claim_of(method: IoMethod) -> Claim:
    if method.pattern == "randrw":
        return Claim.DIRECT_READS | Claim.DIRECT_WRITES
    return Claim.DIRECT_WRITES if method.pattern.endswith("write") else Claim.DIRECT_READS


def _why_shallow(method: IoMethod, job: FioJob) -> Reason | None:
    # A few requests at the start and the end are always shallow.
    ramp = 2 * method.queue_depth * method.jobs * method.block_size / job.moved
    if job.share_at_depth(method.queue_depth) < 0.9 - ramp:
        return Reason(
            "shallow_queue", t"a queue depth of {method.queue_depth} was not reached here; use more `jobs` instead"
        )
    return None


def _why_serial(method: IoMethod, job: FioJob, disks: dict[str, int] | None, seconds: float) -> Reason | None:
    """A filesystem may serve each request inside the call that submits it, which fio still counts as queued."""
    if method.queue_depth == 1 or job.submit_share <= BLOCKED:
        return None
    if disks and disks["request_ms"]:
        # That call also waits where the disks' queue is full, or where a limiter keeps them idle. Both are the
        # volume's own doing, and more requests would change nothing.
        queue = disks["queue_ms"] / 1000 / seconds
        in_flight = job.bandwidth * disks["request_ms"] / 1000 / disks["requests"]  # bytes, by Little's law
        if in_flight > 1.5 * method.jobs * method.block_size or not IDLE_QUEUE < queue < FULL_QUEUE:
            return None
    return Reason(
        "blocked_in_submit",
        t"fio spent {job.submit_share:.0%} of its time waiting to submit, so its requests may have gone one "
        t"at a time; use more `jobs`, with `queue_depth: 1`",
    )


def _why_cpu_bound(method: IoMethod, job: FioJob, cpus: float) -> Reason | None:
    if job.cpu_share * max(method.jobs / cpus, 1) < CPU_BOUND:
        return None
    if method.jobs < cpus:
        return Reason("fio_few_jobs", t"fio itself ran out of CPU; use more `jobs`")
    return Reason("fio_small_blocks", t"fio itself ran out of CPU; use a larger `block_size`")


def rates_of(method: IoMethod, series: Series, runs: list[FioRun]) -> dict[str, Reading]:
    rates = rate_readings(series, method, "bandwidth")
    rates |= rate_readings(series.scaled(1 / method.block_size), method, "iops")
    rates["burst_duration"] = burst_duration(series, method)
    if method.block_size >= MIB and not method.states("block_size"):
        rates |= {name: reading.may_be_higher(_LARGE_BLOCKS) for name, reading in rates.items() if "iops" in name}
    if any(run.drained for run in runs):
        rates |= _after_a_fill(rates)
    seen = covering(method.duration, sum(run.moved for run in runs), sum(run.working_set for run in runs))
    rates = {name: reading.noting(seen) for name, reading in rates.items()}
    for run in runs:
        for name, reading in rates.items():
            if why := run.shallow or run.cpu_bound:
                # A weaker load spends credit more slowly, so it stretches a burst.
                reading = reading.may_be_lower(why) if name == "burst_duration" else reading.may_be_higher(why)
            rates[name] = (reading.may_be_lower(run.cached) if run.cached else reading).noting(run.note)
    return rates


def _after_a_fill(rates: dict[str, Reading]) -> dict[str, Reading]:
    why = Reason("credit_spent", t"writing the working set may have spent the burst credit; state how long to `rest`")
    opened = {name: rates[name].may_be_higher(why) for name in ("peak_bandwidth", "peak_iops", "burst_duration")}
    if rates["burst_duration"].high == math.inf:  # a rate that never fell may have been the lower one throughout
        opened["burst_duration"] = opened["burst_duration"].may_be_lower(why)
    return opened


def latencies_of(method: IoMethod, run: FioRun, iops: Reading) -> Findings:
    job = run.timed
    if not (job.latencies and job.latency_mean and job.latency_max and iops.value):
        absent = Unknown(Reason("fio_no_latencies", t"fio reported no latencies"))
        return dict.fromkeys(("latency_mean", "latency_max", *PERCENTILES), absent)
    values = sorted(job.latencies)
    counts = [job.latencies[value] for value in values]
    # At a fixed depth the mean latency is the inverse of the rate, so it has the same relative error.
    error = min(iops.high - iops.value, iops.value - iops.low, iops.value) / iops.value
    readings = {
        "latency_mean": Reading.around(job.latency_mean, job.latency_mean * error),
        "latency_max": Reading.exact(job.latency_max),
    }
    for name, share in PERCENTILES.items():
        binned = percentile_of(values, share, counts)
        readings[name] = replace(binned, low=binned.low * (1 - BIN_WIDTH / 2), high=binned.high * (1 + BIN_WIDTH / 2))
    too_slow = run.cpu_bound or run.serial
    if not too_slow and method.queue_depth > 1 and not method.states("queue_depth"):
        too_slow = Reason("own_deep_queue", t"our own deep queue may be the cause; state `queue_depth`")
    note = joined(covering(method.duration, run.moved, run.working_set), run.note)
    for name, reading in readings.items():
        if why := run.cached or run.shallow:
            reading = reading.may_be_higher(why)
        readings[name] = (reading.may_be_lower(too_slow) if too_slow else reading).noting(note)
    return dict(readings)
