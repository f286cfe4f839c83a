"""Mooncake's format: a JSON object on each line, with `timestamp` in milliseconds."""

import functools
import json
from typing import Any

from ..language.text import as_key
from .rows import BLOCKS, OUTPUT_TOKENS, PROMPT_TOKENS, TEXT, TIMES, BadRow, Rows

_decode = json.JSONDecoder().decode


def add_line(rows: Rows, line: str) -> None:
    try:
        row = _decode(line)
    except (ValueError, RecursionError) as error:
        why = error.msg if isinstance(error, json.JSONDecodeError) else "it is too large or too deep"
        raise BadRow(f"this is not JSON ({why}); write one whole object on each line") from None
    if type(row) is not dict:
        raise BadRow("write one JSON object on each line, with no list around them")
    time_key, prompt_key, output_key, blocks_key, text_key = _keys(tuple(row))
    time, ids, text = row.get(time_key), row.get(blocks_key) or (), row.get(text_key) or ""
    if ids and type(ids) is not list:
        raise BadRow("`hash_ids` must be a list")
    if type(text) is not str:
        raise BadRow("`prompt` must be text")
    if time is not None:
        time = _seconds(time, time_key or "")
    rows.add(time, row.get(prompt_key), row.get(output_key), ids, text)


@functools.lru_cache(maxsize=16)
def _keys(present: tuple[str, ...]) -> tuple[str | None, ...]:
    spelt = {as_key(key): key for key in present}
    kinds = (TIMES, PROMPT_TOKENS, OUTPUT_TOKENS, BLOCKS, TEXT)
    return tuple(next((spelt[name] for name in names if name in spelt), None) for names in kinds)


def _seconds(time: Any, key: str) -> float:
    try:
        return float(time) / (1 if key.lower() == "arrival" else 1000)
    except (TypeError, ValueError, OverflowError):
        raise BadRow("write `timestamp` as a number of milliseconds, or `arrival` as a number of seconds") from None
