"""A JSON object on each line, with Mooncake's keys or the plain ones."""

import functools
import json
from typing import Any

from ..language.text import as_key
from .clock import Clock
from .rows import BLOCKS, OUTPUT_TOKENS, PROMPT_TOKENS, TEXT, TIMES, BadRow, Rows, seconds_of

SHAREGPT = (
    "this is a file of conversations, like ShareGPT's, a format that is not read; write a line for each request, "
    "with `prompt` and `output_tokens`"
)
_decode = json.JSONDecoder().decode


def add_line(rows: Rows, line: str) -> None:
    try:
        row = _decode(line)
    except (ValueError, RecursionError) as error:
        why = error.msg if isinstance(error, json.JSONDecodeError) else "it is too large or too deep"
        raise BadRow(f"this is not JSON ({why}); write one whole object on each line") from None
    if type(row) is not dict:
        raise BadRow("write one JSON object on each line, with no list around them")
    if "conversations" in row and not any(key in row for key in OUTPUT_TOKENS):
        raise BadRow(SHAREGPT)
    per_second, (time_key, prompt_key, output_key, blocks_key, text_key) = _keys(tuple(row), rows.clock)
    time, ids, text = row.get(time_key), row.get(blocks_key) or (), row.get(text_key) or ""
    if ids and type(ids) is not list:
        raise BadRow("`hash_ids` must be a list")
    if type(text) is not str:
        raise BadRow("`prompt` must be text")
    if time is not None:
        time = _seconds(time, per_second)
    rows.add(time, row.get(prompt_key), row.get(output_key), ids, text)


@functools.lru_cache(maxsize=16)
def _keys(present: tuple[str, ...], clock: Clock) -> tuple[int, tuple[str | None, ...]]:
    """The time's units in a second, and the key of each kind."""
    spelt = {as_key(key): key for key in present}
    kinds = (TIMES, PROMPT_TOKENS, OUTPUT_TOKENS, BLOCKS, TEXT)
    names = [next((name for name in spellings if name in spelt), "") for spellings in kinds]
    if not (per_second := clock.per_second(names[0], spelt)):
        raise BadRow(
            "`timestamp` may be seconds or milliseconds here; write `time_unit: seconds` or `time_unit: milliseconds` "
            "in the method"
        )
    return per_second, tuple(spelt[name] if name else None for name in names)


def _seconds(time: Any, per_second: int) -> float:
    try:
        count = float(time)
    except TypeError, ValueError, OverflowError:
        raise BadRow("write the time as a number, such as seconds in `arrival`") from None
    return seconds_of(count, per_second)
