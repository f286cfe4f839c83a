"""The closed table of units, and how quantities are read and shown."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from decimal import Decimal

from .text import plain, quoted

LARGEST = Decimal(10) ** 24


@dataclass(frozen=True, eq=False)
class Dimension:
    name: str
    base: str = ""
    example: str = ""
    units: Mapping[str, Decimal] = field(default_factory=dict, repr=False)
    ladder: tuple[str, ...] = ()  # the units it is shown in, rising
    case_matters: bool = False  # b is a bit and B a byte

    @property
    def numeric(self) -> bool:
        return bool(self.units)


def _table(*rows: tuple[str, int | str | Decimal]) -> dict[str, Decimal]:
    return {spelling: Decimal(factor) for spellings, factor in rows for spelling in spellings.split("|")}


_DECIMAL = {"": 1, "k": 10**3, "K": 10**3, "M": 10**6, "G": 10**9, "T": 10**12, "P": 10**15}
_PREFIXES = _DECIMAL | {f"{letter}i": 1024 ** (power + 1) for power, letter in enumerate("KMGTP")}


def _prefixed(suffixes: str, prefixes: Mapping[str, int], divisor: int = 1) -> dict[str, Decimal]:
    return {p + s: Decimal(factor) / divisor for p, factor in prefixes.items() for s in suffixes.split("|")}


def _ladder(suffix: str, prefixes: str = "k M G T P") -> tuple[str, ...]:
    return (suffix, *(prefix + suffix for prefix in prefixes.split()))


_BYTE_RATES = _prefixed("B/s|Bps|B/sec|Byte/s|byte/s|bytes/s", _PREFIXES)
_BIT_RATES = _prefixed("bit/s|bits/s|bit/sec|bits/sec|b/s|bps|b/sec", _PREFIXES, 8)
_PLAIN = _table(("", 1), ("k", 1000))

SIZE = Dimension("a size", "B", "200 GiB", _prefixed("B|byte|bytes|Byte|Bytes", _PREFIXES), _ladder("B"), True)
BANDWIDTH = Dimension("a bandwidth", "B/s", "5 GB/s", _BYTE_RATES | _BIT_RATES, _ladder("B/s"), True)
PORT_RATE = Dimension(
    "a port rate",
    "B/s",
    "100GbE",
    _BYTE_RATES | _BIT_RATES | _table(("GbE|GBE|gbe|GE|GigE", 125_000_000)),
    _ladder("bit/s"),
    True,
)
TIME = Dimension(
    "a time",
    "s",
    "30 s",
    _table(
        ("ns", "1e-9"),
        ("us|usec|microsecond|microseconds", "1e-6"),
        ("ms|msec|millisecond|milliseconds", "1e-3"),
        ("s|sec|secs|second|seconds", 1),
        ("min|mins|minute|minutes", 60),
        ("h|hr|hrs|hour|hours", 3600),
        ("d|day|days", 86400),
    ),
    ("us", "ms", "s", "min", "h"),
)
IOPS = Dimension(
    "an I/O rate", "IOPS", "16,000 IOPS", _PLAIN | _table(("IOPS", 1), ("KIOPS", 1000), ("MIOPS", 10**6)), ("IOPS",)
)
POWER = Dimension("a power", "W", "700 W", _table(("W|watt|watts", 1), ("kW", 1000)), ("W",))
FLOPS = Dimension("a compute rate", "FLOPS", "600 TFLOPS", _prefixed("FLOPS|FLOP/s", _DECIMAL), _ladder("FLOPS", "G T"))
TOKEN_RATE = Dimension(
    "a token rate", "tokens/s", "900 tokens/s", _prefixed("tokens/s|token/s|tok/s", {"": 1, "k": 1000}), ("tokens/s",)
)
RATE = Dimension(
    "a rate", "/s", "5,000/s", _PLAIN | _prefixed("/s|files/s|ops/s|requests/s|req/s", {"": 1, "k": 1000}), ("/s",)
)
SHARE = Dimension("a share", "", "99%", _table(("%|percent", "0.01")), ("%",))
COUNT = Dimension("a count", "", "8", _PLAIN | _table(("million", 10**6)), ("",))
NUMBER = Dimension("a plain number", "", "1.5", _table(("", 1)), ("",))
TEXT = Dimension("text")
VERSION = Dimension("a version")
YES_NO = Dimension("yes or no")

_WITH_UNITS = (SIZE, BANDWIDTH, TIME, SHARE, IOPS, POWER, FLOPS, TOKEN_RATE, RATE, PORT_RATE)
NEVER, UNBOUNDED = "never", "unbounded"
POINT_FOR_THOUSANDS = re.compile(r"[1-9]\d{0,2}\.\d{3}")
_QUANTITY = re.compile(r"([-+]?(?:\d[\d.,]*|\.\d+)(?: \d{3}(?!\d))*)(?:[eE]([-+]?\d{1,2})(?!\d))? ?(\D.*)?", re.ASCII)


@dataclass(frozen=True)
class Quantity:
    amount: Decimal  # in the dimension's base unit
    unit: str


def parse_number(text: str) -> Decimal:
    """A number as a person wrote it. A spelling with two readings is refused."""
    digits = text.lstrip("+-")
    if re.fullmatch(r"[1-9]\d{0,2}\.\d\d0", digits):
        thousands, fraction = text.replace(".", ""), text.rstrip("0").rstrip(".")
        raise ValueError(f"{quoted(text)} has two readings; write {thousands} or {fraction}")
    if re.fullmatch(r"[1-9]\d{0,2}((,\d{3})+|( \d{3})+)(\.\d+)?|\d+\.?\d*|\.\d+", digits):
        return Decimal(re.sub("[, ]", "", text))
    if re.fullmatch(r"\d+,\d+", digits):
        raise ValueError(f"{quoted(text)} has two readings; write {text.replace(',', '.')} or {text.replace(',', '')}")
    raise ValueError(f"{quoted(text)} is not a clear number; write it like 1234.5 or 1,234.5")


def refuse_a_point_for_thousands(number: str) -> None:
    """Refuse `1.500` for an amount that nobody states to three decimals, since it may mean 1,500."""
    if POINT_FOR_THOUSANDS.fullmatch(number):
        raise ValueError(f"{quoted(number)} has two readings; write {number.replace('.', '')}, or round it")


def parse_quantity(text: str, dimension: Dimension) -> Quantity:
    text = plain(text)
    match = _QUANTITY.fullmatch(re.sub(r"^([$€£₹]) ?(.+)", r"\2 \1", text)) if len(text) <= 80 else None
    if not match:
        raise ValueError(f"{quoted(text)} is not {dimension.name}; write it like '{dimension.example}'")
    number = parse_number(match[1]).scaleb(int(match[2] or 0))
    spelling = (match[3] or "").replace(" per ", "/").replace("/second", "/s").replace(" ", "")
    if not spelling and not number:
        return Quantity(number, "")
    unit = find_unit(spelling, dimension)
    if unit is None:
        raise ValueError(_explain_unit(text, match[1], spelling, dimension))
    if dimension in (IOPS, TOKEN_RATE) and dimension.units[unit] == 1:
        refuse_a_point_for_thousands(match[1])
    amount = number * dimension.units[unit]
    if amount < 0 and dimension is not NUMBER:
        raise ValueError(f"{quoted(text)} is negative; write it like '{dimension.example}'")
    if abs(amount) > LARGEST:
        raise ValueError(f"{quoted(text)} is too large to be meant; write it like '{dimension.example}'")
    return Quantity(amount, unit)


def find_unit(spelling: str, dimension: Dimension) -> str | None:
    """The table's spelling of a unit, in any letter case that leaves it one meaning."""
    if spelling in dimension.units:
        return spelling
    alike = [unit for unit in dimension.units if unit.lower() == spelling.lower()]
    if dimension.case_matters and not re.search("i[bB]$|bit|byte", spelling, re.IGNORECASE):
        # A capital B beside a small letter was chosen; in all capitals or none, the case says nothing.
        says_bytes = "B" in spelling and (dimension is SIZE or "/" in spelling or not spelling.isupper())
        alike = [unit for unit in alike if says_bytes and "B" in unit]
    return alike[0] if len({dimension.units[unit] for unit in alike}) == 1 else None


def dimension_of(spelling: str) -> Dimension | None:
    return next((each for each in _WITH_UNITS if spelling and find_unit(spelling, each) is not None), None)


def _explain_unit(text: str, number: str, spelling: str, dimension: Dimension) -> str:
    shown = quoted(text)
    if not spelling:
        return f"{shown} has no unit; write it like '{dimension.example}'"
    if dimension is BANDWIDTH and find_unit(spelling, PORT_RATE) is not None:
        return f"{shown} is a port rate, which no traffic reaches; write the guaranteed bandwidth, like '90 Gbit/s'"
    if dimension is TIME and spelling.lower() == "m":
        return f"{shown} has two readings; write {number} min or {number} ms"
    if short := re.fullmatch(r"([kmgtp])(i?)(b|bps|b/s|b/sec|/s)?", spelling.lower()):
        prefix = short[1].upper()
        if dimension is SIZE and short[3] in (None, "b"):
            return f"{shown} has two readings; write {number} {prefix}B or {number} {prefix}iB"
        if dimension in (BANDWIDTH, PORT_RATE) and short[3] != "b":
            prefix += short[2]
            return f"{shown} has two readings; write {number} {prefix}B/s for bytes or {number} {prefix}bit/s for bits"
    if other := dimension_of(spelling):
        return f"{shown} is {other.name}, but {dimension.name} is needed, like '{dimension.example}'"
    return f"{shown} has an unknown unit; {dimension.name} is written like '{dimension.example}'"


def stored_figure(value: float | str | None, shown: str) -> float | str | None:
    """A stored value. JSON has no infinity, so that is stored as null and known by how it was shown."""
    return math.inf if value is None and shown in (NEVER, UNBOUNDED) else value


def show_number(value: float, digits: int = 3) -> str:
    """At least `digits` significant figures, and never an exponent."""
    if not value:
        return "0"
    decimals = max(0, digits - 1 - math.floor(math.log10(abs(float(f"{value:.{digits}g}")))))
    return f"{value:,.{min(decimals, 12)}f}"


def show(value: float, dimension: Dimension, like: str | None = None, digits: int = 3, trim: bool = False) -> str:
    """A value in the unit `like`, so that it can be read against a limit; else in the handiest unit."""
    if math.isinf(value):
        return NEVER if dimension is TIME else UNBOUNDED
    unit = unit_for(abs(value), dimension, like)
    number = show_number(value / float(dimension.units[unit]), digits)
    whole = dimension in (COUNT, NUMBER) and value == round(value)
    if "." in number and (trim or whole):
        number = number.rstrip("0").rstrip(".")
    return f"{number}{'' if unit in ('', '%', '/s') else ' '}{'µs' if unit == 'us' else unit}"


def show_exactly(value: float, dimension: Dimension) -> str:
    """A figure of a method, in its shortest exact spelling."""
    if not value:
        return show(0, dimension)
    ladders = [_ladder("B", "Ki Mi Gi Ti Pi"), dimension.ladder] if dimension is SIZE else [dimension.ladder]
    spellings = [
        show(value, dimension, unit, 12, trim=True)
        for ladder in ladders
        for unit in reversed(ladder)
        if unit == ladder[0] or value >= dimension.units[unit]
    ]
    return min(spellings, key=lambda spelling: ("." in spelling, sum(map(str.isdigit, spelling))))


def unit_for(size: float, dimension: Dimension, like: str | None) -> str:
    ladder = dimension.ladder
    if like and len(ladder) > 1 and like in dimension.units:
        if like.upper().endswith("E"):  # GbE names a port, not a measured figure
            return "Gbit/s"
        if not size or size >= float(dimension.units[like]) / 100:
            return like
    if dimension is TIME and (not size or 1 <= size < 600):
        return "s"
    return next((unit for unit in reversed(ladder) if size >= dimension.units[unit]), ladder[0])
