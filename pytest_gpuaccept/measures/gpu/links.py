"""How a host's GPUs are linked to each other."""

from collections.abc import Callable
from typing import Any

from ...errors import Unmeasurable
from ...evidence.round import Round
from ...language.text import counted
from ...reasons import Reason
from ...tools import amd_smi, nvidia_smi, rocm_smi
from ...tools.gpus import Gpu
from ...verdict.reading import Finding, Findings, Part, Reading, Unknown
from .survey import Survey

DIRECT_XGMI_WEIGHT = 15  # what the driver adds for each link that a route crosses


def link_findings(survey: Survey, evidence: Round) -> Findings:
    return {**_nvlinks(survey, evidence), "linked_peers": _linked_peers(survey, evidence)}


def _nvlinks(survey: Survey, evidence: Round) -> Findings:
    try:
        if survey.tool != "nvidia-smi":
            raise Unmeasurable("not_nvidia", t"only NVIDIA GPUs have NVLinks; put the limit on `linked_peers`")
        links = nvidia_smi.parse_nvlinks(evidence.output("nvidia-smi.nvlink"))
    except Unmeasurable as error:
        return dict.fromkeys(("nvlinks", "nvlink_bandwidth"), Unknown(error.why))

    def summed(total: Callable[[list[float]], float]) -> Finding:
        def read(gpu: Gpu) -> Part:
            rates = links.get(gpu.index, nvidia_smi.NO_NVLINKS)
            return Unknown(rates) if isinstance(rates, Reason) else Reading.exact(total(rates))

        return survey.each(Reason("gpu_nvlinks", t"NVLinks"), read)

    return {"nvlinks": summed(len), "nvlink_bandwidth": summed(sum)}


def _linked_peers(survey: Survey, evidence: Round) -> Finding:
    if survey.tool == "npu-smi":
        return Unknown(Reason("ascend_links", t"the links between Ascend chips are not read; use a `command`"))
    try:
        peers = _peer_counts(survey, evidence.output(f"{survey.tool}.topology"))
    except Unmeasurable as error:
        return Unknown(error.why)
    if amd_smi.has_a_port_down(evidence.text("amd-smi.ports.stdout")):
        # No failure: in a virtual machine, some releases show sound ports as down.
        down = Reason(
            "xgmi_port_down",
            t"amd-smi shows an xGMI port as down; ask the provider for `amd-smi xgmi --link-status` on the bare host",
        )
        peers = {index: count.may_be_lower(down) for index, count in peers.items()}
    hidden = Unknown(Reason("mig_hides_links", t"MIG hides its links"))
    return survey.each(
        Reason("gpu_links", t"links"), lambda gpu: hidden if gpu.partition == "MIG" else peers.get(gpu.index)
    )


def _peer_counts(survey: Survey, text: str) -> dict[int, Reading]:
    """Only whole GPUs are peers, not their further partitions."""
    if survey.tool == "nvidia-smi":
        return {index: Reading.exact(count) for index, count in nvidia_smi.parse_topology(text).items()}
    by_index = survey.tool == "rocm-smi"
    routes: dict[Any, dict[Any, float | None]] = (rocm_smi if by_index else amd_smi).parse_topology(text)
    names = {gpu.index: gpu.index if by_index else gpu.address for gpu in survey.gpus}
    return {
        index: _xgmi_peers([routes[name][peer] for peer in {*names.values()} - {name} if peer in routes[name]])
        for index, name in names.items()
        if name in routes
    }


def _xgmi_peers(weights: list[float | None]) -> Reading:
    direct = sum(weight is not None and weight <= DIRECT_XGMI_WEIGHT for weight in weights)
    peers = counted(len(weights) - direct, "peer")
    why = Reason("xgmi_indirect", t"no direct link shows to {peers}, by the board's design or as one is dead")
    return Reading(len(weights), direct, len(weights), why if direct < len(weights) else None)
