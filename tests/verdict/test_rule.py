import math
import random

import pytest

from pytest_gpuaccept.language.limits import parse_limit
from pytest_gpuaccept.language.metrics import Metric
from pytest_gpuaccept.language.units import BANDWIDTH, SHARE, TIME
from pytest_gpuaccept.reasons import Reason
from pytest_gpuaccept.verdict.intervals import share_of
from pytest_gpuaccept.verdict.reading import Reading, Unknown
from pytest_gpuaccept.verdict.rule import judge

RATE = Metric("bandwidth", BANDWIDTH, "", "higher", over_time=True)
DELAY = Metric("ttft", TIME, "", "lower")


def judged(finding, limit, metric=RATE, baseline=None):
    return judge(finding, parse_limit(limit, metric), metric, baseline=baseline)


def test_a_failure_is_one_sentence():
    judgement = judged(Reading.around(4.1e9, 1e8), "at least 5.23 GB/s")
    assert (judgement.verdict, judgement.reason) == ("fail", "4.10 GB/s is 21.6% below the guaranteed 5.23 GB/s")


def test_a_narrow_miss_never_looks_equal_to_its_limit():
    assert judged(Reading.exact(4.9999e9), "5 GB/s").shown == "4.9999 GB/s"


def test_the_whole_interval_decides():
    dice = random.Random(1)
    for _ in range(2000):
        low, value, high = sorted(dice.uniform(0, 10) for _ in range(3))
        verdict = judged(Reading(value, low, high), "between 3 and 6 B/s").verdict
        assert verdict == ("pass" if low >= 3 and high <= 6 else "fail" if high < 3 or low > 6 else "inconclusive")


def test_a_reading_that_can_only_be_too_low_may_pass_but_not_fail():
    reading = Reading.exact(5).may_be_higher(Reason("why", t"the client was saturated"))
    assert judged(reading, "4 B/s").verdict == "pass"
    assert judged(reading, "6 B/s").verdict == "inconclusive"
    assert "saturated" in judged(reading, "6 B/s").reason


def test_the_worst_part_is_the_verdict():
    parts = [Reading.exact(9, "GPU 0"), Reading.exact(3, "GPU 1"), Reading.exact(4, "GPU 2")]
    assert judged(parts, "5 B/s").reason.startswith("GPU 1: ")
    assert judged([parts[0], Unknown(Reason("why", t"N/A"), "GPU 1")], "5 B/s").verdict == "error"
    assert judged([], "5 B/s").verdict == "error"


def test_not_a_number_and_never_do_not_pass():
    assert judged(Reading.exact(math.nan), "1 s", DELAY).verdict == "error"
    assert judged(Reading.exact(math.inf), "1 s", DELAY).verdict == "fail"


@pytest.mark.parametrize(
    ("stalls", "windows", "verdict"), [(1, 100, "pass"), (2, 100, "fail"), (0, 50, "inconclusive")]
)
def test_a_share_of_the_time(stalls, windows, verdict):
    reading = Reading(10, 9, 11, windows=(0,) * stalls + (10,) * (windows - stalls))
    assert judged(reading, "at least 5 B/s, 99% of the time").verdict == verdict


@pytest.mark.parametrize(
    ("failed", "total", "limit", "verdict"),
    [(0, 99, "1%", "inconclusive"), (0, 100, "1%", "pass"), (1, 100, "1%", "pass"), (1, 50, "1%", "fail")],
)
def test_a_share_of_requests(failed, total, limit, verdict):
    assert (
        judged(
            share_of(failed, total, Reason("noun", t"requests")), limit, Metric("errors", SHARE, "", "lower")
        ).verdict
        == verdict
    )


def test_a_baseline_shows_both_arms_and_never_passes_when_broken():
    limit = "at least 25% below baseline"
    judgement = judged(Reading.exact(7.53), limit, DELAY, Reading.exact(10.17))
    assert (judgement.verdict, judgement.arms) == ("pass", (7.53, 10.17))
    assert "26.0%, or 2.64 s, lower" in judgement.reason
    for broken in (None, Unknown(Reason("why", t"down")), Reading.exact(math.inf), Reading.exact(0)):
        assert judged(Reading.exact(1), limit, DELAY, broken).verdict == "error"
