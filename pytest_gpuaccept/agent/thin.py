"""How much is behind a volume that takes its space only as it is written.

Such a volume reports free space that may not exist. Writing past what does exist fails the tenant's own writes, and
removing our files does not give the space back.
"""

from __future__ import annotations

import glob
import os
import re
import shutil
import subprocess
from typing import Any, Callable, Dict

from . import scratch
from .basics import Refusal, append_line, list_folder, read_lines, read_text
from .counters import Traffic, disks_of
from .devices import folder_of, size_of

Record = Dict[str, Any]
# LVM marks its inner devices in the uuid, which unlike the name is not the user's choice. Stratis does too.
_POOL = re.compile(r"LVM-\w+-(tpool|vdata|cow)|stratis-.*-thinpool-pool")
_NOT_A_VOLUME = re.compile(r"LVM-\w+-pool")
LEDGER = "thin-volumes"
COPY_ON_WRITE = ("btrfs", "f2fs", "nilfs2", "bcachefs")  # a rewrite takes new blocks, and the old ones stay taken


class Survey:
    """Walks down from one mount. `describe` gives the mount of a path, and `used_on` a mounted device's used bytes."""

    def __init__(self, mount: Record, describe: Callable[[str], Record], used_on: Callable[[str], int | None]) -> None:
        self._mount, self._describe, self._used_on = mount, describe, used_on
        self._layers: dict[str, Record] = {}  # the thin ones, by name, from the top

    def result(self) -> Record | None:
        """The `Thin` of evidence/record.py; None unless a layer is seen to be thin."""
        most = sum(map(self._most, self._mount["devices"]))
        layers = list(self._layers.values())
        if not layers:
            return None
        return {
            "device": next(iter(self._layers)),
            "most": most,
            # The members of a mirror may each take all that is written from the same place.
            "room": max(min(layer["room"] for layer in layers), 0) // len(layers),
            "pool": next((layer["pool"] for layer in layers if layer.get("pool")), None),
        }

    def _most(self, device: Record) -> int:
        limits = [device["size"]]
        if layer := self._image(device) or self._zvol(device) or self._pool(device):
            self._layers[device["name"]] = layer
            limits.append(layer["most"])
        if device["under"]:
            limits.append(sum(map(self._most, device["under"])))
        return int(min(limits))

    def _image(self, device: Record) -> Record | None:
        if "image" not in device:
            return None
        try:
            taken, below = os.stat(device["image"]).st_blocks * 512, self._describe(device["image"])
        except (OSError, Refusal):
            return None
        holes, lower = device["size"] - taken, below["thin"]
        if holes <= 0 or not below["size"]:
            return lower and {**lower, "most": min(lower["most"], device["size"])}
        room = below["available"] - scratch.reserve(below)
        most = taken + below["size"] - below["used"]
        if lower:
            return {**lower, "most": min(most, lower["most"]), "room": min(room, lower["room"])}
        return {"most": most, "room": device["size"] if holes <= room else room}

    def _zvol(self, device: Record) -> Record | None:
        figures = _ask_zfs(device["name"]) if re.fullmatch(r"zd\d+", device["name"]) else []
        if len(figures) != 3 or figures[2] >= device["size"]:
            return None
        available, referenced, _ = figures
        return {"most": referenced + available, "room": available // 2}  # half, for padding and the pool's other users

    def _pool(self, device: Record) -> Record | None:
        """Only root may read how full a device-mapper pool is, so that is worked out from what can be seen."""
        pools = [each for each in device["under"] if _POOL.match(each.get("mapper_uuid", ""))]
        if not pools and "mapper_name" in device and device["size"] > sum(each["size"] for each in device["under"]):
            pools = device["under"]  # made without LVM: no thick device is larger than its parts
        if not pools:
            return None
        size = sum(pool["size"] for pool in pools)
        holders = {name for pool in pools for name in list_folder(folder_of(pool["name"]) + "/holders")}
        others = [folder_of(name) for name in holders - {device["name"]}]
        others = [each for each in others if not _NOT_A_VOLUME.fullmatch(read_text(each + "/dm/uuid"))]
        if device["size"] + sum(map(size_of, others)) <= size:
            return {"most": size, "room": device["size"]}
        used = self._mount["used"] + max(device["size"] - self._mount["devices"][0]["size"], 0)
        spare = max(size - used - sum(map(self._taken_by, others)), 0)
        counts = _counts(folder_of(device["name"]))
        # Deleted files keep their blocks until a trim. Rewrites count as written too, so a tenth stays open.
        deleted = 0 if "discard" in self._mount["super_options"] else min(max(counts[6] - used, 0), spare * 9 // 10)
        pool = {"id": device.get("mapper_uuid", device["name"]), "deleted": deleted // 2, "trimmed": counts[13]}
        pool["others"] = {read_text(each + "/dm/uuid") or os.path.basename(each): _counts(each)[13] for each in others}
        # Half, for what cannot be seen: metadata, inactive snapshots, and files deleted before the last boot.
        return {"most": size, "room": spare // 2, "pool": pool}

    def _taken_by(self, folder: str) -> int:
        """By another volume of the pool. One that is not mounted here may be full."""
        used = self._used_on(read_text(folder + "/dev"))
        return size_of(folder) if used is None else used


class Growth:
    """The most that a thin volume was seen to have taken since `mount` was described."""

    def __init__(self, mount: Record) -> None:
        self._mount, self._traffic = mount, Traffic(disks_of(mount))
        self.most = 0

    def check(self) -> None:
        mount, space = self._mount, os.statvfs(self._mount["path"])
        written = self._traffic.since()["written"] if mount["type"] in COPY_ON_WRITE else 0
        self.most = max(self.most, written, (space.f_blocks - space.f_bfree) * space.f_frsize - mount["used"])
        if self.most > mount["thin"]["room"]:
            raise Refusal(
                "thin_space_spent",
                "{path} is on a thin volume ({device}), and the load was stopped at the {room:,.2f} GB that is known "
                "to be free behind it; test with less, or have the volume trimmed or its pool enlarged",
                path=mount["path"],
                device=mount["thin"]["device"],
                room=mount["thin"]["room"] / 1e9,
            )


def _counts(folder: str) -> list[int]:
    """A device's statistics, with sectors as bytes."""
    return [512 * int(field) for field in read_text(folder + "/stat").split()] + [0] * 14


def _ask_zfs(name: str) -> list[int]:
    """A zvol's available, referenced and reserved bytes; empty where ZFS does not tell."""
    links = [link for link in glob.glob("/dev/zvol/**", recursive=True) if os.path.realpath(link) == f"/dev/{name}"]
    zfs = shutil.which("zfs", path="/usr/local/sbin:/usr/sbin:/sbin:/usr/bin")
    if not (links and zfs):
        return []
    argv = [zfs, "list", "-Hp", "-o", "available,referenced,refreservation", os.path.relpath(links[0], "/dev/zvol")]
    try:
        said = subprocess.run(argv, stdin=subprocess.DEVNULL, capture_output=True, timeout=10).stdout
    except (OSError, subprocess.TimeoutExpired):
        return []
    return [int(word) if word.isdigit() else 0 for word in said.split()]


def _entries(root: str, volume: str) -> list[Record]:
    return [entry for entry in read_lines(os.path.join(root, LEDGER)) if entry["id"] == volume] if root else []


def deduct_deleted(thin: Record, root: str) -> None:
    """Lower the room by what deleted files may still hold in the pool: our earlier loads', and those before them."""
    if pool := thin["pool"]:
        held = 0 if _entries(root, pool["id"]) else pool["deleted"]
        for volume, trimmed in {**pool["others"], pool["id"]: pool["trimmed"]}.items():
            held += sum(entry["bytes"] for entry in _entries(root, volume) if trimmed in (0, entry["trimmed"]))
        thin["room"] = max(thin["room"] - held, 0)


def take(thin: Record, root: str, amount: int) -> None:
    """Note a load in the ledger under `root`, as the pool will not show it once its files are removed."""
    if amount and (pool := thin["pool"]):
        amount += 0 if _entries(root, pool["id"]) else pool["deleted"]
        append_line(os.path.join(root, LEDGER), {"id": pool["id"], "trimmed": pool["trimmed"], "bytes": amount})
