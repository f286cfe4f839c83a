"""The part of a trace file that a method replays, and what a reader of the verdict should know about it."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Protocol

from ..errors import BadKey, Mistakes
from ..language.fields import AnyCase
from ..language.text import counted, typed_path
from ..language.units import TIME, show
from ..reasons import Reason
lazy from ..traces import Trace, load_trace

TimeUnit = Annotated[Literal["seconds", "milliseconds", "microseconds"], AnyCase]
PER_SECOND = {"seconds": 1, "milliseconds": 1000, "microseconds": 1_000_000}
UNIT_REVISION = Reason(
    "revised_trace_unit",
    t"a trace whose `timestamp` may count seconds or milliseconds needs `time_unit` to be replayed at its own times",
)
UNIT_ASSUMED = Reason(
    "trace_unit_assumed",
    t"the trace's times were taken for milliseconds, as Mooncake's are, but may be seconds; state `time_unit`",
)


class TraceKeys(Protocol):
    @property
    def trace(self) -> str | None: ...
    @property
    def time_unit(self) -> str | None: ...
    @property
    def skip_requests(self) -> int | None: ...
    @property
    def requests(self) -> int | None: ...
    @property
    def block_tokens(self) -> int: ...
    @property
    def concurrency(self) -> int | None: ...


def check_trace_keys(method: TraceKeys) -> None:
    for key, value in (("time_unit", method.time_unit), ("skip_requests", method.skip_requests)):
        if value and not method.trace:
            raise BadKey(key, f"`{key}` goes with a `trace`; name one, or remove this key")


def whole_trace(method: TraceKeys, folder: Path) -> Trace:
    """Raises `BadKey`."""
    path = folder / typed_path(method.trace or "")
    try:
        return load_trace(path, method.block_tokens, PER_SECOND.get(method.time_unit or ""))
    except Mistakes as mistakes:
        raise BadKey("trace", "; ".join(map(str, mistakes.mistakes[:3]))) from None


def slice_of(method: TraceKeys, trace: Trace) -> Trace:
    """Raises `BadKey`."""
    start = method.skip_requests or 0
    if start + (method.requests or 1) > len(trace):
        key = "skip_requests" if start else "requests"
        raise BadKey(key, f"the trace has only {counted(len(trace), 'request')}; ask for no more than that")
    if not method.concurrency and trace.arrivals is None:
        raise BadKey("trace", "this trace has no times to be replayed at; state `concurrency`")
    if not method.concurrency and trace.unit == "unknown":
        raise BadKey(
            "trace",
            "this trace's `timestamp` may count seconds or milliseconds; "
            "write `time_unit: seconds` or `time_unit: milliseconds` in the method",
        )
    return trace.slice(start, method.requests or len(trace) - start)


def unit_doubt(summary: Mapping[str, Any], concurrency: int | None) -> Reason | None:
    """Why the load may have been far heavier than was meant, so that a miss proves nothing."""
    return UNIT_ASSUMED if not concurrency and summary.get("unit") == "likely" else None


def unusual_slice(summary: Mapping[str, Any], concurrency: int | None) -> Reason | None:
    """From a `Trace.summary`. With `concurrency`, the trace's own times play no part."""
    if concurrency or not (usual := summary.get("usual")):
        return None
    own, others = (show(seconds, TIME, digits=2, trim=True) for seconds in (summary["seconds"], usual["seconds"]))
    spans = Reason("slice_spans", t"its {summary['requests']:,} requests span {own}, and elsewhere as many {others}")
    if summary["seconds"] > usual["seconds"]:
        return Reason("slice_quiet", t"this slice is far quieter than the rest of the trace: {spans}")
    return Reason("slice_busy", t"this slice is far busier than the rest of the trace: {spans}")
