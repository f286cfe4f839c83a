"""Each interval must hold the truth about 95% of the time."""

import math

import numpy as np
import pytest

from pytest_gpuaccept.measures.method import TimedMethod
from pytest_gpuaccept.reasons import Reason
from pytest_gpuaccept.verdict.intervals import mean_of, over_repeats, percentile_of, ratio_of, share_of
from pytest_gpuaccept.verdict.reading import Label, Reading, Unknown
from pytest_gpuaccept.verdict.series import Series, across_hosts, burst_duration, rate_readings

TRIALS = 600


def coverage(readings, truth):
    return np.mean([reading.low <= truth <= reading.high for reading in readings])


def series_of(rates, step=0.25):
    return Series.of(step * np.arange(1, len(rates) + 1), np.asarray(rates) * step)


def test_the_mean_of_three_repeats():
    dice = np.random.default_rng(1)
    assert 0.92 <= coverage([mean_of(dice.normal(100, 5, 3).tolist()) for _ in range(TRIALS)], 100) <= 0.98


@pytest.mark.parametrize("memory", [0, 0.5, 0.8])
def test_the_mean_of_an_autocorrelated_run(memory):
    dice, method = np.random.default_rng(2), TimedMethod(duration=60, warmup=0)
    noise = dice.normal(0, 10, (TRIALS, 240))
    for step in range(1, 240):
        noise[:, step] += memory * noise[:, step - 1]
    readings = [rate_readings(series_of(100 + row), method, "rate")["rate"] for row in noise]
    assert 0.92 <= coverage(readings, 100) <= 0.995


@pytest.mark.parametrize(("seconds", "jitter"), [(3, 0), (10, 0), (10, 10)])
def test_slow_noise_widens_the_intervals_so_that_a_short_volume_rarely_passes(seconds, jitter):
    dice, method, memory = np.random.default_rng(5), TimedMethod(duration=60), math.exp(-0.25 / seconds)
    noise = dice.normal(0, 10, (TRIALS, 240))
    for step in range(1, 240):
        noise[:, step] = memory * noise[:, step - 1] + math.sqrt(1 - memory**2) * noise[:, step]
    runs = [rate_readings(series_of(100 + row + dice.normal(0, jitter, 240)), method, "rate") for row in noise]
    assert coverage([run["rate"] for run in runs], 100) >= 0.92
    for name in ("rate", "sustained_rate"):
        truth = np.median([run[name].value for run in runs])
        assert np.mean([run[name].low >= truth / 0.97 for run in runs]) <= 0.055


def test_a_steady_volume_keeps_narrow_intervals_even_after_a_burst():
    dice, method = np.random.default_rng(6), TimedMethod(duration=60)
    steady = rate_readings(series_of(dice.normal(100, 1, 240)), method, "rate")
    burst = rate_readings(series_of(dice.normal([300] * 80 + [100] * 160, 1)), method, "rate")
    for reading in (steady["rate"], steady["sustained_rate"], burst["sustained_rate"]):
        assert 99 < reading.low < reading.high < 101


@pytest.mark.parametrize("seconds", [5, 10, 60])
def test_a_limiters_own_period_is_no_noise(seconds):
    slices = [120, 80] * (2 * seconds)  # 100 ms slices, logged every 250 ms
    rate = rate_readings(series_of(slices), TimedMethod(duration=seconds, warmup=0), "rate")["rate"]
    assert 99 < rate.low < rate.high < 101


def test_lumps_that_were_seen_are_no_noise_and_the_interval_still_holds_the_truth():
    dice, method, plain, told = np.random.default_rng(8), TimedMethod(duration=15, warmup=0), [], []
    for _ in range(200):
        times = np.arange(61) * 0.25
        totals = np.maximum.accumulate(times - np.append(0, dice.uniform(0, 0.7, 60)))
        plain.append(rate_readings(Series(times, totals, unplaced=0.7), method, "rate")["rate"])
        told.append(rate_readings(Series(times, totals, unplaced=0.7, lump=0.7), method, "rate")["rate"])
    assert coverage(told, 1) >= 0.95
    assert np.mean([each.low for each in told]) > np.mean([each.low for each in plain])


def test_a_wild_volume_far_above_its_floor_still_passes():
    readings = rate_readings(series_of([900] * 100 + [0] * 20 + [100] * 120), TimedMethod(duration=60), "rate")
    assert min(readings["rate"].low, readings["sustained_rate"].low) > 0


def test_a_stretch_that_was_seen_below_the_floor_is_a_breach_however_noisy_the_rest():
    rates = np.random.default_rng(7).normal(100, 30, 240)
    rates[100:170] = 60
    sustained = rate_readings(series_of(rates), TimedMethod(duration=60), "rate")["sustained_rate"]
    assert sustained.low < 50 < 60 <= sustained.high < 61


@pytest.mark.parametrize("share", [0.5, 0.99])
def test_a_percentile(share):
    dice = np.random.default_rng(3)
    readings = [percentile_of(np.sort(dice.exponential(1, 600)), share) for _ in range(TRIALS // 2)]
    assert coverage(readings, -math.log(1 - share)) >= 0.93


def test_a_ratio():
    dice = np.random.default_rng(4)
    arms = [[mean_of(dice.normal(mean, 2, 5).tolist()) for mean in (74, 100)] for _ in range(TRIALS)]
    assert 0.93 <= coverage([ratio_of(*pair) for pair in arms], 0.74) <= 0.99


def test_too_few_samples_leave_the_far_end_open():
    assert percentile_of(range(367), 0.99).high == math.inf
    assert percentile_of(range(368), 0.99).high == 367
    assert percentile_of([1.0, 2.0], 0.5, counts=[600, 400]).value == 1


def test_none_of_fifty_does_not_prove_one_in_a_hundred():
    assert [share_of(0, total, Reason("noun", t"requests")).high for total in (50, 100)] == [0.02, 0.01]


def test_bias_carries_through_a_ratio_and_through_repeats():
    biased, clean = Reading.exact(10).may_be_higher(Reason("why", t"saturated")), Reading.exact(5)
    assert (ratio_of(biased, clean).low, ratio_of(biased, clean).high) == (2, math.inf)
    assert (ratio_of(clean, biased).low, ratio_of(clean, biased).high) == (0, 0.5)
    assert isinstance(ratio_of(clean, Reading.exact(math.inf)), Unknown)
    assert over_repeats([{"rate": clean}, {"rate": biased}])["rate"].high == math.inf


def test_every_repeat_counts():
    assert over_repeats([{"data": Label("kept")}, {"data": Label("corrupted")}])["data"] == [
        Label("kept"),
        Label("corrupted"),
    ]
    assert over_repeats([{"rate": Reading.exact(1)}, {"rate": Unknown(Reason("why", t"broken"))}])["rate"] == Unknown(
        Reason("why", t"broken")
    )


def test_a_burst_has_a_peak_a_floor_and_a_length():
    series, method = series_of([300] * 20 + [100] * 60), TimedMethod(duration=20)
    found = {name: reading.value for name, reading in rate_readings(series, method, "rate").items()}
    assert found == pytest.approx({"rate": (3 * 300 + 15 * 100) / 18, "peak_rate": 300, "sustained_rate": 100})
    assert burst_duration(series, method).value == 5


def test_noise_is_not_the_end_of_a_burst():
    dice, method = np.random.default_rng(5), TimedMethod(duration=20)
    readings = [burst_duration(series_of(dice.normal(100, 25, 80)), method) for _ in range(100)]
    assert sum(reading.high == math.inf for reading in readings) >= 99


def test_a_total_counts_only_the_time_that_hosts_overlap():
    # One array of 100: each host has all of it while it runs alone.
    early, late = series_of([100] * 4 + [50] * 36), series_of([50] * 36 + [100] * 4)
    method = TimedMethod(duration=10, warmup=0)
    readings = rate_readings(across_hosts([early, late], [0, 1], method), method, "rate")
    assert readings["peak_rate"].value == pytest.approx(100)


def test_repeats_average_out_scatter_but_not_a_one_sided_allowance():
    def thrice(reading):
        return over_repeats([{"x": reading}] * 3)["x"]

    assert (thrice(Reading(8, 1, 8)).low, thrice(Reading(8, 7, 9)).low) == (1, 8)
    assert thrice(Reading(8, 7, 9).may_be_higher(Reason("why", t"x"))).low == 8
    assert thrice(Reading(8, 1, 8, one_sided=True).may_be_higher(Reason("why", t"x"))).low == 1
    assert thrice(share_of(0, 100, Reason("noun", t"probes"))).high == pytest.approx(0.01)
