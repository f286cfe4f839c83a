"""Finds the values in a command's output: amounts, text and versions."""

import json
import re
from decimal import Decimal

from ...errors import Unmeasurable
from ...language.limits import version_parts
from ...language.text import listed, one_line, quoted
from ...language.units import Dimension, find_unit, parse_quantity

LONGEST_VALUE = 1000
MOST_VALUES = 10_000
_MACHINE_NUMBER = re.compile(r"[-+]?(\d{1,30}(\.\d{0,30})?|\.\d{1,30})([eE][-+]?\d{1,2})?", re.ASCII)
_BARE_VERSION = re.compile(r"[vVrR]?\d+(\.\d\S*)?", re.ASCII)
# In a banner, only a number with a point or after the word is a version: not a year, nor the 86 of x86_64.
_VERSION_IN_TEXT = re.compile(
    r"(?<![\d.])(\d+(?:\.\d+)+)(?:[-+~][\w.+~-]*)?|\b(?i:version|release):? +(\d+)(?![\w-]|\.\d)", re.ASCII
)

type Found = list[tuple[str, str]]
"""Each value after its place, such as "line 2". A lone value has no place."""


def in_output(output: str, regex: str | None, json_path: str | None) -> Found:
    if regex:
        matches = re.findall(regex, output, re.MULTILINE)
        if not matches:
            raise Unmeasurable("regex_no_match", t"`regex` matches nothing in {quoted(output)}")
        found = [(f"match {number}", text) for number, text in enumerate(matches[: MOST_VALUES + 1], 1)]
    else:
        lines = (_at_path(output, json_path) if json_path else output).splitlines()
        found = [(f"line {number}", text) for number, text in enumerate(lines[: MOST_VALUES + 1], 1) if text.strip()]
        matches = lines
    if len(matches) > MOST_VALUES or any(len(text.strip()) > LONGEST_VALUE for _, text in found):
        raise Unmeasurable(
            "command_too_much", t"the command printed too much ({quoted(output)}); pick the value with `regex`"
        )
    if not found or not all(text.strip() for _, text in found):
        raise Unmeasurable("command_no_value", t"the command printed no value")
    return [(place if len(found) > 1 else "", one_line(text, LONGEST_VALUE)) for place, text in found]


def _at_path(output: str, path: str) -> str:
    try:
        found = json.loads(output)
        for key in re.findall(r"[^.\[\]$]+", path):
            found = found[int(key)] if isinstance(found, list) else found[key]
    except ValueError, LookupError, TypeError, RecursionError:
        raise Unmeasurable("no_json_value", t"there is no JSON value at {quoted(path)} in {quoted(output)}") from None
    if found is None or isinstance(found, (list, dict)):
        raise Unmeasurable("json_not_one_value", t"{quoted(path)} is not one value")
    return found if isinstance(found, str) else json.dumps(found)


def side_by_side(found: Found) -> Found:
    """With numbers that share a line taken apart: `400 100 100` is three, as no program groups digits by spaces."""
    apart = []
    for place, text in found:
        words = text.split()
        if len(words) > 1 and all(map(_MACHINE_NUMBER.fullmatch, words)):
            apart += [(f"{place}, number {at}".lstrip(", "), word) for at, word in enumerate(words, 1)]
        else:
            apart.append((place, text))
    return apart


def amount(text: str, unit: str, dimension: Dimension, from_kernel: bool) -> float:
    """The amount in its base unit. A program that prints 1.200 means 1.2, though a person may mean 1,200."""
    if number := _MACHINE_NUMBER.match(text):
        spelling = find_unit(text[number.end() :].strip() or unit, dimension)
        if from_kernel and spelling in ("kB", "KB"):  # the kernel's kB is 1,024 bytes
            spelling = "KiB"
        if spelling is not None:
            return float(Decimal(number[0]) * dimension.units[spelling])
    if re.match(r"\d{2,3}([, ][1-9]\d\d)+(?![\d,])|\d+( \d{3})+", text):
        raise Unmeasurable(
            "command_list_or_number",
            t"the command printed {quoted(text)}, which may be one number or several; print each on its own line, "
            t"with no commas",
        )
    if re.fullmatch(r"v?\d+(\.\d+){2}\S*", text):
        raise Unmeasurable(
            "command_printed_version", t"the command printed {quoted(text)}, not a number; write `unit: version`"
        )
    try:
        return float(parse_quantity(f"{text} {unit}", dimension).amount)
    except ValueError:
        raise Unmeasurable(
            "command_not_number", t"the command printed {quoted(text)}, not a number; pick the value with `regex`"
        ) from None


def versions(found: Found) -> Found:
    """One version for each line of a list, or the one version of a banner."""
    lines = [(place, text, _versions_in(text)) for place, text in found]
    # Lines that begin alike are a list of devices. One of them with no version must not be passed over.
    beginnings = {_beginning(text) for _, text, named in lines if named}
    for _, text, named in lines:
        if not named and (not beginnings or beginnings & {"", _beginning(text)}):
            raise Unmeasurable(
                "command_no_version", t"there is no clear version in {quoted(text)}; pick it with `regex`"
            )
    if len(beginnings) > 1:
        return [("", _the_one([version for _, _, named in lines for version in named]))]
    return [(place, _the_one(named)) for place, _, named in lines if named]


def _versions_in(text: str) -> list[str]:
    if _BARE_VERSION.fullmatch(text):
        return [text]
    return [dotted or whole for dotted, whole in _VERSION_IN_TEXT.findall(text)]


def _beginning(text: str) -> str:
    return "" if _BARE_VERSION.fullmatch(text) else re.sub(r"\d+", "0", text.split()[0])


def _the_one(named: list[str]) -> str:
    """The longest, where all the others abbreviate it, as in `release 11.8, V11.8.89`."""
    longest = max(named, key=lambda each: len(version_parts(each)))
    if any(version_parts(longest)[: len(parts)] != parts for parts in map(version_parts, named)):
        several = one_line(listed(dict.fromkeys(named)))
        raise Unmeasurable(
            "command_several_versions",
            t"the command printed several versions ({several}); pick one with `regex`, like 'version ([0-9.]+)'",
        )
    return longest
