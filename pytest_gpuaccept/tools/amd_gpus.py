"""What amd-smi and rocm-smi have in common: their names for GPUs, and partitions that are listed as GPUs."""

import re
from collections import defaultdict
from dataclasses import replace
from typing import Any

from ..reasons import Reason
from .gpus import Gpu, given

_BEFORE_MI300 = re.compile(r"\bMI(25|50|60|100|2\d\dX?)\b|Radeon")


def model_of(*names: Any) -> str | None:
    """`Arcturus GL-XL [Instinct MI100]` is an Instinct MI100. A number or a generic name says nothing."""
    for name in filter(None, map(given, names)):
        if not re.fullmatch(r"0x[0-9a-f]+|(AMD )?Radeon Graphics|Device( \w+)?", name, re.IGNORECASE):
            product = re.search(r"\[((?:Instinct|Radeon)[^\]]*)", name)
            return product[1].strip() if product else name
    return None


def virtualization_of(model: str | None) -> str | None:
    """As `Gpu.virtualization`. The model tells, since a virtual function has its own device id and name."""
    if model and re.search(r"\b(VF|MxGPU)\b", model):
        return "function"
    return "none" if model and re.search("Instinct|Radeon", model) else None


def is_before_mi300(model: str | None) -> bool:
    return bool(model and _BEFORE_MI300.search(model))


def partition_of(mode: Any, model: str | None) -> str | None:
    if isinstance(mode, str) and re.fullmatch("[A-Z]PX", mode):
        return "" if mode == "SPX" else mode
    return "" if is_before_mi300(model) and virtualization_of(model) == "none" else None


def whole_gpus(entries: list[Gpu]) -> list[Gpu]:
    """The partitions of one GPU are functions of one PCI device, and only the first of them answers for it."""
    devices = defaultdict(list)
    for entry in entries:
        whole = entry.partition == "" or not entry.address
        devices[entry.name if whole else str(entry.address)[:-1]].append(entry)
    gpus = []
    for parts in devices.values():
        partition = parts[0].partition or Reason("partition_count", t"{len(parts)} partitions")
        gpus.append(replace(parts[0], partition=partition) if len(parts) > 1 else parts[0])
    # An MI250 shows each of its two dies as a GPU.
    return [replace(gpu, card=gpu.name) if gpu.model and "MI250" not in gpu.model else gpu for gpu in gpus]
