"""What `check` and `plan` say of the trace that a method replays."""

from collections.abc import Iterator
from pathlib import Path

from ..errors import BadKey
from ..measures.method import Method
from ..measures.replay import slice_of, unit_doubt, unusual_slice, whole_trace
lazy from ..measures.inference.method import InferenceMethod
lazy from ..measures.storage.kv_load import KvMethod


def trace_flaws(method: Method, folder: Path) -> Iterator[tuple[str, str, str]]:
    """Each flaw's key, problem and fix."""
    if not getattr(method, "trace", None) or not isinstance(method, (InferenceMethod, KvMethod)):
        return
    try:
        summary = slice_of(method, whole_trace(method, folder)).summary()
    except BadKey:  # the measure's own `check` reports it
        return
    if unit_doubt(summary, method.concurrency):
        problem = "the trace's times are taken for milliseconds but may be seconds, so a miss would prove nothing"
        yield "trace", problem, "write `time_unit: milliseconds` or `time_unit: seconds`"
    if why := unusual_slice(summary, method.concurrency):
        start = summary["usual"]["start"]
        fix = f"`skip_requests: {start}` chooses a usual slice" if start else "remove `skip_requests` for a usual slice"
        yield "requests", str(why), fix
