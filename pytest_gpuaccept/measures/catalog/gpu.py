from collections.abc import Callable

from ...errors import BadKey
from ...evidence.round import Round
from ...language.fields import YesNo
from ...language.metrics import Metric
from ...language.text import counted
from ...language.units import BANDWIDTH, COUNT, POWER, SIZE, TEXT, VERSION, YES_NO
from ...reasons import Reason
from ...tools.gpus import Gpu
from ...verdict.reading import Findings, Label, Part, Reading, Unknown
from ..base import Context, Footprint, JobSpec, Measure
from ..gpu.links import link_findings
from ..gpu.survey import PCIE_WIDTH, GpuMethod, Survey, amount, identity_of
from ..method import Limits
from ..wording import with_commas

LINK_METRICS = ("nvlinks", "nvlink_bandwidth", "linked_peers")
BRAND_WORDS = ("NVIDIA", "AMD", "Huawei", "Tesla", "GeForce", "Instinct", "Ascend")
_WIDEST_PCIE = 16


class InventoryMethod(GpuMethod):
    links: YesNo = False
    """Whether the links between GPUs are asked for too. By default, where a limit needs them."""


class Gpus(Measure[InventoryMethod]):
    """The maker's own tool (nvidia-smi, amd-smi or rocm-smi, npu-smi) describes each GPU, with no load on it. Every GPU
    must meet the limit, and the verdict names the worst. Serial numbers, UUIDs and firmware go into the record."""

    name = "gpu"
    method = InventoryMethod
    metrics = (
        Metric("count", COUNT, "GPUs, or Ascend chips. The partitions of one GPU count once."),
        Metric("cards", COUNT, "Boards, where one holds several chips."),
        Metric("model", TEXT, "The tool's name for it, such as `H100 80GB HBM3`, `MI300X*` or `910B*`.",
               optional_prefixes=BRAND_WORDS),
        Metric("memory", SIZE, "Of each GPU. An 80 GB H100 has 81,559 MiB: over 80 GB, under 80 GiB.", "higher"),
        Metric("free_memory", SIZE, "Of each GPU, held by no program.", "higher"),
        Metric("power_limit", POWER, "The limit in force.", "higher"),
        Metric("driver", VERSION, "The kernel driver's version."),
        Metric("cuda_version", VERSION, "The newest CUDA that the driver supports."),
        Metric("pcie_width", COUNT, "Lanes in use. `gpu.compute` judges them, and the generation, under load.",
               "higher"),
        Metric("nvlinks", COUNT, "Active NVLinks of each GPU.", "higher"),
        Metric("nvlink_bandwidth", BANDWIDTH, "Their raw rates added up, in one direction.", "higher"),
        Metric("linked_peers", COUNT, "GPUs that each reaches by NVLink or direct xGMI: usually 7 of 8.", "higher"),
        Metric("ecc", YES_NO, "Whether the memory's error correction is on."),
        Metric("uncorrected_errors", COUNT, "Uncorrectable memory errors since the driver was loaded.", "lower"),
        Metric("lifetime_errors", COUNT, "The same over the GPU's life, earlier tenants included.", "lower"),
        Metric("remapped_rows", COUNT, "Memory rows remapped, or pages retired, over the GPU's life.", "lower"),
        Metric("needs_repair", YES_NO, "Whether it reports a pending or failed memory repair, a reset, or an alarm."),
        Metric("partitioned", YES_NO, "Whether MIG, or an AMD compute partition other than SPX, is on."),
        Metric("virtualized", YES_NO, "Whether it is a vGPU slice. Pass-through is not."),
    )  # fmt: skip
    tried_on = (
        "no real GPU: recorded output of nvidia-smi (drivers 418 to 595), rocm-smi and npu-smi; "
        "for amd-smi, reports written after its documentation"
    )

    def complete(self, method: InventoryMethod, limits: Limits) -> InventoryMethod:
        needed = any(name in LINK_METRICS for name in limits)
        method = method.with_defaults(links=needed)
        if needed and not method.links:
            raise BadKey("links", "a limit is on the links between GPUs; remove `links: no`")
        return method

    def footprint(self, method: InventoryMethod, context: Context) -> Footprint:
        return Footprint(1, tools=(method.tools,))

    def job(self, method: InventoryMethod, context: Context) -> JobSpec:
        return JobSpec("gpu", method.model_dump(), 300)

    def read_round(self, method: InventoryMethod, evidence: Round) -> Findings:
        survey = Survey.of(evidence)
        findings: Findings = {name: survey.each(what, read) for name, (what, read) in _PER_GPU.items()}
        findings |= _counts(survey)
        for name, what in _VERSIONS.items():
            absent = Unknown(Reason("gpu_no_version", t"{survey.tool} does not give a {what}"))
            findings[name] = _label(getattr(survey.gpus[0], name)) or absent
        if method.links:
            findings |= link_findings(survey, evidence)
        return findings

    def identity(self, evidence: Round) -> dict[str, str]:
        return identity_of(evidence)


def _label(text: str | None) -> Label | None:
    return None if text is None else Label(text)


def _counts(survey: Survey) -> Findings:
    count, cards = Reading.exact(len(survey.gpus)), {gpu.card for gpu in survey.gpus}
    if slices := sum(gpu.virtualization == "slice" for gpu in survey.gpus):
        count = count.may_be_lower(
            Reason("vgpu_shared", t"{counted(slices, 'vGPU')} may share a GPU with others; ask for whole GPUs")
        )
    if any(gpu.partition and gpu.address is None for gpu in survey.gpus):
        count = count.may_be_lower(Reason("partitions_apart", t"partitions of one GPU may be listed apart"))
    if None in cards:
        return {
            "count": count,
            "cards": Unknown(Reason("boards_unknown", t"{survey.tool} does not show which GPUs share a board")),
        }
    if len(cards) < len(survey.gpus):
        count = count.noting(Reason("chips_on_cards", t"they are chips on {counted(len(cards), 'card')}"))
    boards = Reading.exact(len(cards))
    return {"count": count, "cards": boards.may_be_lower(count.doubt) if count.doubt else boards}


def _memory(gpu: Gpu) -> Part | None:
    memory = amount(gpu.memory)
    if memory and gpu.partition and gpu.partition != "MIG":
        return memory.may_be_higher(
            Reason("partition_memory", t"the GPU is partitioned, and this may be one partition's share")
        )
    return memory


def _free_memory(gpu: Gpu) -> Part | None:
    if gpu.free_memory is None or gpu.memory is None:
        return None
    # In a container, the tools cannot tell whose programs hold it.
    why = Reason(
        "gpu_memory_held", t"the tenant's own programs may hold the rest; if none is running, it is the provider's"
    )
    return Reading(gpu.free_memory, gpu.free_memory, max(gpu.memory, gpu.free_memory), why)


def _pcie_width(gpu: Gpu) -> Part | None:
    if gpu.pcie_width is None or gpu.awake:
        return amount(gpu.pcie_width)
    widest = max(gpu.widest_pcie or _WIDEST_PCIE, gpu.pcie_width)
    why = Reason("idle_link", t"an idle GPU may narrow its link; put the limit on `pcie_width` of `gpu.compute`")
    return Reading(gpu.pcie_width, gpu.pcie_width, widest, why)


def _errors(gpu: Gpu, count: float | None) -> Reading | Unknown | None:
    if gpu.ecc is False:
        return Unknown(Reason("ecc_off", t"ECC is off, so errors are not counted"))
    errors = amount(count)
    why = Reason("counters_hidden", t"some of its counters are hidden")
    return errors.may_be_higher(why) if errors and not gpu.counts_all_errors else errors


def _uncorrected_errors(gpu: Gpu) -> Part | None:
    errors = _errors(gpu, gpu.uncorrected_errors)
    if isinstance(errors, Reading) and not gpu.keeps_counts and (gpu.lifetime_errors or 0) > errors.high:
        why = Reason(
            "no_persistence",
            t"it has had errors, and without persistence mode this count restarts with each program; turn that on",
        )
        return Reading(errors.value, errors.value, gpu.lifetime_errors or 0, why)
    return errors


def _virtualized(gpu: Gpu) -> Part | None:
    if gpu.virtualization == "function":
        return Label(
            "yes", Reason("sriov_gpu", t"an SR-IOV function may be the whole GPU; put the limit on `memory` instead")
        )
    return Label.yes_no(gpu.virtualization == "slice") if gpu.virtualization else None


def _needs_repair(gpu: Gpu) -> Label | None:
    return None if gpu.repairs is None else Label.yes_no(bool(gpu.repairs), note=with_commas(gpu.repairs))


def _partitioned(gpu: Gpu) -> Label | None:
    if gpu.partition:
        return Label.yes_no(True, note=Reason("partition_mode", t"{gpu.partition}"))
    return None if gpu.partition is None else Label.yes_no(False)


_VERSIONS = {"driver": Reason("gpu_driver", t"driver's version"), "cuda_version": Reason("gpu_cuda", t"CUDA version")}
_PER_GPU: dict[str, tuple[Reason, Callable[[Gpu], Part | None]]] = {
    "model": (Reason("gpu_model", t"model"), lambda gpu: _label(gpu.model)),
    "memory": (Reason("gpu_memory", t"memory"), _memory),
    "free_memory": (Reason("gpu_free_memory", t"free memory"), _free_memory),
    "power_limit": (Reason("gpu_power_limit", t"power limit"), lambda gpu: amount(gpu.power_limit)),
    "pcie_width": (PCIE_WIDTH, _pcie_width),
    "ecc": (Reason("gpu_ecc", t"ECC mode"), lambda gpu: None if gpu.ecc is None else Label.yes_no(gpu.ecc)),
    "uncorrected_errors": (Reason("gpu_uncorrected_errors", t"error counts"), _uncorrected_errors),
    "lifetime_errors": (
        Reason("gpu_lifetime", t"lifetime error counts"),
        lambda gpu: _errors(gpu, gpu.lifetime_errors),
    ),
    "remapped_rows": (Reason("gpu_remapped_rows", t"remapped rows"), lambda gpu: amount(gpu.remapped_rows)),
    "needs_repair": (Reason("gpu_needs_repair", t"state of repair"), _needs_repair),
    "partitioned": (Reason("gpu_partitioned", t"partition mode"), _partitioned),
    "virtualized": (Reason("gpu_virtualized", t"virtualization mode"), _virtualized),
}


MEASURE = Gpus()
