import json
import os
import random
import shlex
import signal
import sys
from pathlib import Path

import pytest
from fake_gpus import amd_metric, amd_report, amd_static, answering, mutations, nvidia_xml
from support import clause, printing, wait_until

from pytest_gpuaccept.errors import Mistakes, Unmeasurable
from pytest_gpuaccept.evidence.round import Round
from pytest_gpuaccept.measures.gpu.diagnostic import diagnostic
from pytest_gpuaccept.measures.gpu.survey import Survey
from pytest_gpuaccept.tools import dcgmi, nvidia_smi
from pytest_gpuaccept.verdict.reading import Unknown

PRETEND = Path(__file__).parent / "stand_in" / "pretend_gpus.py"
TORCH_PYTHON = os.environ.get("GPUACCEPT_TORCH_PYTHON")
SIDE = 64
WORK = 2 * SIDE**3


def host(lease, *gpus, python=sys.executable, **settings):
    """Its `python3` has GPUs that take `seconds` for each operation."""
    if gpus:
        lease.tool("nvidia-smi", answering({"-q -x": nvidia_xml(*gpus)}))
    command = shlex.join([python, str(PRETEND), json.dumps({"seconds": [0.01] * len(gpus), **settings})])
    return lease.tool("python3", f'#!/bin/sh\nexec {command} "$@"\n')


def compute(require, id="1", **method):
    small = {"duration": "1 s", "warmup": "0 s", "peak_window": "1 s", "matrix_size": SIDE, "copy_size": "1 MiB"}
    return clause(id, "gpu.compute", {**small, "precision": "bf16", **method}, require)


def test_the_slowest_gpu_counts_under_its_own_number(lease, sshd):
    lease.hosts("gpu-01", sshd=sshd)
    host(lease, {}, {}, seconds=[0.05, 0.005], buses=[17, 16])
    limits = {"flops": f"{WORK / 0.025} FLOPS", "memory_bandwidth": "1 MB/s", "host_copy_bandwidth": "1 MB/s",
              "pcie_generation": "5", "pcie_width": "16", "throttled": "no"}  # fmt: skip
    outcome = lease.measure(compute(limits))
    flops = outcome.case(metric="flops")
    assert flops["verdict"] != "pass"
    assert flops["reason"].startswith("GPU 1: ")
    assert 0 < flops["value"] <= 1.001 * WORK / 0.05
    assert outcome.case(metric="host_copy_bandwidth")["value"] <= 1.001 * (1 << 20) / 0.05
    assert "cache" in outcome.case(metric="memory_bandwidth")["reason"]
    assert list(outcome.verdicts.values())[1:] == ["inconclusive", "pass", "pass", "pass", "pass"]
    assert outcome.results["identity"]["gpu-01"]["PyTorch"] == "2.0+pretend"


def test_link_and_clocks_are_judged_while_the_load_is_on(lease):
    host(lease, {}, {})
    idle = nvidia_xml({"generation": "1"}, {"generation": "1"})
    copying, hot = nvidia_xml({}, {"generation": "4"}), nvidia_xml({}, {"hot": "Active"})
    lease.tool("nvidia-smi", f"""#!/bin/sh
        if [ -e go-matrix -a ! -e stop-matrix ]; then echo '{hot}'
        elif [ -e go-to_gpu -a ! -e stop-to_gpu ]; then echo '{copying}'
        else echo '{idle}'; fi""")  # fmt: skip
    outcome = lease.measure(compute({"pcie_generation": "5", "throttled": "no"}))
    assert outcome.case(metric="pcie_generation")["reason"] == "GPU 1: 4 is below the guaranteed 5"
    throttled = outcome.case(metric="throttled")
    assert (throttled["verdict"], throttled["reason"][:5]) == ("fail", "GPU 1")
    assert "software thermal slowdown" in throttled["reason"]


def test_a_slowdown_between_two_looks_shows_in_the_counters(lease):
    host(lease, {})
    before, after = nvidia_xml({}), nvidia_xml({"hot_time": "900 us"})
    lease.tool("nvidia-smi", f"#!/bin/sh\n[ -e matrix-1.nvidia-smi.stdout ] && echo '{after}' || echo '{before}'")
    assert lease.measure(compute({"throttled": "no"})).case()["verdict"] == "fail"


def test_amd(lease):
    host(lease, seconds=[0.01])
    reports = {"static --json": amd_report(amd_static("0000:10:00.0")), "metric --json": amd_report(amd_metric())}
    lease.tool("amd-smi", answering(reports))
    assert lease.measure(compute({"flops": "1 MFLOPS", "throttled": "no"})).verdict == "accepted"


@pytest.mark.parametrize(
    ("settings", "limit", "verdict", "words"),
    [
        ({"seconds": [0.01]}, "1 FLOPS", "error", "PyTorch sees 1 of the 2 GPUs"),
        ({"wrong": 1}, "1 FLOPS", "error", "GPU 1: its products are off"),
        ({"dies": 1}, "1 FLOPS", "error", "GPU 1 ended with status 1: RuntimeError: CUDA error: uncorrectable ECC"),
        ({"sending": 0.02, "seconds": [0.001] * 2}, "1 TFLOPS", "inconclusive", "did not keep the GPU busy"),
        ({"seconds": []}, "1 FLOPS", "error", "PyTorch 2.0+pretend sees no GPU"),
    ],
)
def test_a_load_that_went_wrong_is_neither_pass_nor_breach(lease, settings, limit, verdict, words):
    python = host(lease, {}, {}, **settings)
    case = lease.measure(compute({"flops": limit}, python=str(python))).case()
    assert case["verdict"] == verdict
    assert words in case["reason"]


def test_the_load_does_not_outlive_a_killed_job(lease):
    host(lease, {})
    run = lease.write(compute({"flops": "1 FLOPS"}, duration="60 s")).start()
    wait_until(lambda: list(lease.folder.glob("spool/**/go-matrix")))

    def loads():
        found = []
        for process in Path("/proc").glob("[0-9]*"):
            try:
                if f"{lease.folder}/spool".encode() in (process / "cmdline").read_bytes():
                    found.append(int((process / "stat").read_text().rpartition(")")[2].split()[1]))
            except OSError:
                continue
        return found

    (job,) = loads()
    os.kill(job, signal.SIGKILL)
    wait_until(lambda: not loads())
    assert lease.finish(run).case()["verdict"] == "error"


@pytest.mark.skipif(not TORCH_PYTHON, reason="set GPUACCEPT_TORCH_PYTHON to a Python that has PyTorch")
@pytest.mark.parametrize("precision", ["bf16", "fp16", "fp8", "fp32", "fp64"])
def test_with_real_pytorch(lease, precision):
    host(lease, {}, python=TORCH_PYTHON, real=True)
    limits = {"flops": "1 MFLOPS", "host_copy_bandwidth": "1 MB/s", "memory_bandwidth": "at most 1 TB/s"}
    outcome = lease.measure(compute(limits, precision=precision))
    assert [case["reason"] for case in outcome.results["cases"] if case["verdict"] == "error"] == []
    assert outcome.case(metric="flops")["verdict"] == "pass"


@pytest.mark.parametrize(
    ("method", "words"), [({}, "state `precision`"), ({"precision": "BF16", "loads": "memory"}, "the load `matrix`")]
)
def test_mistakes(lease, method, words):
    with pytest.raises(Mistakes, match=words):
        lease.measure(clause("1", "gpu.compute", method, {"flops": "600 TFLOPS"}))


def report(*statuses, said="", category="Hardware", old=False):
    """Of DCGM 4, or if `old` of DCGM 3."""
    results = [
        ({"gpu_ids": str(gpu), "warnings": said} if old else {"entity_group": "GPU", "entity_id": gpu})
        | ({"warnings": [{"warning": said}]} if said and not old else {})
        | {"status": status.upper() if old else status}
        for gpu, status in enumerate(statuses)
    ]
    categories = [{"category": category, "tests": [{"name": "memory", "results": results}, None]}]
    return json.dumps({"DCGM GPU Diagnostic" if old else "DCGM Diagnostic": {"test_categories": categories}}, indent=1)


@pytest.mark.parametrize("old", [False, True])
@pytest.mark.parametrize(
    ("statuses", "details", "value", "doubt"),
    [
        (("Pass", "Pass"), {}, "pass", ""),
        (("Skip", "Fail"), {"said": "A memory mismatch was detected"}, "fail", ""),
        (("Pass", "Skip"), {}, "skip", "proves nothing"),
        (("Pass", "Warn"), {}, "warn", "proves nothing"),
        (("Pass",), {}, "pass", "only 1 of the 2"),
        ((), {}, "absent", "proves nothing"),
        (("Pass", "Pass"), {"category": "Deployment"}, "pass", "only the software"),
        (("Fail", "Pass"), {"category": "Deployment", "said": "Persistence mode is disabled"}, "fail", "set-up"),
        (("Fail", "Pass"), {"category": "Deployment", "said": "Row remapping failure"}, "fail", ""),
        (("Fail", "Pass"), {"said": "CUDA error: out of memory"}, "fail", "set-up"),
        (("Fail", "Pass"), {"said": "There was an internal error during the test"}, "fail", "set-up"),
        (("Fail", "Pass"), {"said": "GPU 0 is running at PCI link width 8X"}, "fail", ""),
    ],
)
def test_diagnostic(statuses, details, value, doubt, old):
    record = {"steps": [{"name": "dcgmi", "exit": 226 * ("Fail" in statuses)}], "args": {"diagnostic_level": 2}}
    files = {"job.json": json.dumps(record).encode(), "dcgmi.stdout": report(*statuses, **details, old=old).encode()}
    label = diagnostic(Round.of(files), Survey("nvidia-smi", nvidia_smi.parse_gpus(nvidia_xml({}, {}))))
    assert not isinstance(label, Unknown)
    assert (label.value, bool(label.doubt)) == (value, bool(doubt))
    assert doubt in str(label.doubt or "")


@pytest.mark.parametrize(("error_id", "blamed"), [(29, False), (51, False), (85, True)])
def test_an_error_id_decides_and_a_remark_blames_nothing(error_id, blamed):
    failure = {"entity_id": 0, "status": "Fail", "warnings": [{"error_id": error_id, "warning": "See the log"}]}
    test = {"name": "software", "results": [failure], "test_summary": {"status": "Fail", "info": ["No SRAM count"]}}
    printed = json.dumps({"DCGM Diagnostic": {"test_categories": [{"category": "Deployment", "tests": [test]}]}})
    evidence = Round.of({"job.json": b'{"steps": [{"name": "dcgmi"}]}', "dcgmi.stdout": printed.encode()})
    label = diagnostic(evidence, Survey("nvidia-smi", []))
    assert (label.value, not label.doubt) == ("fail", blamed)


def test_a_diagnostic_needs_no_pytorch(lease):
    lease.tool("nvidia-smi", printing(nvidia_xml({}, {})))
    only = clause("1", "gpu.compute", {}, {"diagnostic": "pass"})
    lease.tool("dcgmi", answering({"diag -r 2 -j": report("Pass", "Pass")}))
    assert lease.measure(only).verdict == "accepted"
    lease.tool("dcgmi", printing("Error: unable to establish a connection to the specified host: localhost", 255))
    case = lease.measure(only).case()
    assert case["verdict"] == "error"
    assert "unable to establish" in case["reason"]


def test_a_damaged_diagnostic_gives_a_clear_error_or_results():
    counts = set()
    for damaged in mutations(report("Pass", "Fail", said="hot"), random.Random(1), 2000):
        try:
            counts.add(len(dcgmi.parse_results(damaged)))
        except Unmeasurable:
            counts.add(0)
    assert counts >= {0, 2}
