"""Small reports in the shapes of the GPU makers' tools, and stand-ins that print them."""

import json
import re
import shlex

H100 = {
    "name": "NVIDIA H100 80GB HBM3", "mig": "Disabled", "mode": "Pass-Through", "persistence": "Enabled", "state": "P0",
    "generation": "5", "width": "16x", "memory": "81559 MiB", "free": "81000 MiB", "ecc": "Enabled", "errors": "0",
    "sram": "0", "lifetime": "0", "pending": "No", "power": "700.00 W", "hot": "Not Active", "hot_time": "0 us",
}  # fmt: skip
_GPU = """<gpu id="00000000:{bus:02X}:00.0">
<product_name>{name}</product_name><persistence_mode>{persistence}</persistence_mode>
<mig_mode><current_mig>{mig}</current_mig></mig_mode>
<mig_devices><mig_device><fb_memory_usage><total>9984 MiB</total></fb_memory_usage></mig_device></mig_devices>
<serial>165{bus}</serial><uuid>GPU-{bus:08x}</uuid>
<gpu_virtualization_mode><virtualization_mode>{mode}</virtualization_mode></gpu_virtualization_mode>
<pci><pci_gpu_link_info><pcie_gen><current_link_gen>{generation}</current_link_gen></pcie_gen><link_widths>
<max_link_width>16x</max_link_width><current_link_width>{width}</current_link_width></link_widths>
</pci_gpu_link_info></pci><performance_state>{state}</performance_state>
<clocks_event_reasons><clocks_event_reason_sw_power_cap>Active</clocks_event_reason_sw_power_cap>
<clocks_event_reason_hw_slowdown>Not Active</clocks_event_reason_hw_slowdown>
<clocks_event_reason_sw_thermal_slowdown>{hot}</clocks_event_reason_sw_thermal_slowdown></clocks_event_reasons>
<clocks_event_reasons_counters><clocks_event_reasons_counters_hw_therm_slowdown>{hot_time}
</clocks_event_reasons_counters_hw_therm_slowdown></clocks_event_reasons_counters>
<fb_memory_usage><total>{memory}</total><free>{free}</free></fb_memory_usage>
<ecc_mode><current_ecc>{ecc}</current_ecc></ecc_mode><ecc_errors>
<volatile><sram_uncorrectable>{sram}</sram_uncorrectable><dram_uncorrectable>{errors}</dram_uncorrectable></volatile>
<aggregate><sram_uncorrectable>0</sram_uncorrectable><dram_uncorrectable>{lifetime}</dram_uncorrectable></aggregate>
</ecc_errors><remapped_rows><remapped_row_corr>1</remapped_row_corr><remapped_row_unc>2</remapped_row_unc>
<remapped_row_pending>{pending}</remapped_row_pending></remapped_rows>
<gpu_power_readings><current_power_limit>{power}</current_power_limit></gpu_power_readings>
</gpu>"""


def nvidia_xml(*changes, header="<driver_version>580.65.06</driver_version><cuda_version>13.0</cuda_version>"):
    """One H100 for each mapping of changes."""
    gpus = "".join(_GPU.format(bus=16 + index, **H100 | each) for index, each in enumerate(changes))
    return f"<nvidia_smi_log>{header}<attached_gpus>{len(changes)}</attached_gpus>{gpus}</nvidia_smi_log>"


NVLINKS = "GPU 0: H100\n\t Link 0: 25 GB/s\n\t Link 1: 25 GB/s\nGPU 1: H100\n\t Link 0: 25 GB/s\n\t Link 1: <inactive>"
TOPOLOGY = "\tGPU0\tGPU1\tNIC0\tCPU Affinity\nGPU0\t X \tNV2\tSYS\t0-7\nGPU1\tNV2\t X \tSYS\t0-7\nNIC0\tSYS\tSYS\t X"


def amd_report(*entries):
    return json.dumps({"gpu_data": [{"gpu": index, **entry} for index, entry in enumerate(entries)]}, indent=1)


def amd_static(address, name="AMD Instinct MI300X", **more):
    return {
        "asic": {"market_name": name, "asic_serial": "0x5AC1"},
        "bus": {"bdf": address, "max_pcie_width": 16},
        "limit": {"socket_power": {"value": 750, "unit": "W"}},
        "driver": {"version": "6.10.5"},
        "vram": {"size": {"value": 196592, "unit": "MB"}},
        **more,
    }


def amd_metric(errors=0, heat="NOT ACTIVE"):
    return {
        "pcie": {"width": 16, "speed": {"value": 32, "unit": "GT/s"}},
        "ecc": {"total_uncorrectable_count": errors, "total_deferred_count": 0},
        "ecc_blocks": {"UMC": {"uncorrectable_count": errors}},
        "throttle": {"ppt_violation_status": "ACTIVE", "socket_thermal_violation_status": heat},
    }


ROCM = json.dumps({
    "card0": {"Card Series": "Aldebaran [Instinct MI210]", "VRAM Total Memory (B)": "68702699520",
              "PCI Bus": "0000:03:00.0", "pcie clock level": "1 (16.0GT/s x16)"},
    "system": {"Driver version": "6.7.0", "(Topology) Link type between DRM devices 0 and 1": "XGMI"},
})  # fmt: skip

ASCEND = """\
+------------------------------------------------------------------------------+
| npu-smi 25.2.1          Version: 25.2.1                                      |
+----------------+--------------+----------------------------------------------+
| NPU   Name     | Health       | Power(W)  Temp(C)      Hugepages-Usage(page) |
| Chip  Phy-ID   | Bus-Id       | AICore(%) Memory-Usage(MB)  HBM-Usage(MB)    |
+================+==============+==============================================+
| 3     910B3    | OK           | 160.0     36           0    / 0              |
| 0     6        | 0000:11:00.0 | 0         0    / 0          53202/ 65536     |
+------------------------------------------------------------------------------+
| 3     910B3    | Alarm        | -         36           0    / 0              |
| 1     7        | 0000:12:00.0 | 0         0    / 0          3000 / 65536     |
+================+==============+==============================================+
+----------------+--------------+----------------------------------------------+
| NPU     Chip   | Process id   | Process name     | Process memory(MB)        |
+================+==============+==============================================+
| 3       0      | 4242         | python           | 50000                     |
+================+==============+==============================================+
"""


def answering(answers):
    """A tool that prints the answer to exactly these arguments, notes each call in `<itself>.calls`, or fails."""
    cases = "".join(f"{shlex.quote(words)}) printf '%s\\n' {shlex.quote(text)};;\n" for words, text in answers.items())
    return f'#!/bin/sh\necho "$*" >> "$0.calls"\ncase "$*" in\n{cases}*) echo "no $*" >&2; exit 2;;\nesac\n'


def mutations(text, dice, count):
    """The text with a few words, signs or lines lost, doubled or replaced."""
    strange = ["", "N/A", "null", "[]", "{}", '"N/A"', "-1", "1e999", "9" * 5000, "²", "\x00", "\n", "|", "true", "0"]
    for _ in range(count):
        pieces = re.findall(dice.choice([r'"[^"]*"|[\w.]+|\W', r".*\n?", r"\{[^{}]*\}|\[[^][]*\]|(?s:.)"]), text)
        for _ in range(dice.randint(1, 3)):
            pieces[dice.randrange(len(pieces))] = dice.choice([dice.choice(strange), dice.choice(pieces)])
        yield "".join(pieces)
