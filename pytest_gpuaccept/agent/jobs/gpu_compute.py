"""Loads all GPUs at once, a process for each, and asks the maker's tool about them while the load is on."""

from __future__ import annotations

import glob
import json
import os
import time
from typing import Any, Callable

from .. import programs
from ..basics import Failure, Refusal
from ..gpu_tools import survey
from ..job import Job
from ..process import Process

# After the PATH: where images and users usually keep a Python with PyTorch.
PYTHONS = (
    "/opt/conda/bin/python3", "/opt/venv/bin/python3", "/opt/pytorch/bin/python3", "/venv/*/bin/python3",
    "/usr/local/python3*/bin/python3", "~/*venv/bin/python3", "~/.venv/bin/python3", "~/*conda*/bin/python3",
    "~/miniforge3/bin/python3", "/opt/conda/envs/*/bin/python3", "~/*conda*/envs/*/bin/python3",
)  # fmt: skip
MOST_PYTHONS = 12
ASCEND_SETTINGS = "/usr/local/Ascend/ascend-toolkit/set_env.sh"
START_SECONDS = 300  # PyTorch on a cold network volume is slow to import
_ENVIRONMENT = {"OMP_NUM_THREADS": "1", "PYTHONDONTWRITEBYTECODE": "1"}


def run(job: Job) -> None:
    survey(job)
    if job.args["seconds"]:
        _load(job)
    if job.args["diagnostic_level"] and job.site.find("dcgmi"):
        command = ["dcgmi", "diag", "-r", str(job.args["diagnostic_level"]), "-j"]
        job.run("dcgmi", command, job.args["diagnostic_seconds"])


def _load(job: Job) -> None:
    args, program = job.args, programs.place("gpu_load", job.folder)
    if "python" not in job.kept:
        job.kept["python"], job.kept["seen"] = _find_python(job, program)
    job.facts.update(job.kept["seen"], python=job.kept["python"][-1])
    plan = json.dumps({key: args[key] for key in ("seconds", "precision", "matrix_size", "copy_size", "log_step")})
    limit = sum(args["seconds"].values()) + 4 * START_SECONDS
    workers = [
        job.start(f"load-{index}", [*job.kept["python"], program, str(index), plan], limit, _ENVIRONMENT)
        for index in range(job.facts["gpus"])
    ]
    for phase in args["seconds"]:
        _phase(job, workers, phase)
    for worker in workers:
        _check(worker.wait())


def _phase(job: Job, workers: list[Process], phase: str) -> None:
    ready = [os.path.join(job.folder, f"ready-{phase}-{index}") for index in range(len(workers))]
    _wait(workers, lambda: all(map(os.path.exists, ready)))
    open(os.path.join(job.folder, f"go-{phase}"), "w").close()
    began = time.monotonic()

    def wait_until(offset: float) -> None:
        _wait(workers, lambda: time.monotonic() - began >= offset)

    for number, offset in enumerate(job.args["looks"].get(phase, ())):
        wait_until(offset)
        survey(job, f"{phase}-{number}.", full=False)
    wait_until(job.args["seconds"][phase] + 0.1)
    open(os.path.join(job.folder, f"stop-{phase}"), "w").close()


def _wait(workers: list[Process], done: Callable[[], bool]) -> None:
    while True:
        for worker in workers:
            if worker.ended_within(0):
                _check(worker)
                raise Refusal("gpu_load_ended_early", "{name} ended before its work was done", name=worker.step["name"])
        if done():
            return
        time.sleep(0.02)


def _check(worker: Process) -> None:
    if worker.exit:
        number = worker.step["name"].partition("-")[2]
        raise Refusal(
            "gpu_load_failed",
            "the load on PyTorch's GPU {number} ended with status {status}: {said}",
            number=number,
            status=worker.exit,
            said=_cause(worker),
        )


def _cause(process: Process) -> str | Failure:
    """The exception's own line; PyTorch follows it with advice on debugging."""
    lines = process.stderr.strip().splitlines()
    errors = [line for line in lines if line.partition(": ")[0].endswith("Error") and not line.startswith(" ")]
    return (errors or lines)[-1][:300] if lines else Failure("program_silent", "it said nothing")


def _find_python(job: Job, program: str) -> tuple[list[str], dict[str, Any]]:
    faults = []
    for number, python in enumerate(_pythons(job)):
        command = [python]
        if os.path.exists(ASCEND_SETTINGS) and job.site.find("bash"):  # only a login shell has read them
            command = ["bash", "-c", f'. {ASCEND_SETTINGS} >&2; exec "$@"', "-", python]
        probe = job.run(f"python-{number}", [*command, program], START_SECONDS, _ENVIRONMENT)
        answers = [line for line in probe.stdout.splitlines() if line.startswith('{"torch"')]
        seen = json.loads(answers[-1]) if answers and not probe.exit else None
        if seen and seen["gpus"]:
            return command, seen
        why = Failure("torch_no_gpu", "PyTorch {version} sees no GPU", version=seen["torch"]) if seen else _cause(probe)
        lacks_torch = isinstance(why, str) and "No module named 'torch'" in why
        faults.append((lacks_torch, Failure("python_unfit", "{python}: {why}", python=python, why=why)))
    telling = min(faults, key=lambda fault: fault[0])[1] if faults else Failure("no_python_tried", "there is none")
    raise Refusal(
        "no_pytorch",
        "no Python here has a PyTorch that sees a GPU ({telling}); name the folder of one under `path` in the hosts "
        "file, or the program under `python`",
        telling=telling,
    )


def _pythons(job: Job) -> list[str]:
    if job.args["python"]:
        return [job.site.require(os.path.expanduser(job.args["python"]))]
    paths = [os.path.join(place, "python3") for place in job.site.search_path()]
    paths += [path for pattern in PYTHONS for path in sorted(glob.glob(os.path.expanduser(pattern)))]
    # Not the program's own real path: that of a virtual environment is the system's.
    distinct = {os.path.realpath(os.path.dirname(path)): path for path in paths if job.site.find(path)}
    return list(distinct.values())[:MOST_PYTHONS]
