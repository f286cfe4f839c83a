"""The GPUs of a host, from whichever maker's tool answered the agent's survey."""

import contextlib
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Annotated, Literal

from pydantic import Field, WithJsonSchema

from ...errors import Unmeasurable
from ...evidence.round import Round
from ...language.fields import AnyCase, quantity
from ...language.units import COUNT
from ...reasons import Reason, joined
from ...tools import amd_smi, npu_smi, nvidia_smi, rocm_smi
from ...tools.gpus import Gpu
from ...verdict.reading import Part, Reading, Unknown
from ..method import Method

VENDORS = {"nvidia-smi": "nvidia", "amd-smi": "amd", "rocm-smi": "amd", "npu-smi": "ascend"}
PCIE_WIDTH = Reason("gpu_pcie_width", t"PCIe width")
Index = Annotated[int, Field(ge=0), quantity(COUNT, whole=True), WithJsonSchema({"type": ["string", "number"]}), COUNT]


class GpuMethod(Method):
    vendor: Annotated[Literal["auto", "nvidia", "amd", "ascend"], AnyCase] = "auto"
    """Whose GPUs are meant, on a host that has those of two makers."""

    @property
    def tools(self) -> str:
        return "|".join(tool for tool, vendor in VENDORS.items() if self.vendor in ("auto", vendor))


@dataclass(frozen=True)
class Survey:
    tool: str
    gpus: list[Gpu]

    @classmethod
    def of(cls, evidence: Round, prefix: str = "") -> Survey:
        answers: dict[str, Survey] = {}
        failures: dict[str, list[Reason]] = {}
        for tool, vendor in VENDORS.items():
            if prefix + tool in evidence.steps:
                try:
                    answers[vendor] = cls(tool, _gpus(evidence, tool, prefix + tool))
                except Unmeasurable as error:
                    failures.setdefault(vendor, []).append(error.why)
        if len(answers) > 1:
            *others, last = answers
            first = ", ".join(others)
            raise Unmeasurable(
                "several_vendors", t"the host has {first} and {last} GPUs; say which are meant with `vendor`"
            )
        # A tool may be installed for GPUs that are not there. If they are, they may be the ones that were leased.
        silent = [vendor for vendor in failures if vendor not in answers and vendor in evidence.facts["vendors_on_bus"]]
        if silent or not answers:
            why = joined(*(failure for vendor in silent or failures for failure in failures[vendor]))
            raise Unmeasurable.because(why or Reason("gpu_tool_not_run", t"no GPU tool was run"))
        return next(iter(answers.values()))

    def each(self, what: Reason, read: Callable[[Gpu], Part | None]) -> list[Part]:
        """One part for each GPU, named after it. `read` gives None where the tool does not know."""
        unknown = Unknown(Reason("gpu_not_given", t"{self.tool} does not give its {what}"))
        return [replace(read(gpu) or unknown, subject=gpu.name) for gpu in self.gpus]

    def identity(self) -> dict[str, str]:
        facts = {"GPU driver": self.gpus[0].driver}
        for gpu in self.gpus:
            marks = {"model": gpu.model, "serial": gpu.serial, "UUID": gpu.uuid, "firmware": gpu.firmware}
            facts |= {f"{gpu.name} {key}": value for key, value in marks.items()}
        return {key: value for key, value in facts.items() if value}


def amount(value: float | None) -> Reading | None:
    return None if value is None else Reading.exact(value)


def identity_of(evidence: Round) -> dict[str, str]:
    with contextlib.suppress(Unmeasurable):
        return Survey.of(evidence).identity()
    return {}


def _gpus(evidence: Round, tool: str, step: str) -> list[Gpu]:
    def beside(subject: str) -> str:
        return evidence.text(f"{step}.{subject}.stdout")

    if tool == "nvidia-smi":
        return nvidia_smi.parse_gpus(evidence.output(step))
    if tool == "amd-smi":
        return amd_smi.parse_gpus(evidence.output(step), beside("metric"), beside("list"), beside("partition"))
    if tool == "rocm-smi":
        # It ends with status 2 when any one of the questions does not apply to a card.
        partly = evidence.steps[step].get("exit") == 2 and evidence.text(f"{step}.stdout")
        return rocm_smi.parse_gpus(partly or evidence.output(step), beside("partition"))
    chips = npu_smi.parse_gpus(evidence.output(step))
    return [replace(chip, serial=npu_smi.parse_serial(beside(f"board-{chip.card}"))) for chip in chips]
