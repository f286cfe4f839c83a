"""The shape of job.json, and the reasons that are stored in it."""

import functools
from collections.abc import Mapping
from typing import Any, Literal, NotRequired, Required, TypedDict, TypeIs

from pydantic import TypeAdapter, ValidationError

from ..agent.basics import program_failure
from ..language.text import one_line
from ..reasons import Reason, Why

LONGEST_SENTENCE = 600
MOST_VALUES = 50
DEEPEST_NESTING = 8


class Failed(TypedDict):
    """A command in a tenant's script that did not end with 0."""

    program: str
    status: int
    kind: str  # answer, as from grep; tidying; handled by the script; unhandled; or unreadable, whatever its status
    piped: bool
    asked: bool  # the script wanted its status, and not its output
    replaced: bool  # the script went on to another source, as in `a || b`
    silenced: bool  # its stderr was redirected


class Step(TypedDict, total=False):
    """One program that a job ran. The keys from `exit` on are missing if it had not ended."""

    name: Required[str]
    argv: list[str]
    env: dict[str, str]
    started: float
    utc: str
    exit: int  # negative for a signal
    seconds: float
    cpu_seconds: float
    device_read_bytes: int
    device_write_bytes: int
    failures: list[Failed]  # of a tenant's script
    followed: bool  # whether its syntax was understood, so that `failures` has all


class Device(TypedDict):
    """A block device, with those that it is built from."""

    name: str
    size: int
    under: list[Device]
    raid_level: NotRequired[str]
    raid_missing: NotRequired[str]
    mapper_name: NotRequired[str]
    mapper_uuid: NotRequired[str]
    loop_direct: NotRequired[str]
    write_cache: NotRequired[str]
    model: NotRequired[str]
    serial: NotRequired[str]
    partition: NotRequired[str]  # its number
    raid_state: NotRequired[str]  # of a member, as md lists it: in_sync, spare, faulty
    image: NotRequired[str]  # the file behind a loop device or qemu-nbd, where the tenant can see it
    image_on: NotRequired[str]  # major:minor of the filesystem that holds it


class Thin(TypedDict):
    """What is behind a volume that is seen to take its space only as it is written. Sizes are in bytes."""

    device: str  # the uppermost thin layer
    most: int  # the volume cannot hold more than this
    room: int  # how much more may be written without harm
    pool: dict[str, Any] | None  # for the agent's ledger, where the pool's use cannot be read


class Mount(TypedDict):
    """The filesystem behind a clause's `path`. Sizes are in bytes."""

    path: str
    mount_point: str
    mount_root: str
    type: str
    source: str
    device: str  # major:minor
    read_only: bool
    quota: bool
    network: bool
    memory: bool
    size: int
    used: int
    available: int
    inodes: int
    free_inodes: int
    devices: list[Device]
    # Older evidence lacks the rest. No option that may hold a secret is recorded.
    options: NotRequired[list[str]]  # of this mount, such as "noatime"
    super_options: NotRequired[list[str]]  # of the filesystem, such as "volatile" or "addr=10.0.0.2"
    thin: NotRequired[Thin | None]
    unmounted: NotRequired[str | None]  # a mount point at or above the path that fstab lists, with nothing on it
    stamp: NotRequired[str]  # of a network folder: the same on every host that sees it


class HostIdentity(TypedDict, total=False):
    hostname: str
    boot_id: str
    init_started: str


class OthersUse(TypedDict, total=False):
    """What other processes used, by resource, around a job that `loads` some of them."""

    before: dict[str, float]
    during: dict[str, float]
    loads: list[str]


class JobRecord(TypedDict, total=False):
    """Every stored one has `status` and `started`. A round that the controller witnessed has few of the rest."""

    status: Literal["done", "error", "stopped"]
    started: float
    utc: str
    seconds: float
    kind: str
    event: str
    host: HostIdentity
    args: dict[str, Any]
    steps: list[Step]
    facts: dict[str, Any]
    others: OthersUse
    error: str  # the sentence that was made from `why`
    why: Why  # where the agent itself crashed, its values hold the `traceback`


def is_record(stored: object) -> TypeIs[JobRecord]:
    """Whether each key that it has is of the declared type. Keys that a later build has added are let be."""
    try:
        _adapter().validate_python(stored, strict=True)
    except ValidationError:
        return False
    return True


@functools.cache
def _adapter() -> TypeAdapter[JobRecord]:
    return TypeAdapter(JobRecord)


def as_failure(why: Reason) -> dict[str, Any]:
    """The keys under which a record holds a reason."""
    return {"error": str(why), "why": why.as_data()}


def reason_in(entry: Mapping[str, Any], key: str = "error") -> Reason:
    """The reason in a record or in the agent's reply, whose sentence is under `key`. It is safe to print."""
    sentence, why = one_line(str(entry.get(key, "")), LONGEST_SENTENCE), entry.get("why")
    if not sentence:
        return Reason("job_unfinished", t"the job did not finish")
    return _stored(why if _is_why(why) else _format_1_why(sentence), sentence, DEEPEST_NESTING)


def on_host(host: str, why: Reason) -> Reason:
    return Reason("on_host", t"{host}: {why}")


def how_it_ended(name: str, status: int | None, stdout: str, stderr: str) -> Reason:
    """How a program failed, with its last words."""
    return reason_in(program_failure(name, status, stdout, stderr).as_record())


def _format_1_why(sentence: str) -> Why:
    """Format 1 stored only the sentence, so this is the one place that reads it."""
    code = "deferred" if "deferred: " in sentence else "no_total" if "another host" in sentence else "unspecified"
    return {"code": code, "values": {"text": sentence}}


def _is_why(value: Any) -> bool:
    return isinstance(value, dict) and isinstance(value.get("code"), str) and isinstance(value.get("values"), dict)


def _stored(why: Any, sentence: str, depth: int) -> Reason:
    values = {one_line(name, 60): _safe(value, depth - 1) for name, value in list(why["values"].items())[:MOST_VALUES]}
    # `joined` would take `several` apart, and only the whole has a stored sentence.
    code = "unspecified" if why["code"] == "several" else one_line(why["code"], 60)
    return Reason.stored({"code": code, "values": values}, sentence)


def _safe(value: Any, depth: int) -> Any:
    if depth > 0 and _is_why(value):
        return _stored(value, "", depth)
    if depth > 0 and isinstance(value, list):
        return [_safe(each, depth - 1) for each in value[:MOST_VALUES]]
    is_plain_number = isinstance(value, (int, float)) and abs(value) < 1e30  # JSON has no NaN or infinity
    return value if is_plain_number or value is None else one_line(str(value), LONGEST_SENTENCE)
