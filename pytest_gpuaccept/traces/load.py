"""Reads a trace file of any known format."""

import csv
import functools
import hashlib
import re
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import TextIO

from ..errors import Mistake, Mistakes
from .jsonl import SHAREGPT, add_line
from .model import MOONCAKE_BLOCK_TOKENS, Trace
from .rows import MOST_ROWS, BadRow, Rows
from .table import Table

LARGEST_FILE = 4 << 30
LONGEST_LINE = 16 << 20
MOST_TITLE_LINES = 50
MOST_MISTAKES = 10
NO_HEADER = (
    "this is not a trace; write JSON lines with `input_length` and `output_length`, or CSV with a header that has "
    "`prompt_tokens` and `output_tokens`"
)
NO_LIST = "this is one JSON list, a format that is not read; write one object on each line, as `jq -c '.[]'` does"
_JSON_LIST = re.compile(rb"(?:\xef\xbb\xbf)?\s*\[\s*\{")


def load_trace(path: Path, block_tokens: int = MOONCAKE_BLOCK_TOKENS, per_second: int | None = None) -> Trace:
    """Raises `Mistakes`. `per_second` states the unit of its times.

    An unchanged file is read once, so the arrays are shared: do not write to them.
    """
    try:
        status = path.stat()
        if not path.is_file() or status.st_size > LARGEST_FILE:
            raise Mistakes([Mistake(str(path), 0, f"a trace must be a file of at most {LARGEST_FILE >> 30} GiB")])
        version = (status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)
        return _load(path, block_tokens, per_second, version)
    except OSError as error:
        raise Mistakes([Mistake(str(path), 0, f"the trace cannot be read: {error.strerror}")]) from None
    except UnicodeDecodeError:
        raise Mistakes([Mistake(str(path), 0, "the trace is not UTF-8 text; unpack it, or save it as UTF-8")]) from None


@functools.lru_cache(maxsize=4)
def _load(path: Path, block_tokens: int, per_second: int | None, version: tuple[int, ...]) -> Trace:
    with path.open("rb") as raw:
        if _JSON_LIST.match(head := raw.read(4096)):
            raise Mistakes([Mistake(str(path), 1, SHAREGPT if b'"conversations"' in head else NO_LIST)])
        raw.seek(0)
        sha256 = hashlib.file_digest(raw, "sha256").hexdigest()
    with path.open(encoding="utf-8-sig", newline="") as file:
        reader = _Reader(str(path), file, Rows(block_tokens, per_second))
        try:
            reader.read()
        except (BadRow, csv.Error) as error:
            reader.note(str(error) if isinstance(error, BadRow) else f"this is not CSV ({error}); check its quotes")
    if not reader.rows and not reader.mistakes:
        reader.mistakes.append(Mistake(str(path), 0, "the trace has no request with both a prompt and an output"))
    if reader.mistakes:
        raise Mistakes(reader.mistakes)
    return reader.rows.trace(sha256)


class _Reader:
    def __init__(self, name: str, file: TextIO, rows: Rows) -> None:
        self.rows = rows
        self.mistakes: list[Mistake] = []
        self._name = name
        self._number = 0
        self._lines = self._counted(file)

    def read(self) -> None:
        csv.field_size_limit(max(csv.field_size_limit(), LONGEST_LINE))
        for line in self._lines:
            if line.lstrip().startswith("{"):
                for lines in ([line], self._lines):
                    self._add_all(add_line, (each for each in lines if not each.isspace()))
                return
            if table := Table.headed(line, self.rows.clock):
                cells = csv.reader(self._lines, delimiter=table.separator, skipinitialspace=True, strict=True)
                self._add_all(table.add, (row for row in cells if (row and row[0]) or "".join(row).strip()))
                return
            if self._number > MOST_TITLE_LINES:
                break
        self.mistakes.append(Mistake(self._name, 1, NO_HEADER))

    def note(self, message: str) -> None:
        self.mistakes.append(Mistake(self._name, self._number, message))

    def _add_all[Row](self, add: Callable[[Rows, Row], None], items: Iterable[Row]) -> None:
        for item in items:
            try:
                add(self.rows, item)
            except BadRow as error:
                self.note(str(error))
                if len(self.mistakes) >= MOST_MISTAKES:
                    return

    def _counted(self, file: TextIO) -> Iterator[str]:
        while line := file.readline(LONGEST_LINE):
            self._number += 1
            if len(line) == LONGEST_LINE:
                raise BadRow(f"the line is longer than the limit of {LONGEST_LINE >> 20} MiB")
            if self._number > MOST_ROWS:
                raise BadRow(f"the trace has more than the limit of {MOST_ROWS:,} lines; cut it")
            yield line
