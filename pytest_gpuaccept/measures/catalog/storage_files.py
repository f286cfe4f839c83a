import json
from typing import Annotated, Any

from pydantic import Field

from ...errors import BadKey, Unmeasurable
from ...evidence.round import Round
from ...language.fields import Count, Size
from ...language.metrics import Metric
from ...language.units import RATE, SIZE, TIME, show
from ...reasons import Reason
from ...verdict.intervals import mean_over_time
from ...verdict.reading import Findings, Reading
from ..base import Context, Footprint, JobSpec, Measure
from ..method import VOLUME_KEYS, Limits, VolumeMethod
from ..storage.trust import FLUSHES_CHECKED, Claim, counts_requests, server_note, why_cached
from ..storage.volumes import root_disk_note

BATCHES = 10
SLOWEST_RATE = 2  # files a second, below which the job gives up
CPU_BOUND = 0.8
# These ask their server when told to. Others answer from the host's memory for as long as they hold a lock.
_REVALIDATING = ("nfs", "cifs", "smb", "virtiofs")
_CLAIMS = {"create": Claim.FLUSHES, "read": Claim.DIRECT_READS, "delete": Claim.FLUSHES}


class FilesMethod(VolumeMethod):
    files: Annotated[Count, Field(le=10_000_000)] = 20_000
    """How many, for all jobs. Too few may fit in a volume's burst credit."""
    file_size: Annotated[Size, Field(le=16 << 20)] = 4096
    """The size of each."""
    jobs: Annotated[Count, Field(le=256)] = 8
    """Processes, each working on one file at a time in a folder of its own."""


class Files(Measure[FilesMethod]):
    """In a fresh folder under the path, small files of random data are created and each is flushed. Then all are
    statted, read with direct I/O in a shuffled order, and deleted. Each phase is timed in ten batches. The files' data
    is read cold on this host; their names stay in its cache, which only root can empty."""

    name = "storage.files"
    method = FilesMethod
    metrics = (
        Metric("create_rate", RATE, "Files created, written, flushed and closed.", "higher"),
        Metric("stat_rate", RATE, "Files whose attributes the server gave. It needs NFS, SMB or virtiofs.", "higher"),
        Metric("read_rate", RATE, "Files opened, read in full and closed.", "higher"),
        Metric("delete_rate", RATE, "Files removed, with the folder flushed at the end.", "higher"),
    )
    tried_on = "real ext4 and XFS, also throttled by the kernel; NFS on emulated machines"
    revisions = (FLUSHES_CHECKED,)
    location_keys = VOLUME_KEYS

    def complete(self, method: FilesMethod, limits: Limits) -> FilesMethod:
        if method.files < (fewest := BATCHES * method.jobs):
            raise BadKey("files", f"{method.jobs} jobs in {BATCHES} batches need at least {fewest} `files`")
        return method

    def footprint(self, method: FilesMethod, context: Context) -> Footprint:
        written = method.files * method.file_size
        return Footprint(method.files / 1000 + 2 * written / 1e9, written, loads=("disk",), path=method.path)

    def job(self, method: FilesMethod, context: Context) -> JobSpec:
        patience = 300 + method.files / SLOWEST_RATE + method.files * method.file_size / 5e6
        return JobSpec("files", method.model_dump() | {"batches": BATCHES, "patience": patience}, 4 * patience)

    def read_round(self, method: FilesMethod, evidence: Round) -> Findings:
        findings: Findings = {}
        for phase in ("create", "stat", "read", "delete"):
            report = json.loads(evidence.output(phase))
            rate = _rate(method, report["batches"]).noting(root_disk_note(evidence.mount))
            if phase in _CLAIMS:
                rate = rate.noting(server_note(evidence.mount, _CLAIMS[phase]))
            if why := _why_cpu_bound(method, evidence, phase):
                rate = rate.may_be_higher(why)
            why = _why_cached(method, evidence, phase, report)
            findings[f"{phase}_rate"] = rate.may_be_lower(why) if why else rate
        return findings


def _rate(method: FilesMethod, batches: list[tuple[int, float]]) -> Reading:
    """From the time for each file: a mean of the batches' rates would hide a stall."""
    if sum(count for count, _ in batches) != method.files or len(batches) != BATCHES:
        raise Unmeasurable("files_incomplete", t"not all of the files were worked on")
    pace = mean_over_time([seconds / count for count, seconds in batches])
    # One long stall can stretch the interval to no time at all; the fastest batch then bounds it.
    fastest = pace.low or min(seconds / count for count, seconds in batches)
    time, size = show(sum(seconds for _, seconds in batches), TIME), show(method.file_size, SIZE)
    seen = Reason("covers_files", t"measured for {time}, over {method.files:,} files of {size}")
    return Reading(1 / pace.value, 1 / pace.high, 1 / fastest, note=seen)


def _why_cpu_bound(method: FilesMethod, evidence: Round, phase: str) -> Reason | None:
    step, cpus = evidence.steps[phase], evidence.facts["cpus"]
    if step["cpu_seconds"] < CPU_BOUND * step["seconds"] * min(method.jobs, cpus):
        return None
    if method.jobs < cpus:
        return Reason("files_few_jobs", t"the host's CPUs set the pace; use more `jobs`")
    return Reason("files_cpu_bound", t"the host's CPUs set the pace")


def _why_cached(method: FilesMethod, evidence: Round, phase: str, report: dict[str, Any]) -> Reason | None:
    filesystem, size = evidence.mount["type"], method.files * method.file_size
    if phase == "stat" and not (report["forced"] and filesystem.startswith(_REVALIDATING)):
        return Reason(
            "stat_cached", t"{filesystem} answers from the host's memory; put the limit on `read_rate` instead"
        )
    traffic = evidence.facts.get("traffic", {})
    if phase == "read":
        if not report["direct"] and not counts_requests(evidence):
            return Reason(
                "files_not_direct", t"this filesystem refuses direct I/O, so a cache on the host may have answered"
            )
        claim = Claim.DIRECT_READS if report["direct"] else Claim.BUFFERED_READS
        return why_cached(evidence, claim, size, size, evidence.steps[phase]["device_read_bytes"], traffic.get(phase))
    if phase == "stat":
        return None
    # Removing a file moves no data, so whether this mount obeys a flush shows only in the making of them.
    reached = evidence.steps["create"].get("device_write_bytes")
    return why_cached(evidence, Claim.FLUSHES, size, size, reached, traffic.get("create"))


MEASURE = Files()
