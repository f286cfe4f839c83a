import json
import os
import random

import pytest
from support import clause

from pytest_gpuaccept.agent import cgroups
from pytest_gpuaccept.errors import Mistakes
from pytest_gpuaccept.evidence.round import Round
from pytest_gpuaccept.language.limits import parse_limit
from pytest_gpuaccept.measures.catalog.host import MEASURE
from pytest_gpuaccept.measures.method import Method
from pytest_gpuaccept.verdict.rule import judge

GIB = 1 << 30


def test_this_machine(lease, sshd):
    system = os.uname()
    limits = {"cpus": "at least 100,000", "memory": "at least 1 PB", "shared_memory": "at least 1 PB",
              "architecture": system.machine, "kernel": "at least 3.10"}  # fmt: skip
    outcome = lease.hosts("gpu-01", sshd=sshd).measure(clause("1", "host", {}, limits))
    assert list(outcome.verdicts.values()) == ["fail", "fail", "fail", "pass", "pass"]
    assert 0 < outcome.case(metric="cpus")["value"] <= os.cpu_count()
    assert 0 < outcome.case(metric="memory")["value"] <= os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    assert outcome.results["identity"]["gpu-01"]["kernel"] == system.release


def test_another_spelling_is_a_mistake_and_not_a_breach(lease):
    with pytest.raises(Mistakes, match="architecture is never 'amd64'"):
        lease.measure(clause("1", "host", {}, {"architecture": "amd64"}))


def group(folder, files):
    folder.mkdir(parents=True, exist_ok=True)
    for name, text in {"cgroup.procs": "", **files}.items():
        (folder / name).write_text(f"{text}\n")


@pytest.mark.parametrize("seed", range(10))
def test_the_lowest_limit_of_any_ancestor_holds(tmp_path, seed):
    dice, path, cpus, sizes = random.Random(seed), "", [], []
    for _ in range(dice.randint(1, 5)):
        path += "/pod:1"
        cpus.append(dice.choice([None, dice.randint(1, 128) / 2]))
        sizes.append(dice.choice([None, dice.randint(1, 512) * GIB]))
        quota = f"{int(cpus[-1] * 100000) if cpus[-1] else 'max'} 100000"
        group(tmp_path / path[1:], {"cpu.max": quota, dice.choice(["memory.max", "memory.high"]): sizes[-1] or "max"})
    found = cgroups.limits(f"0::{path}", f"30 20 0:26 / {tmp_path} rw - cgroup2 cgroup2 rw")
    lowest = [min(filter(None, values), default=None) for values in (cpus, sizes)]
    assert found == {"cpu": lowest[0], "memory": lowest[1], "hidden": []}


def test_a_container_under_version_1(tmp_path):
    group(tmp_path / "cpu", {"cpu.cfs_quota_us": 850000, "cpu.cfs_period_us": 100000})
    stat = f"cache 0\nhierarchical_memory_limit {66 * GIB}"
    group(tmp_path / "memory", {"memory.limit_in_bytes": 9223372036854771712, "memory.stat": stat})
    mounts = (
        f"1 2 0:3 /docker/ab {tmp_path}/cpuset ro - cgroup cgroup rw,cpuset\n"
        f"1 2 0:4 /docker/ab {tmp_path}/cpu ro - cgroup cgroup rw,cpu,cpuacct\n"
        f"1 2 0:5 /docker/ab {tmp_path}/memory ro - cgroup cgroup rw,memory"
    )
    membership = "4:memory:/docker/ab\n3:cpu,cpuacct:/docker/ab\n2:cpuset:/docker/ab\n0::/"
    assert cgroups.limits(membership, mounts) == {"cpu": 8.5, "memory": 66 * GIB, "hidden": []}
    assert cgroups.limits(membership, "")["hidden"] == ["cpu", "memory"]


@pytest.mark.parametrize(
    ("groups", "metric", "limit", "verdict", "words"),
    [
        ({}, "memory", "512 GiB", "inconclusive", "kernel keeps"),
        ({}, "memory", "at least 96% of 512 GiB", "pass", ""),
        ({}, "memory", "576 GiB", "fail", ""),
        ({"memory": 66 * GIB}, "memory", "128 GiB", "fail", "control group"),
        ({"memory": 66 * GIB}, "shared_memory", "128 GiB", "fail", "no more than"),
        ({"cpu": 8.5}, "cpus", "16", "fail", "CPU quota"),
        ({}, "cpus", "128", "fail", "cpuset"),
        ({"hidden": ["cpu"]}, "cpus", "16", "inconclusive", "cannot be seen"),
        ({"hidden": ["memory"]}, "shared_memory", "1 GiB", "inconclusive", "cannot be seen"),
        ({}, "cpu_model", "Xeon Platinum 8480*", "pass", ""),
        ({}, "os", "*", "error", "does not show"),
    ],
)
def test_what_the_tenant_gets(groups, metric, limit, verdict, words):
    facts = {
        "architecture": "x86_64", "kernel": "6.8.0", "os": "", "cpu_model": "Intel(R) Xeon(R) Platinum 8480C",
        "machine_cpus": 128, "allowed_cpus": 64, "machine_memory": 503 * GIB, "installed_memory": 512 * GIB,
        "shared_memory": 251 * GIB, "cgroups": {"cpu": None, "memory": None, "hidden": [], **groups},
    }  # fmt: skip
    findings = MEASURE.read_round(Method(), Round.of({"job.json": json.dumps({"facts": facts}).encode()}))
    declared = MEASURE.metric(metric, None, limit)
    judgement = judge(findings[metric], parse_limit(limit, declared), declared)
    assert judgement.verdict == verdict
    assert words in judgement.reason
