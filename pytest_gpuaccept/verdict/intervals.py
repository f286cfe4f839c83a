"""95% intervals for means, percentiles, shares and ratios."""

import bisect
import itertools
import math
import statistics
from collections.abc import Sequence
from dataclasses import replace

lazy from scipy.special import bdtr, stdtrit

from ..reasons import Reason, joined
from .reading import Curve, Finding, Findings, Label, Part, Reading, Unknown

TAIL = 0.025
CURVE_POINTS = 200
CLEAR_MEMORY = 0.35  # a correlation that chance rarely gives among so few pieces
PIECES, FEWEST_PIECES = 24, 6


def mean_of(samples: Sequence[float]) -> Reading:
    """Student's t over independent samples, such as repeats."""
    if not all(map(math.isfinite, samples)):
        return Reading(math.inf, min(samples), math.inf, Reason("unfinished_repeats", t"some repeats never finished"))
    mean = statistics.fmean(samples)
    if len(samples) == 1:
        why = Reason("one_repeat", t"one repeat gives no interval; set `repeats` to 3 or more")
        return Reading(mean, -math.inf, math.inf, why)
    if min(samples) == max(samples):
        return Reading.exact(samples[0])
    spread = statistics.stdev(samples) / math.sqrt(len(samples))
    return Reading.around(mean, float(stdtrit(len(samples) - 1, 1 - TAIL)) * spread)


def mean_over_time(pieces: Sequence[float], lump: float = 0.0) -> Reading:
    """The mean of equal stretches of one run, in their order; best with PIECES of them.

    Under slow noise neighbours are alike, and count as fewer independent samples. Quick jitter can hide that, so the
    pieces are also merged into 6 and into 12, and the widest interval is kept. A finer cut whose neighbours are not
    clearly alike is left out: it shows only that work completes in lumps, which even out. Where such lumps were seen,
    `lump` is their size as a rate over one piece.
    """
    reading = mean_of(pieces)
    if len(pieces) < 4 or reading.low == reading.high or reading.high == math.inf:
        return reading
    counts = sorted({min(count, len(pieces)) for count in (FEWEST_PIECES, 2 * FEWEST_PIECES, len(pieces))})
    coarsest, *finer = (_merged(pieces, count) for count in counts)
    cuts = (coarsest, *(each for each in finer if _memory(each) > CLEAR_MEMORY))
    error = max(_error_with_memory(each, lump * len(each) / len(pieces)) for each in cuts)
    # Noise that passes within the run crosses its own mean, so that lies between the lowest and the highest piece.
    low = max(reading.value - error, min(pieces), TAIL * reading.value)  # the last is Markov's inequality
    return Reading(reading.value, min(low, reading.value), max(min(reading.value + error, max(pieces)), reading.value))


def _merged(pieces: Sequence[float], count: int) -> list[float]:
    cuts = (round(place * len(pieces) / count) for place in range(count + 1))
    return [statistics.fmean(pieces[start:end]) for start, end in itertools.pairwise(cuts)]


def _memory(pieces: Sequence[float]) -> float:
    """The correlation between neighbours."""
    mean = statistics.fmean(pieces)
    gaps = [piece - mean for piece in pieces]
    seen = math.sumprod(gaps[1:], gaps[:-1]) / (math.sumprod(gaps, gaps) or 1)
    return seen + (1 + 3 * seen) / len(pieces)  # a short series understates it by about this


def _error_with_memory(pieces: Sequence[float], lump: float) -> float:
    # Up to a lump is counted late at each end of a piece. That moves work between pieces, and leaves the mean alone.
    variance = max(statistics.pvariance(pieces) - lump**2 / 6, 0.0)
    count, memory = len(pieces), _memory(pieces)
    # Noise that lasts a sixth of the run leaves three independent samples. Nothing slower can be told from one run.
    independent = max(count * (1 - memory) / (1 + memory), 3) if memory > 0 else count
    return float(stdtrit(independent - 1, 1 - TAIL)) * math.sqrt(variance / (independent - 1))


def percentile_of(values: Sequence[float], share: float, counts: Sequence[int] | None = None) -> Reading:
    """Order statistics over sorted `values`, or over a histogram with `counts`. Too few leave an end open."""
    ranks: Sequence[int] = list(itertools.accumulate(counts)) if counts is not None else range(1, len(values) + 1)
    total = ranks[-1]

    def at(rank: int) -> float:
        return -math.inf if rank < 1 else math.inf if rank > total else float(values[bisect.bisect_left(ranks, rank)])

    def rank_reaching(probability: float) -> int:
        return bisect.bisect_left(range(total + 1), probability, key=lambda below: float(bdtr(below, total, share)))

    low, high = rank_reaching(TAIL), rank_reaching(1 - TAIL) + 1
    doubt = None
    if low < 1 or high > total:
        needed = math.ceil(math.log(TAIL) / math.log(max(share, 1 - share)))
        doubt = Reason("few_samples", t"{total:,} samples cannot bound this percentile; it takes at least {needed:,}")
    shares = [(point + 0.5) / CURVE_POINTS for point in range(CURVE_POINTS)]
    curve = Curve(tuple(at(math.ceil(each * total)) for each in shares), tuple(shares))
    return Reading(at(math.ceil(round(share * total, 9))), at(low), at(high), doubt, distribution=curve)


def share_of(hits: int, total: int, noun: Reason) -> Reading:
    """Exact, except that none of n proves no finer than 1 in n: "at most 1%" takes 100 to pass."""
    share, finest = hits / total, 1 / total
    doubt = Reason("coarse_share", t"{total:,} {noun} cannot show a share finer than 1 in {total:,}; use more")
    low, high = (1 - finest if hits == total else share), (finest if hits == 0 else share)
    note = Reason("counted", t"{hits:,} of {total:,} {noun}")
    return Reading(share, low, high, doubt if low != high else None, note=note, counted=True)


def ratio_of(main: Reading, baseline: Reading) -> Reading | Unknown:
    """Measured / baseline, its interval recovered from those of the two arms on a log scale (MOVER)."""
    if not 0 < baseline.value < math.inf:
        return Unknown(Reason("baseline_unusable", t"the baseline arm gave no positive, finite figure to compare with"))
    ratio = main.value / baseline.value
    if 0 < ratio < math.inf:
        low = ratio / math.exp(math.hypot(_log_gap(main.value, main.low), _log_gap(baseline.high, baseline.value)))
        high = ratio * math.exp(math.hypot(_log_gap(main.high, main.value), _log_gap(baseline.value, baseline.low)))
    else:
        low = max(main.low, 0) / baseline.high if math.isfinite(baseline.high) else 0.0
        high = main.high / baseline.low if baseline.low > 0 else math.inf
    doubt = main.doubt
    if baseline.doubt and baseline.doubt != doubt:
        doubt = joined(doubt, Reason("baseline_doubt", t"in the baseline arm, {baseline.doubt}"))
    return Reading(ratio, low, high, doubt, main.subject, main.note, over_time=main.over_time)


def _log_gap(larger: float, smaller: float) -> float:
    return math.log(larger / smaller) if smaller > 0 and math.isfinite(larger) else math.inf


def over_repeats(repeats: Sequence[Findings]) -> Findings:
    """One repeat keeps its own intervals; several get Student's t, with any bias carried through."""
    if len(repeats) == 1:
        return repeats[0]
    absent = Unknown(Reason("missing_repeat", t"it was not measured in every repeat"))
    return {metric: _combine([repeat.get(metric, absent) for repeat in repeats]) for metric in repeats[0]}


def _combine(findings: Sequence[Finding]) -> Finding:
    groups = [finding if isinstance(finding, list) else [finding] for finding in findings]
    if len(set(map(len, groups))) > 1:
        return Unknown(Reason("other_devices", t"the repeats did not see the same devices"))
    parts = [part for same in zip(*groups, strict=True) for part in _combine_parts(same)]
    return parts[0] if len(parts) == 1 else parts


def _combine_parts(parts: Sequence[Part]) -> list[Part]:
    if any(isinstance(part, Label) for part in parts):
        return list(dict.fromkeys(parts))  # each answer must hold
    readings = [part for part in parts if isinstance(part, Reading)]
    if len(readings) < len(parts):
        return [next(part for part in parts if isinstance(part, Unknown))]
    mean = mean_of([reading.value for reading in readings])
    lean = statistics.fmean(map(_lean, readings))
    combined = replace(
        readings[0],
        value=mean.value,
        low=max(mean.low + min(lean, 0), min(mean.low, 0)) if mean.value >= 0 else mean.low + min(lean, 0),
        high=mean.high + max(lean, 0),
        doubt=mean.doubt or (readings[0].doubt if lean else None),
        windows=tuple(window for reading in readings for window in reading.windows),
    )
    for reading in readings:
        if reading.high == math.inf:
            combined = combined.may_be_higher(reading.doubt)
        if reading.low == -math.inf:
            combined = combined.may_be_lower(reading.doubt)
    return [combined]


def _lean(reading: Reading) -> float:
    """How much further its interval reaches up than down. Repeats average scatter out, but not such an allowance."""
    gaps = (reading.high - reading.value, reading.value - reading.low)
    if not (reading.one_sided or all(map(math.isfinite, gaps))):
        return 0.0
    up, down = (gap if math.isfinite(gap) else 0.0 for gap in gaps)
    return 0.0 if math.isclose(up, down) else up - down
