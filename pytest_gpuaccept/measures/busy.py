"""A miss on a host that the tenant was loading too is inconclusive."""

import functools
from collections.abc import Iterable

from ..evidence.round import Round
from ..language.metrics import Metric
from ..language.units import BANDWIDTH, COUNT, PORT_RATE, SIZE, show
from ..reasons import Reason
from ..verdict.reading import Findings, Part, Reading

NOTABLE_SHARE = 0.02
NOTABLE_RATE = 500e3  # bytes a second


def why_busy(evidence: Round) -> Reason | None:
    """What the tenant's other processes were using during the round; None if the host was idle."""
    others = evidence.record.get("others")
    if not others:
        return None
    before, during, uses = others["before"], others["during"], []
    if "cpu" in before:
        uses.append(Reason("busy_cpus", t"{before['cpu']:.0%} of the CPUs"))
    if "gpu" in before:
        uses.append(Reason("busy_gpu", t"{before['gpu']:.0%} of the GPU"))
    if "network" in before and before["network"] > NOTABLE_SHARE * during["network"]:
        uses.append(Reason("busy_network", t"{show(before['network'], BANDWIDTH)} of the network"))
    if "disk" in others["loads"] and during["disk"] > max(NOTABLE_SHARE * during["own_disk"], NOTABLE_RATE):
        uses.append(Reason("busy_storage", t"{show(during['disk'], BANDWIDTH)} of the storage"))
    if not uses:
        return None
    used = functools.reduce(lambda first, second: Reason("busy_both", t"{first} and {second}"), uses)
    return Reason("busy_host", t"the tenant's other processes were using {used}; repeat it on an idle host")


def allowing_for_others(findings: Findings, metrics: Iterable[Metric], rounds: Iterable[Round]) -> Findings:
    """Competing load can only have made things slower."""
    if not (why := next(filter(None, map(why_busy, rounds)), None)):
        return findings

    def opened(part: Part, metric: Metric) -> Part:
        if not isinstance(part, Reading):
            return part
        return part.may_be_higher(why) if metric.better == "higher" else part.may_be_lower(why)

    changed = dict(findings)
    for metric in metrics:
        if metric.better and metric.dimension not in (SIZE, COUNT, PORT_RATE) and metric.name in findings:
            found = findings[metric.name]
            changed[metric.name] = (
                [opened(p, metric) for p in found] if isinstance(found, list) else opened(found, metric)
            )
    return changed
