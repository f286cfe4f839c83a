"""Reads what `agent/programs/gpu_load.py` printed for each GPU."""

import json
from dataclasses import dataclass, replace
from typing import Any

from ...errors import Unmeasurable
from ...evidence.round import Round
from ...language.units import TIME, show
from ...reasons import Reason, joined
from ...verdict.reading import Part, Reading, Unknown
from ..method import TimedMethod
from ..rates import covering
from .survey import Survey
lazy from ...verdict.series import Series, rate_readings

# The largest relative error of a sound product. That of fp32 is too small for tf32 to meet.
LARGEST_ERROR = {"fp64": 1e-10, "fp32": 5e-5, "tf32": 5e-3, "fp16": 1e-2, "bf16": 3e-2, "fp8": 5e-2}
LEAST_WORKING = 0.98
MOST_SENDING = 0.8


@dataclass(frozen=True)
class Load:
    name: str
    near: bool  # the host's memory was on the GPU's own socket
    note: Reason | None
    phases: dict[str, dict[str, Any]]

    @classmethod
    def of(cls, evidence: Round, index: int, survey: Survey) -> Load:
        lines = evidence.output(f"load-{index}").splitlines()
        device, *phases = (json.loads(line) for line in lines if line.startswith(('{"device"', '{"phase"')))
        gpu = next((gpu for gpu in survey.gpus if gpu.address and gpu.address == device["address"]), None)
        if not gpu and survey.tool == "nvidia-smi" and evidence.facts["gpus"] == len(survey.gpus):
            gpu = survey.gpus[index]
        name = gpu.name if gpu and evidence.facts["gpus"] <= len(survey.gpus) else f"PyTorch's GPU {index}"
        mode = gpu.partition if gpu else None
        note = Reason("one_partition", t"it is partitioned ({mode}), and one part was measured") if mode else None
        return cls(name, device["near"], note, {phase["phase"]: phase for phase in phases})

    def rates(self, phase: str, windows: TimedMethod, metric: str) -> dict[str, Reading]:
        record = self.phases[phase]
        times, counts = zip(*record["log"], strict=True)
        if times[-1] < 0.98 * windows.duration:
            raise Unmeasurable("gpu_load_cut_short", t"the load on {self.name} was cut short")
        steps = [later - earlier for earlier, later in zip((0, *counts), counts, strict=False)]
        rates = rate_readings(Series.of(times, steps).scaled(record["amount"]), windows, metric)
        why = None
        if record["working"] < LEAST_WORKING or record["sending"] > MOST_SENDING:
            why = Reason(
                "gpu_starved", t"the host's CPUs did not keep the GPU busy; free one for each GPU, or use a larger size"
            )
        elif phase in ("to_gpu", "from_gpu") and not self.near:
            why = Reason(
                "far_socket",
                t"the host's memory may have been on the far socket; a PyTorch that gives PCI addresses settles it",
            )
        seconds, products = windows.duration, counts[-1]
        seen = covering(seconds, products * record["amount"])
        if phase == "matrix":
            seen = Reason("covers_products", t"measured for {show(seconds, TIME)}, over {products:,} products")
        return {
            name: replace(rate.may_be_higher(why) if why else rate, subject=self.name, note=joined(self.note, seen))
            for name, rate in rates.items()
        }

    def flops(self, windows: TimedMethod, precision: str) -> dict[str, Part]:
        rates, error = self.rates("matrix", windows, "flops"), self.phases["matrix"]["error"]
        if precision == "tf32" and error <= LARGEST_ERROR["fp32"]:
            why = Reason("no_tf32", t"PyTorch worked in full fp32; it may have no tf32 here")
            return dict.fromkeys(rates, Unknown(why, self.name))
        if error <= LARGEST_ERROR[precision]:
            return dict(rates)
        off = f"{error:.2g}"  # as text, since it may be infinite or not a number
        why = Reason(
            "wrong_products",
            t"its products are off by {off} of their size, which is too much for {precision}, "
            t"so its speed does not count",
        )
        return dict.fromkeys(rates, Unknown(why, self.name))

    def host_copy(self, windows: TimedMethod) -> list[Part]:
        return [
            replace(self.rates(phase, windows, "rate")["rate"], subject=f"{self.name}, {words}")
            for phase, words in (("to_gpu", "from the host"), ("from_gpu", "to the host"))
        ]
