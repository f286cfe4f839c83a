"""Text as people type and paste it, and as it is shown back to them."""

import difflib
import os
import re
import unicodedata
from collections.abc import Iterable
from pathlib import Path

_LOOKALIKES = str.maketrans(
    {"≥": ">=", "≧": ">=", "⩾": ">=", "≤": "<=", "≦": "<=", "⩽": "<=", "×": " x ", "μ": "u", "−": "-", "⁄": "/"}
    | dict.fromkeys("\u200b\u200c\u200d\u2060\ufeff\u00ad")
)
_SUPERSCRIPT = re.compile("[⁰¹²³⁴⁵⁶⁷⁸⁹]+")
_CONTROL = re.compile("[\x00-\x08\x0e-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def plain(text: str) -> str:
    """Full-width characters, odd spaces and typographic signs as their ASCII forms."""
    if not text.isascii():
        # NFKC alone would read 10³ as 103.
        text = unicodedata.normalize("NFKC", _SUPERSCRIPT.sub(r"^\g<0>", text)).translate(_LOOKALIKES)
    return " ".join(text.split())


def typed_path(text: str) -> Path:
    """A path with `~` expanded. `Path.expanduser` would raise on a name such as Word's `~$draft.docx`."""
    return Path(os.path.expanduser(text))


def as_key(text: str) -> str:
    """`Block size` and `block-size` are both `block_size`."""
    return re.sub("[ -]", "_", plain(text).lower())


def one_line(text: str, most: int = 300) -> str:
    """Text from a host or a user, with nothing in it that could steer a terminal."""
    line = " ".join(without_controls(text[: most * 8]).split())
    return line if len(line) <= most else line[: most - 1] + "…"


def without_controls(text: str) -> str:
    """For a file that may be printed on a terminal. Line ends and tabs stay."""
    return _CONTROL.sub("\ufffd", text)


def exact_lines(text: str) -> list[str]:
    """As safe as `one_line`, for text whose line breaks and spaces have a meaning."""
    return re.sub("[\r\v\f]", "\ufffd", without_controls(text.rstrip("\n"))).split("\n")


def quoted(text: str) -> str:
    return f"'{one_line(text, 80)}'"


def suggest(word: str, known: Iterable[str]) -> str:
    """The remedy for a name that is not among the `known` ones."""
    names = list(known)
    if close := difflib.get_close_matches(word[:80], names, n=1, cutoff=0.7):
        return f"did you mean '{close[0]}'?"
    if not names:
        return "there are none"
    return f"use one of: {', '.join(names[:30])}" + (", …" if len(names) > 30 else "")


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def listed(names: Iterable[str], most: int = 4) -> str:
    items = list(names)
    rest = f" and {len(items) - most:,} more" if len(items) > most else ""
    return ", ".join(items[:most]) + rest


def first_lines(lines: list[str], most: int, hint: str = "") -> list[str]:
    """The first `most` lines, and one more that counts the rest."""
    return [*lines[:most], f"and {len(lines) - most:,} more{hint}"] if len(lines) > most else lines
