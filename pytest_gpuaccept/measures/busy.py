"""A miss on a host that the tenant was loading too is inconclusive."""

from collections.abc import Iterable

from ..evidence.round import Round
from ..language.metrics import Metric
from ..language.units import BANDWIDTH, COUNT, PORT_RATE, SIZE, show
from ..verdict.reading import Findings, Part, Reading

NOTABLE_SHARE = 0.02
NOTABLE_RATE = 500e3  # bytes a second


def why_busy(evidence: Round) -> str:
    """Empty if it was not."""
    others = evidence.record.get("others")
    if not others:
        return ""
    before, during = others["before"], others["during"]
    uses = [f"{before[name]:.0%} of the {what}" for name, what in (("cpu", "CPUs"), ("gpu", "GPU")) if name in before]
    if "network" in before and before["network"] > NOTABLE_SHARE * during["network"]:
        uses.append(f"{show(before['network'], BANDWIDTH)} of the network")
    if "disk" in others["loads"] and during["disk"] > max(NOTABLE_SHARE * during["own_disk"], NOTABLE_RATE):
        uses.append(f"{show(during['disk'], BANDWIDTH)} of the storage")
    return f"the tenant's other processes were using {' and '.join(uses)}; repeat it on an idle host" if uses else ""


def allowing_for_others(findings: Findings, metrics: Iterable[Metric], rounds: Iterable[Round]) -> Findings:
    """Competing load can only have made things slower."""
    why = next(filter(None, map(why_busy, rounds)), "")

    def opened(part: Part, metric: Metric) -> Part:
        if not isinstance(part, Reading):
            return part
        return part.may_be_higher(why) if metric.better == "higher" else part.may_be_lower(why)

    changed = dict(findings)
    for metric in metrics if why else ():
        if metric.better and metric.dimension not in (SIZE, COUNT, PORT_RATE) and metric.name in findings:
            found = findings[metric.name]
            changed[metric.name] = (
                [opened(p, metric) for p in found] if isinstance(found, list) else opened(found, metric)
            )
    return changed
