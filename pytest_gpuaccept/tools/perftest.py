"""The tables of perftest's `ib_write_bw` and `ib_write_lat`."""

import re
from collections.abc import Iterator

from ..errors import Unmeasurable

# What older versions call MB/sec always was MiB/sec.
_UNITS = {"Gb/sec": 1e9 / 8, "MB/sec": 2**20, "MiB/sec": 2**20}
_HEADING = re.compile(r"(?:BW |[\d.]{1,5}% )?\S+")
_NUMBER = re.compile(r"\d{1,15}(\.\d{1,15})?", re.ASCII)


def parse_bandwidths(text: str) -> list[tuple[int, float]]:
    """Each row's message size and mean bytes a second. The peak is 0 in a timed run."""
    if "Bidirectional" in text:
        raise Unmeasurable("perftest_both_ways", t"perftest's figure is the sum of both directions")
    rates = [
        (int(row["#bytes"]), row[f"BW average[{unit}]"] * factor)
        for row in _rows(text)
        for unit, factor in _UNITS.items()
        if f"BW average[{unit}]" in row
    ]
    if not rates:
        raise Unmeasurable("perftest_no_bandwidth", t"perftest printed no bandwidth")
    return rates


def parse_latencies(text: str) -> list[tuple[int, float]]:
    """Each row's message size and median seconds, which for a write is half a round trip."""
    column = "t_typical[usec]"
    times = [(int(row["#bytes"]), row[column] / 1e6) for row in _rows(text) if column in row]
    if not times:
        raise Unmeasurable("perftest_no_latency", t"perftest printed no latency")
    return times


def _rows(text: str) -> Iterator[dict[str, float]]:
    headings: list[str] = []
    for line in text.splitlines():
        cells = line.split()
        if cells[:1] == ["#bytes"]:
            headings = _HEADING.findall(line)
        elif cells and len(cells) == len(headings) and all(map(_NUMBER.fullmatch, cells)):
            yield dict(zip(headings, map(float, cells), strict=True))
