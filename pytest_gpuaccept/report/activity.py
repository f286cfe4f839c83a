"""What a host was doing while it was measured, and how a soak went."""

from collections.abc import Iterator
from dataclasses import dataclass

from markupsafe import Markup

from ..language.units import BANDWIDTH, NUMBER, POWER, RATE, SHARE, SIZE, TIME, Dimension, show
from ..measures.utilization import Utilization
from ..run.plan import NO_HOST, TOTAL
from ..verdict.reading import Span
from .charts import THIRD, Axis, Line, chart
from .figures import Sampled, reading_in
from .pages import render
from .scales import scale_of

FEWEST_SAMPLES = 3
BAR_WIDTH = 680
THINNEST_SPAN = 1.5  # so that one bad minute shows in 72 hours
SPAN_KINDS = {"good": "Rounds passed", "missing": "Not covered", "bad": "Round not passed", "outage": "Outage"}


@dataclass(frozen=True)
class _Panel:
    title: str
    dimension: Dimension
    columns: dict[str, str]
    quiet: float = 0.0  # it is left out unless its `witnesses` rise above this
    witnesses: tuple[str, ...] = ()  # by default its own columns


_DISK = ("disk_read", "disk_write")
_PANELS = (
    _Panel("Use", SHARE, {"cpu": "CPU", "gpu": "GPU"}, -1),
    _Panel("GPU memory", SIZE, {"gpu_memory": ""}),
    _Panel("GPU power", POWER, {"gpu_power": ""}),
    _Panel("Disk traffic", BANDWIDTH, {"disk_read": "read", "disk_write": "written"}, 1e6),
    _Panel("Disk requests in flight", NUMBER, {"disk_queue": ""}, 1e6, _DISK),
    _Panel("Disk latency", TIME, {"disk_latency": ""}, 1e6, _DISK),
    _Panel("Network traffic", BANDWIDTH, {"net_received": "received", "net_sent": "sent"}, 1e6),
    _Panel("Network faults", RATE, {"retransmits": "retransmits", "drops": "drops"}),
)


def utilization_charts(sampled: Sampled) -> list[Markup]:
    """Of the first round, from its start: preparing the load is part of it."""
    case = sampled.case
    rounds = [] if case.host in (TOTAL, NO_HOST) else sampled.assessment.rounds(case.measurement, case.host)
    if not rounds or len((use := Utilization.of(rounds[0])).times) < FEWEST_SAMPLES:
        return []
    seconds = [time - rounds[0].record["started"] for time in use.times]
    figures = []
    for panel in _PANELS:
        lines = [
            Line(label, seconds, use.columns[name]) for name, label in panel.columns.items() if name in use.columns
        ]
        seen = (value for name in panel.witnesses or panel.columns for value in use.columns.get(name, ()))
        if lines and any(value is not None and value > panel.quiet for value in seen):
            figures.append(chart(panel.title, Axis("Time", TIME), Axis("", panel.dimension), lines, size=THIRD))
    return figures


def timelines(sampled: Sampled) -> Iterator[Markup]:
    readings = (reading_in(sampled.main, case.requirement.metric) for case, _ in sampled.limits)
    for spans in dict.fromkeys(reading.spans for reading in readings if reading and reading.spans):
        yield timeline(sampled.where, spans)


def timeline(where: str, spans: tuple[Span, ...]) -> Markup:
    scale = scale_of(Axis(dates=True), [end for span in spans for end in (span.start, span.end)], 7)
    paths = dict.fromkeys(SPAN_KINDS, "")  # the worst kind is painted last
    for span in spans:
        left, right = (BAR_WIDTH * scale.share(end) for end in (span.start, span.end))
        width = max(right - left, THINNEST_SPAN)
        paths[span.kind] += f"M{min(left, BAR_WIDTH - width):.1f} 0h{width:.1f}v20h-{width:.1f}z"
    return render(
        "timeline.html",
        where=where,
        width=BAR_WIDTH,
        scale=scale,
        paths={kind: path for kind, path in paths.items() if path},
        kinds=SPAN_KINDS,
        troubles=[(span, show(span.end - span.start, TIME)) for span in spans if span.kind != "good"],
    )
