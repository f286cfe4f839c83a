"""`npu-smi info`: a table with two lines for each Ascend chip, whose columns are found from its header."""

import re

from ..errors import Unmeasurable
from ..language.text import one_line
from ..reasons import Reason
from .gpus import MIB, NOTHING, Gpu, given, pci_address, version

Row = list[str]
_UNHEALTHY = ("Warning", "Alarm", "Critical")


def parse_gpus(text: str) -> list[Gpu]:
    """Chips are numbered in the table's order, as frameworks number them; `card` is the NPU id."""
    driver = re.search(r"Version: *(\S+)", text)
    rows = _rows(text)
    if len(rows) < 4 or len(rows) % 2 or "Bus-Id" not in rows[1]:
        raise Unmeasurable("npu_smi_odd_lines", t"npu-smi's table does not hold two lines for each chip")
    memories = re.findall(r"(\w+)-Usage\(MB\)", rows[1][-1])
    pairs = zip(rows[2::2], rows[3::2], strict=True)
    return [_chip(index, *pair, memories, driver[1] if driver else "") for index, pair in enumerate(pairs)]


def _rows(text: str) -> list[Row]:
    """From the header to the end of the first table; a table of processes may follow."""
    if re.search(r"^\| *NPU ID *\|", text, re.MULTILINE):  # from the Ascend 950, the name has a cell of its own
        text = re.sub(r"^(\|[^|\n]*)\|(?=(?:[^|\n]*\|){3}\s*$)", r"\1 ", text, flags=re.MULTILINE)
    header = re.search(r"^\| *NPU +(ID +)?Name *\|", text, re.MULTILINE)
    if not header:
        said = one_line(text, 120) or NOTHING
        raise Unmeasurable("npu_smi_no_table", t"npu-smi printed no table of chips, but {said}")
    lines = [line.strip() for line in text[header.start() :].splitlines() if line.strip()]
    end = next((number for number, line in enumerate(lines) if "Process id" in line), len(lines))
    while end and not lines[end - 1].startswith(("|", "+")):
        end -= 1
    if not re.fullmatch(r"\+[-=+]+\+", lines[end - 1]):
        raise Unmeasurable("npu_smi_cut_short", t"npu-smi's table is cut short")
    rows = [line for line in lines[:end] if not line.startswith("+")]
    if stray := [line for line in rows if line.count("|") != 4]:
        raise Unmeasurable(
            "npu_smi_broken", t"npu-smi's table is broken by '{one_line(stray[0], 80)}', so chips may be missing"
        )
    return [[cell.strip() for cell in line.split("|")[1:4]] for line in rows]


def _chip(index: int, upper: Row, lower: Row, memories: list[str], driver: str) -> Gpu:
    named = re.fullmatch(r"(\d{1,6}) +(\S.*)", upper[0], re.ASCII)
    usages = re.findall(r"\b(\d{1,9}) */ *(\d{1,9})\b", lower[2], re.ASCII)
    if not named or not re.fullmatch(r"(\d+( +\d+)?)?", lower[0]):
        raise Unmeasurable("npu_smi_no_chip", t"npu-smi's table has no chip in the line of '{one_line(upper[0], 40)}'")
    # Where there is HBM, the other column is DDR, or 0.
    columns = dict(zip(memories, usages, strict=True)) if len(usages) == len(memories) else {}
    used, total = map(int, columns.get("HBM" if "HBM" in memories else "Memory", (0, 0)))
    health = upper[1].capitalize()
    unhealthy = Reason("npu_health", t"its health is {health}")
    return Gpu(
        index,
        address=pci_address(lower[1]),
        card=named[1],
        model=given(named[2]),
        driver=version(driver),
        memory=total * MIB or None,
        free_memory=(total - used) * MIB if used <= total and total else None,
        repairs=() if health == "Ok" else (unhealthy,) if health in _UNHEALTHY else None,
    )


def parse_serial(text: str) -> str | None:
    """From `npu-smi info -t board`."""
    match = re.search(r"^[ \t]*Serial Number[ \t]*:(.*)", text, re.MULTILINE)
    return given(match[1]) if match else None
