"""A timed save or load as the agent recorded it, and what may have biased it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

lazy import numpy as np

from ...errors import Unmeasurable
from ...evidence.round import Round
from ...language.metrics import Metric
from ...language.units import TEXT
from ...reasons import Reason, joined
from ...verdict.intervals import PIECES, mean_of, mean_over_time
from ...verdict.reading import Curve, Label, Reading
from ..rates import covering
from .trust import SMALLEST_DEVICE_SHARE, Claim, counts_requests, server_note, why_cached
from .volumes import root_disk_note

Record = dict[str, Any]
CPU_BOUND = 0.9
INTERPRETER_BOUND = 0.5  # the share of the time for which one thread holds Python's lock
MOST_CACHED = 0.01
CURVE_POINTS = 3 * PIECES
DATA = Metric(
    "data", TEXT, "Whether every byte came back as it was written.", choices=("kept", "corrupted"), adds_up=True
)


@dataclass(frozen=True)
class Transfer:
    record: Record
    too_fast: Reason | None  # why it may have taken less time than the storage needs
    too_slow: Reason | None
    note: Reason | None

    @classmethod
    def saved(cls, evidence: Round) -> Transfer:
        record = evidence.facts["save"]
        # The tenant's own command may write through another process.
        reached, size = record["device_write_bytes"] if "threads" in record else None, record["bytes"]
        cached = why_cached(evidence, Claim.FLUSHES, size, size, reached, record.get("traffic"))
        return cls._of(evidence, record, Claim.FLUSHES, cached)

    @classmethod
    def loaded(cls, evidence: Round) -> Transfer:
        record = evidence.facts["load"]
        claim = Claim.DIRECT_READS if record.get("direct") else Claim.BUFFERED_READS
        return cls._of(evidence, record, claim, _why_warm(evidence, record, claim))

    @classmethod
    def _of(cls, evidence: Round, record: Record, claim: Claim, too_fast: Reason | None) -> Transfer:
        if not record["seconds"] > 0:
            raise Unmeasurable("transfer_no_time", t"the host's clock gave no time")
        mount = evidence.facts.get("mount")
        note = joined(server_note(mount, claim), root_disk_note(mount)) if mount else None
        return cls(record, too_fast, why_held_back(record, evidence.facts["cpus"]), note)

    @property
    def seconds(self) -> float:
        return float(self.record["seconds"])

    @property
    def shortest(self) -> float:
        """What it could have taken, had making and checking the data, or asking a service, taken no time."""
        if "not_ready" in self.record:
            return float(self.record["not_ready"])
        return float(self.seconds * (1 - self.record.get("data_seconds", 0) / self.record.get("thread_seconds", 1)))


def why_held_back(record: Record, cpus: float) -> Reason | None:
    """Why the agent, and not the storage, may have set the pace."""
    if "threads" not in record:
        return None
    seconds = record["busy_seconds" if "busy_seconds" in record else "seconds"]
    if record["cpu_seconds"] >= CPU_BOUND * seconds * min(cpus, record["threads"]):
        if record["threads"] < cpus:
            return Reason("transfer_few_threads", t"the test itself ran out of CPU; use more requests at once")
        return Reason("transfer_few_cpus", t"the test itself ran out of CPU; measure from a host with more")
    slow_cipher = record.get("cipher", "").startswith("shake")
    if record["user_seconds"] - (0 if slow_cipher else record["data_seconds"]) < INTERPRETER_BOUND * seconds:
        return None
    if slow_cipher:
        return Reason("transfer_slow_cipher", t"the test itself set the pace; install OpenSSL on the host")
    return Reason("transfer_small_blocks", t"the test itself set the pace; use larger blocks")


def _why_warm(evidence: Round, record: Record, claim: Claim) -> Reason | None:
    if "mount" not in evidence.facts:
        return Reason(
            "weights_not_named",
            t"the weights may have been in the host's memory; name them under `path`, so that they are made cold",
        )
    size, share, service = record["bytes"], record.get("cached_share", 0.0), "not_ready" in record
    if share is None and (service or not counts_requests(evidence)):
        return Reason("eviction_unseen", t"this filesystem cannot show that the files had left the page cache")
    if share and share > MOST_CACHED:
        return Reason(
            "stayed_cached",
            t"{share:.0%} of the data stayed in the page cache; stop the process that has those files mapped",
        )
    # A service may run anywhere on the host, so its reads are not counted.
    if service or not counts_requests(evidence) or record["device_read_bytes"] >= SMALLEST_DEVICE_SHARE * size:
        return why_cached(evidence, claim, size, size, traffic=record.get("traffic"))
    share = record["device_read_bytes"] / size
    if "threads" in record:
        return Reason(
            "cache_or_holes",
            t"only {share:.0%} of the data came from a device; a cache answered, or the files have holes",
        )
    return Reason("partial_load", t"only {share:.0%} of the data came from a device; `load` must read all of it")


def time_and_rate(transfers: Sequence[Transfer], repeats: int) -> tuple[Reading, Reading]:
    """The time from the first start to the last end of these transfers, and all their bytes over that time."""
    starts = [each.record["late"] if len(transfers) > 1 else 0.0 for each in transfers]
    size = sum(each.record["bytes"] for each in transfers)
    seconds = max(start + each.seconds for start, each in zip(starts, transfers, strict=True)) - min(starts)
    # Had a late host started on time, the whole might have been shorter by as much.
    time = Reading(seconds, max(each.shortest for each in transfers), seconds, one_sided=True)
    if "not_ready" not in transfers[0].record and time.low < 0.98 * seconds:
        why = Reason("transfer_own_time", t"some of the time was the test's own; more requests at once would hide it")
        time = replace(time, doubt=why)
    curve = None
    if "progress" in transfers[0].record:
        curve, pieces = _rates(transfers, starts, seconds)
        if repeats == 1:
            time = _as_uncertain_as(time, mean_over_time(pieces))
    elif repeats == 1:
        time = replace(mean_of([seconds]), value=seconds)
    time = time.noting(covering(seconds, size)) if size else time
    for each in transfers:
        time = time.may_be_higher(each.too_fast) if each.too_fast else time
        time = (time.may_be_lower(each.too_slow) if each.too_slow else time).noting(each.note)
    low = -math.inf if time.high == math.inf else size / time.high
    high = size / time.low if time.low > 0 else math.inf
    rate = replace(time, value=size / seconds, low=low, high=high, over_time=curve)
    return time, rate


def _as_uncertain_as(time: Reading, rate: Reading) -> Reading:
    low = time.low * rate.value / rate.high
    high = time.high * rate.value / rate.low if rate.low > 0 else math.inf
    why = Reason("rate_varied", t"the rate varied within the one repeat; set `repeats` to 3 or more")
    return replace(time, low=low, high=high, doubt=why)


def _rates(transfers: Sequence[Transfer], starts: Sequence[float], seconds: float) -> tuple[Curve, list[float]]:
    """The rate over time: as a curve for a chart, and as the means of equal pieces."""
    times = np.linspace(0, seconds, CURVE_POINTS + 1)
    totals = np.zeros(len(times))
    for start, each in zip(starts, transfers, strict=True):
        points = np.array([(0, 0), *each.record["progress"], (each.seconds, each.record["bytes"])], dtype=float)
        totals += np.interp(times - start + min(starts), points[:, 0], points[:, 1])
    rates = np.diff(totals) / np.diff(times)
    curve = Curve(tuple(((times[1:] + times[:-1]) / 2).tolist()), tuple(rates.tolist()))
    return curve, rates.reshape(PIECES, -1).mean(axis=1).tolist()


def data_label(faults: Sequence[str], cached: Reason | None, subject: str = "") -> Label:
    if faults:
        return Label("corrupted", subject=subject, note=Reason("data_differs", t"{faults[0]}"))
    return Label("kept", cached, subject)
