import math
from dataclasses import replace
from typing import Annotated, Any

from pydantic import BeforeValidator, WithJsonSchema

from ...errors import BadKey, Unmeasurable
from ...evidence.record import Device, Mount
from ...evidence.round import Round
from ...language.limits import Range, parse_yes_no
from ...language.metrics import Metric
from ...language.units import COUNT, SIZE, TEXT, parse_quantity, show
from ...reasons import Reason
from ...verdict.reading import Findings, Label, Part, Reading, Unknown
from ..base import Context, Footprint, JobSpec, Measure
from ..method import VOLUME_KEYS, Limits, VolumeMethod
from ..storage.trust import why_pooled
from ..storage.volumes import devices_of, root_disk_note

_AS_MUCH_AS_PROMISED = -1
_LIMIT_USABLE = Reason("limit_usable", t"put the limit on `usable` instead, with `prove`")
_PROVE = Reason("prove_space", t"set `prove: yes` to write the space for real")
_RAID_UNSEEN = Reason(
    "raid_unseen", t"RAID in a controller, a volume manager or a remote array cannot be seen; use `attestation`"
)


def _amount_or_yes(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    if value.strip()[:1].isdigit():
        return int(parse_quantity(value, SIZE).amount)
    return _AS_MUCH_AS_PROMISED if parse_yes_no(value) else 0


class CapacityMethod(VolumeMethod):
    prove: Annotated[int, BeforeValidator(_amount_or_yes), WithJsonSchema({"type": ["string", "boolean"]}), SIZE] = 0
    """`yes` or a size: write that much for real, flush it and remove it. It needs `--contract-disrupt`."""

    def idle_keys(self) -> set[str]:
        return set() if self.prove else {"prove"}


class Capacity(Measure[CapacityMethod]):
    """The mount behind the path, its block devices and its `statvfs` figures are recorded. The size of a shared, pooled
    or thin filesystem can only overstate the tenant's share, so it never passes unless `prove` writes the space."""

    name = "storage.capacity"
    method = CapacityMethod
    metrics = (
        Metric("raw", SIZE, "The disks behind the filesystem, before RAID and formatting.", "higher"),
        Metric("usable", SIZE, "Used, plus available to the tenant.", "higher"),
        Metric("free", SIZE, "Available to the tenant now.", "higher"),
        Metric("inodes", COUNT, "How many files the filesystem can hold.", "higher"),
        Metric("filesystem", TEXT, "Its type, such as `xfs` or `nfs4`."),
        Metric("raid_level", TEXT, "Linux software RAID: `raid0`, `raid10` and so on, or `none`."),
    )
    tried_on = "real XFS, ext4 and tmpfs; RAID and network filesystems as generated records"
    location_keys = VOLUME_KEYS

    def complete(self, method: CapacityMethod, limits: Limits) -> CapacityMethod:
        if method.prove != _AS_MUCH_AS_PROMISED:
            return method
        spaces = (limits.get("usable"), limits.get("free"))
        floors = [limit.low for limit in spaces if isinstance(limit, Range) and not limit.relative and limit.low > 0]
        if not floors:
            raise BadKey("prove", "`prove: yes` needs a floor on `usable` or `free`; or give it a size")
        return method.model_copy(update={"prove": math.floor(max(floors)) + 1})

    def footprint(self, method: CapacityMethod, context: Context) -> Footprint:
        if not method.prove:
            return Footprint(path=method.path)
        disruption = Reason("fills_volume", t"it writes {show(method.prove, SIZE)}, which may fill {method.path}")
        # No space need be free, as it is meant to find the end.
        return Footprint(
            method.prove / 1e9, method.prove, loads=("disk",), path=method.path, disruption=disruption, space=0
        )

    def job(self, method: CapacityMethod, context: Context) -> JobSpec:
        return JobSpec("capacity", method.model_dump(), 600 * bool(method.prove) + 60 + method.prove / 5e6)

    def read_round(self, method: CapacityMethod, evidence: Round) -> Findings:
        mount = evidence.mount
        spaces = _spaces(mount, evidence.facts.get("proof"))
        note = root_disk_note(mount)
        spaces = {name: part.noting(note) if isinstance(part, Reading) else part for name, part in spaces.items()}
        return {**spaces, "filesystem": Label(mount["type"]), "raid_level": _raid_level(mount)}


def _spaces(mount: Mount, proof: dict[str, Any] | None) -> dict[str, Part]:
    if mount["memory"]:
        in_memory = Unknown(Reason("in_memory", t"{mount['path']} is in memory ({mount['type']}), not on storage"))
        return dict.fromkeys(("raw", "usable", "free", "inodes"), in_memory)
    pool = why_pooled(mount)
    usable, free = Reading.exact(mount["used"] + mount["available"]), Reading.exact(mount["available"])
    spaces: dict[str, Part] = {"usable": usable, "free": free, "raw": _raw(mount), "inodes": _inodes(mount)}
    if not mount["size"]:
        spaces["usable"] = spaces["free"] = Unknown(Reason("no_size", t"this filesystem reports no size; {_PROVE}"))
    for name, part in spaces.items():
        if pool and isinstance(part, Reading):
            remedy = _PROVE if name in ("usable", "free") else _LIMIT_USABLE
            spaces[name] = part.may_be_lower(Reason("pooled_space", t"{pool}; {remedy}"))
    return spaces | _proven(mount, proof, bool(pool)) if proof else spaces


def _proven(mount: Mount, proof: dict[str, Any], pooled: bool) -> dict[str, Part]:
    if "written" not in proof:
        raise Unmeasurable("space_not_written", t"the space was not written")
    written, held = proof["written"], proof["held"] if pooled else mount["used"]
    note = Reason("space_written", t"{show(written, SIZE)} was written and flushed")
    why = None
    if not proof["full"]:
        ceiling, why = math.inf, Reason("proof_too_small", t"only that much was tried; raise `prove`")
    else:
        ceiling, note = written + proof["unsure"], Reason("space_ran_out", t"{note} before the space ran out")
        if (grown := proof["held_after" if pooled else "used_after"] - held) > proof["unsure"]:
            ceiling += grown
            why = Reason("others_grew", t"other files grew by {show(grown, SIZE)} meanwhile; repeat it when idle")
    usable = Reading(written + held, written + held, ceiling + held, why, note=note)
    if mount["type"] in ("overlay", "aufs"):
        image = Reason("image_files", t"the files of the container's image may take none of it")
        usable = replace(usable, low=written, doubt=why or image)
    if pooled and not proof["held_is_whole"]:
        usable = usable.may_be_higher(
            Reason("quota_elsewhere", t"files elsewhere may count against the same quota; set `path` to its top folder")
        )
    return {"free": Reading(written, written, ceiling, why, note=note), "usable": usable}


def _raw(mount: Mount) -> Part:
    disks = {disk["name"]: disk["size"] for device in mount["devices"] for disk in _disks(device)}
    if not disks or not all(disks.values()):
        kind = mount["type"]
        why = Reason("no_disks", t"no disks can be seen behind this {kind} filesystem; put the limit on `usable`")
        return Unknown(why)
    raw = Reading.exact(sum(disks.values()))
    if len(disks) == 1 and not next(iter(disks)).startswith(("nvme", "loop", "vd", "xvd")):
        return raw.noting(Reason("raid_hides_disks", t"a hardware RAID controller, if there is one, hides its disks"))
    return raw


def _disks(device: Device) -> list[Device]:
    # Multipath shows one disk through several paths.
    if not device["under"] or device.get("mapper_uuid", "").startswith("mpath-"):
        return [device]
    return [disk for lower in device["under"] for disk in _disks(lower)]


def _inodes(mount: Mount) -> Part:
    if mount["inodes"]:
        return Reading.exact(mount["inodes"])
    return Unknown(Reason("no_inode_limit", t"{mount['type']} reports no inode limit"))


def _raid_level(mount: Mount) -> Part:
    arrays = [device for device in devices_of(mount) if "raid_level" in device]
    if not arrays:
        return Label("none", _RAID_UNSEEN)
    level = "+".join(dict.fromkeys(array["raid_level"] for array in arrays))
    degraded = any(array.get("raid_missing", "0") != "0" for array in arrays)
    return Label(f"{level} (degraded)" if degraded else level)


MEASURE = Capacity()
