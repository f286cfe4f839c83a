"""The report of an iperf3 client (`--json`), for one TCP test in one direction."""

import json
import math
import re
import statistics
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

from ..errors import Unmeasurable
from ..language.text import one_line
from ..reasons import Reason, joined

FIRST_WITH_THREADS = (3, 16)
_PREFIXES = {"": 1, "K": 1e3, "M": 1e6, "G": 1e9, "T": 1e12}
_SERVER_ROW = re.compile(
    r"\[ *\d+\] +([\d.]{1,12})-([\d.]{1,12}) +sec +[\d.]+ \w?Bytes +([\d.]{1,16}) ([KMGT]?)(bits|Bytes)/sec *$", re.M
)
_REMEDIES = {
    "unable to connect": Reason(
        "iperf3_firewall", t"is a firewall in the way? `port` chooses the ports, and the hosts file the `address`"
    ),
    "busy": Reason("iperf3_busy", t"an iperf3 server takes one test at a time"),
}


@dataclass(frozen=True)
class Transfer:
    version: str
    streams: int
    block: int
    reverse: bool
    seconds: float
    received: int
    log: list[tuple[float, float]]  # the end of each stretch, and the bytes received in it; empty if not reported
    retransmits: int | None
    cpu: float  # as a share of one core
    peer_cpu: float
    peer_version: str

    @property
    def step(self) -> float:
        ends = [0.0, *(end for end, _ in self.log)]
        return statistics.median_high(later - earlier for earlier, later in pairwise(ends))


def has_threads(version: str) -> bool:
    return tuple(map(int, re.findall(r"\d{1,4}", version)[:2])) >= FIRST_WITH_THREADS


def parse_report(text: str) -> Transfer:
    try:
        report = json.JSONDecoder().raw_decode(text, text.index("{"))[0]
        # Many versions end with status 0 after an error, and some with believable figures.
        if "error" in report:
            error = one_line(str(report["error"]))
            said = Reason("iperf3_error", t"iperf3: {error}")
            remedy = next((remedy for sign, remedy in _REMEDIES.items() if sign in error), None)
            raise Unmeasurable.because(joined(said, remedy) or said)
        return _transfer(report)
    except ValueError, LookupError, TypeError, AttributeError, ArithmeticError, RecursionError:
        printed = repr(one_line(text, 80))
        raise Unmeasurable("iperf3_damaged", t"iperf3's report is missing or damaged: {printed}") from None


def _transfer(report: dict[str, Any]) -> Transfer:
    test, end = report["start"]["test_start"], report["end"]
    if test["protocol"] != "TCP":
        raise Unmeasurable("iperf3_udp", t"iperf3's report is of a UDP test, whose rate is the one that was asked for")
    if "sum_received_bidir_reverse" in end or test.get("bidir"):
        raise Unmeasurable("iperf3_both_ways", t"iperf3's report is of both directions at once")
    received, seconds = _amount(end["sum_received"]["bytes"]), _amount(end["sum_received"]["end"])
    if seconds < _amount(test["duration"]) - 0.25 or not seconds:
        raise Unmeasurable("iperf3_cut_short", t"iperf3 was cut short after {seconds:.1f} s of {test['duration']} s")
    server = report.get("server_output_json", {})
    if test["reverse"] or server:
        sums = [interval["sum"] for interval in (report if test["reverse"] else server)["intervals"]]
        log = [(_amount(each["end"]), _amount(each["bytes"])) for each in sums]
    else:
        log = _server_log(report.get("server_output_text", ""), received)
    retransmits, cpu = end["sum_sent"].get("retransmits", -1), end["cpu_utilization_percent"]
    return Transfer(
        str(report["start"]["version"]),
        int(_amount(test["num_streams"])),
        int(_amount(test["blksize"])),
        bool(test["reverse"]),
        seconds,
        int(received),
        _checked(log, received, seconds),
        int(retransmits) if retransmits >= 0 else None,
        _amount(cpu["host_total"]) / 100,
        _amount(cpu["remote_total"]) / 100,
        str(server.get("start", {}).get("version", "")),
    )


def _amount(value: Any) -> float:
    if isinstance(value, (str, bool)) or not 0 <= value < math.inf:
        raise ValueError(value)
    return float(value)


def _server_log(text: str, received: float) -> list[tuple[float, float]]:
    """A server without `--json` prints three figures, so its rows are scaled to its exact total."""
    amounts: dict[float, float] = {}
    for start, end, rate, prefix, unit in _SERVER_ROW.findall(text):
        factor = _PREFIXES[prefix] / 8 if unit == "bits" else 1024 ** list(_PREFIXES).index(prefix)
        amounts[float(end)] = amounts.get(float(end), 0) + float(rate) * factor * (float(end) - float(start))
    total = sum(amounts.values())
    scale = received / total if total and abs(total - received) < 0.02 * received else 1
    return [(end, amount * scale) for end, amount in amounts.items()]


def _checked(log: list[tuple[float, float]], received: float, seconds: float) -> list[tuple[float, float]]:
    ends = [0.0, *(end for end, _ in log)]
    ordered = all(earlier <= later for earlier, later in pairwise(ends))
    whole = abs(sum(amount for _, amount in log) - received) <= 0.02 * received and abs(ends[-1] - seconds) < 1.1
    if log and not (ordered and whole):
        raise Unmeasurable("iperf3_bad_log", t"iperf3's log does not add up to its total")
    return log
