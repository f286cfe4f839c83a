"""Limits that a sound machine would miss, or that the wrong machine would meet."""

import math
import re
from collections.abc import Iterator

from ...language.units import BANDWIDTH, PORT_RATE, SIZE, show
from ..promises import Flaw, Promises, rule
lazy from ...measures.catalog.storage_capacity import CapacityMethod

MARK = "# EDIT"
GIB = 1 << 30
TCP_SHARE = 0.94  # of the line rate, at an MTU of 1500
JUMBO_TCP_SHARE = 0.99
_LIMITED = r"storage\.io|network\.(throughput|egress)"


def _same(one: float, other: float) -> bool:
    return math.isclose(one, other, rel_tol=1e-3)


@rule("warning")
def unedited(promises: Promises) -> Iterator[Flaw]:
    """A line that `gpuaccept init` marked `# EDIT` still holds an example, or stands for a clause that was left out."""
    lines = promises.contract.file.content.decode(errors="replace").split("\n")
    marked = [number for number, line in enumerate(lines, 1) if line.partition("#")[2].startswith(MARK[1:])]
    if marked:
        count = "this line is" if len(marked) == 1 else f"this line and {len(marked) - 1:,} more are"
        fix = "put in what your lease says, and remove the mark"
        yield Flaw(None, f"{count} still marked `{MARK}`", fix, line=marked[0])


@rule("warning")
def no_margin(promises: Promises) -> Iterator[Flaw]:
    """A rate is limited at its nominal figure, with no `tolerance`. A provider's limiter sits exactly there, so the
    interval straddles the limit and the case is inconclusive. Also `exactly` on any measured rate or time."""
    for promise in promises.guaranteed:
        if promise.metric.takes_tolerance and promise.floor == promise.ceiling > 0 and promise.measure != "command":
            yield Flaw(promise, f"no measurement is '{promise.limit}'", "write 'at least' or 'at most'")
    for promise in promises.of(_LIMITED, ".*(bandwidth|iops)|burst_duration", guaranteed=True):
        if not (limit := promise.amount) or not promise.floor or limit.tolerance or "% of " in limit.text.split(",")[0]:
            continue
        named = promises.figures(promise, promise.metric.dimension)
        if any(_same(figure, promise.floor) for figure in named) or not any(figure > promise.floor for figure in named):
            figure = promise.shown(promise.floor)
            problem = f"{figure} has no margin; a limiter set to exactly that figure makes it inconclusive"
            yield Flaw(promise, problem, f"add `tolerance: 2%`, or write 'at least 95% of {figure}'")


@rule("warning")
def above_port_rate(promises: Promises) -> Iterator[Flaw]:
    """A guaranteed bandwidth is more than the contract's own ports carry. TCP gets about 94% of the line rate at an
    MTU of 1500."""
    counts = {each.clause: each.floor for each in promises.of("network.port", "active_ports")}
    speeds = promises.of("network.port", "speed")
    fastest = max((each.floor * (counts.get(each.clause) or 1) for each in speeds), default=0)
    jumbo = any(each.floor >= 4000 for each in promises.of("network.port", "mtu"))
    for promise in promises.of(r"network\.(throughput|rdma|egress)|storage\.io", ".*bandwidth", guaranteed=True):
        if not fastest or promise.clause.total or (promise.path and promise.path not in promises.remote_paths):
            continue
        over_tcp = promise.measure in ("network.throughput", "network.egress")
        most = fastest * ((JUMBO_TCP_SHARE if jumbo else TCP_SHARE) if over_tcp else 1)
        if promise.floor >= most:
            problem = (
                f"{show(promise.floor, PORT_RATE, trim=True)} cannot be had from {show(fastest, PORT_RATE, trim=True)} "
                f"of ports, which carry at most {show(most, PORT_RATE, trim=True)}{' of TCP' if over_tcp else ''}"
            )
            yield Flaw(promise, problem, "check bits against bytes; lower the limit, or state the ports that carry it")


@rule("warning")
def bits_or_bytes(promises: Promises) -> Iterator[Flaw]:
    """A limit is eight times more or less than the figure in the clause's own words."""
    for promise in promises.all:
        if promise.metric.dimension is BANDWIDTH and (limit := promise.amount) and promise.floor:
            written, named = promise.floor / (1 - limit.tolerance), promises.figures(promise, BANDWIDTH)
            off = [figure for figure in named if _same(figure, 8 * written) or _same(8 * figure, written)]
            if off and not any(_same(figure, written) for figure in named):
                problem = f"the words say {promise.shown(off[0])}, but the limit is {promise.shown(written)}"
                yield Flaw(promise, problem, "write Gbit/s for bits and GB/s for bytes, in both")


@rule("warning")
def nameplate_memory(promises: Promises) -> Iterator[Flaw]:
    """Memory is limited at its full binary size, of which drivers and the kernel keep a part. An "80 GB" H100 shows
    81,559 MiB, which is less than 80 GiB."""
    for promise in promises.of("gpu|host", "memory", guaranteed=True):
        if promise.amount and promise.floor and not promise.floor % (4 * GIB) and "%" not in promise.amount.text:
            size = show(promise.floor, SIZE, promise.amount.unit, trim=True)
            problem = f"a sound {'GPU' if promise.measure == 'gpu' else 'machine'} with {size} may show a little less"
            yield Flaw(promise, problem, f"write 'at least 95% of {size}'")


@rule("warning")
def loose_model(promises: Promises) -> Iterator[Flaw]:
    """A GPU's name is a pattern that a cheaper card also matches, or a sales name that no driver reports."""
    for promise in promises.of("gpu", "model", guaranteed=True):
        for name in promise.choices:
            bare = re.sub(r"^nvidia ", "", name.lower()).lstrip("*")
            if re.match(r"h[12]00[ *-]*sxm", bare):
                problem = f"no driver reports '{name}'; an SXM H100 is 'H100 80GB HBM3', and an SXM H200 is 'H200'"
            elif re.fullmatch(r"([ah]100|h200) ?\*", bare):
                problem = f"'{name}' also matches the slower PCIe or NVL card"
            elif re.fullmatch(r"(a10|a40|l4|l40)\*", bare):
                problem = f"'{name}' also matches other cards whose names begin alike"
            else:
                continue
            yield Flaw(promise, problem, "write the whole name, as `nvidia-smi -L` prints it")


@rule("warning")
def unproven_capacity(promises: Promises) -> Iterator[Flaw]:
    """The size of a shared filesystem is that of the provider's pool, so a limit on it cannot pass without `prove`."""
    for promise in promises.of(r"storage\.capacity", "usable|free", guaranteed=True):
        if promise.path in promises.remote_paths and not promise.method(CapacityMethod).prove:
            problem = f"{promise.path} is shared, so its size says nothing of your part, and this cannot pass"
            yield Flaw(promise, problem, "add `prove: yes` to `method`, or rest the quota on an `attestation`")
