"""CSV: Azure's, BurstGPT's and the plain one differ only in their columns' names."""

import csv
import re
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime

from ..language.dates import TwoReadings, parse_date
from ..language.text import as_key, plain, quoted
from ..language.units import POINT_FOR_THOUSANDS
from .clock import Clock
from .rows import BLOCKS, OUTPUT_TOKENS, PROMPT_TOKENS, TEXT, TIMES, BadRow, Rows, seconds_of, shown

SEPARATORS = ",;\t|"
AZURES = {"timestamp", "contexttokens"}
SPREADSHEET_DAYS = (40_000, 60_000)  # the years 2009 to 2064, as a spreadsheet counts days
_NOTHING = frozenset({"na", "n/a", "#n/a", "nan", "null", "none", "-"})
_EPOCH = datetime(1970, 1, 1)
_DAY_AND_TIME = re.compile(r"(.+?) (\d\d?)(:\S+) ?([AP]M|)", re.IGNORECASE)
_WORDS = re.compile(r"[^\s,;|\[\]'\"]+")


@dataclass
class Table:
    separator: str
    names: list[str]
    time: int | None
    prompt: int | None
    output: int
    blocks: int | None
    text: int | None
    per_second: int
    dated: bool | None = None
    has_decimal_points: bool = False

    @classmethod
    def headed(cls, line: str, clock: Clock) -> Table | None:
        """The table that this line is the header of, if it is one."""
        for separator in SEPARATORS:
            names = [as_key(name) for name in next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])]
            time, prompt, output, blocks, text = (
                _column(names, kind) for kind in (TIMES, PROMPT_TOKENS, OUTPUT_TOKENS, BLOCKS, TEXT)
            )
            if output is not None and (prompt is not None or text is not None):
                per_second = clock.per_second("" if time is None else names[time], names) or 1
                return cls(separator, names, time, prompt, output, blocks, text, per_second)
        return None

    def add(self, rows: Rows, cells: list[str]) -> None:
        if len(cells) != len(self.names):
            if any(cell.strip() for cell in cells[len(self.names) :]):
                raise BadRow(
                    f"the row has {len(cells)} cells and the header {len(self.names)}; quote cells with commas"
                )
            cells = cells + [""] * (len(self.names) - len(cells))
        rows.add(
            None if self.time is None else self._seconds(cells[self.time].strip()),
            None if self.prompt is None else _whole(cells[self.prompt]),
            _whole(cells[self.output]),
            () if self.blocks is None else _block_ids(cells[self.blocks]),
            "" if self.text is None else cells[self.text],
        )
        if self.dated:
            rows.clock.has_dates()

    def _seconds(self, cell: str) -> float | None:
        if not cell:
            return None
        cell = cell if cell.isascii() else plain(cell)
        dated = ":" in cell or (cell[4:5] in ("-", "/") and cell[:4].isdigit())
        try:
            seconds = _since_1970(cell) if dated else self._number(cell)
        except (TwoReadings, BadRow) as error:
            raise BadRow(str(error)) from None
        except ValueError, OverflowError:
            raise BadRow(
                f"{shown(cell, 40)} is not a time; write seconds like 12.5, or a date like 2027-01-31 18:15:46"
            ) from None
        if dated and cell.count(":") < 2:
            raise BadRow("the time has no seconds, as when a spreadsheet has saved it; use the trace as it came")
        if self.dated is None and SPREADSHEET_DAYS[0] < seconds < SPREADSHEET_DAYS[1] and set(self.names) >= AZURES:
            raise BadRow("the time may be a spreadsheet's count of days; write dates, or seconds from 0")
        if self.dated not in (None, dated):
            raise BadRow("some times are dates and some are numbers; write them all one way")
        self.dated = dated
        return seconds

    def _number(self, cell: str) -> float:
        # Spreadsheets separate with semicolons just where the comma is the decimal sign.
        if self.separator == ";" and "." in cell and not self.has_decimal_points:
            if POINT_FOR_THOUSANDS.fullmatch(cell):
                whole, fraction = cell.replace(".", ""), cell.replace(".", ",")
                raise BadRow(f"{quoted(cell)} has two readings; write {whole} or {fraction}")
            self.has_decimal_points = True
        return seconds_of(float(cell.replace(",", ".") if self.separator == ";" else cell), self.per_second)


def _since_1970(cell: str) -> float:
    if cell[4:5] != "-" and (parts := _DAY_AND_TIME.fullmatch(cell[:80])):
        hour = int(parts[2]) % 12 + 12 * (parts[4].upper() == "PM") if parts[4] else int(parts[2])
        cell = f"{parse_date(parts[1])} {hour:02}{parts[3]}"
    moment = datetime.fromisoformat(cell.replace("/", "-"))
    return (moment - (_EPOCH.replace(tzinfo=UTC) if moment.tzinfo else _EPOCH)).total_seconds()


def _block_ids(cell: str) -> list[int | str]:
    return [] if cell.strip().lower() in _NOTHING else [_whole(word) for word in _WORDS.findall(cell)]


def _whole(cell: str) -> int | str:
    return int(cell) if cell.isdecimal() and len(cell) < 40 else cell.strip()


def _column(names: Sequence[str], spellings: Sequence[str]) -> int | None:
    found = next((name for name in spellings if name in names), None)
    if found and names.count(found) > 1:
        raise BadRow(f"two columns are named `{found}`; keep one")
    return names.index(found) if found else None
