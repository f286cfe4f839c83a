"""A JSON object on each line, with Mooncake's keys or the plain ones."""

import functools
import json
from typing import Any

from ..language.text import as_key
from .rows import BLOCKS, OUTPUT_TOKENS, PROMPT_TOKENS, TEXT, TIMES, BadRow, Rows, in_milliseconds, seconds_of

_decode = json.JSONDecoder().decode


def add_line(rows: Rows, line: str) -> None:
    try:
        row = _decode(line)
    except (ValueError, RecursionError) as error:
        why = error.msg if isinstance(error, json.JSONDecodeError) else "it is too large or too deep"
        raise BadRow(f"this is not JSON ({why}); write one whole object on each line") from None
    if type(row) is not dict:
        raise BadRow("write one JSON object on each line, with no list around them")
    per_second, (time_key, prompt_key, output_key, blocks_key, text_key) = _keys(tuple(row))
    time, ids, text = row.get(time_key), row.get(blocks_key) or (), row.get(text_key) or ""
    if ids and type(ids) is not list:
        raise BadRow("`hash_ids` must be a list")
    if type(text) is not str:
        raise BadRow("`prompt` must be text")
    if time is not None:
        time = _seconds(time, per_second)
    rows.add(time, row.get(prompt_key), row.get(output_key), ids, text)


@functools.lru_cache(maxsize=16)
def _keys(present: tuple[str, ...]) -> tuple[int, tuple[str | None, ...]]:
    """The time's units in a second, and the key of each kind."""
    spelt = {as_key(key): key for key in present}
    kinds = (TIMES, PROMPT_TOKENS, OUTPUT_TOKENS, BLOCKS, TEXT)
    names = [next((name for name in spellings if name in spelt), "") for spellings in kinds]
    in_ms = in_milliseconds(names[0], spelt)
    if names[0] == "timestamp" and not in_ms:
        raise BadRow("`timestamp` may be seconds or milliseconds here; name it `arrival` or `arrival_ms`")
    return 1000 if in_ms else 1, tuple(spelt[name] if name else None for name in names)


def _seconds(time: Any, per_second: int) -> float:
    try:
        count = float(time)
    except TypeError, ValueError, OverflowError:
        raise BadRow("write `timestamp` as a number of milliseconds, or `arrival` as a number of seconds") from None
    return seconds_of(count, per_second)
