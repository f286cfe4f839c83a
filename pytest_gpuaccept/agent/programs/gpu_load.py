"""Loads one GPU through PyTorch, under the host's own Python. With no arguments, it says what PyTorch sees.

Each phase starts when the file `go-<phase>` appears, and lasts until its time is up and `stop-<phase>` has appeared.
So every GPU is under load for as long as any is being measured.
"""

from __future__ import annotations

import contextlib
import importlib
import json
import os
import sys
import time
from typing import Any, Callable

BATCH_SECONDS = 0.05
LONGEST_BATCH = 256  # well inside the driver's queue
CHECKED_ROWS = 16
TYPES = {"fp64": "float64", "fp32": "float32", "tf32": "float32", "fp16": "float16", "bf16": "bfloat16"}
# Variables that change the arithmetic behind the named precision. NVIDIA's own images set the first.
OTHER_ARITHMETIC = ("TORCH_ALLOW_TF32_CUBLAS_OVERRIDE", "NVIDIA_TF32_OVERRIDE", "CUBLAS_EMULAT", "HIPBLASLT_EMULAT")
PARENT = os.getppid()


def say(**record: Any) -> None:
    print(json.dumps(record), flush=True)


def open_torch() -> tuple[Any, str]:
    for name in [name for name in os.environ if name.startswith(OTHER_ARITHMETIC)]:
        del os.environ[name]
    os.environ["CUDA_DEVICE_ORDER"] = "PCI_BUS_ID"  # as nvidia-smi numbers them
    torch = importlib.import_module("torch")
    if not torch.cuda.is_available():  # ROCm answers to this name too
        with contextlib.suppress(ModuleNotFoundError):
            importlib.import_module("torch_npu")
            return torch, "npu"
    return torch, "cuda"


def waiting_for(name: str) -> bool:
    if os.getppid() != PARENT:
        sys.exit("the job has gone")
    return not os.path.exists(name)


def move_near(address: str | None) -> bool:
    """Pinned memory on the far socket would slow the copies. Whether that cannot be so."""
    with contextlib.suppress(OSError, ValueError):
        with open(f"/sys/bus/pci/devices/{address}/numa_node") as file:
            node = int(file.read())  # -1 where a hypervisor hides it
        with open(f"/sys/devices/system/node/node{node}/cpulist") as file:
            spans = [span.split("-") for span in file.read().split(",")]
        os.sched_setaffinity(0, [cpu for span in spans for cpu in range(int(span[0]), int(span[-1]) + 1)])
        return True
    return not os.path.exists("/sys/devices/system/node/node1")


class GpuLoad:
    def __init__(self, index: int, plan: dict[str, Any]) -> None:
        if plan["precision"] == "tf32":
            os.environ["HIPBLASLT_ALLOW_TF32"] = "1"
        self.torch, kind = open_torch()
        self.backend, self.device = getattr(self.torch, kind), f"{kind}:{index}"
        self.index, self.plan = index, plan
        self.backend.set_device(index)
        self.properties = self.backend.get_device_properties(index)
        address = None
        if hasattr(self.properties, "pci_bus_id"):
            gpu = self.properties
            address = f"{gpu.pci_domain_id:04x}:{gpu.pci_bus_id:02x}:{gpu.pci_device_id:02x}.0"
        say(device=self.properties.name, address=address, near=move_near(address))

    def matrix(self) -> None:
        torch, side, precision = self.torch, self.plan["matrix_size"], self.plan["precision"]
        torch.set_float32_matmul_precision("high" if precision == "tf32" else "highest")
        if self.device.startswith("npu"):
            self.backend.matmul.allow_hf32 = precision == "tf32"
        # Random values, since zeros draw less power and so run faster.
        left, right = (torch.randn(side, side, device=self.device).to(self._type()) for _ in range(2))
        right = right.t()
        product = torch.empty(side, side, dtype=getattr(torch, TYPES.get(precision, "bfloat16")), device=self.device)
        one = torch.ones((), device=self.device)

        def multiply() -> None:
            nonlocal product
            if precision == "fp8":
                # Fast accumulation, as inference uses it; without it, Hopper stays short of its FP8 rate.
                scales = {"scale_a": one, "scale_b": one}
                result = torch._scaled_mm(left, right, **scales, out_dtype=torch.bfloat16, use_fast_accum=True)
                product = result[0] if isinstance(result, tuple) else result  # a pair before PyTorch 2.4
            else:
                torch.matmul(left, right, out=product)

        record = self._timed("matrix", multiply, 2 * side**3)
        rows = slice(None, None, max(side // CHECKED_ROWS, 1))
        expected = left[rows].cpu().double() @ right[:, rows].cpu().double()
        found = product[rows, rows].cpu().double()
        say(**record, error=float((found - expected).norm() / expected.norm()))

    def copies(self, phase: str) -> None:
        torch, size = self.torch, self.plan["copy_size"]
        there = torch.randn(size // 4, device=self.device)
        if phase == "memory":
            twin = torch.empty(size // 4, device=self.device)
            say(**self._timed(phase, lambda: twin.copy_(there), 2 * size))  # each byte is read and written
        else:
            here = torch.empty(size // 4, pin_memory=True)
            target, source = (there, here) if phase == "to_gpu" else (here, there)
            say(**self._timed(phase, lambda: target.copy_(source, non_blocking=True), size))

    def _type(self) -> Any:
        if self.plan["precision"] != "fp8":
            return getattr(self.torch, TYPES[self.plan["precision"]])
        mi300 = (getattr(self.properties, "gcnArchName", None) or "").startswith("gfx94")
        return self.torch.float8_e4m3fnuz if mi300 else self.torch.float8_e4m3fn

    def _timed(self, phase: str, step: Callable[[], Any], amount: int) -> dict[str, Any]:
        """The rate is by the host's clock. The GPU's own clock shows whether it was kept waiting."""
        self._batch(step, 1)  # loads the kernels
        count = self._next_count(2, self._batch(step, 2)[1])
        open(f"ready-{phase}-{self.index}", "w").close()
        while waiting_for(f"go-{phase}"):
            time.sleep(0.005)
        began, seconds = time.monotonic(), self.plan["seconds"][phase]
        log, done, elapsed, sending, working = [(0.0, 0)], 0, 0.0, 0.0, 0.0
        while waiting_for(f"stop-{phase}") or elapsed < seconds:
            sent_in, took = self._batch(step, count)
            done, sending, working = done + count, sending + sent_in, working + took
            count, elapsed = self._next_count(count, took), time.monotonic() - began
            if elapsed - log[-1][0] >= self.plan["log_step"]:
                log.append((round(elapsed, 6), done))
        if log[-1][1] < done:
            log.append((round(elapsed, 6), done))
        shares = {"sending": sending / elapsed, "working": working / elapsed}
        return {"phase": phase, "amount": amount, "log": log[1:], **shares}

    def _batch(self, step: Callable[[], Any], count: int) -> tuple[float, float]:
        """The seconds that the host took to send it, and the GPU to do it."""
        start, end = (self.backend.Event(enable_timing=True) for _ in range(2))
        began = time.monotonic()
        start.record()
        for _ in range(count):
            step()
        end.record()
        sent_in = time.monotonic() - began
        self.backend.synchronize()
        return sent_in, start.elapsed_time(end) / 1000

    @staticmethod
    def _next_count(count: int, took: float) -> int:
        return max(1, min(round(count * BATCH_SECONDS / max(took, 1e-6)), LONGEST_BATCH))


def main(arguments: list[str]) -> None:
    if not arguments:
        torch, kind = open_torch()
        backend = getattr(torch, kind)
        say(torch=str(torch.__version__), kind=kind, gpus=backend.device_count() if backend.is_available() else 0)
        return
    load = GpuLoad(int(arguments[0]), json.loads(arguments[1]))
    for phase in load.plan["seconds"]:
        if phase == "matrix":
            load.matrix()
        else:
            load.copies(phase)
        load.backend.empty_cache()


if __name__ == "__main__":
    main(sys.argv[1:])
