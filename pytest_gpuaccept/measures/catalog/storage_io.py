import math
from collections.abc import Mapping
from typing import Annotated, Literal

from pydantic import Field

from ...errors import BadKey
from ...evidence.round import Round
from ...language.fields import AnyCase, Count, Pause, Share, Size
from ...language.limits import Range
from ...language.metrics import Metric
from ...language.units import BANDWIDTH, IOPS, SIZE, TIME, show
from ...reasons import Reason
from ...verdict.reading import Findings
from ..base import Context, Footprint, JobSpec, Measure
from ..method import VOLUME_KEYS, Limits, TimedMethod, VolumeMethod
from ..rates import BURST_DURATION, NOISE_ALLOWED_FOR, rate_metrics
lazy from ...verdict.series import across_hosts
lazy from ..storage.fio_run import FioRun, latencies_of, rates_of

KIB, MIB, GIB = 1 << 10, 1 << 20, 1 << 30
LARGEST_DEFAULT_WORKING_SET = 1024 * GIB
MOST_IN_FLIGHT = 4 * GIB
MOST_DEFAULT_JOBS, RATE_FOR_A_JOB = 8, 100e6
PERCENTILES = {f"latency_p{rank:g}": rank / 100 for rank in (50, 90, 95, 99, 99.9, 99.99)}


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
    A network mount, or one with quotas, needs it stated. On a thin volume, only what is behind it counts as free."""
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
    tried_on = "real fio 3.33 and 3.41, on volumes throttled by the kernel; NFS and LVM thin on emulated machines"
    location_keys = VOLUME_KEYS
    revisions = (
        Reason("io_spares_thin", t"on a thin volume, it writes no more than is known to be behind it"),
        NOISE_ALLOWED_FOR,
    )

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
        run = FioRun.of(method, evidence)
        rates = rates_of(method, run.series, [run])
        return {**rates, **latencies_of(method, run, rates["iops"])}

    def read_total(self, method: IoMethod, evidence: Mapping[str, Round]) -> Findings:
        runs = [FioRun.of(method, each) for each in evidence.values()]
        total = across_hosts([run.series for run in runs], [run.start for run in runs], method)
        return dict(rates_of(method, total, runs))


def _jobs_enough_for(limits: Limits) -> int:
    """On a slow volume, many deep queues complete in turns, and the gaps in each job's log blur the time series."""
    floors = [
        limit.low if "bandwidth" in name and isinstance(limit, Range) and not limit.relative else 0
        for name, limit in limits.items()
    ]
    return math.ceil(max(floors) / RATE_FOR_A_JOB) if min(floors, default=0) > 0 else MOST_DEFAULT_JOBS


def _fill_seconds(method: IoMethod) -> float:
    return max(2 * method.duration, 20)


MEASURE = StorageIo()
