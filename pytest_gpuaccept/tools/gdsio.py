"""The one line that gdsio prints for a run, and what `gdscheck -p` says of cuFile's fallback."""

import re
from dataclasses import dataclass

from ..errors import Unmeasurable
from ..language.text import one_line
from ..reasons import Reason

_NUMBER = r"\d{1,15}(?:\.\d{1,15})?"
_LINE = re.compile(
    rf"IoType: (?P<kind>\w+) XferType: (?P<path>\w+) Threads: \d+ DataSetSize: (?P<done>{_NUMBER})(?:/\d+)? ?\(KiB\) "
    rf"IOSize: \S+ Throughput: (?P<rate>{_NUMBER}) GiB/sec, Avg_Latency: \S+ usecs ops: \d+ "
    rf"total_time (?P<seconds>{_NUMBER}) secs",
    re.ASCII,
)


@dataclass(frozen=True)
class Transfer:
    moved: float
    seconds: float
    rate: float  # bytes a second


def parse_read(text: str) -> Transfer:
    """The figures of a read into the GPU. `GPUD` only echoes the request, so it does not prove the direct path."""
    if fault := re.search(r"^.*\b(error|failed)\b.*", text, re.IGNORECASE | re.MULTILINE):
        said: str | Reason = one_line(fault[0], 200)
        raise Unmeasurable("gdsio_failed", t"gdsio says: {said}")
    lines = list(_LINE.finditer(" ".join(text.split())))
    if len(lines) != 1 or (lines[0]["kind"], lines[0]["path"]) != ("READ", "GPUD"):
        said = one_line(text, 120) or Reason("gdsio_silent", t"nothing")
        raise Unmeasurable("gdsio_no_report", t"gdsio did not report one read into a GPU, but {said}")
    read = Transfer(float(lines[0]["done"]) * 1024, float(lines[0]["seconds"]), float(lines[0]["rate"]) * 2**30)
    if not read.moved or not read.seconds:
        raise Unmeasurable("gdsio_no_data", t"gdsio read nothing")
    if abs(read.rate * read.seconds / read.moved - 1) > 0.05:
        raise Unmeasurable("gdsio_inconsistent", t"gdsio's rate does not agree with its own bytes and time")
    return read


def fallback_is_off(gdscheck: str) -> bool:
    settings = dict(re.findall(r"properties\.(\w+)_compat_mode *: *(\w+)", gdscheck))
    return "use" in settings and set(settings.values()) <= {"false", "0"}


def largest_posix_read(gdscheck: str) -> int:
    """On some network filesystems, reads up to this size go through the host's memory whatever the mode."""
    return 1024 * max(map(int, re.findall(r"posix_gds_min_kb *: *(\d{1,15})", gdscheck, re.ASCII)), default=0)
