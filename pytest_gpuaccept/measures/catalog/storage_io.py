import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Annotated, Literal

from pydantic import Field

from ...errors import BadKey, Unmeasurable
from ...evidence.round import Round
from ...language.fields import AnyCase, Count, Pause, Share, Size
from ...language.limits import Range
from ...language.metrics import Metric
from ...language.units import BANDWIDTH, IOPS, SIZE, TIME, show
from ...reasons import Reason
from ...verdict.intervals import percentile_of
from ...verdict.reading import Findings, Reading, Unknown
from ..base import Context, Footprint, JobSpec, Measure
from ..method import VOLUME_KEYS, Limits, TimedMethod, VolumeMethod
from ..rates import BURST_DURATION, rate_metrics
from ..storage.caches import why_cached
from ..storage.volumes import root_disk_note
lazy from ...tools.fio import BIN_WIDTH, FioJob, parse_logs, parse_report
lazy from ...verdict.series import Series, across_hosts, burst_duration, rate_readings

KIB, MIB, GIB = 1 << 10, 1 << 20, 1 << 30
LARGEST_DEFAULT_WORKING_SET = 1024 * GIB
MOST_IN_FLIGHT = 4 * GIB
CPU_BOUND = 0.9
MOST_DEFAULT_JOBS, RATE_FOR_A_JOB = 8, 100e6
PERCENTILES = {f"latency_p{rank:g}": rank / 100 for rank in (50, 90, 95, 99, 99.9, 99.99)}
_LARGE_BLOCKS = Reason(
    "default_blocks",
    t"our default blocks of 1 MiB suit bandwidth; give IOPS a clause of their own, or state `block_size`",
)


class IoMethod(TimedMethod, VolumeMethod):
    pattern: Annotated[Literal["read", "write", "randread", "randwrite", "randrw"], AnyCase] = "read"
    """By default `read`; `randread` where every limit is on IOPS or latency."""
    read_share: Share = 0.7
    """The share of reads in `randrw`."""
    block_size: Annotated[Size, Field(le=256 * MIB)] = MIB
    """By default 1 MiB; 4 KiB for a random pattern."""
    queue_depth: Annotated[Count, Field(le=4096)] = 16
    """Requests in flight for each job. By default 16; 32 for a random pattern; 1 where every limit is on latency."""
    jobs: Annotated[Count, Field(le=256)] = 8
    """Threads, each with a file of its own. By default 8; 1 where `queue_depth` is stated or is 1; one for each
    100 MB/s where large sequential requests have only floors on bandwidth, all under 800 MB/s."""
    working_set: Size | None = None
    """The data that the load ranges over, for all jobs. By default, what the volume takes in twice `duration` (20 s at
    least), up to a quarter of its free space and 1 TiB. State it: a provider's own cache may hold a small one.
    A network mount, or one with quotas, needs it stated."""
    rest: Pause = 0.0
    """A pause after the working set is written, for burst credit to come back. Unless it is stated, a peak or a burst
    after that writing cannot fail."""
    engine: Annotated[Literal["auto", "libaio", "io_uring", "posixaio", "psync"], AnyCase] = "auto"
    """fio's I/O engine. `auto` is libaio, or io_uring where fio lacks it."""

    def idle_keys(self) -> set[str]:
        return set() if self.pattern == "randrw" else {"read_share"}


class StorageIo(Measure[IoMethod]):
    """fio writes a working set of incompressible data in full, in a fresh folder under the path, and then runs the
    pattern over it with direct I/O (sequential writes go to fresh files). Rates come from fio's log, in which a gap
    counts as a stall. Latency runs from submission to completion, after warm-up."""

    name = "storage.io"
    method = IoMethod
    where_to_read = (
        'the last report\'s job "timed" has the mean, as bw_bytes and iops. Earlier reports are of writing the data. '
        "Each job's timed_bw.N.log has its milliseconds and KiB/s; add the jobs, and take the mean over each window."
    )
    metrics = (
        *rate_metrics("bandwidth", BANDWIDTH, "Bytes a second"),
        *rate_metrics("iops", IOPS, "Requests a second"),
        BURST_DURATION,
        Metric("latency_mean", TIME, "The mean time of a request.", "lower"),
        *(Metric(name, TIME, f"The time within which {100 * share:g}% of requests end.", "lower")
          for name, share in PERCENTILES.items()),
        Metric("latency_max", TIME, "The time of the slowest request.", "lower"),
    )  # fmt: skip
    tried_on = "real fio 3.33 and 3.41, on a virtual disk and on volumes throttled by the kernel"
    location_keys = VOLUME_KEYS

    def complete(self, method: IoMethod, limits: Limits) -> IoMethod:
        small_requests = bool(limits) and all("iops" in name or "latency" in name for name in limits)
        method = method.check_windows(limits).with_defaults(pattern="randread" if small_requests else "read")
        random, latency_only = method.pattern.startswith("rand"), all("latency" in name for name in limits)
        method = method.with_defaults(
            block_size=4 * KIB if random else MIB,
            queue_depth=1 if latency_only else 32 if random else 16,
            jobs=1 if latency_only or method.states("queue_depth") else MOST_DEFAULT_JOBS,
        )
        if not (random or method.states("queue_depth") or method.block_size < MIB):
            method = method.with_defaults(jobs=min(method.jobs, _jobs_enough_for(limits)))
        if method.block_size % 512:
            meant = show(2 ** round(math.log2(max(method.block_size, 512))), SIZE, "KiB", trim=True)
            raise BadKey("block_size", f"direct I/O needs a multiple of 512 bytes; did you mean {meant}?")
        if method.block_size * method.queue_depth * method.jobs > MOST_IN_FLIGHT:
            raise BadKey("queue_depth", "the requests in flight would take over 4 GiB of the host's memory; use fewer")
        if method.working_set and method.working_set < 2 * method.block_size * method.jobs:
            raise BadKey("working_set", "`working_set` must hold at least two blocks for each job")
        if method.states("read_share") and method.pattern != "randrw":
            raise BadKey("read_share", "`read_share` goes with `pattern: randrw`")
        burst = limits.get("burst_duration")
        if isinstance(burst, Range) and not burst.relative and burst.low >= method.duration:
            raise BadKey("duration", "`duration` must be longer than the burst that it is to show")
        return method

    def footprint(self, method: IoMethod, context: Context) -> Footprint:
        # Volumes differ; a gigabyte a second is only a figure to plan with.
        fill = 0 if method.pattern == "write" else method.working_set or _fill_seconds(method) * 1e9
        writes = {"write": 1, "randwrite": 0.25, "randrw": (1 - method.read_share) / 4}.get(method.pattern, 0) * 1e9
        seconds = fill / 1e9 + method.rest + method.duration
        return Footprint(
            seconds,
            fill + writes * method.duration,
            loads=("disk",),
            path=method.path,
            tools=("fio",),
            space=method.working_set or 0,  # it is written over again and again, and the default fits what is free
            sizes_itself=method.working_set is None,
            flat_out="written" if method.pattern.endswith("write") else "",
        )

    def job(self, method: IoMethod, context: Context) -> JobSpec:
        args = method.model_dump() | {
            "log_ms": round(method.log_step * 1000),
            "fill_seconds": _fill_seconds(method),
            "largest_default": LARGEST_DEFAULT_WORKING_SET,
        }
        fill = method.working_set / 5e6 if method.working_set else _fill_seconds(method)
        return JobSpec("fio", args, fill + method.rest + method.duration + 900)

    def read_round(self, method: IoMethod, evidence: Round) -> Findings:
        run = _Run.of(method, evidence)
        rates = _rates(method, run.series, [run])
        return {**rates, **_latencies(method, run, rates["iops"])}

    def read_total(self, method: IoMethod, evidence: Mapping[str, Round]) -> Findings:
        runs = [_Run.of(method, each) for each in evidence.values()]
        total = across_hosts([run.series for run in runs], [run.start for run in runs], method)
        return dict(_rates(method, total, runs))


def _jobs_enough_for(limits: Limits) -> int:
    """On a slow volume, many deep queues complete in turns, and the gaps in each job's log blur the time series."""
    floors = [
        limit.low if "bandwidth" in name and isinstance(limit, Range) and not limit.relative else 0
        for name, limit in limits.items()
    ]
    return math.ceil(max(floors) / RATE_FOR_A_JOB) if min(floors, default=0) > 0 else MOST_DEFAULT_JOBS


def _fill_seconds(method: IoMethod) -> float:
    return max(2 * method.duration, 20)


@dataclass(frozen=True)
class _Run:
    """One valid run of fio, and what may have biased it."""

    timed: FioJob
    series: Series
    start: float  # seconds after the instant that all hosts share
    cached: Reason | None
    shallow: Reason | None
    cpu_bound: Reason | None
    note: Reason | None
    drained: bool  # writing the working set may have spent the burst credit

    @classmethod
    def of(cls, method: IoMethod, evidence: Round) -> _Run:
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
            logs = map(evidence.text, evidence.names(f"{job.name}_bw.*.log"))
            part = parse_logs(logs, evidence.record["args"]["log_ms"] / 1000, job, method.block_size)
            part = part.until(planned)
            series = series.then(part) if series else part
        assert series
        timed, step = jobs[-1], evidence.steps["fio"]
        start = step["started"] - facts["together"]
        reached = step["device_read_bytes"] + step["device_write_bytes"]
        cached = why_cached(evidence, reached, sum(job.moved for job in jobs), facts["working_set"])
        shallow = _why_shallow(method, timed, evidence)
        cpu_bound = _why_cpu_bound(method, timed, facts["cpus"])
        drained = facts["written"] and not method.states("rest")
        return cls(timed, series, start, cached, shallow, cpu_bound, root_disk_note(evidence.mount), drained)


def _why_shallow(method: IoMethod, job: FioJob, evidence: Round) -> Reason | None:
    # A few requests at the start and the end are always shallow.
    ramp = 2 * method.queue_depth * method.jobs * method.block_size / job.moved
    mount = evidence.mount
    # FUSE and ZFS may serve each request inside the call that submits it, which fio still counts as queued.
    serial = (mount["type"].startswith(("fuse", "zfs", "9p")) and job.submit_share > 0.8) and method.queue_depth > 1
    if serial or job.share_at_depth(method.queue_depth) < 0.9 - ramp:
        return Reason(
            "shallow_queue", t"a queue depth of {method.queue_depth} was not reached here; use more `jobs` instead"
        )
    return None


def _why_cpu_bound(method: IoMethod, job: FioJob, cpus: float) -> Reason | None:
    if job.cpu_share * max(method.jobs / cpus, 1) < CPU_BOUND:
        return None
    if method.jobs < cpus:
        return Reason("fio_few_jobs", t"fio itself ran out of CPU; use more `jobs`")
    return Reason("fio_small_blocks", t"fio itself ran out of CPU; use a larger `block_size`")


def _rates(method: IoMethod, series: Series, runs: list[_Run]) -> dict[str, Reading]:
    rates = rate_readings(series, method, "bandwidth")
    rates |= rate_readings(series.scaled(1 / method.block_size), method, "iops")
    rates["burst_duration"] = burst_duration(series, method)
    if method.block_size >= MIB and not method.states("block_size"):
        rates |= {name: reading.may_be_higher(_LARGE_BLOCKS) for name, reading in rates.items() if "iops" in name}
    if any(run.drained for run in runs):
        rates |= _after_a_fill(rates)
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


def _latencies(method: IoMethod, run: _Run, iops: Reading) -> Findings:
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
    too_slow = run.cpu_bound
    if not too_slow and method.queue_depth > 1 and not method.states("queue_depth"):
        too_slow = Reason("own_deep_queue", t"our own deep queue may be the cause; state `queue_depth`")
    for name, reading in readings.items():
        if why := run.cached or run.shallow:
            reading = reading.may_be_higher(why)
        readings[name] = (reading.may_be_lower(too_slow) if too_slow else reading).noting(run.note)
    return dict(readings)


MEASURE = StorageIo()
