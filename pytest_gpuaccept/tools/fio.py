"""fio's JSON report and its bandwidth logs."""

import json
import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..errors import Unmeasurable
from ..language.limits import version_parts
from ..language.text import one_line
from ..reasons import Reason
from ..verdict.series import Floats, Series, added

BIN_WIDTH = 1 / 64  # of fio's latency histogram, as a share of the value
LATE_ROW = 1.5  # steps


@dataclass(frozen=True)
class FioJob:
    """Reads and writes together."""

    name: str
    moved: int  # bytes
    seconds: float
    bandwidth: float
    cpu_share: float  # of one CPU, for each clone
    depth_shares: dict[int, float]  # by the least depth of each of fio's brackets
    latency_mean: float | None
    latency_max: float | None
    submit_share: float  # of all clones' time, spent waiting for the kernel to take a request
    latencies: dict[float, int]  # empty unless the format was json+

    def share_at_depth(self, depth: int) -> float:
        bracket = max(least for least in self.depth_shares if least <= depth)
        return sum(share for least, share in self.depth_shares.items() if least >= bracket)


def parse_report(stdout: str) -> list[FioJob]:
    """Notes and errors may come before the JSON, and a failed run still prints a whole report."""
    opening = re.search(r"^\s*\{", stdout, re.MULTILINE)
    try:
        report = json.JSONDecoder().raw_decode(stdout, opening.end() - 1)[0] if opening else None
    except ValueError:
        report = None
    if not opening or not isinstance(report, dict) or "jobs" not in report:
        said = one_line(stdout) or Reason("fio_silent", t"it printed nothing")
        raise Unmeasurable("fio_no_report", t"fio gave no report: {said}")
    said = one_line(stdout[: opening.start()])
    if version_parts(version := report.get("fio version", "")) < (3,):
        raise Unmeasurable("fio_old_report", t"{version} is too old; fio 3 or later is needed")
    if "terminating on signal" in said:
        raise Unmeasurable("fio_terminated", t"fio was cut short: {said}")
    for job in report["jobs"]:
        if job["error"] and said:
            raise Unmeasurable("fio_failed_saying", t"fio failed with error {job['error']}: {said}")
        if job["error"]:
            raise Unmeasurable("fio_failed", t"fio failed with error {job['error']}")
    return [_job(job) for job in report["jobs"]]


def _job(job: dict[str, Any]) -> FioJob:
    sides = [job[side] for side in ("read", "write") if job[side]["io_bytes"]]
    if not sides:
        raise Unmeasurable("fio_no_data", t"fio moved no data")
    requests = sum(side["total_ios"] for side in sides)
    latencies: Counter[float] = Counter()
    for side in sides:
        latencies.update({int(nanoseconds) / 1e9: n for nanoseconds, n in side["lat_ns"].get("bins", {}).items()})
    submitting = sum(side["slat_ns"]["mean"] * side["total_ios"] for side in sides) / 1e6
    return FioJob(
        name=job["jobname"],
        moved=sum(side["io_bytes"] for side in sides),
        seconds=max(side["runtime"] for side in sides) / 1000,
        bandwidth=sum(side.get("bw_bytes", side["bw"] * 1024) for side in sides),
        cpu_share=(job["usr_cpu"] + job["sys_cpu"]) / 100,
        depth_shares={int(depth.lstrip(">=")): share / 100 for depth, share in job["iodepth_level"].items()},
        latency_mean=sum(side["lat_ns"]["mean"] * side["total_ios"] for side in sides) / requests / 1e9 or None,
        latency_max=max(side["lat_ns"]["max"] for side in sides) / 1e9 or None,
        submit_share=submitting / job["job_runtime"] if job.get("job_runtime") else 0.0,
        latencies=dict(latencies),
    )


def parse_logs(logs: Iterable[str], step: float, job: FioJob, block_size: int) -> Series:
    """The bytes moved over time, by all clones.

    A row is the rate over the step before it. A gap before a row is a stall, unless the report's own total shows that
    fio only logged late. The last step is usually missing, and gets what is left of that total first.
    """
    streams = [_Stream(rows, step, job.seconds) for log in logs for rows in _rows_by_direction(log)]
    if not streams:
        raise Unmeasurable("fio_no_log", t"fio wrote no bandwidth log")
    unlogged = max(job.moved - sum(stream.logged for stream in streams), 0)
    tail_room, gap_room = sum(stream.tail_room for stream in streams), sum(stream.gap_room for stream in streams)
    in_tails = min(unlogged, tail_room)
    in_gaps = min(unlogged - in_tails, gap_room)
    tail_share, gap_share = in_tails / tail_room if tail_room else 0, in_gaps / gap_room if gap_room else 0
    whole = added([stream.series(tail_share, gap_share) for stream in streams])
    return Series(whole.times, whole.totals, block_size, min(in_gaps, gap_room - in_gaps))


def _rows_by_direction(log: str) -> list[Floats]:
    try:
        rows = np.array([line.split(",")[:3] for line in log.splitlines() if line.strip()], dtype=np.float64)
    except ValueError:
        raise Unmeasurable("fio_log_damaged", t"fio's bandwidth log is damaged") from None
    return [rows[rows[:, 2] == direction] for direction in np.unique(rows[:, 2])] if len(rows) else []


class _Stream:
    def __init__(self, rows: Floats, step: float, seconds: float) -> None:
        self._ends = np.maximum.accumulate(rows[:, 0] / 1000)
        rates = rows[:, 1] * 1024
        spans = np.diff(self._ends, prepend=0)
        self._covered = np.where(spans > LATE_ROW * step, step, spans)
        self._amounts, self._gaps = rates * self._covered, rates * (spans - self._covered)
        self._tail = max(seconds - self._ends[-1], 0)
        self.logged = float(self._amounts.sum())
        self.gap_room = float(self._gaps.sum())
        self.tail_room = float(rates[-4:].max() * min(self._tail, 2 * step))

    def series(self, tail_share: float, gap_share: float) -> Series:
        times = np.column_stack([self._ends - self._covered, self._ends]).ravel().tolist()
        amounts = np.column_stack([self._gaps * gap_share, self._amounts]).ravel().tolist()
        return Series.of([*times, times[-1] + self._tail], [*amounts, self.tail_room * tail_share])
