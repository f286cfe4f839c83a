"""How sure the intervals are under noise, on generated series whose truth is known. It needs no host.

python benchmarks/noise.py [TRIALS [SEED]]
"""

import sys

import numpy as np
from common import print_table
from scipy.signal import lfilter

from pytest_gpuaccept.measures.method import TimedMethod
from pytest_gpuaccept.verdict.series import Series, rate_readings

METHOD, STEP = TimedMethod(duration=60), 0.25
STEPS = round(METHOD.duration / STEP)


def swings(dice, trials, seconds, deviation):
    """Noise that forgets its past in `seconds`; with 0 it has none, and `deviation` is that of a one-second window."""
    if not seconds:
        return dice.normal(0, deviation / STEP**0.5, (trials, STEPS))
    memory = np.exp(-STEP / seconds)
    shocks = dice.normal(0, deviation * (1 - memory**2) ** 0.5, (trials, STEPS))
    shocks[:, 0] = dice.normal(0, deviation, trials)
    return lfilter([1], [1, -memory], shocks)


def stalls(dice, trials, regular):
    """Five seconds in each minute, on average, with no progress."""
    times, rates = np.arange(STEPS) * STEP, np.ones((trials, STEPS))
    for row in rates:
        starts = dice.uniform(-60, 0) + np.array([0, 60]) if regular else dice.uniform(-5, 60, dice.poisson(65 / 60))
        for start in starts:
            row[(times >= start) & (times < start + 5)] = 0
    return rates / rates.mean() - 1


def readings_of(noise):
    times = STEP * np.arange(1, STEPS + 1)
    return [rate_readings(Series.of(times, np.maximum(1 + row, 0) * STEP), METHOD, "rate") for row in noise]


def figures(noise):
    """The true mean is 1. The true sustained rate is the median of all runs' lowest stretches."""
    readings = readings_of(noise)
    means, lowest = ([each[name] for each in readings] for name in ("rate", "sustained_rate"))
    sustained = np.median([each.value for each in lowest])
    return (
        np.mean([each.low <= 1 <= each.high for each in means]),
        np.mean([each.low >= 1 / 0.97 for each in means]),
        np.mean([each.low >= sustained / 0.97 for each in lowest]),
        np.mean([each.low >= 1 / 1.05 for each in means]),
    )


def main(trials=2000, seed=1):
    dice = np.random.default_rng(seed)
    kinds = {
        "steady: 1% jitter": swings(dice, trials, 0, 0.01),
        "10% jitter": swings(dice, trials, 0, 0.1),
        **{f"10%, correlated over {each} s": swings(dice, trials, each, 0.1) for each in (1, 3, 10)},
        "3%, correlated over 10 s": swings(dice, trials, 10, 0.03),
        "10% over 10 s, and 10% jitter": swings(dice, trials, 10, 0.1) + swings(dice, trials, 0, 0.1),
        "10%, correlated over 30 s": swings(dice, trials, 30, 0.1),
        "a 5 s stall every minute": stalls(dice, trials, regular=True),
        "5 s stalls at random, one a minute": stalls(dice, trials, regular=False),
    }
    headings = ("noise", "mean covered", "mean 3% short passes", "sustained 3% short passes", "mean 5% above passes")
    print_table(headings, [(name, *(f"{share:.1%}" for share in figures(noise))) for name, noise in kinds.items()])


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
