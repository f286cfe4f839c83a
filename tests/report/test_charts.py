import math
import random
import re

import pytest

from pytest_gpuaccept.language.units import BANDWIDTH, COUNT, SHARE, TIME
from pytest_gpuaccept.report.charts import MOST_POINTS, Axis, Band, Line, Rule, chart
from pytest_gpuaccept.report.pages import render
from pytest_gpuaccept.report.scales import scale_of


def path(figure, kind):
    return re.search(rf'class="{kind}" d="([^"]*)"', figure)[1]


def heights(figure):
    return [float(y) for y in re.findall(r"[\d.]+", path(figure, "line"))[1::2]]


def test_ticks_are_round_in_the_limits_own_unit():
    scale = scale_of(Axis("Rate", BANDWIDTH, "Gbit/s"), [11.7e9], 5)
    assert scale.title == "Rate (Gbit/s)"
    assert [label for _, label in scale.ticks] == ["0", "20", "40", "60", "80", "100"]


def test_dates_are_in_utc():
    scale = scale_of(Axis(dates=True), [1798761600, 1798761600 + 3 * 86400], 4)
    assert [label for _, label in scale.ticks] == ["2027-01-01", "2027-01-02", "2027-01-03", "2027-01-04"]


@pytest.mark.parametrize("log", [False, True])
def test_any_values_fall_in_order_within_the_scale(log):
    chance = random.Random(1)
    for _ in range(500):
        size = 10 ** chance.uniform(-9, 15)
        values = sorted(size * chance.choice([0, 1, chance.uniform(-1, 3)]) for _ in range(chance.randint(1, 4)))
        axis = Axis("", chance.choice([BANDWIDTH, TIME, SHARE, COUNT]), log=log)
        scale = scale_of(axis, [*values, math.inf], 5, tight=chance.random() < 0.5)
        drawn = [value for value in values if value > 0 or not log]
        assert all(scale.low - size * 1e-6 <= value <= scale.high + size * 1e-6 for value in drawn)
        assert [scale.share(value) for value in values] == sorted(map(scale.share, values))
        assert 1 <= len(scale.ticks) <= 10


def test_the_limit_is_drawn_at_its_height():
    figure = chart("", Axis(), Axis(), [Line("", [0, 1, 2], [8, 5, 4])], [Rule("limit", 5)])
    burst, at_limit, fallen = heights(figure)
    assert burst < at_limit == float(re.search(r" ([\d.]+)H", path(figure, "limit"))[1]) < fallen


def test_a_missing_value_is_a_gap_and_not_a_zero():
    figure = chart("", Axis(), Axis(), [Line("", range(6), [3, 3, None, 3, math.inf, 3])])
    assert path(figure, "line").count("M") == 3
    assert len(set(heights(figure))) == 1


def test_a_long_series_keeps_its_one_dip():
    values = [9.0] * 100_000
    values[54_321] = 1.0
    drawn = heights(chart("", Axis(), Axis(), [Line("", range(len(values)), values)]))
    assert len(drawn) <= MOST_POINTS
    assert len(set(drawn)) == 2


def test_text_stays_text():
    markup = '"></style><img src=x>'
    figure = chart(
        markup,
        Axis(markup, names=[markup]),
        Axis(markup),
        [Line(markup, [0], [1])],
        [Rule(markup, 1)],
        [Band(markup, 0, 0)],
    )
    assert "<img" not in figure + render("page.html", kind="Test", title=markup)
