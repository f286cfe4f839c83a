"""`nvidia-smi -q -x`, `nvlink -s` and `topo -m`. Tags are renamed between drivers, so each is looked for by alias."""

import re
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

from ..errors import Unmeasurable
from ..language.text import one_line
from ..reasons import Reason
from .gpus import NOTHING, Gpu, given, number, pci_address, size, version

NO_NVLINKS = Reason("no_nvlinks", t"nvidia-smi lists no NVLinks for it")
_VIRTUALIZATION = {"none": "none", "pass-through": "none", "vgpu": "slice"}
# Idling, and a software power cap under full load, are what a healthy GPU does.
_SLOWDOWNS = {
    "hw_thermal_slowdown": Reason("hardware_thermal", t"hardware thermal slowdown"),
    "sw_thermal_slowdown": Reason("software_thermal", t"software thermal slowdown"),
    "hw_power_brake_slowdown": Reason("power_brake", t"power brake"),
    "hw_slowdown": Reason("hardware_slowdown", t"hardware slowdown"),
}
_SLOWDOWN_COUNTERS = {
    "hw_therm_slowdown": _SLOWDOWNS["hw_thermal_slowdown"],
    "sw_therm_slowdown": _SLOWDOWNS["sw_thermal_slowdown"],
    "hw_power_brake": _SLOWDOWNS["hw_power_brake_slowdown"],
}
_RETIREMENT = Reason("retirement_pending", t"a page retirement is pending")
_REPAIRS = {
    "remapped_rows/remapped_row_pending": Reason("remap_pending", t"a row remap is pending"),
    "remapped_rows/remapped_row_failure": Reason("remap_failed", t"a row remap failed"),
    "retired_pages/pending_retirement": _RETIREMENT,
    "retired_pages/pending_blacklist": _RETIREMENT,
    "ecc_errors/aggregate/sram_threshold_exceeded": Reason("sram_errors", t"SRAM errors are over their threshold"),
    "ecc_errors/unrepairable_memory": Reason("unrepairable", t"some memory cannot be repaired"),
    "ecc_errors/channel_repair_pending": Reason("channel_repair", t"a memory channel repair is pending"),
    "ecc_errors/tpc_repair_pending": Reason("tpc_repair", t"a TPC repair is pending"),
    "gpu_reset_status/reset_required": Reason("reset_required", t"the driver asks for a reset"),
    "gpu_reset_status/drain_and_reset_recommended": Reason("reset_advised", t"the driver recommends a reset"),
}
_WITHOUT_MIG = re.compile(
    r"\b(Kepler|Maxwell|Pascal|Volta|Turing|Ada|GeForce|Quadro|Tesla [KMPVT]\d+S?|A(2|10G?|16|40)|RTX A\d+)\b"
)


def parse_gpus(text: str) -> list[Gpu]:
    start, end = text.find("<nvidia_smi_log>"), text.rfind("</nvidia_smi_log>")
    if start < 0:
        said = one_line(text, 120) or NOTHING
        raise Unmeasurable("nvidia_smi_no_xml", t"nvidia-smi printed no XML report, but {said}")
    try:
        # From the root element on, so that no entity can be declared.
        root = ElementTree.fromstring(text[start : max(end, start)] + "</nvidia_smi_log>" * (end > start))
    except (ElementTree.ParseError, ValueError) as error:
        raise Unmeasurable(
            "nvidia_smi_damaged", t"nvidia-smi's report is cut short or damaged ({one_line(str(error))})"
        ) from None
    gpus = [_gpu(index, element, root) for index, element in enumerate(root.findall("gpu"))]
    if not gpus or number(root.findtext("attached_gpus")) != len(gpus):
        attached = one_line(root.findtext("attached_gpus", ""), 20) or Reason("no_count", t"no")
        raise Unmeasurable("nvidia_smi_miscount", t"nvidia-smi counts {attached} GPUs, and describes {len(gpus)}")
    return gpus


def _text(element: Element, *paths: str) -> str:
    """Only whole paths: a MIG slice has tags of the same names, and they come first."""
    return next((found.strip() for path in paths if (found := element.findtext(path)) is not None), "")


def _gpu(index: int, gpu: Element, root: Element) -> Gpu:
    link = "pci/pci_gpu_link_info"
    virtualization = _VIRTUALIZATION.get(_text(gpu, "gpu_virtualization_mode/virtualization_mode").lower())
    recent, lifetime = _errors(gpu, "volatile"), _errors(gpu, "aggregate")
    power = ("gpu_power_readings/current_power_limit", "power_readings/enforced_power_limit",
             "power_readings/current_power_limit", "power_readings/power_limit")  # fmt: skip
    return Gpu(
        index,
        address=pci_address(gpu.get("id")),
        card=_text(gpu, "board_id") if _text(gpu, "multigpu_board") == "Yes" else str(index),
        model=given(_text(gpu, "product_name")),
        serial=given(_text(gpu, "serial")),
        uuid=given(_text(gpu, "uuid")),
        firmware=given(_text(gpu, "vbios_version")),
        driver=version(_text(root, "kmd_version")) or version(_text(root, "driver_version")),
        cuda_version=version(_text(root, "cuda_umd_version")) or version(_text(root, "cuda_version")),
        memory=size(_text(gpu, "fb_memory_usage/total")),
        free_memory=0 if _text(gpu, "fb_memory_usage/free") == "0 MiB" else size(_text(gpu, "fb_memory_usage/free")),
        power_limit=next(filter(None, (number(_text(gpu, path), "W") for path in power)), None),
        pcie_generation=number(_text(gpu, f"{link}/pcie_gen/current_link_gen")) or None,
        pcie_width=number(_text(gpu, f"{link}/link_widths/current_link_width"), "x") or None,
        widest_pcie=number(_text(gpu, f"{link}/link_widths/max_link_width"), "x"),
        awake=_text(gpu, "performance_state") == "P0",
        ecc={"Enabled": True, "Disabled": False}.get(_text(gpu, "ecc_mode/current_ecc")),
        uncorrected_errors=_known_sum(recent),
        lifetime_errors=_known_sum(lifetime),
        counts_all_errors=None not in recent,
        keeps_counts=_text(gpu, "persistence_mode") == "Enabled",
        remapped_rows=_remapped_rows(gpu),
        repairs=_repairs(gpu),
        partition=_partition(gpu, virtualization),
        virtualization=virtualization,
        slowdowns=_slowdowns(gpu),
        slowdown_counters=_slowdown_counters(gpu),
    )


def _errors(gpu: Element, period: str) -> list[float | None]:
    counters = [each for each in gpu.findall(f"ecc_errors/{period}/*") if "ram_uncorrectable" in each.tag]
    return [number(each.text) for each in counters or gpu.findall(f"ecc_errors/{period}/double_bit/total")]


def _known_sum(counts: list[float | None]) -> float | None:
    known = [count for count in counts if count is not None]
    return sum(known) if known else None


def _remapped_rows(gpu: Element) -> float | None:
    rows = ("remapped_rows/remapped_row_corr", "remapped_rows/remapped_row_unc")
    pages = (f"retired_pages/{cause}_bit_retirement/retired_count" for cause in ("multiple_single", "double"))
    for paths in (rows, pages):
        counts = [number(_text(gpu, path)) for path in paths]
        if None not in counts:
            inactive = [number(_text(gpu, f"{path}_inactive")) for path in paths]  # listed apart from driver 595
            return _known_sum([*counts, *inactive])
    return None


def _repairs(gpu: Element) -> tuple[Reason, ...] | None:
    answers = {path: _text(gpu, path) for path in _REPAIRS}
    needed = [_REPAIRS[path] for path, answer in answers.items() if answer == "Yes"]
    if (action := given(_text(gpu, "gpu_recovery_action"))) not in (None, "None"):
        needed.append(Reason("recovery_action", t"the driver asks for '{action}'"))
    memory_answered = any(answer == "No" for path, answer in answers.items() if path.startswith(("remap", "retire")))
    return tuple(dict.fromkeys(needed)) if needed or memory_answered else None


def _partition(gpu: Element, virtualization: str | None) -> str | None:
    mode = _text(gpu, "mig_mode/current_mig")
    if mode in ("Enabled", "Disabled"):
        return "MIG" if mode == "Enabled" else ""
    # N/A means no only on a model that is known to have no MIG.
    names = " ".join(_text(gpu, f"product_{name}") for name in ("name", "architecture"))
    return "" if virtualization == "none" and _WITHOUT_MIG.search(names) else None


def _slowdowns(gpu: Element) -> tuple[Reason, ...] | None:
    states = {
        cause: _text(gpu, *(f"clocks_{word}_reasons/clocks_{word}_reason_{tag}" for word in ("event", "throttle")))
        for tag, cause in _SLOWDOWNS.items()
    }
    active = tuple(cause for cause, state in states.items() if state == "Active")
    answered = states[_SLOWDOWNS["hw_slowdown"]] == states[_SLOWDOWNS["sw_thermal_slowdown"]] == "Not Active"
    return active if active or answered else None


def _slowdown_counters(gpu: Element) -> dict[Reason, float]:
    counters = "clocks_event_reasons_counters"
    times = {
        cause: number(_text(gpu, f"{counters}/{counters}_{tag}"), "us") for tag, cause in _SLOWDOWN_COUNTERS.items()
    }
    return {cause: time for cause, time in times.items() if time is not None}


def parse_nvlinks(text: str) -> dict[int, list[float] | Reason]:
    """For each GPU that is named, its active links' raw rates in bytes a second, or why they are not known."""
    _, *pieces = re.split(r"^GPU (\d{1,4}):.*$", text, flags=re.MULTILINE | re.ASCII)
    return {int(index): _links(lines) for index, lines in zip(pieces[::2], pieces[1::2], strict=True)}


def _links(text: str) -> list[float] | Reason:
    lines = [line.strip() for line in text.splitlines() if line.strip()]
    if len(lines) == 1 and re.search("all links are inactive|does not have or support", lines[0], re.IGNORECASE):
        return []
    rates = {}
    for line in lines:
        link = re.fullmatch(r"Link (\d{1,3}): (?:(\d{1,6}(?:\.\d{1,6})?) GB/s|<inactive>)", line, re.ASCII)
        if not link:
            return Reason("nvidia_smi_says", t"nvidia-smi says '{one_line(line, 100)}'")
        rates[link[1]] = float(link[2] or 0) * 1e9
    return [rate for rate in rates.values() if rate] if lines else NO_NVLINKS


def parse_topology(text: str) -> dict[int, int]:
    """For each GPU, how many others it reaches over NVLink."""
    rows = [line.split() for line in re.sub(r"\x1b\[[0-9;]*m", "", text).splitlines()]
    header, *rows = [row for row in rows if row and re.fullmatch(r"GPU\d+", row[0])] or [[]]
    columns = [word for word in header if re.fullmatch(r"GPU\d{1,4}", word, re.ASCII)]
    if not columns or [row[0] for row in rows] != columns:
        raise Unmeasurable("nvidia_smi_no_topology", t"nvidia-smi printed no whole topology matrix")
    peers = {}
    for position, (name, *cells) in enumerate(rows):
        cells = cells[: len(columns)]
        others = cells[:position] + cells[position + 1 :]
        known = all(re.fullmatch(r"NV\d+|SYS|SOC|NODE|PHB|PXB|PIX", cell) for cell in others)
        if len(cells) < len(columns) or cells[position] != "X" or not known:
            raise Unmeasurable("nvidia_smi_bad_row", t"the row of {name} is not one of a topology matrix")
        peers[int(name[3:])] = sum(bool(re.match("NV[1-9]", cell)) for cell in others)
    return peers
