import random

import pytest

from pytest_gpuaccept.language import units
from pytest_gpuaccept.language.units import BANDWIDTH, COUNT, IOPS, PORT_RATE, SHARE, SIZE, TIME, parse_quantity, show


@pytest.mark.parametrize(
    ("text", "dimension", "amount"),
    [
        ("5.23 GB/s", BANDWIDTH, 5.23e9),
        ("5GBps", BANDWIDTH, 5e9),
        ("40 Gbps", BANDWIDTH, 5e9),
        ("40 Gb/s", BANDWIDTH, 5e9),
        ("40 GBIT/S", BANDWIDTH, 5e9),
        ("1 GiB/s", BANDWIDTH, 2**30),
        ("５　ＧＢ／ｓ", BANDWIDTH, 5e9),
        ("5\u00a0GB per second", BANDWIDTH, 5e9),
        ("100GbE", PORT_RATE, 12.5e9),
        ("200 gib", SIZE, 200 * 2**30),
        ("4 kB", SIZE, 4000),
        ("1,024 KiB", SIZE, 2**20),
        ("16K IOPS", IOPS, 16e3),
        ("16M iops", IOPS, 16e6),
        ("16,000", IOPS, 16e3),
        ("16\u202f000 IOPS", IOPS, 16e3),
        ("250 µs", TIME, 250e-6),
        ("250 μs", TIME, 250e-6),
        ("0.250 ms", TIME, 250e-6),
        ("1.205 s", TIME, 1.205),
        ("72 Hours", TIME, 259200),
        ("99.9％", SHARE, 0.999),
        ("1e6", COUNT, 1e6),
        ("0", TIME, 0),
    ],
)
def test_reads(text, dimension, amount):
    assert float(parse_quantity(text, dimension).amount) == amount


@pytest.mark.parametrize(
    ("text", "dimension", "offers"),
    [
        ("100M", BANDWIDTH, ["100 MB/s", "100 Mbit/s"]),
        ("5 gbps", BANDWIDTH, ["5 GB/s", "5 Gbit/s"]),
        ("5 GBPS", BANDWIDTH, ["5 GB/s", "5 Gbit/s"]),
        ("4k", SIZE, ["4 KB", "4 KiB"]),
        ("1,5 GB/s", BANDWIDTH, ["1.5", "15"]),
        ("16.000 IOPS", IOPS, ["16000", "16"]),
        ("1.200 s", TIME, ["1200", "1.2"]),
        ("10 m", TIME, ["10 min", "10 ms"]),
        ("5 ms", BANDWIDTH, ["a time", "GB/s"]),
        ("100GbE", BANDWIDTH, ["port rate"]),
        ("5", BANDWIDTH, ["no unit"]),
        ("1", SHARE, ["99%"]),
        ("-5 s", TIME, ["negative"]),
        ("10³ IOPS", IOPS, ["unknown unit"]),
        ("1e99 B", SIZE, ["too large"]),
        (".inf", TIME, ["30 s"]),
    ],
)
def test_refuses_what_has_no_single_reading(text, dimension, offers):
    with pytest.raises(ValueError, match="'") as error:
        parse_quantity(text, dimension)
    assert [offer for offer in offers if offer not in str(error.value)] == []


def test_what_is_shown_reads_back():
    dice = random.Random(1)
    for _ in range(2000):
        dimension = dice.choice([SIZE, BANDWIDTH, TIME, IOPS, units.POWER, units.FLOPS, SHARE])
        value = 10 ** dice.uniform(-3 if dimension in (TIME, SHARE) else 0, 12)
        assert float(parse_quantity(show(value, dimension), dimension).amount) == pytest.approx(value, rel=0.006)


def test_a_method_is_shown_exactly():
    shown = [units.show_exactly(*each) for each in ((2**20, SIZE), (3e8, SIZE), (600, TIME), (90, TIME), (0, TIME))]
    assert shown == ["1 MiB", "300 MB", "10 min", "90 s", "0 s"]
