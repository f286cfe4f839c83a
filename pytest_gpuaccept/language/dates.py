"""Dates as people and spreadsheets write them. One with two readings is refused."""

import contextlib
import functools
import re
from datetime import date, datetime

from .text import plain, quoted

_FORMS = ("%Y %m %d", "%d %m %Y", "%m %d %Y", "%d %B %Y", "%d %b %Y", "%B %d %Y", "%b %d %Y")


class TwoReadings(ValueError):
    pass


@functools.lru_cache(maxsize=256)
def parse_date(text: str) -> date:
    words = re.sub(r"(?<=\d)(st|nd|rd|th)\b|[-/.,年月日]", " ", plain(text)[:60]).strip()
    readings = set()
    for form in _FORMS:
        with contextlib.suppress(ValueError):
            readings.add(datetime.strptime(words, form).date())
    if len(readings) > 1:
        raise TwoReadings(f"{quoted(text)} has two readings; write {' or '.join(map(str, sorted(readings)))}")
    if not readings:
        raise ValueError(f"{quoted(text)} is not a date; write it like 2027-03-31")
    return readings.pop()
