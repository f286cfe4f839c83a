"""Limits: `at least 90% of 16,000 IOPS, 99% of the time`, `at least 25% below baseline`, `[xfs, ext4]`."""

import fnmatch
import math
import re
from dataclasses import dataclass, replace
from decimal import Decimal

from .metrics import Metric
from .text import one_line, plain, quoted, suggest
from .units import COUNT, NUMBER, SHARE, TIME, VERSION, YES_NO, parse_quantity, show

LONGEST_LIMIT = 200
_WORDINGS = {
    ">=": "at least|no less than|not less than|minimum|min|>=|=>",
    "<=": "at most|no more than|not more than|maximum|max|within|<=|=<",
    ">": "more than|greater than|above|over|>",
    "<": "less than|fewer than|below|under|<",
    "=": "exactly|==|=",
}
_SIGNS = {words: sign for sign, wordings in _WORDINGS.items() for words in wordings.split("|")}
_COMPARISON = re.compile(rf"({'|'.join(sorted(_SIGNS, key=len, reverse=True))})(?![a-z]) ?(.+)", re.IGNORECASE)
_WORDS = {sign: wordings.partition("|")[0] for sign, wordings in _WORDINGS.items()}
_MIRRORED = {">=": "<=", "<=": ">=", ">": "<", "<": ">", "=": "="}
_RELATION = re.compile(
    r"(.+?) ?(?:(below|lower than|less than|above|higher than|more than|faster than|slower than|of) )?"
    r"(?:the )?baseline",
    re.IGNORECASE,
)
_OR_MORE = re.compile(r"([-+.]?\d.*?),? or (?:(more|higher|greater|above)|less|lower|fewer|below)", re.IGNORECASE)
_VERSION = re.compile(r"[vVrR]?\d{1,9}(\.\d{1,9})*", re.ASCII)
_ANSWERS = {"yes": "yes", "true": "yes", "on": "yes", "no": "no", "false": "no", "off": "no"}


@dataclass(frozen=True)
class Range:
    """Bounds in base units, with the tolerance already applied. Against a baseline they bound the ratio."""

    text: str
    low: float = -math.inf
    high: float = math.inf
    strict: bool = False
    unit: str = ""
    relative: bool = False
    share_of_time: float | None = None
    tolerance: float = 0.0
    worked_out: str = ""  # the result of any arithmetic in `text`

    def holds(self, value: float) -> bool:
        return not self.too_low(value) and not self.too_high(value)

    def too_low(self, value: float) -> bool:
        return value <= self.low if self.strict and math.isfinite(self.low) else value < self.low

    def too_high(self, value: float) -> bool:
        return value >= self.high if self.strict and math.isfinite(self.high) else value > self.high

    def __str__(self) -> str:
        return f"{self.text} ({self.worked_out})" if self.worked_out else self.text


@dataclass(frozen=True)
class Choice:
    """Any of some whole values, in any letter case, with `*` as a wildcard."""

    patterns: tuple[str, ...]
    optional_prefixes: tuple[str, ...] = ()
    of_versions: bool = False  # then 550 and 550.x both hold 550.90

    def holds(self, value: str) -> bool:
        for pattern in self.patterns:
            stem = re.fullmatch(r"[vr]?([\d.]+?)(\.x)*", pattern.lower()) if self.of_versions else None
            if stem and re.match(rf"[vr]?{re.escape(stem[1])}($|[.+-])", plain(value).lower()):
                return True
        # Only `*` is special: GPU names hold brackets.
        wanted = (re.sub(r"[\[?]", r"[\g<0>]", self._bare(pattern)) for pattern in self.patterns)
        forms = {plain(value).casefold(), self._bare(value)}
        return any(fnmatch.fnmatchcase(form, pattern) for pattern in wanted for form in forms)

    def _bare(self, text: str) -> str:
        text = plain(text).casefold()
        for prefix in self.optional_prefixes:
            rest = text.removeprefix(prefix.casefold() + " ")
            text = text if rest.startswith("*") else rest  # `NVIDIA *` must not match every maker
        return text

    def __str__(self) -> str:
        return " or ".join(self.patterns)


@dataclass(frozen=True)
class VersionBound:
    """Compared part by part, as far as the limit goes: 550.90 is at most 550."""

    text: str
    sign: str
    parts: tuple[int, ...]

    def holds(self, value: str) -> bool:
        found = (*version_parts(value), *[0] * len(self.parts))[: len(self.parts)]
        return ("=" if found == self.parts else ">" if found > self.parts else "<") in self.sign

    def __str__(self) -> str:
        return self.text


Limit = Range | Choice | VersionBound


def version_parts(text: str) -> tuple[int, ...]:
    match = re.search(r"\d{1,9}(\.\d{1,9})*", text, re.ASCII)
    return tuple(map(int, match[0].split("."))) if match else ()


def differs_as_version(limit: Limit, spelled: str, likely: bool) -> bool:
    """Whether a number such as 12.10 would get the other verdict as a version, and there is a sign that it is one."""
    if not spelled or not isinstance(limit, Range) or limit.relative or limit.worked_out:
        return False
    bounds = re.findall(r"\d+(?:\.\d+)?", limit.text)
    lost_zero = any(re.fullmatch(r"[1-9]\d*\.[1-9]0", each) for each in (spelled, *bounds))
    if not (likely or lost_zero) or not any("." in bound for bound in bounds):
        return False
    ends = ((">", bounds[0], limit.low), ("<", bounds[-1], limit.high))
    as_version = all(
        VersionBound("", sign + "=" * (not limit.strict), version_parts(bound)).holds(spelled)
        for sign, bound, end in ends
        if math.isfinite(end)
    )
    return as_version != limit.holds(float(spelled))


def looks_like_a_version(written: str | list[str]) -> bool:
    """Whether a limit can only be a bound on a version, like `at least 550.54.15` or `12.4 or later`."""
    text = plain(written) if isinstance(written, str) else ""
    compared = _COMPARISON.fullmatch(text)
    if compared and _SIGNS[compared[1].lower()] != "=":
        return bool(re.fullmatch(r"[vV]\d+(\.\d+)*|\d+(\.\d+){2,}", compared[2]))
    return bool(re.fullmatch(r"[vV]?\d[\d.]* (or|and) (later|newer)", text))


def parse_yes_no(text: str) -> bool:
    if (answer := _ANSWERS.get(plain(text).lower())) is None:
        raise ValueError(f"{quoted(text)} is neither yes nor no")
    return answer == "yes"


def looks_numeric(written: str | list[str]) -> bool:
    """Whether a limit is about an amount, for a metric that could be either an amount or text."""
    if isinstance(written, list):
        return False
    text = _comparison_first(plain(written))
    compared = _COMPARISON.fullmatch(text)
    if compared or text.lower().startswith("between "):
        return bool(re.match(r"[-+.]?\d", compared[2] if compared else text[8:]))
    return bool(re.fullmatch(r"[-+]?\d[\d,]*(\.\d+)?", text)) or text.lower().endswith(" baseline")


def parse_limit(written: str | list[str], metric: Metric, tolerance: float = 0.0) -> Limit:
    texts = [plain(text) for text in ([written] if isinstance(written, str) else written)]
    if not texts or not all(texts):
        raise ValueError(f"the limit on {metric.name} is empty")
    if any(len(text) > LONGEST_LIMIT for text in texts):
        raise ValueError(f"a limit has at most {LONGEST_LIMIT} characters")
    if not metric.dimension.numeric:
        return _parse_text_limit(texts, metric)
    if len(texts) > 1:
        raise ValueError(f"{metric.name} takes one limit; for two bounds write 'between A and B'")
    limit = _parse_range(texts[0], metric)
    return _loosen(limit, metric, tolerance) if tolerance and metric.takes_tolerance else limit


def _parse_text_limit(texts: list[str], metric: Metric) -> Limit:
    if metric.dimension is YES_NO:
        return Choice(tuple("yes" if parse_yes_no(text) else "no" for text in texts))
    compared = _COMPARISON.fullmatch(texts[0]) if len(texts) == 1 else None
    sign = _SIGNS[compared[1].lower()] if compared else ""
    if metric.dimension is VERSION and len(texts) == 1 and (bound := _parse_version_bound(texts[0])):
        return bound
    if metric.dimension is VERSION and sign != "=" and (odd := [each for each in texts if re.search(r" |\+$", each)]):
        raise ValueError(f"{quoted(odd[0])} is not a version; write it like 'at least 535', '550' or [535, 550]")
    if len(texts) == 1 and not compared and " or " in texts[0]:
        raise ValueError(f"write a choice as a list, like [{texts[0].replace(' or ', ', ')}], or begin with 'exactly'")
    if compared and sign == "=":
        texts = [compared[2]]
    elif looks_numeric(texts[0]) and " " in texts[0]:
        raise ValueError(f"{metric.name} is {metric.dimension.name}, so it takes a value or a list of values")
    for text in texts:
        if metric.choices and not any(map(Choice((text,)).holds, metric.choices)):
            raise ValueError(f"{metric.name} is never {quoted(text)}; {suggest(text.lower(), metric.choices)}")
    return Choice(tuple(one_line(text) for text in texts), metric.optional_prefixes, metric.dimension is VERSION)


def _parse_version_bound(text: str) -> VersionBound | None:
    """A bound such as `at least 535` or `535 or later`; None for a bare version or a pattern."""
    compared = _COMPARISON.fullmatch(text)
    sign, version = (_SIGNS[compared[1].lower()], compared[2]) if compared else ("=", text)
    if onward := re.fullmatch(
        r"(.+?)(?: ?\+| (?:or|and) (?:later|newer|higher|greater|above|up))", version, re.IGNORECASE
    ):
        sign, version = (">=" if sign == "=" else sign), onward[1]
    if _VERSION.fullmatch(version) and (compared or onward):
        return VersionBound(f"{_WORDS[sign]} {version}", sign, version_parts(version))
    if sign != "=":
        raise ValueError(f"{quoted(version)} cannot be compared; give only its numbers, like 'at least 5.15.0'")
    return None


def _comparison_first(text: str) -> str:
    trailing = _OR_MORE.fullmatch(text) if len(text) <= LONGEST_LIMIT else None
    return f"at {'least' if trailing[2] else 'most'} {trailing[1]}" if trailing else text


def _parse_range(text: str, metric: Metric) -> Range:
    text = _comparison_first(text.removesuffix("."))
    if timed := re.fullmatch(r"(.+?),? (?:for )?(?:at least )?(\S+ ?%) of the time", text, re.IGNORECASE):
        return _over_time(_parse_range(timed[1], metric), timed[2], metric)
    if text.lower().startswith("up to"):
        raise ValueError("'up to' promises nothing; write 'at least …' with `force: target`, or 'at most …'")
    if band := re.fullmatch("between (.+) and (.+)", text, re.IGNORECASE):
        return _parse_band(text, band[1], band[2], metric)
    compared = _COMPARISON.fullmatch(text)
    sign, rest = (_SIGNS[compared[1].lower()], compared[2]) if compared else ("", text)
    if text.lower().startswith("within") and re.search("% of |baseline$", rest, re.IGNORECASE):
        raise ValueError(f"{quoted(text)} may mean a band; write 'between 90% and 110% of …', or 'at least 90% of …'")
    if relation := _RELATION.fullmatch(rest):
        if not sign:
            raise ValueError(f"{quoted(text)} could be a floor or a ceiling; begin it with 'at least' or 'at most'")
        ratio, falling = _parse_ratio(relation[1], (relation[2] or "of").lower(), metric)
        return _bounded(f"{_WORDS[sign]} {rest}", _MIRRORED[sign] if falling else sign, ratio, relative=True)
    sign = sign or {"higher": ">=", "lower": "<=", None: "="}[metric.better]
    amount, unit, calculated = _parse_amount(rest, metric)
    limit = _bounded(f"{_WORDS[sign]} {rest}", sign, amount, unit=unit)
    return replace(limit, worked_out=show(float(amount), metric.dimension, unit, 6, trim=True)) if calculated else limit


def _bounded(text: str, sign: str, amount: Decimal, unit: str = "", relative: bool = False) -> Range:
    low = -math.inf if "<" in sign else float(amount)
    high = math.inf if ">" in sign else float(amount)
    return Range(text, low, high, "=" not in sign, unit, relative)


def _parse_amount(text: str, metric: Metric) -> tuple[Decimal, str, bool]:
    """The amount, its unit, and whether it took arithmetic."""
    if part := re.fullmatch(r"([^%]+%) of (.+)", text, re.IGNORECASE):
        factor = parse_quantity(part[1], SHARE).amount
    elif part := re.fullmatch(r"([\d.,]+) ?[xX*] ?(\d.*)", text):
        factor = parse_quantity(part[1], NUMBER).amount
    else:
        lanes = re.fullmatch(r"[xX](\d+)|(\d+)[xX]", text) if metric.dimension is COUNT else None  # PCIe's x16
        quantity = parse_quantity(lanes[1] or lanes[2] if lanes else text, metric.dimension)
        return quantity.amount, quantity.unit, False
    amount, unit, _ = _parse_amount(part[2], metric)
    return factor * amount, unit, True


def _parse_ratio(amount: str, relation: str, metric: Metric) -> tuple[Decimal, bool]:
    """The ratio measured / baseline, and whether it falls as the written amount grows."""
    times = re.fullmatch(r"(.+?) ?(?:x|times)", amount, re.IGNORECASE)
    if not times and not amount.endswith(("%", "percent")):
        raise ValueError("a limit against a baseline is written like '25% below baseline' or '6x faster than baseline'")
    size = parse_quantity(times[1], NUMBER).amount if times else parse_quantity(amount, SHARE).amount
    if relation == "of":
        return size, False
    falling = relation in ("below", "lower than", "less than")
    if relation in ("faster than", "slower than"):
        if metric.better is None:
            raise ValueError(f"{metric.name} is not faster or slower; write 'above baseline' or 'below baseline'")
        falling = (relation == "faster than") == (metric.better == "lower")
        if not times and (falling or metric.dimension is TIME):
            raise ValueError(f"'{amount} {relation}' has two readings; write '{amount} below' or '{amount} above'")
    if size < 0 or (times and size < 1) or (falling and not times and size > 1):
        raise ValueError(f"nothing is {amount} {relation} its baseline")
    if times:
        return (1 / size if falling else size), falling
    return (1 - size if falling else 1 + size), falling


def _parse_band(text: str, first: str, second: str, metric: Metric) -> Range:
    relation = _RELATION.fullmatch(second)
    second = relation[1] if relation else second
    if re.fullmatch(r"[\d.,]+", first) and (shared_unit := re.fullmatch(r"[\d.,]+( ?[^\d.,]+)", second)):
        first += shared_unit[1]
    elif re.fullmatch(r"[\d.,]+ ?%?", first) and (whole := re.fullmatch(r"[\d.,]+( ?(?:% of |[xX*] ?\d).*)", second)):
        first = first.rstrip(" %") + whole[1]
    if relation:
        ends = sorted(_parse_ratio(end, (relation[2] or "of").lower(), metric)[0] for end in (first, second))
        return Range(text, float(ends[0]), float(ends[1]), relative=True)
    (low, _, _), (high, unit, _) = _parse_amount(first, metric), _parse_amount(second, metric)
    if low > high:
        raise ValueError(f"{quoted(text)} is empty; put the smaller amount first")
    return Range(text, float(low), float(high), unit=unit)


def _over_time(limit: Range, share_text: str, metric: Metric) -> Range:
    share = float(parse_quantity(share_text, SHARE).amount)
    if not metric.over_time:
        raise ValueError(f"{metric.name} is one figure for the whole run, so it cannot hold for a share of the time")
    if limit.relative or limit.share_of_time or math.isfinite(limit.low) == math.isfinite(limit.high):
        raise ValueError("a share of the time goes with one plain bound, like 'at least 1 GB/s, 99% of the time'")
    if not 0 < share <= 1:
        raise ValueError(f"{quoted(share_text)} of the time must be above 0% and at most 100%")
    return replace(limit, text=f"{limit.text}, {share_text} of the time", share_of_time=share)


def _loosen(limit: Range, metric: Metric, tolerance: float) -> Range:
    if limit.low == limit.high:
        return limit
    slack = Decimal(repr(tolerance))
    low, high = float(Decimal(repr(limit.low)) * (1 - slack)), float(Decimal(repr(limit.high)) * (1 + slack))
    bounds = " to ".join(
        f"{end:.4g}x baseline" if limit.relative else show(end, metric.dimension, limit.unit, 6, trim=True)
        for end in (low, high)
        if math.isfinite(end)
    )
    loosened = f"{bounds} with {show(tolerance, SHARE, trim=True)} tolerance"
    worked_out = f"{limit.worked_out}; {loosened}" if limit.worked_out else loosened
    return replace(limit, low=low, high=high, tolerance=tolerance, worked_out=worked_out)
