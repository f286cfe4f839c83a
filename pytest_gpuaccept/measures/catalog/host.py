import math
import re
from typing import Any, ClassVar

from ...evidence.round import Round
from ...language.metrics import Metric
from ...language.units import COUNT, SIZE, TEXT, VERSION, show
from ...reasons import Reason
from ...verdict.reading import Findings, Label, Part, Reading, Unknown
from ..base import Context, JobSpec, Measure
from ..method import Method

ARCHITECTURES = ("x86_64", "aarch64", "ppc64le", "s390x", "riscv64", "loongarch64")
KERNEL_SHARE = 0.04  # the most that firmware and the kernel are taken to keep, where the installed size is not shown
HIDDEN = Reason(
    "cgroups_hidden", t"the limits of this container cannot be seen; ask the provider to mount /sys/fs/cgroup in it"
)


class Host(Measure[Method]):
    """The machine's CPUs and memory are read from the kernel, and cut down to the lowest limit of the tenant's cpuset
    and control groups (version 1 or 2). In a container that is less than `nproc` and `free` show."""

    name = "host"
    method = Method
    metrics = (
        Metric("cpus", COUNT, "Hardware threads (vCPUs) that the tenant can keep busy.", "higher"),
        Metric("memory", SIZE, "Memory that the tenant can use, without swap.", "higher"),
        Metric("shared_memory", SIZE, "The size of /dev/shm, which data loaders and NCCL need.", "higher"),
        Metric("architecture", TEXT, "As `uname -m` spells it.", choices=ARCHITECTURES),
        Metric("cpu_model", TEXT, "Without (R) and (TM), such as `Xeon Platinum 8480*`.",
               optional_prefixes=("Intel", "AMD")),
        Metric("kernel", VERSION, "The kernel's release."),
        Metric("os", TEXT, "The distribution's own name for itself, such as `Ubuntu 22.04*`."),
    )  # fmt: skip
    capped_by: ClassVar = {"cpus": "cpu", "memory": "memory"}
    tried_on = "a real virtual machine with version 1 control groups; version 2 as generated files"

    def job(self, method: Method, context: Context) -> JobSpec:
        return JobSpec("host", {}, 60)

    def read_round(self, method: Method, evidence: Round) -> Findings:
        facts = evidence.facts
        names = {name: _label(name, text) for name, text in _names(facts).items()}
        memory = _memory(facts)
        return {"cpus": _cpus(facts), "memory": memory, "shared_memory": _shared_memory(facts, memory), **names}

    def identity(self, evidence: Round) -> dict[str, str]:
        return {name.replace("cpu_", "CPU "): text for name, text in _names(evidence.facts).items() if text}


def _names(facts: dict[str, Any]) -> dict[str, str]:
    model = " ".join(re.sub(r"\((R|TM)\)", " ", facts["cpu_model"], flags=re.IGNORECASE).split())
    return {"architecture": facts["architecture"], "kernel": facts["kernel"], "os": facts["os"], "cpu_model": model}


def _label(name: str, text: str) -> Part:
    return Label(text) if text else Unknown(Reason("host_not_shown", t"the host does not show its {name}"))


def _cpus(facts: dict[str, Any]) -> Reading:
    allowed, quota, whole = facts["allowed_cpus"], facts["cgroups"]["cpu"] or math.inf, facts["machine_cpus"] or 0
    cpus = Reading.exact(min(allowed, quota))
    if cpus.value < whole and quota < allowed:
        cpus = cpus.noting(Reason("cpu_quota", t"the machine has {whole}, and a CPU quota allows less"))
    elif cpus.value < whole:
        cpus = cpus.noting(Reason("cpuset", t"the machine has {whole}, and a cpuset allows less"))
    return cpus.may_be_lower(HIDDEN) if "cpu" in facts["cgroups"]["hidden"] else cpus


def _memory(facts: dict[str, Any]) -> Part:
    whole, limit = facts["machine_memory"], facts["cgroups"]["memory"] or math.inf
    if not whole:
        return Unknown(Reason("no_meminfo", t"the host does not show /proc/meminfo"))
    if limit <= whole:
        note = Reason("memory_cgroup", t"the machine has {show(whole, SIZE)}, and a control group allows less")
        memory = Reading.exact(limit, note=note)
    else:
        # A server sold with 512 GiB shows about 503, which is no breach. Far more is installed around a container.
        installed = facts["installed_memory"]
        nominal = installed if whole <= installed <= 1.25 * whole else whole / (1 - KERNEL_SHARE)
        why = Reason(
            "kernel_memory",
            t"the kernel keeps a few percent of the installed memory; write the limit like 'at least 96% of 512 GiB'",
        )
        memory = Reading(whole, whole, min(nominal, limit), why)
    return memory.may_be_lower(HIDDEN) if "memory" in facts["cgroups"]["hidden"] else memory


def _shared_memory(facts: dict[str, Any], memory: Part) -> Part:
    size = facts["shared_memory"]
    if size is None:
        return Unknown(Reason("no_shm", t"the host has no /dev/shm"))
    if not isinstance(memory, Reading):
        return memory
    if not size or size > memory.value:  # a tmpfs without a limit has the size 0
        return memory.noting(Reason("shm_capped", t"/dev/shm can hold no more than the tenant's memory"))
    return Reading.exact(size).may_be_lower(HIDDEN) if memory.low == -math.inf else Reading.exact(size)


MEASURE = Host()
