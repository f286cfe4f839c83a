"""Runs a program with GPUs that are not there: `python pretend_gpus.py SETTINGS PROGRAM ARGUMENTS`.

The arithmetic is NumPy's, or with `"real": true` that of a CPU build of PyTorch. Like a real one, a GPU takes its work
at once and finishes it later: each operation takes `seconds[gpu]` of its time.
"""

import json
import runpy
import sys
import time
from types import SimpleNamespace

settings = json.loads(sys.argv[1])


class Gpu:
    index = 0
    busy_until = 0.0
    done = 0

    @classmethod
    def work(cls):
        cls.done += 1
        if cls.index == settings.get("dies") and cls.done > 20:
            raise RuntimeError("CUDA error: uncorrectable ECC error encountered\nFor debugging consider a flag")
        time.sleep(settings.get("sending", 0))
        cls.busy_until = max(cls.busy_until, time.monotonic()) + settings["seconds"][cls.index]


class Event:
    def __init__(self, enable_timing):
        assert enable_timing

    def record(self):
        self.at = max(Gpu.busy_until, time.monotonic())

    def elapsed_time(self, later):
        return 1000 * (later.at - self.at)


BACKEND = {
    "is_available": lambda: bool(settings["seconds"]),
    "device_count": lambda: len(settings["seconds"]),
    "set_device": lambda index: setattr(Gpu, "index", index),
    "get_device_properties": lambda index: SimpleNamespace(
        name="Pretend", pci_domain_id=0, pci_bus_id=settings.get("buses", range(16, 32))[index], pci_device_id=0
    ),
    "synchronize": lambda: time.sleep(max(Gpu.busy_until - time.monotonic(), 0)),
    "empty_cache": lambda: None,
    "Event": Event,
}


def on_the_gpu(function):
    def run(*arguments, **options):
        Gpu.work()
        return function(*arguments, **options)

    return run


def real_torch():
    import torch

    def on_the_cpu(make):
        return lambda *shape, device=None, pin_memory=False, **options: make(*shape, **options)

    vars(torch.cuda).update(BACKEND)
    torch.randn, torch.empty, torch.ones = map(on_the_cpu, (torch.randn, torch.empty, torch.ones))
    torch.matmul, torch._scaled_mm = on_the_gpu(torch.matmul), on_the_gpu(torch._scaled_mm)
    torch.Tensor.copy_ = on_the_gpu(torch.Tensor.copy_)


def numpy_torch():
    import numpy as np

    class Tensor(np.ndarray):
        to = np.ndarray.astype
        t = np.ndarray.transpose
        cpu = np.ndarray.copy
        copy_ = on_the_gpu(lambda self, source, non_blocking=False: self)

        def double(self):
            return self.astype("f8")

        def norm(self):
            return np.linalg.norm(self)

    def matmul(left, right, out):
        np.matmul(left, right * (1.5 if Gpu.index == settings.get("wrong") else 1), out=out)

    def make(*shape, dtype="f4", device=None, pin_memory=False):
        return np.random.default_rng().normal(size=[side or 1 for side in shape]).astype(dtype).view(Tensor)

    names = {"float64": "f8", "float32": "f4", "bfloat16": "f4", "randn": make, "empty": make, "ones": make}
    sys.modules["torch"] = SimpleNamespace(
        **names,
        __version__="2.0+pretend",
        cuda=SimpleNamespace(**BACKEND),
        matmul=on_the_gpu(matmul),
        set_float32_matmul_precision=lambda level: None,
    )


(real_torch if settings.get("real") else numpy_torch)()
sys.argv = sys.argv[2:]
runpy.run_path(sys.argv[0], run_name="__main__")
