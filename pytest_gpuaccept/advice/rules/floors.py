"""Figures that sound like a guarantee and are not one."""

import re
from collections.abc import Iterator

from ...language.limits import Range
from ..promises import Flaw, Promise, Promises, grouped, rule
lazy from ...measures.catalog.network_egress import EgressMethod
lazy from ...measures.catalog.network_throughput import ThroughputMethod
lazy from ...measures.catalog.storage_io import IoMethod
lazy from ...measures.network.between import PeerMethod

STEADY_BANDWIDTH = "(sustained_)?bandwidth"
STEADY_IOPS = "(sustained_)?iops"


def _load(promise: Promise) -> tuple[object, ...]:
    """What a floor must have in common with a peak to stand under it."""
    method = promise.terms.method
    writes = isinstance(method, IoMethod) and method.pattern.endswith("write")
    peer = method.peer if isinstance(method, PeerMethod) else None
    direction = method.direction if isinstance(method, (ThroughputMethod, EgressMethod)) else None
    return promise.measure, promise.path, writes, peer, direction


def _rate(promise: Promise) -> str:
    return re.sub("^(peak|sustained)_", "", promise.name)


def _has_floor(promise: Promise) -> bool:
    return promise.guaranteed and isinstance(promise.limit, Range) and promise.limit.low > 0


@rule("warning")
def nothing_guaranteed(promises: Promises) -> Iterator[Flaw]:
    """Every clause is a `target`, so the provider cannot fail."""
    if all(promise.clause.implied for promise in promises.guaranteed):
        yield Flaw(None, "no clause is guaranteed, so no result can reject", "remove `force: target` where it counts")


@rule("warning")
def port_rate_only(promises: Promises) -> Iterator[Flaw]:
    """A port's rate is promised, but no bandwidth through it. A 100GbE port may sit behind a limiter or a full
    uplink."""
    floors = promises.of(r"network\.(throughput|rdma|collective)", "(sustained_|bus_)?bandwidth")
    floors += [each for each in promises.of(r"storage\.io", STEADY_BANDWIDTH) if each.path in promises.remote_paths]
    if not any(map(_has_floor, floors)):
        for port in promises.of("network.port", "speed"):
            fix = "add a `network.throughput` or `network.rdma` clause with a floor on the bandwidth"
            yield Flaw(port, f"'{port.limit}' is the port's rate; no bandwidth through it is guaranteed", fix)


@rule("warning")
def no_floor(promises: Promises) -> Iterator[Flaw]:
    """A peak, or an "up to" figure, has no guaranteed rate under it."""
    rates = promises.of(".*", "(peak_|sustained_)?(bandwidth|iops)")
    for alike in grouped(rates, lambda promise: (_load(promise), _rate(promise))).values():
        if not any(_has_floor(each) and not each.name.startswith("peak_") for each in alike):
            for promise in alike:
                if promise.name.startswith("peak_") or not promise.guaranteed:
                    what = "a peak" if promise.guaranteed else "only a target"
                    steady = f"sustained_{_rate(promise)}" if promise.timed else promise.name
                    fix = f"add a guaranteed floor, `{steady}: at least …`"
                    yield Flaw(promise, f"{promise.name} is {what}; the usual rate may be anything", fix)


@rule("warning")
def peak_without_duration(promises: Promises) -> Iterator[Flaw]:
    """A peak does not say how long it lasts."""
    timed = {_load(promise) for promise in promises.of(".*", "burst_duration", guaranteed=True)}
    for peak in promises.of(".*", "peak_.*", guaranteed=True):
        if peak.timed and not peak.timed.states("peak_window") and _load(peak) not in timed:
            problem = f"the peak has no duration, so {peak.timed.peak_window:g} s of it would pass"
            yield Flaw(peak, problem, "state `peak_window`, or add a limit on `burst_duration`")


@rule("warning")
def mean_for_sustained(promises: Promises) -> Iterator[Flaw]:
    """The clause's words say "sustained", but its limit is on the mean, which a burst can lift."""
    steady = {promise.clause for promise in promises.of(".*", "sustained_.*")}
    for mean in promises.of(".*", "bandwidth|iops", guaranteed=True):
        plain_mean = mean.timed and mean.amount and not mean.amount.share_of_time
        if plain_mean and mean.clause not in steady and "sustain" in mean.words.lower():
            problem = f"the words say 'sustained', but {mean.name} is a mean, which hides a fall"
            yield Flaw(mean, problem, f"put the limit on `sustained_{mean.name}`")


@rule("warning")
def bandwidth_without_iops(promises: Promises) -> Iterator[Flaw]:
    """A volume's bandwidth is guaranteed, but not its IOPS. Large reads say nothing of small ones."""
    covered = {each.path for each in promises.of(r"storage\.io", STEADY_IOPS) if _has_floor(each)}
    for path, alike in grouped(promises.of(r"storage\.io", ".*bandwidth", True), lambda each: each.path).items():
        if path not in covered:
            fix = "add a `storage.io` clause with `pattern: randread` and a floor on `sustained_iops`"
            yield Flaw(alike[0], f"{path} has a guaranteed bandwidth but no guaranteed IOPS", fix)


@rule("warning")
def iops_without_bandwidth(promises: Promises) -> Iterator[Flaw]:
    """A volume's IOPS are guaranteed, but not its bandwidth, which providers cap separately."""
    covered = {each.path for each in promises.of(".*", ".*bandwidth|(save|load)_time", guaranteed=True)}
    for path, alike in grouped(promises.of(r"storage\.io", ".*iops", True), lambda each: each.path).items():
        if path not in covered:
            fix = "add a `storage.io` clause with `pattern: read` and a floor on `sustained_bandwidth`"
            yield Flaw(alike[0], f"{path} has guaranteed IOPS but no guaranteed bandwidth", fix)


@rule("warning")
def raw_without_usable(promises: Promises) -> Iterator[Flaw]:
    """Raw capacity is promised, but not what is left after RAID, replication and formatting."""
    covered = {each.path for each in promises.of(r"storage\.capacity", "usable|free") if _has_floor(each)}
    for raw in promises.of(r"storage\.capacity", "raw"):
        if raw.path not in covered:
            problem = "raw capacity is before RAID and formatting, which may take half or more"
            yield Flaw(raw, problem, "add a guaranteed floor, `usable: at least …`")


@rule("warning")
def baseline_band(promises: Promises) -> Iterator[Flaw]:
    """A band against a baseline also rejects a result that is better than promised."""
    for promise in promises.guaranteed:
        limit = promise.limit
        if isinstance(limit, Range) and limit.relative and limit.text.lower().startswith("between"):
            fix = "write the lower end alone, with 'at least'; the upper end can be a `target` clause"
            yield Flaw(promise, f"'{limit.text}' also rejects a better result", fix)
