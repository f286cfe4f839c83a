"""Runs nccl-tests or rccl-tests on this host's GPUs, or launches it across hosts."""

from __future__ import annotations

import os
import re

from .. import network
from ..basics import Refusal, list_folder, read_text
from ..job import Job

KFD_NODES = "/sys/class/kfd/kfd/topology/nodes"
# The log names the transport. It goes to stderr, so that it cannot break a row of the table.
LOGGING = ["NCCL_DEBUG=INFO", "NCCL_DEBUG_SUBSYS=INIT", "NCCL_DEBUG_FILE=/dev/stderr"]
CPUS_A_RANK = 4  # with Slurm's default of one, NCCL's own threads would hold the network back
AS_ROOT = {"OMPI_ALLOW_RUN_AS_ROOT": "1", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1"}  # as a container's tenant is


def run(job: Job) -> None:
    args = job.args
    program = job.site.require(f"{args['operation']}_perf")
    gpus = job.facts["gpus"] = args["gpus"] or _count_gpus(job)
    job.facts["rdma"] = bool(network.active_rdma_ports())
    if args["role"] == "member":
        return
    members, size = args["members"], str(args["message_size"])
    if gpus * max(len(members), 1) < 2:
        raise Refusal(
            "collective_one_gpu", "a collective takes two GPUs or more; use `scope: total` to run it across hosts"
        )
    libraries = [f"{name}={os.environ[name]}" for name in ("LD_LIBRARY_PATH",) if name in os.environ]
    test = [program, "-b", size, "-e", size, "-n", str(args["iterations"]), "-w", "5", "-c", "1"]
    test = ["env", *libraries, *args["environment"], *LOGGING, *test, "-g", "1" if members else str(gpus)]
    if members:
        # Each rank has a deadline of its own, as this job cannot reach those on other hosts.
        test = [*_launcher(job, gpus), *args["launcher_options"], "timeout", "-k", "5", f"{args['timeout']:.0f}", *test]
    for batch in range(args["batches"]):
        if job.run(f"run-{batch}", test, args["timeout"], AS_ROOT if members else None).exit:
            break


def _launcher(job: Job, gpus: int) -> list[str]:
    members = job.args["members"]
    if job.args["launcher"] == "srun":
        nodes = ",".join(member["hostname"].partition(".")[0] for member in members)
        # Each count is stated, as srun would otherwise take that of the step that we are in.
        counts = [f"--nodes={len(members)}", f"--ntasks={gpus * len(members)}", f"--ntasks-per-node={gpus}"]
        cpus = max(min(len(os.sched_getaffinity(0)) // gpus, CPUS_A_RANK), 1)
        share = "--overlap" if "SLURM_JOB_ID" in os.environ else f"--cpus-per-task={cpus}"
        return ["srun", f"--nodelist={nodes}", *counts, f"--gpus-per-node={gpus}", "--cpu-bind=none", share]
    slots = ",".join(f"{member['address']}:{gpus}" for member in members)
    return ["mpirun", "-np", str(gpus * len(members)), "-H", slots, "--bind-to", "none"]


def _count_gpus(job: Job) -> int:
    if job.site.find("nvidia-smi"):
        count = len(re.findall(r"^GPU \d", job.run("gpus", ["nvidia-smi", "-L"]).check().stdout, re.MULTILINE))
    else:
        nodes = (read_text(f"{KFD_NODES}/{node}/properties") for node in list_folder(KFD_NODES))
        count = sum(bool(re.search(r"^simd_count [1-9]", node, re.MULTILINE)) for node in nodes)
    if not count:
        raise Refusal("collective_no_gpu", "no GPU was found here; state `gpus`")
    return count
