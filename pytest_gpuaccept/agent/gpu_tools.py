"""Asks the makers' own tools about the GPUs. Each call takes a second or so, so they run side by side."""

from __future__ import annotations

import re

from .basics import Refusal, list_folder, read_text
from .job import Job
from .process import Process

TOOLS = {"nvidia": ("nvidia-smi",), "amd": ("amd-smi", "rocm-smi"), "ascend": ("npu-smi",)}
PCI_VENDORS = {"0x10de": "nvidia", "0x1002": "amd", "0x19e5": "ascend"}
PCI_CLASSES = ("0x03", "0x12")  # display controllers and accelerators
TIMEOUT = 90

_ROCM_FACTS = (
    "--showid --showproductname --showmeminfo vram --showmaxpower --showserial --showuniqueid --showbus "
    "--showdriverversion --showclocks"
)
# For each tool: what every survey asks, what a full one adds, and what it takes to see the links.
_CALLS = {
    "nvidia-smi": ({"": "-q -x"}, {}, {"nvlink": "nvlink -s", "topology": "topo -m"}),
    "amd-smi": (
        {"": "static --json", "metric": "metric --json"},
        {"list": "list --json", "partition": "static --partition --json"},
        {"topology": "topology --json", "ports": "xgmi --link-status --json"},
    ),
    "rocm-smi": (
        {"": _ROCM_FACTS + " --json"},
        {"partition": "--showcomputepartition --json"},  # an older release refuses the whole call
        {"topology": "--showtopotype --showtopoweight --json"},
    ),
    "npu-smi": ({"": "info"}, {}, {}),
}


def survey(job: Job, prefix: str = "", links: bool = False, full: bool = True) -> None:
    """Each call is a step named `<prefix><tool>` or `<prefix><tool>.<subject>`."""
    wanted = [tools for vendor, tools in TOOLS.items() if job.args["vendor"] in ("auto", vendor)]
    present = [[tool for tool in tools if job.site.find(tool)] for tools in wanted]
    if not any(present):
        names = ", ".join(tool for tools in wanted for tool in tools)
        raise Refusal(
            "gpu_tool_missing",
            "no GPU tool ({names}) is on this host; name its folder under `path` in the hosts file",
            names=names,
        )
    job.facts["vendors_on_bus"] = _vendors_on_bus()

    def start(tool: str) -> list[Process]:
        always, in_full, for_links = _CALLS[tool]
        calls = {**always, **(in_full if full else {}), **(for_links if links else {})}
        return [
            job.start(f"{prefix}{tool}.{subject}".rstrip("."), [tool, *words.split()], TIMEOUT)
            for subject, words in calls.items()
        ]

    for tools, processes in [(tools, start(tools[0])) for tools in present if tools]:
        main = _ended(processes)[0]
        if tools[1:] and (main.exit or '"asic"' not in main.stdout):
            _ended(start(tools[1]))
        if tools[0] == "npu-smi" and full and not main.exit:
            _ended([_board(job, prefix, card) for card in _ascend_cards(main.stdout)])


def _ended(processes: list[Process]) -> list[Process]:
    return [process.wait() for process in processes]


def _ascend_cards(table: str) -> list[str]:
    return list(dict.fromkeys(re.findall(r"^\| *(\d+)[ |]+[\w-]+ *\| *[A-Za-z]+ *\|", table, re.MULTILINE)))[:32]


def _board(job: Job, prefix: str, card: str) -> Process:
    return job.start(f"{prefix}npu-smi.board-{card}", ["npu-smi", "info", "-t", "board", "-i", card], TIMEOUT)


def _vendors_on_bus() -> list[str]:
    devices = [f"/sys/bus/pci/devices/{name}" for name in list_folder("/sys/bus/pci/devices")]
    makers = {read_text(f"{each}/vendor") for each in devices if read_text(f"{each}/class").startswith(PCI_CLASSES)}
    return sorted(vendor for number, vendor in PCI_VENDORS.items() if number in makers)
