"""The restores of a replay, from the agent's log."""

import io
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from ...errors import Unmeasurable
from ...evidence.round import Round
from ...reasons import Reason
from ...verdict.intervals import PIECES, mean_over_time, percentile_of
from ...verdict.reading import Curve, Reading
from ...verdict.series import Floats

CURVE_POINTS = 3 * PIECES
SMALLEST_OVERLAP = 0.25  # of the longest replay of a total
QUEUED = Reason(
    "kv_queued", t"requests waited for a free thread or for another's write; state `concurrency`, or a lower `speed`"
)


@dataclass(frozen=True)
class Restores:
    """Times are seconds from the start of the replay."""

    due: Floats
    began: Floats
    restored: Floats
    sizes: Floats
    late: float
    seconds: float

    @classmethod
    def of(cls, evidence: Round) -> Restores:
        plan, record = evidence.record["args"]["plan"], evidence.facts["replay"]
        log = evidence.text("requests.csv").partition("\n")[2]
        rows = np.loadtxt(io.StringIO(log), delimiter=",", ndmin=2) if log.strip() else np.zeros((0, 5))
        _, due, began, restored, sizes = rows.T
        if len(rows) != plan["restores"] or sizes.sum() != plan["read"] or not (restored > began).all():
            raise Unmeasurable("kv_log_incomplete", t"the log of the replay does not hold every restore")
        return cls(due, began, restored, sizes, record["late"], record["seconds"])

    def mean(self, repeats: int) -> Reading:
        times = self.restored - self.due
        reading = Reading.exact(float(times.mean()))
        if repeats == 1:
            spread = mean_over_time([float(piece.mean()) for piece in np.array_split(times, min(PIECES, len(times)))])
            reading = replace(Reading.around(reading.value, spread.high - spread.value), doubt=spread.doubt)
        return _less_waiting(reading, float((self.restored - self.began).mean()))

    def percentile(self, share: float) -> Reading:
        waited, served = (
            percentile_of(np.sort(self.restored - since).tolist(), share) for since in (self.due, self.began)
        )
        return _less_waiting(waited, served.value)


def _less_waiting(reading: Reading, served: float) -> Reading:
    """Time spent before the first read is the storage's doing as a rule, but the agent's threads are finite."""
    if served >= reading.value or not math.isfinite(reading.low):
        return reading
    doubt = QUEUED if served < 0.95 * reading.value else reading.doubt
    return replace(reading, low=reading.low * served / reading.value, doubt=doubt, one_sided=True)


def read_bandwidth(hosts: Sequence[Restores], repeats: int) -> Reading:
    """Bytes read, over the time in which any restore was reading. Of several hosts, only their overlap counts."""
    shifts = [each.late if len(hosts) > 1 else 0.0 for each in hosts]
    begin, end = max(shifts), min(shift + each.seconds for shift, each in zip(shifts, hosts, strict=True))
    if end - begin < SMALLEST_OVERLAP * max(each.seconds for each in hosts):
        raise Unmeasurable(
            "kv_short_overlap", t"the hosts' replays overlapped for too short a time; replay more requests"
        )
    began = np.concatenate([each.began + shift for shift, each in zip(shifts, hosts, strict=True)])
    restored = np.concatenate([each.restored + shift for shift, each in zip(shifts, hosts, strict=True)])
    rates = np.concatenate([each.sizes for each in hosts]) / (restored - began)
    # Each restore's bytes are spread evenly over its own time.
    edges = np.clip(np.concatenate([began, restored]), begin, end)
    order = np.argsort(edges, kind="stable")
    reading = np.cumsum(np.repeat([1, -1], len(began))[order])[:-1] > 0
    spans = np.diff(edges[order]) * reading
    busy = np.concatenate([[0], np.cumsum(spans)])
    moved = np.concatenate([[0], np.cumsum(np.cumsum(np.concatenate([rates, -rates])[order])[:-1] * spans)])
    if not busy[-1]:
        raise Unmeasurable(
            "kv_no_overlap", t"nothing was read while all the hosts were replaying; replay more requests"
        )
    times = np.linspace(0, busy[-1], CURVE_POINTS + 1)
    steps = np.diff(np.interp(times, busy, moved)) / np.diff(times)
    curve = Curve(
        tuple(np.interp((times[1:] + times[:-1]) / 2, busy, edges[order] - begin).tolist()), tuple(steps.tolist())
    )
    whole = Reading.exact(float(moved[-1] / busy[-1]))
    return replace(
        mean_over_time(steps.reshape(PIECES, -1).mean(axis=1).tolist()) if repeats == 1 else whole, over_time=curve
    )
