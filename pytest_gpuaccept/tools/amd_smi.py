"""amd-smi's JSON: `static`, `metric`, `list`, `topology` and `xgmi`."""

import contextlib
import re
from typing import Any

from ..errors import Unmeasurable
from ..reasons import Reason
from .amd_gpus import is_before_mi300, model_of, partition_of, virtualization_of, whole_gpus
from .gpus import Gpu, first_json, given, number, pci_address, pcie_generation, sections, size, version, within

Entry = dict[str, Any]
# Not `ppt`: a healthy GPU under full load runs at its power limit.
_SLOWDOWNS = {
    "prochot": Reason("processor_overheating", t"processor overheating"),
    "socket_thermal": Reason("socket_heat", t"socket heat"),
    "vr_thermal": Reason("regulator_heat", t"voltage regulator heat"),
    "hbm_thermal": Reason("memory_heat", t"memory heat"),
}


def parse_entries(text: str) -> dict[int, Entry]:
    """Any subcommand's report, by the GPU's number."""
    document = first_json(text, "amd-smi")
    if sections(document) and "cpu" in sections(document)[0]:  # on an AMD host, the CPUs have a document of their own
        document = first_json(text.partition("\n]")[2], "amd-smi")
    listed = document.get("gpu_data", [document]) if isinstance(document, dict) else document
    entries = {entry["gpu"]: entry for entry in sections(listed) if type(entry.get("gpu")) is int}
    if not entries or len(entries) != len(listed):
        raise Unmeasurable("amd_smi_no_list", t"amd-smi's report is not a list of GPUs")
    return entries


def parse_gpus(static: str, metric: str = "", listing: str = "", partition: str = "") -> list[Gpu]:
    """Only `static` must be readable; what the others would have given is then unknown."""
    entries = parse_entries(static)
    if not any(isinstance(entry.get("asic"), dict) for entry in entries.values()):
        raise Unmeasurable("amd_smi_no_gpus", t"amd-smi's report does not describe the GPUs themselves")
    for text in (metric, listing, partition):
        with contextlib.suppress(Unmeasurable):
            more = parse_entries(text)
            entries = {index: more.get(index, {}) | entry for index, entry in entries.items()}
    return whole_gpus([_gpu(index, entry) for index, entry in entries.items()])


def _gpu(index: int, entry: Entry) -> Gpu:
    model = model_of(within(entry, "asic", "market_name"), within(entry, "board", "product_name"))
    mode = within(entry, "partition", "accelerator_partition") or within(entry, "partition", "compute_partition")
    power = within(entry, "limit", "ppt0", "socket_power_limit") or within(entry, "limit", "socket_power")
    # A card without ECC still gives totals of 0.
    counted = isinstance(within(entry, "ecc_blocks", "UMC"), dict)
    errors = number(within(entry, "ecc", "total_uncorrectable_count"))
    deferred = number(within(entry, "ecc", "total_deferred_count")) or 0
    ecc = {"ENABLED": True, "DISABLED": False}.get(str(within(entry, "ras", "ecc_block_state", "UMC")))
    counters = {cause: number(within(entry, "throttle", f"{key}_accumulated")) for key, cause in _SLOWDOWNS.items()}
    return Gpu(
        index,
        address=pci_address(within(entry, "bus", "bdf")) or pci_address(entry.get("bdf")),
        model=model,
        serial=given(within(entry, "board", "product_serial")) or given(within(entry, "asic", "asic_serial")),
        uuid=given(entry.get("uuid")),
        firmware=given(within(entry, "vbios", "version")) or given(within(entry, "ifwi", "version")),
        driver=version(within(entry, "driver", "version")),
        memory=size(within(entry, "vram", "size")) or size(within(entry, "mem_usage", "total_vram")),
        free_memory=size(within(entry, "mem_usage", "free_vram")),
        power_limit=number(power, "W") or None,
        pcie_generation=pcie_generation(within(entry, "pcie", "speed")),
        pcie_width=_lanes(within(entry, "pcie", "width")),
        widest_pcie=_lanes(within(entry, "bus", "max_pcie_width")),
        ecc=True if ecc is None and counted else ecc,
        uncorrected_errors=errors + deferred if errors is not None and (counted or ecc or errors) else None,
        partition=partition_of(mode, model),
        virtualization=virtualization_of(model),
        slowdowns=_slowdowns(entry, model),
        slowdown_counters={cause: count for cause, count in counters.items() if count is not None},
    )


def _lanes(value: Any) -> float | None:
    """An unsupported field may hold the largest number of its type."""
    return lanes if (lanes := number(value)) and lanes <= 32 else None


def _slowdowns(entry: Entry, model: str | None) -> tuple[Reason, ...] | None:
    states = {cause: within(entry, "throttle", f"{key}_violation_status") for key, cause in _SLOWDOWNS.items()}
    active = tuple(cause for cause, state in states.items() if state == "ACTIVE")
    # THROTTLED alone does not tell heat from the power limit, and an MI300's driver may say UNTHROTTLED regardless.
    unthrottled = within(entry, "power", "throttle_status") == "UNTHROTTLED" and is_before_mi300(model)
    answered = states[_SLOWDOWNS["socket_thermal"]] == "NOT ACTIVE" or unthrottled
    return active if active or answered else None


def parse_topology(text: str) -> dict[str, dict[str, float | None]]:
    """For each PCI address, those that it reaches over xGMI, and the route's weight. `num_hops` is 1 for any route."""
    peers = {}
    for entry in parse_entries(text).values():
        links = sections(entry.get("links"))
        if links and all(given(link.get("link_type")) for link in links):
            peers[str(pci_address(entry.get("bdf")))] = {
                str(pci_address(link.get("bdf"))): number(link.get("weight"))
                for link in links
                if (link["link_type"], link.get("link_status")) == ("XGMI", "ENABLED")
            }
    return peers


def has_a_port_down(text: str) -> bool:
    """Releases nest `xgmi --link-status` differently. In all, a port is U, D or X (unused), and a pair's are joined."""
    return bool(re.search(r'["/]D["/]', text))
