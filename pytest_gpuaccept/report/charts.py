"""Charts as inline SVG, styled by the page. They stay legible in black and white."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

from markupsafe import Markup

from .pages import render
from .scales import Axis, Scale, scale_of

__all__ = ["FULL", "HALF", "THIRD", "Axis", "Band", "Line", "Rule", "chart"]

FULL, HALF, THIRD = (680, 170), (332, 165), (216, 112)
"""Sizes that fill a row of the page alone, in twos and in threes."""
MOST_POINTS = 1200
Tone = Literal["main", "other", "third", "fourth", "bad"]
_TONES: tuple[Tone, ...] = ("main", "other", "third", "fourth")


@dataclass(frozen=True)
class Line:
    """A y that is None, or a point that is not finite, leaves a gap."""

    label: str
    x: Sequence[float]
    y: Sequence[float | None]
    joined: bool = True
    dots: bool = False
    intervals: Sequence[tuple[float, float]] = ()  # a whisker at each point; an open end runs to the edge
    tone: Tone | None = None  # by default the next one; "bad" is red


@dataclass(frozen=True)
class Rule:
    """A line right across the chart: a limit, or with `limit` off a mere mark."""

    label: str
    value: float
    vertical: bool = False
    limit: bool = True


@dataclass(frozen=True)
class Band:
    """A shaded stretch of the x axis."""

    label: str
    start: float
    end: float


@dataclass(frozen=True)
class _Frame:
    """The plotting area, in the picture's own units."""

    xs: Scale
    ys: Scale
    left: float
    right: float
    top: float
    bottom: float

    def x(self, value: float) -> float:
        return round(self.left + self.xs.share(value) * (self.right - self.left), 1)

    def y(self, value: float) -> float:
        return round(self.bottom - self.ys.share(value) * (self.bottom - self.top), 1)


def chart(
    title: str,
    x: Axis,
    y: Axis,
    lines: Sequence[Line],
    rules: Sequence[Rule] = (),
    bands: Sequence[Band] = (),
    size: tuple[int, int] = FULL,
) -> Markup:
    """A <figure> with its caption and legend, for a page that extends page.html."""
    width, height = size
    rules = [rule for rule in rules if math.isfinite(rule.value)]
    across = [value for line in lines for value in line.x] + [rule.value for rule in rules if rule.vertical]
    across += [end for band in bands for end in (band.start, band.end)]
    up = [value for line in lines for value in line.y if value is not None]
    up += [rule.value for rule in rules if not rule.vertical]
    # One wild interval must not flatten the rest.
    reach = 2 * max(filter(math.isfinite, up), default=0)
    up += [min(high, reach) for line in lines for _, high in line.intervals if math.isfinite(high)]
    xs = scale_of(x, across, max(width // (90 if x.dates else 50), 3), tight=True)
    ys = scale_of(y, up, max(height // 36, 3))
    frame = _Frame(xs, ys, 10 + 6 * max(len(label) for _, label in ys.ticks), width - 14, 18, height - 30)
    drawn = [_drawn(line, line.tone or _TONES[index % len(_TONES)], frame) for index, line in enumerate(lines)]
    styled = list(_styled(rules))
    return render(
        "chart.html", title=title, width=width, height=height, frame=frame, lines=drawn, rules=styled, bands=bands
    )


def _styled(rules: Sequence[Rule]) -> Iterator[tuple[Rule, str]]:
    """Limits that run the same way differ in their dashes. One with no label is the other end of the one before."""
    seen = {False: 0, True: 0}
    for rule in rules:
        seen[rule.vertical] += rule.limit and bool(rule.label)
        nth = seen[rule.vertical]
        yield rule, "mark" if not rule.limit else "limit" if nth < 2 else "limit second" if nth == 2 else "limit later"


def _drawn(line: Line, tone: Tone, frame: _Frame) -> dict[str, str]:
    points = [
        f"{frame.x(x):g} {frame.y(y):g}" if y is not None and math.isfinite(x + y) else ""
        for x, y in _thinned(list(zip(line.x, line.y, strict=True)), line.dots)
    ]
    strokes = [stroke.split(",") for stroke in ",".join(point or "|" for point in points).split("|")]
    strokes = [kept for stroke in strokes if (kept := list(filter(None, stroke)))]
    # A stroke of no length is drawn as a dot, by its round cap.
    dots = [point for stroke in strokes for point in stroke if line.dots or not line.joined or len(stroke) == 1]
    whiskers = [
        f"M{frame.x(x):g} {frame.y(low):g}V{frame.y(high):g}"
        for x, (low, high) in zip(line.x, line.intervals, strict=False)
        if low < high
    ]
    return {
        "label": line.label,
        "tone": tone,
        "path": "".join("M" + " ".join(stroke) for stroke in strokes) if line.joined else "",
        "dots": "".join(f"M{point}h0" for point in dots),
        "whiskers": "".join(whiskers),
    }


def _thinned(points: list[tuple[float, float | None]], keep_all: bool) -> list[tuple[float, float | None]]:
    """The lowest and the highest of each stretch, so that no dip or spike is lost."""
    if keep_all or len(points) <= MOST_POINTS:
        return points
    length = math.ceil(2 * len(points) / MOST_POINTS)
    kept: list[tuple[float, float | None]] = []
    for start in range(0, len(points), length):
        known = sorted((y, x) for x, y in points[start : start + length] if y is not None)
        kept += sorted((x, y) for y, x in {known[0], known[-1]}) if known else points[start : start + 1]
    return kept
