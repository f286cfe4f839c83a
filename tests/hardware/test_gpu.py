import json

import fake_gpus
import pytest
from fake_gpus import amd_metric, amd_report, amd_static, answering, nvidia_xml
from support import clause, printing

from pytest_gpuaccept.errors import Mistakes, Unmeasurable
from pytest_gpuaccept.evidence.round import Round
from pytest_gpuaccept.measures.gpu.survey import Survey
from pytest_gpuaccept.tools import rocm_smi


def verdicts(outcome):
    return {case["metric"]: case["verdict"] for case in outcome.results["cases"]}


def calls(tool):
    return sorted(tool.with_name(tool.name + ".calls").read_text().splitlines())


def test_a_sound_host_passes_on_one_call_and_is_recorded(lease):
    tool = lease.tool("nvidia-smi", answering({"-q -x": nvidia_xml({}, {})}))
    arrival = {"count": "2", "cards": "2", "model": "h100 80gb*", "memory": "80 GB", "free_memory": "80 GB"}
    health = {"driver": "at least 550", "cuda_version": "at least 12.4", "power_limit": "700 W", "pcie_width": "x16",
              "ecc": "yes", "uncorrected_errors": "0", "lifetime_errors": "0", "remapped_rows": "exactly 3",
              "needs_repair": "no", "partitioned": "no", "virtualized": "no"}  # fmt: skip
    outcome = lease.measure(clause("1", "gpu", {}, arrival), clause("2", "gpu", {}, health))
    assert outcome.verdict == "accepted"
    assert calls(tool) == ["-q -x"]
    identity = {"GPU 1 serial": "16517", "GPU 1 UUID": "GPU-00000011", "GPU driver": "580.65.06"}
    assert identity.items() <= outcome.results["identity"]["gpu-01"].items()


@pytest.mark.parametrize(
    ("change", "metric", "limit", "verdict", "words"),
    [
        ({"power": "450.00 W"}, "power_limit", "700 W", "fail", "450 W"),
        ({"power": "N/A"}, "power_limit", "at most 700 W", "error", "does not give its power limit"),
        ({"name": "NVIDIA H100 PCIe"}, "model", "H100 80GB HBM3", "fail", "H100 PCIe"),
        ({"width": "8x"}, "pcie_width", "16", "fail", "below"),
        ({"width": "8x", "state": "P8"}, "pcie_width", "16", "inconclusive", "idle"),
        ({"free": "76000 MiB"}, "free_memory", "79 GiB", "inconclusive", "tenant's own"),
        ({"errors": "2"}, "uncorrected_errors", "0", "fail", "2 is above"),
        ({"ecc": "Disabled"}, "uncorrected_errors", "0", "error", "ECC is off"),
        ({"sram": "N/A"}, "uncorrected_errors", "0", "inconclusive", "hidden"),
        ({"lifetime": "4", "persistence": "Disabled"}, "uncorrected_errors", "0", "inconclusive", "persistence"),
        ({"pending": "Yes"}, "needs_repair", "no", "fail", "row remap is pending"),
        ({"pending": "N/A"}, "needs_repair", "no", "error", "does not give"),
        ({"mig": "Enabled"}, "partitioned", "no", "fail", "MIG"),
        ({"mig": "N/A"}, "partitioned", "no", "error", "does not give"),
        ({"mode": "VGPU"}, "virtualized", "no", "fail", "'yes'"),
        ({"mode": "N/A"}, "virtualized", "no", "error", "does not give"),
    ],
)
def test_the_worst_gpu_decides(lease, change, metric, limit, verdict, words):
    lease.tool("nvidia-smi", printing(nvidia_xml({}, change, {})))
    case = lease.measure(clause("1", "gpu", {}, {metric: limit})).case()
    assert (case["verdict"], case["reason"][:6]) == (verdict, "GPU 1:")
    assert words in case["reason"]


def test_slices_do_not_count_as_gpus(lease):
    lease.tool("nvidia-smi", printing(nvidia_xml({"mode": "VGPU"}, {"mode": "VGPU"})))
    assert lease.measure(clause("1", "gpu", {}, {"count": "at least 2"})).case()["verdict"] == "inconclusive"


def test_links(lease):
    answers = {"-q -x": nvidia_xml({}, {}), "nvlink -s": fake_gpus.NVLINKS, "topo -m": fake_gpus.TOPOLOGY}
    lease.tool("nvidia-smi", answering(answers))
    links = clause("1", "gpu", {}, {"nvlinks": "2", "nvlink_bandwidth": "25 GB/s", "linked_peers": "1"})
    outcome = lease.measure(links)
    assert verdicts(outcome) == {"nvlinks": "fail", "nvlink_bandwidth": "pass", "linked_peers": "pass"}
    assert outcome.case(metric="nvlinks")["reason"].startswith("GPU 1: 1 is below")
    lease.tool("nvidia-smi", answering({"-q -x": nvidia_xml({}, {}), "nvlink -s": ""}))
    assert set(verdicts(lease.measure(links)).values()) == {"error"}
    with pytest.raises(Mistakes, match="remove `links: no`"):
        lease.measure(clause("1", "gpu", {"links": "no"}, {"nvlinks": "18"}))


def test_a_broken_tool_is_no_breach(lease):
    lease.tool("nvidia-smi", printing("Failed to initialize NVML: Driver/library version mismatch", 18))
    case = lease.measure(clause("1", "gpu", {}, {"count": "at most 8"})).case()
    assert case["verdict"] == "error"
    assert "version mismatch" in case["reason"]


def test_amd(lease):
    addresses = ["0000:05:00.0", "0000:15:00.0"]
    link = {"link_type": "XGMI", "link_status": "ENABLED", "num_hops": 1, "weight": 15}
    links = [{"bdf": one, "links": [link | {"bdf": other}]} for one, other in (addresses, addresses[::-1])]
    lease.tool("amd-smi", answering({
        "static --json": amd_report(*map(amd_static, addresses)),
        "static --partition --json": amd_report(*[{"partition": {"accelerator_partition": "SPX"}}] * 2),
        "metric --json": amd_report(amd_metric(), amd_metric(errors=1)),
        "topology --json": amd_report(*links),
    }))  # fmt: skip
    good = {"count": "2", "model": "MI300X", "memory": "192 GB", "power_limit": "750 W", "pcie_width": "16",
            "partitioned": "no", "virtualized": "no", "linked_peers": "1", "ecc": "yes"}  # fmt: skip
    found = verdicts(lease.measure(clause("1", "gpu", {}, good | {"uncorrected_errors": "0", "nvlinks": "1"})))
    assert found == dict.fromkeys(good, "pass") | {"uncorrected_errors": "fail", "nvlinks": "error"}


def test_amd_partitions_count_once(lease):
    lease.tool("amd-smi", answering({"static --json": amd_report(*(amd_static(f"0000:05:00.{n}") for n in range(8)))}))
    outcome = lease.measure(clause("1", "gpu", {}, {"count": "8", "partitioned": "no"}))
    assert verdicts(outcome) == {"count": "fail", "partitioned": "fail"}
    assert outcome.case(metric="count")["value"] == 1


@pytest.mark.parametrize(
    ("weight", "ports", "verdict"),
    [(15, "U X", "pass"), (30, "U X", "inconclusive"), (15, "U D", "inconclusive"), (15, "SELF U/D", "inconclusive")],
)
def test_a_dead_xgmi_link_gives_no_pass(lease, weight, ports, verdict):
    addresses = ["0000:05:00.0", "0000:15:00.0"]
    link = {"link_type": "XGMI", "link_status": "ENABLED", "num_hops": 1, "weight": weight}
    links = [{"bdf": one, "links": [link | {"bdf": other}]} for one, other in (addresses, addresses[::-1])]
    lease.tool("amd-smi", answering({
        "static --json": amd_report(*map(amd_static, addresses)),
        "topology --json": amd_report(*links),
        "xgmi --link-status --json": amd_report({"link_status": ports.split()}),
    }))  # fmt: skip
    assert lease.measure(clause("1", "gpu", {}, {"linked_peers": "1"})).case()["verdict"] == verdict


def test_rocm_smi_gives_the_weight_of_a_route():
    system = {f"(Topology) {what} between DRM devices 0 and 1": value for what, value in
              (("Link type", "XGMI"), ("Weight", "30"))}  # fmt: skip
    assert rocm_smi.parse_topology(json.dumps({"system": system})) == {0: {1: 30}, 1: {0: 30}}


def test_rocm_smi_stands_in_for_a_broken_amd_smi(lease):
    lease.tool("amd-smi", printing("ImportError", 1))
    lease.tool("rocm-smi", printing(fake_gpus.ROCM, 2))
    assert lease.measure(clause("1", "gpu", {}, {"model": "MI210", "partitioned": "no"})).verdict == "accepted"


def test_ascend(lease):
    lease.tool("npu-smi", answering({"info": fake_gpus.ASCEND, "info -t board -i 3": "\tSerial Number   : 1023A7"}))
    limits = {"count": "2", "cards": "1", "model": "Ascend 910B*", "needs_repair": "no", "power_limit": "1 W"}
    outcome = lease.measure(clause("1", "gpu", {}, limits))
    assert list(verdicts(outcome).values()) == ["pass", "pass", "pass", "fail", "error"]
    assert outcome.results["identity"]["gpu-01"]["GPU 1 serial"] == "1023A7"


def test_two_makers_need_a_choice(lease):
    lease.tool("nvidia-smi", printing(nvidia_xml({}, {})))
    lease.tool("rocm-smi", printing(fake_gpus.ROCM))
    chosen = clause("2", "gpu", {"vendor": "NVIDIA"}, {"count": "2"})
    outcome = lease.measure(clause("1", "gpu", {}, {"count": "2"}), chosen)
    assert "`vendor`" in outcome.case("1")["reason"]
    assert outcome.case("2")["verdict"] == "pass"


def test_built_in_graphics_do_not_answer_for_gpus_whose_driver_is_down():
    def survey(on_bus):
        steps = [{"name": "nvidia-smi", "exit": 9}, {"name": "rocm-smi", "exit": 0}]
        record = json.dumps({"steps": steps, "facts": {"vendors_on_bus": on_bus}})
        return Survey.of(Round.of({"job.json": record.encode(), "rocm-smi.stdout": fake_gpus.ROCM.encode()}))

    assert survey(["amd"]).tool == "rocm-smi"
    with pytest.raises(Unmeasurable, match="nvidia-smi ended with status 9"):
        survey(["amd", "nvidia"])
