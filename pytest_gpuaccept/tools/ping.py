"""The output of iputils' and BusyBox's `ping`."""

import re

from ..agent.basics import PROBE_PATIENCE
from ..errors import Unmeasurable

_REPLY = re.compile(r"^\d+ bytes from \S+ (?:icmp_)?seq=\d+ ttl=\d+ time=(\d{1,6}(?:\.\d{1,6})?) ms$", re.M | re.ASCII)
_SUMMARY = re.compile(r"^(\d{1,6}) packets transmitted, (\d{1,6}) (?:packets )?received", re.M | re.ASCII)


def parse_times(text: str) -> list[float | None]:
    """Seconds for each probe, and None for each that was lost. A duplicate reply is left out."""
    answered = (float(milliseconds) / 1000 for milliseconds in _REPLY.findall(text))
    # ping's own time limit applies only until the first reply.
    times = [seconds if seconds <= PROBE_PATIENCE else None for seconds in answered]
    summary = _SUMMARY.search(text)
    if not summary or not len(times) == int(summary[2]) <= int(summary[1]):
        raise Unmeasurable("ping_cut_short", t"ping's output is cut short, or of an unknown kind")
    return times + [None] * (int(summary[1]) - len(times))
