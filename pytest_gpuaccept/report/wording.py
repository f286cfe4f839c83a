"""Names and counts as the pages word them."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping
from datetime import UTC, datetime

from markupsafe import Markup

from ..run.plan import NO_HOST, TOTAL
from ..run.record import CaseResult
from .folding import host_ranges

MOST_RANGES = 24
VERDICTS = {"pass": "Pass", "fail": "Fail", "inconclusive": "Inconclusive", "error": "Error", "not_run": "Not run"}
OUTCOMES = {
    "accepted": ("pass", "Pass"),
    "accepted with waivers": ("waived", "Waived"),
    "rejected": ("fail", "Fail"),
    "incomplete": ("inconclusive", "Incomplete"),
}
"""A decision on a gate: its style and its word."""
RETEST_OUTCOMES = {"accepted": "no breach found", "rejected": "breach", "incomplete": "not proven"}
"""A re-test accepts nothing."""
MARKS = {
    "fail": ("×", "failed"),
    "error": ("!", "could not be measured"),
    "inconclusive": ("?", "inconclusive"),
    "not_run": ("–", "not run"),
    "waived": ("W", "waived"),
    "missed": ("○", "target not met"),
    "behind": ("▼", "passed, but trails its group"),
    "pass": ("•", "passed"),
}
"""The cells of the map of hosts, worst first. Each reads without colour."""
_SPELLINGS = {
    word.lower(): word
    for word in ("IOPS", "TTFT", "TPOT", "TTFB", "GPU", "CPUs", "RTT", "MTU", "RAID", "PCIe", "FLOPS", "NVLinks")
}


def in_words(name: str) -> str:
    """`ttft_p99` as `TTFT p99`."""
    text = " ".join(_SPELLINGS.get(word, word) for word in name.split("_"))
    return text[:1].upper() + text[1:]


def variant_name(variant: Mapping[str, object]) -> str:
    return ", ".join(f"{key.replace('_', ' ')} {value}" for key, value in variant.items())


def limit_name(case: CaseResult) -> str:
    """The metric and its variant in words; empty for a command's value, which the clause's title names better."""
    name = ", ".join(
        filter(None, ("" if case.metric == "value" else in_words(case.metric), variant_name(case.variant)))
    )
    return name[:1].upper() + name[1:]


def hosts_of(cases: Iterable[CaseResult], most: int = MOST_RANGES) -> Markup:
    return host_list((case.host for case in cases), most)


def host_list(hosts: Iterable[str], most: int = MOST_RANGES) -> Markup:
    """A line breaks between ranges, and not at a hyphen within one."""
    named = host_ranges(hosts, most)
    ranges = re.split("(?<=,) ", {TOTAL: "all together", NO_HOST: "the contract"}.get(named, named))
    return Markup(" ").join(Markup('<span class="range">{}</span>').format(each) for each in ranges)


def reason_of(case: CaseResult) -> str:
    return case.reason if case.selected else "it was not selected for a run"


def tally(cases: Iterable[CaseResult]) -> str:
    counts: Counter[str] = Counter(case.verdict for case in cases)
    return ", ".join(f"{counts[key]:,} {MARKS[key][1]}" for key in VERDICTS if counts[key])


def period(moments: Iterable[datetime]) -> str:
    days = sorted({moment.astimezone(UTC).date() for moment in moments})
    return "" if not days else str(days[0]) if len(days) == 1 else f"{days[0]} to {days[-1]}"
