"""Methods that cannot show what the limit claims."""

import math
import re
from collections.abc import Iterator
from pathlib import Path

from ...language.limits import Range
from ...language.units import BANDWIDTH, IOPS, SIZE, TIME, show, show_exactly
from ...measures.base import Context
from ...measures.method import TimedMethod
from ...verdict.intervals import TAIL
from ..promises import Flaw, Promise, Promises, grouped, rule
from ..traces import trace_flaws
lazy from ...measures.catalog.network_egress import EgressMethod
lazy from ...measures.catalog.network_latency import LatencyMethod
lazy from ...measures.catalog.soak import SoakMethod
lazy from ...measures.catalog.storage_io import IoMethod
lazy from ...measures.inference.method import InferenceMethod

FASTEST_REQUEST = 100e-6  # a local NVMe read; network storage takes several times as long
SHORTEST_SUSTAINED = 30.0
LARGEST_IOPS_BLOCK = 256 << 10


def _time(seconds: float) -> str:
    return show(seconds, TIME, trim=True)


def _in_flight(promise: Promise) -> int:
    return promise.method(IoMethod).queue_depth * promise.method(IoMethod).jobs


def _requests_a_second(promise: Promise) -> float:
    return promise.floor / (promise.method(IoMethod).block_size if promise.metric.dimension is BANDWIDTH else 1)


def _same_requests(promise: Promise) -> tuple[object, ...]:
    return promise.path, promise.method(IoMethod).pattern, promise.method(IoMethod).block_size


def _rates(promises: Promises) -> list[Promise]:
    rates = promises.of(r"storage\.io", ".*(bandwidth|iops)", guaranteed=True)
    return [each for each in rates if each.floor and not each.clause.total]


@rule("warning")
def unstated_working_set(promises: Promises) -> Iterator[Flaw]:
    """A storage clause leaves `working_set` to its default, which depends on the host. The provider's own cache may
    hold a small one, so its size is a term to agree on."""
    for promise in promises.of(r"storage\.io", guaranteed=True):
        if not promise.method(IoMethod).working_set:
            problem = "the working set is not agreed, and a small one measures the provider's cache"
            fix = "state `working_set`, as large as your real data or twice the cache"
            yield Flaw(promise, problem, fix, (*promise.clause.where, "method"))


@rule("warning")
def burst_without_rest(promises: Promises) -> Iterator[Flaw]:
    """A peak or a burst is measured just after the working set is written, which may have spent the credit. So the
    clause cannot fail."""
    for promise in promises.of(r"storage\.io", "burst_duration|peak_.*", guaranteed=True):
        if promise.method(IoMethod).pattern != "write" and not promise.terms.method.states("rest"):
            problem = "writing the working set may spend the burst credit, so a miss would prove nothing"
            fix = "state `rest`: how long the credit takes to come back, or `0 s` if writes spend none"
            yield Flaw(promise, problem, fix, (*promise.clause.where, "method"))


@rule("warning")
def queue_too_shallow(promises: Promises) -> Iterator[Flaw]:
    """Too few requests are in flight to reach the rate. The rate is at most their number over the latency, which is
    taken from the contract where it has one, and is otherwise a local NVMe's 100 µs."""
    ceilings = [each for each in promises.of(r"storage\.io", "latency_(mean|p50)") if math.isfinite(each.ceiling)]
    allowed = {key: min(each.ceiling for each in alike) for key, alike in grouped(ceilings, _same_requests).items()}
    for promise in _rates(promises):
        latency = allowed.get(_same_requests(promise), FASTEST_REQUEST)
        if (needed := math.ceil(round(_requests_a_second(promise) * latency, 6))) > _in_flight(promise):
            source = "the contract allows" if _same_requests(promise) in allowed else "even local NVMe takes about"
            problem = (
                f"with {_in_flight(promise):,} in flight, {promise.shown(promise.floor)} needs each request done in "
                f"{_time(_in_flight(promise) / _requests_a_second(promise))}, and {source} {_time(latency)}"
            )
            fix = f"raise `queue_depth` times `jobs` to {2 * needed:,} or more"
            yield Flaw(promise, problem, fix, promise.at("queue_depth"))


@rule("warning")
def queue_too_deep(promises: Promises) -> Iterator[Flaw]:
    """A latency is limited under so deep a queue that a volume with exactly the promised rate would miss it: the wait
    is the test's own."""
    rates = grouped(_rates(promises), _same_requests)
    promised = {key: max(map(_requests_a_second, alike)) for key, alike in rates.items()}
    for promise in promises.of(r"storage\.io", "latency_.*", guaranteed=True):
        rate = promised.get(_same_requests(promise))
        if rate and _in_flight(promise) > 1 and (wait := _in_flight(promise) / rate) > promise.ceiling * 1.1:
            problem = (
                f"at the promised {show(rate, IOPS, trim=True)}, {_in_flight(promise):,} requests in flight wait "
                f"{_time(wait)} each, so a volume that keeps that promise would miss this one"
            )
            yield Flaw(promise, problem, "give the latency a clause of its own, with `queue_depth: 1`")


@rule("warning")
def iops_of_large_blocks(promises: Promises) -> Iterator[Flaw]:
    """IOPS are measured with blocks so large that the bandwidth cap is met first, as when one clause limits both."""
    for promise in promises.of(r"storage\.io", ".*iops", guaranteed=True):
        block = promise.method(IoMethod).block_size
        if promise.floor and block > LARGEST_IOPS_BLOCK and not promise.terms.method.states("block_size"):
            problem = (
                f"{promise.shown(promise.floor)} of {show_exactly(block, SIZE)} blocks is "
                f"{show(promise.floor * block, BANDWIDTH, trim=True)}"
            )
            yield Flaw(promise, problem, "give the IOPS a clause of their own, and state its `block_size`")


@rule("warning")
def run_too_short(promises: Promises) -> Iterator[Flaw]:
    """The run cannot bear out the claim: too few windows for a share of the time, a sustained rate that a burst would
    cover, or a shorter run than the clause's words name."""
    bursts = grouped(promises.of(".*", "burst_duration|peak_.*"), lambda each: (each.measure, each.path))
    longest = {place: max(map(_burst, alike)) for place, alike in bursts.items()}
    for promise in promises.guaranteed:
        share, claim = promise.amount and promise.amount.share_of_time, None
        method = promise.method(SoakMethod) if promise.measure == "soak" else promise.timed
        if not method:
            continue
        if not isinstance(method, TimedMethod):
            if (named := promises.figures(promise, TIME)) and max(named) <= 30 * 86400:
                claim = f"the {_time(max(named))} in the clause's words", max(named)
        elif share and share < 1:
            judged = math.ceil(round(1 / (1 - share), 6) / method.repeats) * method.window
            warmup = method.warmup if method.states("warmup") else judged / 9
            claim = f"a share of {100 * share:g}% of the time", math.ceil(round(judged + warmup, 6))
        elif promise.name.startswith("sustained_"):
            burst = longest.get((promise.measure, promise.path), 0)
            needed = burst + max(method.sustain_window, burst / 3) if method.states("sustain_window") else burst * 4 / 3
            claim = (f"the rate after a burst of {_time(burst)}", needed) if needed > SHORTEST_SUSTAINED else None
            claim = claim or ("a sustained rate", SHORTEST_SUSTAINED)
        if claim and method.duration < claim[1] * (1 - 1e-9):
            problem = f"a run of {_time(method.duration)} cannot show {claim[0]}"
            yield Flaw(promise, problem, f"raise `duration` to {_time(claim[1])} or more", promise.at("duration"))


@rule("warning")
def rounds_outlast_every(promises: Promises) -> Iterator[Flaw]:
    """A soak's round takes longer than `every`. The rounds then follow each other with no pause, there are fewer than
    the clause seems to say, and one that is slow leaves the next unproven."""
    contract = promises.contract
    context = Context(promises.folder, contract.terms)
    for promise in promises.of("soak"):
        method = promise.method(SoakMethod)
        repeated = [terms for each in promise.terms.measure.repeated(method) for terms in contract.terms(each)]
        # The footprint of a timed load includes its preparation, which only the first round needs.
        seconds = sum(
            each.method.duration
            if isinstance(each.method, TimedMethod)
            else terms.measure.footprint(each.method, context).seconds
            for terms in repeated
            for each in terms.rounds
        )
        if seconds > method.every:
            problem = f"a round takes about {_time(seconds)}, and one is due every {_time(method.every)}"
            yield Flaw(promise, problem, f"raise `every` to {_time(1.5 * seconds)} or more", promise.at("every"))


@rule("warning")
def too_few_samples(promises: Promises) -> Iterator[Flaw]:
    """There are too few requests, probes or rounds for the limit ever to pass. A p99 takes 368 samples, and "at most
    1%" takes 100."""
    for promise in promises.guaranteed:
        if not (samples := _samples(promise)) or not isinstance(promise.limit, Range):
            continue
        (count, noun, key), needed = samples, 0
        if rank := re.search(r"_p(\d\d(\.\d+)?)$", promise.name):
            needed = math.ceil(math.log(TAIL) / math.log(float(rank[1]) / 100))
        elif promise.name in ("error_rate", "loss", "rounds_passed") and promise.amount:
            spare = 1 - promise.floor if promise.floor else promise.ceiling
            needed = math.ceil(round(1 / spare, 6)) if spare > 0 else 0
        if count < needed:
            problem = f"{count:,} {noun} cannot show that {promise.name} is {promise.limit}, so it cannot pass"
            yield Flaw(promise, problem, f"change `{key}` so that there are {needed:,} or more", promise.at(key))


@rule("warning")
def misleading_trace(promises: Promises) -> Iterator[Flaw]:
    """The slice of a trace that is replayed is over three times quieter or busier than the rest, or the unit of its
    times is only assumed."""
    folder = Path(promises.contract.file.name).parent
    for promise, *_ in grouped(promises.all, lambda each: each.terms).values():
        for key, problem, fix in trace_flaws(promise.terms.method, folder):
            yield Flaw(promise, problem, fix, promise.at(key))


@rule("warning")
def egress_without_control(promises: Promises) -> Iterator[Flaw]:
    """Public bandwidth is measured against one server, which may itself be the limit. So the clause cannot fail."""
    for promise in promises.of(r"network\.egress", guaranteed=True):
        if not promise.method(EgressMethod).control_url:
            problem = "a miss may be the far server's, so it would prove nothing"
            fix = "name a second, independent server in `control_url`"
            yield Flaw(promise, problem, fix, (*promise.clause.where, "method"))


def _samples(promise: Promise) -> tuple[int, str, str] | None:
    """How many there are, what they are, and the key that sets their number."""
    repeats = promise.terms.method.repeats
    if promise.measure == "inference" and (requests := promise.method(InferenceMethod).requests):
        return requests * repeats, "requests", "requests"
    if promise.measure == "network.latency":
        return promise.method(LatencyMethod).probes * repeats, "probes", "probes"
    if promise.measure == "soak":
        return int(promise.method(SoakMethod).duration / promise.method(SoakMethod).every), "rounds", "every"
    return None


def _burst(promise: Promise) -> float:
    return promise.floor if promise.name == "burst_duration" else promise.timed.peak_window if promise.timed else 0
