from collections.abc import Mapping
from typing import Annotated, Literal
lazy from urllib.parse import urlsplit

from pydantic import AfterValidator, Field

from ...errors import BadKey
from ...evidence.round import Round
from ...language.fields import AnyCase, Count, Duration, Size, Text, Texts
from ...language.metrics import Metric
from ...language.units import BANDWIDTH, SIZE, TIME, show
from ...reasons import Reason
from ...verdict.reading import Findings, Reading
from ..base import Context, Footprint, JobSpec, Measure
from ..method import VOLUME_KEYS, Limits, Repeats, VolumeMethod
from ..roles import Role, ShellCommand, VolumePath
from ..storage.transfer import Transfer, time_and_rate

PLANNING_SIZE = 100e9  # the tenant's weights are not known before the login
LONGEST_READ = 86400
SAME_SIZE = 0.01
NOTABLE_SHARE = 0.01  # of the weights; a smaller file of another format holds settings
WEIGHT_FORMATS = {"safetensors", "bin", "pt", "pth", "gguf", "onnx", "h5", "msgpack"}


def _check_ready(ready: str) -> str:
    if ready.startswith(("http://", "https://")):
        parts = urlsplit(ready)
        if not parts.hostname or parts.port == 0 or "@" in parts.netloc or len(ready.split()) > 1:
            raise ValueError("write a URL like http://127.0.0.1:8000/health, with no password, or a command")
    return ready


class LoadMethod(VolumeMethod):
    repeats: Repeats = 3
    """How many times it is loaded. Fixed beforehand, and every attempt counts."""
    path: VolumePath | None = None  # type: ignore[assignment]
    """The weights, as a folder or a file, which are only read. With `size`, a folder on the volume under test."""
    files: Annotated[Texts, Field(min_length=1), Role.PLAIN] = ["*"]  # noqa: RUF012
    """Patterns that pick the weights in that folder, such as `*.safetensors`. By default all that are not hidden."""
    size: Annotated[Size, Field(ge=1 << 20)] | None = None
    """Generate files of this size in all, in a fresh folder under `path`, instead of reading the tenant's."""
    access: Annotated[Literal["read", "buffered", "mmap"], AnyCase] = "read"
    """`read` is direct I/O where the filesystem takes it. `buffered` and `mmap` go through the page cache."""
    streams: Annotated[Count, Field(le=128)] = 16
    """Threads that read at once."""
    start: ShellCommand | None = None
    """Time a service instead: the command that starts it, with `path` in `$MODEL_PATH`. It need not return."""
    ready: Annotated[Text, AfterValidator(_check_ready), Role.COMMAND] | None = None
    """A URL that gives the host a 2xx answer once the service is ready, or a command that then ends with status 0."""
    stop: ShellCommand | None = None
    """The command that stops the service after each repeat. By default, all that `start` began is sent SIGTERM,
    and killed after 10 s."""
    timeout: Duration = 3600.0
    """How long the service may take to be ready."""


class ModelLoad(Measure[LoadMethod]):
    """Every weight file is read from end to end, and none is changed. The load is cold on this host: it uses direct
    I/O, or the files are first dropped from the page cache and shown to be gone. A service is timed from its `start`
    command until it is `ready`, with its weights made cold in the same way, and is stopped again. For a total, all
    hosts start together and the last one stops the clock."""

    name = "model_load"
    method = LoadMethod
    metrics = (
        Metric("load_time", TIME, "The time until all is read, or the service is ready.", "lower", adds_up=True),
        Metric("bandwidth", BANDWIDTH, "The size of the weights over `load_time`.", "higher", adds_up=True),
        Metric("size", SIZE, "The size of the weights, so that a clause can pin the model.", "higher", adds_up=True),
    )
    tried_on = "ext4 on a virtual disk, and XFS volumes throttled by the kernel; not yet on a network filesystem"
    location_keys = VOLUME_KEYS | {"start", "ready", "stop"}

    def complete(self, method: LoadMethod, limits: Limits) -> LoadMethod:
        if method.start and not method.ready:
            raise BadKey("start", "say how to tell that the service is up, like `ready: http://127.0.0.1:8000/health`")
        if not method.path and not (method.start and set(limits) <= {"load_time"}):
            raise BadKey("path", "state `path`: where the weights are, or with `size` where to generate them")
        strays = {
            "goes with `start`": ("ready", "stop", "timeout") if not method.start else (),
            "does not go with `start`, as the service reads its own weights": (
                ("size", "access", "streams") if method.start else ()
            ),
            "picks among the tenant's weights, so it does not go with `size`": ("files",) if method.size else (),
            "goes with `path`": () if method.path else ("files", "filesystem", "source", "mount_point"),
        }
        for why, keys in strays.items():
            if stray := next(filter(method.states, keys), None):
                raise BadKey(stray, f"`{stray}` {why}")
        return method

    def footprint(self, method: LoadMethod, context: Context) -> Footprint:
        written = (method.size or 0) / method.repeats  # once for all repeats
        seconds = ((method.size or PLANNING_SIZE) + written) / 1e9
        return Footprint(seconds, written, loads=("disk",), path=method.path, shared=not method.path)

    def job(self, method: LoadMethod, context: Context) -> JobSpec:
        return JobSpec("model_load", method.model_dump(), method.timeout + 1800 if method.start else LONGEST_READ)

    def read_round(self, method: LoadMethod, evidence: Round) -> Findings:
        return self.read_total(method, {"": evidence})

    def read_total(self, method: LoadMethod, evidence: Mapping[str, Round]) -> Findings:
        facts = [each.facts for each in evidence.values()]
        time, rate = time_and_rate([Transfer.loaded(each) for each in evidence.values()], method.repeats)
        if not method.path:
            return {"load_time": time}
        if method.access == "read" and not method.start and not all(each["load"]["direct"] for each in facts):
            buffered = Reason(
                "buffered_reads", t"the filesystem refuses direct I/O, so the reads went through an emptied page cache"
            )
            time, rate = time.noting(buffered), rate.noting(buffered)
        if method.start and any(map(_has_several_formats, evidence.values())):
            why = Reason("several_formats", t"the service reads only one of the weights' formats; pick it with `files`")
            rate = rate.may_be_lower(why)
        files = sum(each["files"] for each in facts)
        note = Reason("in_one_file", t"in 1 file") if files == 1 else Reason("in_files", t"in {files:,} files")
        size = Reading.exact(sum(each["size"] for each in facts), note=note)
        return {"load_time": time, "bandwidth": rate, "size": size}

    def unlike(self, main: Findings, baseline: Findings) -> Reason | None:
        ours, theirs = main.get("size"), baseline.get("size")
        if isinstance(ours, Reading) and isinstance(theirs, Reading) and abs(ours.value / theirs.value - 1) > SAME_SIZE:
            other, own = show(theirs.value, SIZE), show(ours.value, SIZE)
            return Reason("other_weights", t"it loaded {other} and this {own}; give both the same weights")
        return None


def _has_several_formats(evidence: Round) -> bool:
    files = evidence.json("files.json")
    sizes = (sum(size for name, size in files.items() if name.endswith(f".{kind}")) for kind in WEIGHT_FORMATS)
    return sum(size > NOTABLE_SHARE * evidence.facts["size"] for size in sizes) > 1


MEASURE = ModelLoad()
