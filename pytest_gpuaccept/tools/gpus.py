"""One GPU as any maker's tool describes it, and what those tools' parsers share."""

import json
import re
from dataclasses import dataclass, field
from typing import Any

from ..errors import Unmeasurable
from ..language.text import one_line
from ..reasons import Reason

MIB = 1 << 20
NOTHING = Reason("printed_nothing", t"nothing")
_SIZES = {"B": 1, "MB": MIB, "MIB": MIB, "GB": 1 << 30}  # these tools' MB is binary
_PCIE_GENERATIONS = {2.5: 1, 5.0: 2, 8.0: 3, 16.0: 4, 32.0: 5, 64.0: 6}
_NO_ANSWER = re.compile(r"(0x)?0*|n/?a|unknown.*|.*(not supported|permissions|deprecated|error|is lost).*", re.I)


@dataclass(frozen=True)
class Gpu:
    """None stands for whatever the tool did not give."""

    index: int
    address: str | None = None  # on the PCI bus, as 0000:04:00.0
    card: str | None = None  # the same for chips on one board
    model: str | None = None
    serial: str | None = None
    uuid: str | None = None
    firmware: str | None = None
    driver: str | None = None
    cuda_version: str | None = None
    memory: float | None = None
    free_memory: float | None = None
    power_limit: float | None = None
    pcie_generation: float | None = None
    pcie_width: float | None = None
    widest_pcie: float | None = None
    awake: bool = False  # in its highest performance state, so that its link is not saving power
    ecc: bool | None = None
    uncorrected_errors: float | None = None
    lifetime_errors: float | None = None
    counts_all_errors: bool = True
    keeps_counts: bool = True  # its driver stays loaded between programs
    remapped_rows: float | None = None
    repairs: tuple[Reason, ...] | None = None  # those that it says it needs
    partition: str | Reason | None = None  # the mode, or else the number of parts; empty for a whole GPU
    virtualization: str | None = None  # "slice", "function" (SR-IOV, perhaps of the whole GPU) or "none"
    slowdowns: tuple[Reason, ...] | None = None  # for heat or a failing supply, now
    slowdown_counters: dict[Reason, float] = field(default_factory=dict)

    @property
    def name(self) -> str:
        return f"GPU {self.index}"


def given(value: Any) -> str | None:
    """A name or serial number, unless it is one of the many ways of having none."""
    text = one_line(value, 200) if isinstance(value, str) else ""
    return None if _NO_ANSWER.fullmatch(text) else text


def number(value: Any, unit: str = "") -> float | None:
    """From `700.00 W`, `700` or `{"value": 700, "unit": "W"}`."""
    amount = _amount(value)
    return amount[0] if amount and amount[1] in ("", unit.upper()) else None


def size(value: Any, unit: str = "MB") -> float | None:
    """The size in bytes; None if it is not given. Tools print 0 for a memory size that they do not know."""
    amount = _amount(value)
    return (amount[0] * _SIZES.get(amount[1] or unit.upper(), 0) or None) if amount else None


def _amount(value: Any) -> tuple[float, str] | None:
    text = f"{value.get('value')} {value.get('unit', '')}" if isinstance(value, dict) else str(value)
    match = re.fullmatch(r"(\d{1,18}(?:\.\d{1,18})?) ?([A-Za-z/]*)", text.strip(), re.ASCII)
    return (float(match[1]), match[2].upper()) if match else None


def version(value: Any) -> str | None:
    match = re.match(r"\d[\w.+-]{0,60}", value.strip(), re.ASCII) if isinstance(value, str) else None
    return match[0] if match else None


def pci_address(value: Any) -> str | None:
    match = re.fullmatch(r"(?:0000)?([0-9a-f]{4,8}:[0-9a-f]{2}:[0-9a-f]{2}\.[0-7])", str(value).strip().lower())
    return match[1] if match else None


def pcie_generation(transfers: Any) -> int | None:
    return _PCIE_GENERATIONS.get(number(transfers, "GT/s") or 0)


def first_json(text: str, tool: str) -> Any:
    """Warnings may come before the document, and some builds print it twice."""
    start = re.search(r"^[ \t]*(?:\{|\[\s*[{\]])", text[: 1 << 16], re.MULTILINE)
    try:
        return json.JSONDecoder().raw_decode(text[start.start() :].lstrip() if start else "")[0]
    except ValueError, RecursionError:
        said = Reason("damaged_report", t"a damaged report") if start else one_line(text, 200) or NOTHING
        raise Unmeasurable("tool_no_json", t"{tool} printed no JSON that can be read, but {said}") from None


def within(document: Any, *keys: str) -> Any:
    """The value under these nested keys; None if a level is missing, or is text such as `N/A`."""
    for key in keys:
        document = document.get(key) if isinstance(document, dict) else None
    return document


def sections(value: Any) -> list[dict[str, Any]]:
    return [each for each in value if isinstance(each, dict)] if isinstance(value, list) else []
