"""rocm-smi's JSON, in which every value is text and the keys' letter case changes between releases."""

import contextlib
import re
from collections import defaultdict
from typing import Any

from ..errors import Unmeasurable
from .amd_gpus import model_of, partition_of, virtualization_of, whole_gpus
from .gpus import Gpu, first_json, given, number, pci_address, pcie_generation, size, version

Section = dict[str, Any]


def _sections(text: str) -> dict[str, Section]:
    document = first_json(text, "rocm-smi")
    if not isinstance(document, dict) or not all(isinstance(section, dict) for section in document.values()):
        raise Unmeasurable("rocm_smi_no_table", t"rocm-smi's report is not a table of cards")
    return {name: {key.lower(): value for key, value in section.items()} for name, section in document.items()}


def parse_gpus(text: str, partition: str = "") -> list[Gpu]:
    report, modes = _sections(text), {}
    with contextlib.suppress(Unmeasurable):
        modes = _sections(partition)
    driver = version(report.get("system", {}).get("driver version"))
    cards = [name for name in report if re.fullmatch(r"card\d{1,4}", name, re.ASCII)]
    if not cards:
        raise Unmeasurable("rocm_smi_no_cards", t"rocm-smi lists no cards")
    return whole_gpus([_gpu(int(name[4:]), modes.get(name, {}) | report[name], driver) for name in cards])


def _gpu(index: int, card: Section, driver: str | None) -> Gpu:
    model = model_of(card.get("card series"), card.get("device name"))
    link = re.search(r"\(([\d.]+)GT/s,? x([1-9]\d?)\b", str(card.get("pcie clock level")), re.ASCII)
    return Gpu(
        index,
        address=pci_address(card.get("pci bus")),
        model=model,
        serial=given(card.get("serial number")),
        uuid=given(card.get("unique id")),
        firmware=given(card.get("vbios version")),
        driver=driver,
        memory=size(card.get("vram total memory (b)"), "B") or size(card.get("vram total memory (mib)")),
        power_limit=number(card.get("max graphics package power (w)")) or None,
        pcie_generation=pcie_generation(link[1]) if link else None,
        pcie_width=float(link[2]) if link else None,
        partition=partition_of(card.get("compute partition"), model),
        virtualization=virtualization_of(model),
    )


def parse_topology(text: str) -> dict[int, dict[int, float | None]]:
    """For each card that is named, those that it reaches over xGMI, and the route's weight."""
    peers: dict[int, dict[int, float | None]] = defaultdict(dict)
    system = _sections(text).get("system", {})
    for key, kind in system.items():
        if pair := re.search(r"link type between drm devices (\d{1,4}) and (\d{1,4})$", key, re.ASCII):
            first, second = pair.groups()
            if kind not in ("XGMI", "PCIE"):
                raise Unmeasurable(
                    "rocm_smi_unknown_link", t"rocm-smi does not know the link between GPUs {first} and {second}"
                )
            weight = number(system.get(key.replace("link type", "weight")))
            for one, other in ((first, second), (second, first)):
                peers[int(one)] |= {int(other): weight} if kind == "XGMI" else {}
    return dict(peers)
