import math
from dataclasses import replace
from typing import Annotated, Any

from pydantic import BeforeValidator, WithJsonSchema

from ...errors import BadKey, Unmeasurable
from ...evidence.record import Mount, Thin
from ...evidence.round import Round
from ...language.limits import Range, parse_yes_no
from ...language.metrics import Metric
from ...language.units import COUNT, SIZE, TEXT, parse_quantity, show
from ...reasons import Reason, joined
from ...verdict.reading import Findings, Label, Part, Reading, Unknown
from ..base import Context, Footprint, JobSpec, Measure
from ..method import VOLUME_KEYS, Limits, VolumeMethod
from ..storage.arrays import raid_level, raw_size, why_degraded
from ..storage.trust import Claim, why_cached, why_pooled
from ..storage.volumes import root_disk_note

_AS_MUCH_AS_PROMISED = -1
_LIMIT_USABLE = Reason("limit_usable", t"put the limit on `usable` instead, with `prove`")
_PROVE = Reason("prove_space", t"set `prove: yes` to write the space for real")
_PROOF_WITHHELD = Reason(
    "proof_withheld", t"nothing was written, as that much is not known to be free behind it; use `attestation`"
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
    or thin filesystem can only overstate the tenant's share, so it never passes unless `prove` writes the space. A
    thin volume fails where less than the limit is behind it, and `prove` writes no more than is known to be there. No
    size passes on a degraded array."""

    name = "storage.capacity"
    method = CapacityMethod
    metrics = (
        Metric("raw", SIZE, "The working disks given to the filesystem, before RAID and formatting.", "higher"),
        Metric("usable", SIZE, "Used, plus available to the tenant.", "higher"),
        Metric("free", SIZE, "Available to the tenant now.", "higher"),
        Metric("inodes", COUNT, "How many files the filesystem can hold.", "higher"),
        Metric("filesystem", TEXT, "Its type, such as `xfs` or `nfs4`."),
        Metric("raid_level", TEXT, "Linux software RAID: `raid0`, `raid10` and so on, or `none`."),
    )
    tried_on = (
        "real XFS, ext4, tmpfs and sparse loop devices; md arrays, LVM thin pools and NFS on emulated machines; VDO, "
        "zvols and qemu-nbd as generated records"
    )
    location_keys = VOLUME_KEYS
    revisions = (
        Reason("capacity_spares_thin", t"`prove` writes nothing where a thin volume is not known to hold it"),
        Reason("capacity_working_disks", t"`raw` counts no failed disk, and of a shared disk only the volume's part"),
    )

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
        return {**_spaces(evidence), "filesystem": Label(mount["type"]), "raid_level": raid_level(mount)}


def _spaces(evidence: Round) -> dict[str, Part]:
    mount = evidence.mount
    if mount["memory"]:
        in_memory = Unknown(Reason("in_memory", t"{mount['path']} is in memory ({mount['type']}), not on storage"))
        return dict.fromkeys(("raw", "usable", "free", "inodes"), in_memory)
    withheld = evidence.facts.get("proof_withheld", False)
    spaces = _reported(mount, _PROOF_WITHHELD if withheld else _PROVE)
    if proof := evidence.facts.get("proof"):
        spaces |= _proven(evidence, proof)
    thin, degraded = mount.get("thin"), why_degraded(mount)
    for name, part in spaces.items():
        if not isinstance(part, Reading):
            continue
        if thin and name in ("usable", "free"):
            part = _at_most_behind(part, thin, must_be_there=withheld or bool(proof))
        if degraded and name != "inodes":
            part = part.may_be_lower(degraded).noting(degraded)
        spaces[name] = part.noting(root_disk_note(mount))
    return spaces


def _reported(mount: Mount, way_to_prove: Reason) -> dict[str, Part]:
    pool = why_pooled(mount)
    usable, free = Reading.exact(mount["used"] + mount["available"]), Reading.exact(mount["available"])
    spaces: dict[str, Part] = {"usable": usable, "free": free, "raw": raw_size(mount), "inodes": _inodes(mount)}
    if not mount["size"]:
        spaces["usable"] = spaces["free"] = Unknown(Reason("no_size", t"this filesystem reports no size; {_PROVE}"))
    for name, part in spaces.items():
        if pool and isinstance(part, Reading):
            remedy = way_to_prove if name in ("usable", "free") else _LIMIT_USABLE
            spaces[name] = part.may_be_lower(Reason("pooled_space", t"{pool}; {remedy}"))
    return spaces


def _at_most_behind(size: Reading, thin: Thin, must_be_there: bool) -> Reading:
    most = thin["most"]
    if size.high <= most:
        return size
    note = Reason("behind_thin", t"the thin volume {thin['device']} has at most {show(most, SIZE)} behind it")
    behind = replace(size, value=min(size.value, most), low=min(size.low, most), high=most).noting(note)
    if thin.get("pool") and not must_be_there:
        why = Reason("pool_may_grow", t"LVM can be set to enlarge a pool as it fills; `prove` asks for the space now")
        return replace(behind, high=size.high, doubt=joined(size.doubt, why))
    return behind


def _proven(evidence: Round, proof: dict[str, Any]) -> dict[str, Reading]:
    mount, pooled = evidence.mount, why_pooled(evidence.mount)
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
    proven = {"free": Reading(written, written, ceiling, why, note=note), "usable": usable}
    if cached := why_cached(evidence, Claim.FLUSHES, written, written, traffic=proof.get("traffic")):
        # What took the data, or ran out, may have been the cache.
        return {name: replace(each, low=-math.inf, high=math.inf, doubt=cached) for name, each in proven.items()}
    return proven


def _inodes(mount: Mount) -> Part:
    if mount["inodes"]:
        return Reading.exact(mount["inodes"])
    return Unknown(Reason("no_inode_limit", t"{mount['type']} reports no inode limit"))


MEASURE = Capacity()
