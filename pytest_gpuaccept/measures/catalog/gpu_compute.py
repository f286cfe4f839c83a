import math
from collections import defaultdict
from collections.abc import Callable
from typing import Annotated, Literal

from pydantic import BeforeValidator, Field, WithJsonSchema

from ...errors import BadKey, Unmeasurable
from ...evidence.round import Round
from ...language.fields import AnyCase, Count, Duration, Size, Text
from ...language.metrics import Metric
from ...language.units import BANDWIDTH, COUNT, FLOPS, TEXT, YES_NO
from ...reasons import Reason
from ...tools.gpus import Gpu
from ...verdict.reading import Finding, Findings, Label, Part, Unknown
from ..base import Context, Footprint, JobSpec, Measure
from ..gpu.diagnostic import diagnostic
from ..gpu.loads import Load
from ..gpu.survey import PCIE_WIDTH, GpuMethod, Index, Survey, amount, identity_of
from ..method import Limits, TimedMethod
from ..rates import NOISE_ALLOWED_FOR
from ..roles import Role
from ..wording import with_commas

GIB = 1 << 30
LARGEST_CACHE = 256 << 20  # an MI300's
DIAGNOSTIC_SECONDS = (0, 10, 600, 2100, 8100)  # at most, for eight GPUs
_LOAD_FOR = {
    "flops": "matrix", "peak_flops": "matrix", "sustained_flops": "matrix", "throttled": "matrix",
    "memory_bandwidth": "memory",
    "host_copy_bandwidth": "host_copy", "pcie_generation": "host_copy", "pcie_width": "host_copy",
}  # fmt: skip
Loads = Annotated[
    list[Annotated[Literal["matrix", "memory", "host_copy"], AnyCase]],
    BeforeValidator(lambda value: [value] if isinstance(value, str) else value),
    WithJsonSchema({"type": ["string", "array"]}),
]


class ComputeMethod(TimedMethod, GpuMethod):
    precision: Annotated[Literal["bf16", "fp16", "fp8", "tf32", "fp32", "fp64"], AnyCase] = "bf16"
    """Of the dense matrices. A limit on FLOPS needs it stated. `fp8` uses fast accumulation."""
    matrix_size: Annotated[Count, Field(ge=64, le=32768, multiple_of=16)] = 8192
    """The side of the square matrices."""
    copy_size: Annotated[Size, Field(ge=1 << 20, le=16 * GIB)] = GIB
    """The buffer that is copied, within each GPU and to and from the host."""
    copy_duration: Annotated[Duration, Field(ge=1)] = 10.0
    """How long each kind of copy runs; `duration` is for the matrices. By default 10 s, or a shorter `duration`."""
    loads: Loads = Field(default_factory=list)
    """Any of `matrix`, `memory` and `host_copy`. By default, those that the limits need."""
    diagnostic_level: Annotated[Index, Field(le=4)] = 0
    """The level of `dcgmi diag`, 1 to 4. By default 2 where there is a limit on `diagnostic`, and otherwise none."""
    python: Annotated[Text, Role.LAUNCH] | None = None
    """The host's Python that has PyTorch. By default, the first on its PATH or in the usual places that sees a GPU."""

    @property
    def seconds(self) -> dict[str, float]:
        """The phases, in their order."""
        copies = ["memory"] * ("memory" in self.loads) + ["to_gpu", "from_gpu"] * ("host_copy" in self.loads)
        return dict.fromkeys(copies, self.copy_duration) | ({"matrix": self.duration} if "matrix" in self.loads else {})

    @property
    def looks(self) -> dict[str, list[float]]:
        """When, within a phase, the maker's tool is asked."""
        count, span = min(max(math.ceil(self.duration / 30), 3), 20), self.duration - self.warmup
        matrix = [self.warmup + span * number / (count - 1) for number in range(count)]
        return {"to_gpu": [self.copy_duration / 2], "matrix": matrix}

    @property
    def copy_windows(self) -> TimedMethod:
        return TimedMethod(duration=self.copy_duration)


class Compute(Measure[ComputeMethod]):
    """The host's own PyTorch loads all GPUs at once, a process for each: copies within the GPU's memory, copies to and
    from pinned host memory, then products of dense random matrices, which are checked against the CPU's. The maker's
    tool is asked about the PCIe link during the copies, and about throttling during the products. The worst GPU
    counts."""

    name = "gpu.compute"
    method = ComputeMethod
    metrics = (
        Metric("flops", FLOPS, "Of each GPU, without sparsity: the mean after warm-up.", "higher", over_time=True),
        Metric("peak_flops", FLOPS, "The highest mean over `peak_window`.", "higher"),
        Metric("sustained_flops", FLOPS, "The lowest mean over `sustain_window`.", "higher"),
        Metric("memory_bandwidth", BANDWIDTH, "Bytes read plus bytes written, in each GPU's own memory.", "higher"),
        Metric("host_copy_bandwidth", BANDWIDTH, "For each GPU, the slower direction, while all copy.", "higher"),
        Metric("pcie_generation", COUNT, "Of each GPU's link, during the copies.", "higher"),
        Metric("pcie_width", COUNT, "Its lanes, during the copies.", "higher"),
        Metric("throttled", YES_NO, "Whether heat or the power supply slowed a GPU. Its own power limit is neither."),
        Metric("diagnostic", TEXT, "NVIDIA's `dcgmi diag`. A skipped test is not a pass.", choices=("pass", "fail")),
    )
    tried_on = (
        "no real GPU: PyTorch 2.13 on a CPU that stood in for one, recorded output of nvidia-smi, "
        "and for dcgmi and amd-smi, reports written after their documentation"
    )
    revisions = (NOISE_ALLOWED_FOR,)
    location_keys = frozenset({"python"})

    def complete(self, method: ComputeMethod, limits: Limits) -> ComputeMethod:
        needed = sorted({_LOAD_FOR[name] for name in limits if name in _LOAD_FOR})
        method = method.check_windows(limits).with_defaults(
            loads=needed,
            copy_duration=min(method.copy_duration, method.duration),
            diagnostic_level=2 * ("diagnostic" in limits),
        )
        if any("flops" in name for name in limits) and not method.states("precision"):
            raise BadKey("precision", "FLOPS differ many times over between precisions; state `precision`, like bf16")
        if missing := [load for load in needed if load not in method.loads]:
            raise BadKey("loads", f"a limit needs the load `{missing[0]}`; add it, or remove `loads`")
        if "diagnostic" in limits and not method.diagnostic_level:
            raise BadKey("diagnostic_level", "a limit on `diagnostic` needs a level from 1 to 4")
        return method

    def footprint(self, method: ComputeMethod, context: Context) -> Footprint:
        seconds = sum(method.seconds.values()) + 10 + DIAGNOSTIC_SECONDS[method.diagnostic_level] / 2
        return Footprint(seconds, loads=("gpu",), tools=(method.tools, *["dcgmi"] * bool(method.diagnostic_level)))

    def job(self, method: ComputeMethod, context: Context) -> JobSpec:
        patience = 2 * DIAGNOSTIC_SECONDS[method.diagnostic_level] + 120
        timing = {"seconds": method.seconds, "looks": method.looks, "log_step": min(method.log_step, 1)}
        args = method.model_dump() | timing | {"diagnostic_seconds": patience}
        return JobSpec("gpu_compute", args, sum(method.seconds.values()) + patience + 1800)

    def read_round(self, method: ComputeMethod, evidence: Round) -> Findings:
        survey = Survey.of(evidence)
        findings: Findings = {"diagnostic": diagnostic(evidence, survey)} if method.diagnostic_level else {}
        if not method.loads:
            return findings
        seen, parts = evidence.facts["gpus"], defaultdict[str, list[Part]](list)
        for index in range(seen):
            for metric, more in _rates(method, Load.of(evidence, index, survey)).items():
                parts[metric] += more
        if seen < len(survey.gpus):
            why = Reason(
                "torch_sees_fewer",
                t"PyTorch sees {seen} of the {len(survey.gpus)} GPUs; is CUDA_VISIBLE_DEVICES or the like set?",
            )
            # An idle GPU's link and clocks say nothing, so these metrics have no part for any.
            unloaded: Findings = dict.fromkeys(_LOAD_FOR, Unknown(why))
            return unloaded | findings | {metric: [*found, Unknown(why)] for metric, found in parts.items()}
        return {**findings, **parts, **_under_load(method, evidence, survey)}

    def identity(self, evidence: Round) -> dict[str, str]:
        return identity_of(evidence) | ({"PyTorch": evidence.facts["torch"]} if "torch" in evidence.facts else {})


def _rates(method: ComputeMethod, load: Load) -> dict[str, list[Part]]:
    rates: dict[str, list[Part]] = {}
    if "matrix" in method.loads:
        rates |= {metric: [part] for metric, part in load.flops(method, method.precision).items()}
    if "memory" in method.loads:
        rate = load.rates("memory", method.copy_windows, "rate")["rate"]
        cached = method.copy_size < 2 * LARGEST_CACHE
        why = Reason("small_buffer", t"a buffer under 512 MiB may stay in the GPU's cache; raise `copy_size`")
        rates["memory_bandwidth"] = [rate.may_be_lower(why) if cached else rate]
    if "host_copy" in method.loads:
        rates["host_copy_bandwidth"] = load.host_copy(method.copy_windows)
    return rates


def _under_load(method: ComputeMethod, evidence: Round, before: Survey) -> Findings:
    def judged(phase: str, what: Reason, read: Callable[[list[Gpu]], Part | None]) -> Finding:
        """One part for each GPU. `read` is given all that the maker's tool said of it during the phase."""
        try:
            looks = [Survey.of(evidence, f"{phase}-{number}.").gpus for number in range(len(method.looks[phase]))]
        except Unmeasurable as error:
            return Unknown(Reason("under_load", t"under load, {error.why}"))
        if any([gpu.address for gpu in look] != [gpu.address for gpu in before.gpus] for look in looks):
            return Unknown(Reason("gpus_changed", t"under load, {before.tool} no longer listed the same GPUs"))
        return before.each(what, lambda gpu: read([look[before.gpus.index(gpu)] for look in looks]))

    findings: Findings = {}
    if "host_copy" in method.loads:
        generation = Reason("gpu_pcie_generation", t"PCIe generation")
        findings["pcie_generation"] = judged("to_gpu", generation, lambda at: amount(at[0].pcie_generation))
        findings["pcie_width"] = judged("to_gpu", PCIE_WIDTH, lambda at: amount(at[0].pcie_width))
    if "matrix" in method.loads:
        findings["throttled"] = judged("matrix", Reason("gpu_slowdowns", t"reasons for slowing down"), _throttled)
    return findings


def _throttled(looks: list[Gpu]) -> Label | None:
    first, last = looks[0].slowdown_counters, looks[-1].slowdown_counters
    causes = [cause for look in looks for cause in look.slowdowns or ()]
    causes += [cause for cause in first if last.get(cause, 0) > first[cause]]
    if causes:
        return Label.yes_no(True, note=with_commas(dict.fromkeys(causes)))
    if any(look.slowdowns is None for look in looks):
        return None
    return Label.yes_no(False, note=None if first else Reason("times_looked", t"it was looked at {len(looks)} times"))


MEASURE = Compute()
