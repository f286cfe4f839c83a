"""The table of nccl-tests and rccl-tests. Its columns vary by version, so they are found by their headings."""

import re
from dataclasses import dataclass

from ..errors import Unmeasurable
from ..reasons import Reason

_WRONG = Reason("nccl_wrong_results", t"the collective gave wrong results")
_PREFIX = re.compile(r"^(\[\d+,\d+\]<stdout>:| *\d+: )")  # of mpirun --tag-output and srun --label
_RANK = re.compile(r"# +Rank +(\d{1,6}) (?:Group +(\d+) )?Pid +\d+ on +(\S+)")
_NUMBER = re.compile(r"\d{1,15}(\.\d{1,15})?(e[-+]\d\d)?", re.ASCII)


@dataclass(frozen=True)
class Row:
    """The out-of-place figures: not every operation checks its in-place results."""

    size: int
    bus_bandwidth: float  # bytes a second
    checked: bool


@dataclass(frozen=True)
class Table:
    hosts: list[str]  # of each rank
    rows: list[Row]


def parse_table(text: str) -> Table:
    ranks: list[tuple[int, str]] = []
    headings: list[str] = []
    rows, footers, groups = [], [], set()
    for raw in text.splitlines():
        line = _PREFIX.sub("", raw, count=1).strip()
        cells = line.split()
        if rank := _RANK.match(line):
            ranks.append((int(rank[1]), rank[3]))
            groups.add(rank[2])
        elif cells[:3] == ["#", "size", "count"]:
            headings = cells[1:]
        elif line.startswith("# Out of bounds values"):
            footers.append(cells[-2:])
        elif headings and len(cells) > 2 and all(cell.isascii() and cell.isdigit() for cell in cells[:2]):
            rows.append(_row(headings, cells))
    if len(footers) > 1 or [number for number, _ in ranks] != list(range(len(ranks))):
        raise Unmeasurable(
            "nccl_no_mpi", t"each process ran a test of its own; build the tests with MPI=1, for this launcher's MPI"
        )
    if len(groups) > 1:
        raise Unmeasurable(
            "nccl_split", t"the ranks were split into groups; unset NCCL_TESTS_SPLIT and NCCL_TESTS_SPLIT_MASK"
        )
    if not (rows and footers):
        raise Unmeasurable("nccl_unfinished", t"the collective test did not finish its table")
    if footers[0] != ["0", "OK"]:
        raise Unmeasurable.because(_WRONG)
    return Table([host for _, host in ranks], rows)


def _row(headings: list[str], cells: list[str]) -> Row:
    if len(cells) < len(headings):  # older versions leave these blank
        headings = [heading for heading in headings if heading not in ("redop", "root")]
    columns = list(zip(headings, cells, strict=False))
    rates = [cell for heading, cell in columns if heading == "busbw"]
    checks = [cell for heading, cell in columns if heading in ("#wrong", "error")]
    readable = rates and checks and all(map(_NUMBER.fullmatch, (cells[0], rates[0])))
    if len(cells) < len(headings) or not readable:
        raise Unmeasurable("nccl_damaged_row", t"a row of the collective test's table is damaged")
    # The older `error` is a rounding difference, which the footer judges.
    if any(cell not in ("0", "N/A") for heading, cell in columns if heading == "#wrong"):
        raise Unmeasurable.because(_WRONG)
    return Row(int(cells[0]), float(rates[0]) * 1e9, bool(_NUMBER.fullmatch(checks[0])))
