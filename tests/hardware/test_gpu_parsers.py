import json
import random
import re

import fake_gpus
import pytest
from fake_gpus import amd_metric, amd_report, amd_static, nvidia_xml
from support import sample

from pytest_gpuaccept.agent.gpu_tools import _ascend_cards
from pytest_gpuaccept.errors import Unmeasurable
from pytest_gpuaccept.tools import amd_smi, npu_smi, nvidia_smi, rocm_smi

MIB = 1 << 20


@pytest.mark.parametrize(
    ("name", "count", "model", "mib", "driver", "watts", "generation", "width", "errors", "rows", "partition"),
    [
        ("a100x8_535", 8, "NVIDIA A100-SXM4-40GB", 40960, "535.183.01", 400, 4, 16, 0, 0, ""),
        ("a10g", 1, "NVIDIA A10G", 23028, "515.105.01", 300, 1, 8, 0, 0, ""),
        ("h100nvl_595", 1, "NVIDIA H100 NVL", 95830, "595.71.05", 400, 5, 16, 0, 0, ""),
        ("h100x8_590", 8, "NVIDIA H100 80GB HBM3", 81559, "590.48.01", 700, 4, 16, 0, 0, ""),
        ("quadro-p400", 1, "Quadro P400", 1998, "418.43", None, 1, 16, None, None, ""),
        ("rtx-4000-sff-ada-v13", 1, "NVIDIA RTX 4000 SFF Ada Generation", 20475, "595.84", 70, 1, 16, None, 0, ""),
        ("tesla-t4", 1, "Tesla T4", 15360, "515.105.01", 70, 3, 8, 0, 0, ""),
        ("vgpu_a40_2q_550", 1, "NVIDIA A40-2Q", 2048, "550.90.07", None, None, None, 0, None, None),
    ],
)
def test_real_nvidia_reports(name, count, model, mib, driver, watts, generation, width, errors, rows, partition):
    gpus, virtual = nvidia_smi.parse_gpus(sample(f"nvidia-smi-xml/{name}.xml")), name.startswith("vgpu")
    assert len({gpu.uuid for gpu in gpus}) == len({gpu.address for gpu in gpus}) == len(gpus) == count
    for gpu in gpus:
        assert (gpu.model, gpu.memory, gpu.driver, gpu.power_limit) == (model, mib * MIB, driver, watts)
        assert (gpu.pcie_generation, gpu.pcie_width, gpu.partition) == (generation, width, partition)
        assert (gpu.uncorrected_errors, gpu.remapped_rows) == (errors, rows)
        assert (gpu.virtualization, gpu.slowdowns) == (("slice", None) if virtual else ("none", ()))
        assert gpu.repairs == (None if rows is None else ())


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("a10", {}),
        ("a100", {index: [25e9] * 12 for index in range(8)}),
        ("azure_bad", {6: []}),
        ("azure_good", {7: [25e9] * 12}),
        ("h100", {0: [26.562e9] * 18}),
        ("h200_mig", {0: "nvidia-smi says 'Nvlink queries are not supported for Devices in MIG mode'"}),
        ("l40s", {0: []}),
    ],
)
def test_real_nvlink_reports(name, expected):
    links = nvidia_smi.parse_nvlinks(sample(f"nvidia-smi-nvlink/{name}.txt"))
    assert {gpu: rates if isinstance(rates, list) else str(rates) for gpu, rates in links.items()} == expected


@pytest.mark.parametrize(
    ("name", "count"), [("a100x8_doc", 8), ("h100x1_ansi", 1), ("h100x8_doc", 8), ("nv18x8_nics_doc", 8)]
)
def test_real_topologies(name, count):
    assert nvidia_smi.parse_topology(sample(f"nvidia-smi-topo/{name}.txt")) == dict.fromkeys(range(count), count - 1)


@pytest.mark.parametrize(
    ("name", "count", "model", "memory", "driver", "watts", "width"),
    [
        ("amd-gpu-6.2.4", 1, "Radeon RX 7700 XT / 7800 XT", 17163091968, None, None, None),
        ("hygon-gpu-24.04.3", 1, "DCU xxxx", 65520 * MIB, None, None, None),
        ("mi100_rocm571", 6, "Instinct MI100", 34342961152, "6.2.4", 290, 16),
        ("rx6700xt_rocm430", 1, None, 12868124672, "6.3.6", 211, 16),
        ("rx6700xt_rocm612", 1, "Radeon RX 6700/6700 XT / 6800M", 12868124672, "6.3.6", 211, 16),
    ],
)
def test_real_rocm_reports(name, count, model, memory, driver, watts, width):
    gpus = rocm_smi.parse_gpus(sample(f"rocm-smi/{name}.json"))
    found = [(gpu.model, gpu.memory, gpu.driver, gpu.power_limit, gpu.pcie_width) for gpu in gpus]
    assert found == [(model, memory, driver, watts, width)] * count


def test_real_rocm_topology():
    assert rocm_smi.parse_topology(sample("rocm-smi/mi100_rocm571.json")) == {index: {} for index in range(6)}


@pytest.mark.parametrize(
    ("name", "chips", "cards", "model", "mib", "driver"),
    [
        ("910A_22.0.3.1", 8, 8, "910A", 32768, "22.0.3.1"),
        ("910A_22.0.3_power_NA", 1, 1, "910A", 21534, "22.0.3"),
        ("infer_new", 4, 1, "310", 8192, "21.0.4.B030"),
        ("infer_old", 4, 1, "310", 8192, "20.2.0"),
    ],
)
def test_real_ascend_tables(name, chips, cards, model, mib, driver):
    gpus = npu_smi.parse_gpus(sample(f"npu-smi/{name}.txt"))
    assert [(gpu.model, gpu.memory, gpu.driver, gpu.repairs) for gpu in gpus] == [
        (model, mib * MIB, driver, ())
    ] * chips
    assert len({gpu.card for gpu in gpus}) == cards


@pytest.mark.parametrize(
    ("parse", "name", "why"),
    [
        (nvidia_smi.parse_gpus, "nvidia-smi-text/driver610_q_header.txt", "no XML report"),
        (nvidia_smi.parse_topology, "nvidia-smi-text/topo_p2p.txt", "not one of a topology matrix"),
        (npu_smi.parse_gpus, "npu-smi/910B1_23.0.rc2_elided.txt", "chips may be missing"),
        (amd_smi.parse_gpus, "amd-smi/list_host_doc.txt", "does not describe the GPUs"),
        (amd_smi.parse_gpus, "amd-smi/process_6.2_doc.txt", "does not describe the GPUs"),
        (amd_smi.parse_topology, "amd-smi/topology_6.1.1_doc.txt", "damaged"),
    ],
)
def test_other_reports_are_refused(parse, name, why):
    with pytest.raises(Unmeasurable, match=why):
        parse(sample(name))


def test_real_amd_reports_add_to_the_static_one():
    reports = sample("amd-smi/metric_power_6.1_doc.json"), sample("amd-smi/list_host_doc.txt")
    (gpu,) = amd_smi.parse_gpus(amd_report(amd_static("0000:0c:00.0")), *reports)
    assert (gpu.uuid, gpu.slowdowns, gpu.power_limit) == ("67ff74a1-0000-1000-8081-b5b9fd6edd00", None, 750)


@pytest.mark.parametrize(
    "header", ["<driver_version>610.57.04 [Deprecated]</driver_version>", "<kmd_version>610.57.04</kmd_version>"]
)
def test_driver_610(header):
    assert nvidia_smi.parse_gpus(nvidia_xml({}, header=header))[0].driver == "610.57.04"


def test_a_lost_gpu_is_not_counted_over():
    with pytest.raises(Unmeasurable, match="counts 2 GPUs, and describes 1"):
        nvidia_smi.parse_gpus(nvidia_xml({}).replace("<attached_gpus>1", "<attached_gpus>2"))


def test_entities_are_not_expanded():
    with pytest.raises(Unmeasurable, match="damaged"):
        nvidia_smi.parse_gpus('<!DOCTYPE x [<!ENTITY a "H100">]>' + nvidia_xml({"name": "&a;"}))


def test_amd_shapes_read_alike():
    entry = amd_static("0000:05:00.0")
    newer = entry | {"limit": {"ppt0": {"socket_power_limit": {"value": 750, "unit": "W"}}}}
    older = entry | {"limit": {"socket_power": "750 W"}, "vram": {"size": "196592 MB"}}
    generic = entry | {"asic": {**entry["asic"], "market_name": "AMD Radeon Graphics"}}
    generic["board"] = {"product_name": "AMD Instinct MI300X"}
    texts = [json.dumps([{"gpu": 0, **older}]), "[warning] no group\n" + amd_report(newer) * 2, amd_report(generic)]
    (gpu,) = amd_smi.parse_gpus(amd_report(entry))
    assert (gpu.memory, gpu.power_limit, gpu.partition) == (196592 * MIB, 750, None)
    assert [amd_smi.parse_gpus(text) for text in texts] == [[gpu]] * 3


def test_amd_zero_errors_need_ecc():
    static = amd_report(amd_static("0000:05:00.0"))
    assert amd_smi.parse_gpus(static, amd_report(amd_metric() | {"ecc_blocks": "N/A"}))[0].uncorrected_errors is None
    assert amd_smi.parse_gpus(static, amd_report(amd_metric()))[0].uncorrected_errors == 0


def test_ascend_with_two_chips_and_processes():
    first, second = npu_smi.parse_gpus(fake_gpus.ASCEND)
    assert (first.card, first.free_memory, first.repairs) == ("3", (65536 - 53202) * MIB, ())
    assert (second.card, second.memory, *map(str, second.repairs)) == ("3", 65536 * MIB, "its health is Alarm")


AMD = amd_report(*(amd_static(f"0000:0{n}:00.0") | amd_metric() for n in (1, 2)))
AMD_LINKS = amd_report({"bdf": "0000:01:00.0", "links": [{"bdf": "0000:02:00.0", "link_type": "XGMI", "num_hops": 1}]})
PARSERS = {
    "nvidia": (nvidia_smi.parse_gpus, nvidia_xml({}, {})),
    "nvlink": (nvidia_smi.parse_nvlinks, fake_gpus.NVLINKS),
    "topology": (nvidia_smi.parse_topology, fake_gpus.TOPOLOGY),
    "amd": (amd_smi.parse_gpus, AMD),
    "amd links": (amd_smi.parse_topology, AMD_LINKS),
    "rocm": (rocm_smi.parse_gpus, fake_gpus.ROCM),
    "rocm links": (rocm_smi.parse_topology, fake_gpus.ROCM),
    "ascend": (npu_smi.parse_gpus, fake_gpus.ASCEND),
}


@pytest.mark.parametrize("name", PARSERS)
def test_damage_gives_a_clear_error_or_a_report(name):
    parse, text = PARSERS[name]
    whole, outcomes = parse(text), []
    for damaged in fake_gpus.mutations(text, random.Random(name), 1500):
        try:
            outcomes.append(parse(damaged) == whole)
        except Unmeasurable as why:
            outcomes.append(str(why))
    assert True in outcomes
    assert len(set(outcomes)) > 1


@pytest.mark.parametrize("name", ["nvidia", "amd", "rocm"])
def test_a_cut_report_is_refused(name):
    parse, text = PARSERS[name]
    for end in range(0, len(text), 7):
        with pytest.raises(Unmeasurable):
            parse(text[:end])


@pytest.mark.parametrize("nothing", ["N/A", "[N/A]", "Insufficient Permissions", "Unknown Error", "", "nan", "-1"])
def test_text_in_a_numeric_field_is_never_a_number(nothing):
    (gpu,) = nvidia_smi.parse_gpus(re.sub(r">\d+(\.00 W| MiB|x)?<(?!/attached)", f">{nothing}<", nvidia_xml({})))
    amounts = (gpu.memory, gpu.free_memory, gpu.power_limit, gpu.pcie_width, gpu.uncorrected_errors, gpu.remapped_rows)
    assert amounts == (None,) * 6


def test_an_older_drivers_call_for_a_reset_is_a_repair():
    status = "<gpu_reset_status><reset_required>Yes</reset_required></gpu_reset_status></gpu>"
    (gpu,) = nvidia_smi.parse_gpus(fake_gpus.nvidia_xml({}).replace("</gpu>", status))
    assert list(map(str, gpu.repairs)) == ["the driver asks for a reset"]


@pytest.mark.parametrize(("model", "slowdowns"), [("AMD Instinct MI210", ()), ("AMD Instinct MI300X", None)])
def test_unthrottled_counts_only_where_the_driver_means_it(model, slowdowns):
    static = fake_gpus.amd_report(fake_gpus.amd_static("0000:03:00.0", model))
    (gpu,) = amd_smi.parse_gpus(static, fake_gpus.amd_report({"power": {"throttle_status": "UNTHROTTLED"}}))
    assert gpu.slowdowns == slowdowns


def test_a_document_about_the_cpus_is_passed_over():
    static = fake_gpus.amd_report(fake_gpus.amd_static("0000:03:00.0"))
    assert len(amd_smi.parse_gpus(f'[\n    {{"cpu": 0}}\n]\n{static}')) == 1


def test_the_ascend_950_has_a_cell_for_its_name():
    rule = "+========+=============+==============+=============================================+"
    table = [
        "| npu-smi 25.7.1      Version: 25.7.1 |",
        "| NPU ID | Name        | Health       | Power(W)    Temp(C)    Hugepages-Usage(page) |",
        "|        |             | Bus-Id       | NPU Util(%) Memory-Usage(MB) HBM-Usage(MB)   |",
        rule,
        "| 2      | Ascend950PR | OK           | 200.0       50         0 / 0                 |",
        "|        |             | 0000:C1:00.0 | 0           0 / 0      5000 / 131072         |",
        rule,
    ]
    (chip,) = npu_smi.parse_gpus("\n".join(table))
    assert (chip.card, chip.model, chip.memory, chip.repairs) == ("2", "Ascend950PR", 131072 * MIB, ())
    assert _ascend_cards("\n".join([*table, "| 3     910B4-1 | OK | 90.0 |"])) == ["2", "3"]
