"""Checks the rows of a trace file, whatever its format, and gathers them into arrays."""

import hashlib
import math
import re
from array import array
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ..language.text import quoted
from ..language.units import COUNT, parse_quantity
from .clock import Clock
from .model import Trace, offsets_of

MOST_ROWS = 30_000_000
MOST_TOKENS = 100_000_000
CHARACTERS_PER_TOKEN = 4  # only for real text that comes without a count
TEMPLATE_TOKENS = 128  # the most that a chat template is taken to add to a prompt
LATEST_SECONDS = 1e11  # a larger count since 1970 is in some finer unit

# As `language.text.as_key` spells them. The first of each is the documented one.
PROMPT_TOKENS = ("prompt_tokens", "input_length", "contexttokens", "context_tokens", "input_tokens", "request_tokens")
OUTPUT_TOKENS = (
    "output_tokens", "output_length", "generatedtokens", "generated_tokens", "completion_tokens", "response_tokens",
)  # fmt: skip
TIMES = ("arrival", "arrival_ms", "timestamp_ms", "timestamp")
BLOCKS = ("hash_ids",)
TEXT = ("prompt", "text_input")
_SCIENTIFIC = re.compile(r"\d([.,]\d{1,17})?[eE]\+?\d{1,2}", re.ASCII)  # as spreadsheets write numbers


class BadRow(ValueError):
    """Its message never quotes a prompt."""


def shown(value: str, longest: int) -> str:
    """Words may be a piece of a prompt that has slipped into another column."""
    return quoted(value) if len(value) <= longest and sum(map(str.isalpha, value)) <= 3 else "the value"


def seconds_of(count: float, per_second: int) -> float:
    if LATEST_SECONDS < count / per_second < math.inf:
        raise BadRow(f"{count:,.0f} is too large a time; state `time_unit`, or name the times `arrival_ms`")
    return count / per_second


class Rows:
    def __init__(self, block_tokens: int, per_second: int | None) -> None:
        self.clock = Clock(per_second)
        self._block_tokens = block_tokens
        self._times = array("d")
        self._prompt, self._output, self._ids, self._counts = (array("q") for _ in range(4))
        self._texts: dict[int, str] = {}
        self._skipped = 0

    def add(self, time: float | None, prompt: Any, output: Any, ids: Sequence[Any], text: str) -> None:
        """Raises `BadRow`."""
        if type(prompt) is not int or not 0 <= prompt <= MOST_TOKENS:
            prompt = self._estimated_tokens(text) if text and prompt in (None, "") else _tokens(prompt, PROMPT_TOKENS)
        if type(output) is not int or not 0 <= output <= MOST_TOKENS:
            output = _tokens(output, OUTPUT_TOKENS)
        if not (prompt and output):
            self._skipped += 1
            return
        # No token is shorter than a byte.
        if 0 < len(text) < prompt and len(text.encode(errors="replace")) + TEMPLATE_TOKENS < prompt:
            raise BadRow(f"the text is too short for {prompt:,} tokens; if it is cut or redacted, remove `prompt`")
        row = len(self._prompt)
        if row and (time is None) == bool(self._times):
            raise BadRow("some rows have a time and some have none; give every row one, or none of them")
        if time is not None and not math.isfinite(time):
            raise BadRow("the time is not a finite number")
        if (len(ids) - 1) * self._block_tokens >= prompt:
            raise BadRow(
                f"{len(ids):,} `hash_ids` of {self._block_tokens:,} tokens each do not fit in a prompt of {prompt:,}; "
                "set `block_tokens` to the trace's own block size"
            )
        if ids:
            try:
                self._ids.extend(array("q", ids))
            except TypeError, OverflowError:
                self._ids.extend([_block_id(each) for each in ids])
        if time is not None:
            self._times.append(time)
        if text:
            self._texts[row] = text
        self._prompt.append(prompt)
        self._output.append(output)
        self._counts.append(len(ids))

    def _estimated_tokens(self, text: str) -> int:
        if not self._texts and text.strip().isdecimal():
            raise BadRow("`prompt` holds a number, and is for the text; name the column `prompt_tokens`")
        return -(-len(text) // CHARACTERS_PER_TOKEN)

    def __len__(self) -> int:
        return len(self._prompt)

    def trace(self, sha256: str) -> Trace:
        prompt, output, ids, counts = (
            np.frombuffer(column, np.int64) for column in (self._prompt, self._output, self._ids, self._counts)
        )
        times = np.frombuffer(self._times, np.float64)
        arrivals = times - times.min() if len(times) else None
        texts = tuple(self._texts.get(row, "") for row in range(len(self))) if self._texts else None
        trace = Trace(arrivals, prompt, output, ids, offsets_of(counts), self._block_tokens, texts, self._skipped)
        trace = replace(trace, sha256=sha256, unit=self.clock.certainty(times))
        return trace.take(np.argsort(times, kind="stable")) if (np.diff(times) < 0).any() else trace


def _tokens(value: Any, names: Sequence[str]) -> int:
    if value is None or value == "":
        raise BadRow(f"the row has no `{names[0]}` (or `{names[1]}`); fill it in, or remove the row")
    try:
        if isinstance(value, str) and _SCIENTIFIC.fullmatch(value):
            value = float(value.replace(",", "."))
        amount = value if type(value) in (int, float) else parse_quantity(value[:40] + "", COUNT).amount
        if 0 <= amount <= MOST_TOKENS and amount == int(amount):
            return int(amount)
    except ValueError, TypeError, KeyError:
        pass
    what = shown(str(value), 20)
    raise BadRow(f"{what} is not a number of tokens for `{names[0]}`; write a whole number up to {MOST_TOKENS:,}")


def _block_id(value: Any) -> int:
    """Real hashes are wider than 64 bits, or are text."""
    if (type(value) is float and value.is_integer()) or (type(value) is str and value.isdecimal() and len(value) < 40):
        value = int(value)
    if type(value) not in (int, str):
        raise BadRow("`hash_ids` must be a list of whole numbers or of words")
    if isinstance(value, str) and re.fullmatch(r"-?[\d.]+E\+\d+", value):
        raise BadRow("a spreadsheet has rounded `hash_ids`, so that different ones look equal; import them as text")
    if isinstance(value, int) and -(2**63) <= value < 2**63:
        return value
    return int.from_bytes(hashlib.blake2b(ascii(value).encode(), digest_size=8).digest(), signed=True)
