"""In every measure that drives a tool, one that is killed or floods its output gives an error and leaves nothing."""

import shutil
from pathlib import Path

import pytest
from fake_gpus import nvidia_xml
from fake_network import WRITE_BW, ibstat, iperf3_report, nccl_table
from support import clause, printing

TIMED = {"duration": "1 s", "warmup": "0 s"}
GDSIO = "IoType: READ XferType: GPUD Threads: 1 Throughput: 4.0 GiB/sec, Avg_Latency: 4 usecs total_time 1.0 secs"
# Each measure's tool, what it prints before it is killed, and a clause that anything would meet.
DRIVEN = {
    "storage.io": ("fio", "fio-3.33", {"path": "", "working_set": "16 MiB", **TIMED}, {"bandwidth": "1 B/s"}),
    "storage.gds": ("gdsio", GDSIO, {"path": "", "jobs": 1}, {"enabled": "yes"}),
    "gpu": ("nvidia-smi", nvidia_xml({}), {}, {"count": "1"}),
    "gpu.compute": ("python3", '{"torch": "2", "kind": "cuda", "gpus": 1}', TIMED, {"memory_bandwidth": "1 B/s"}),
    "network.throughput": ("iperf3", iperf3_report([1000]), {"peer": "peer", **TIMED}, {"bandwidth": "1 B/s"}),
    "network.rdma": ("ib_write_bw", WRITE_BW.format(1), {"peer": "peer", "device": "mlx5_0"}, {"bandwidth": "1 B/s"}),
    "network.collective": ("all_reduce_perf", nccl_table("aa"), {"gpus": 2}, {"bus_bandwidth": "1 B/s"}),
    "checkpoint": ("tool", "", {"path": "", "size": "1 MiB", "save": "tool"}, {"save_time": "1 h"}),
    "model_load": ("tool", "", {"start": "tool", "ready": "false"}, {"load_time": "1 h"}),
    "command": ("tool", "1", {"run": "tool"}, {"value": "1"}),
}
FAULTS = {
    "killed": lambda output: printing(output).replace("exit 0", "kill -9 $$"),
    "flooding": lambda output: f"#!/bin/sh\n{shutil.which('yes')} $0\n",
}


def running(marker):
    found = []
    for path in Path("/proc").glob("[0-9]*/cmdline"):
        try:
            found += [path] if marker.encode() in path.read_bytes() else []
        except OSError:
            continue
    return found


@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.parametrize("measure", DRIVEN)
def test_it_is_an_error(lease, measure, fault):
    tool, output, method, require = DRIVEN[measure]
    lease.hosts("gpu-01", "peer")
    for host in ("gpu-01", "peer"):
        lease.tool("nvidia-smi", printing(nvidia_xml({})), host)
        path = lease.tool(tool, FAULTS[fault](output), host)
    (lease.volume / "own").write_text("the tenant's")
    method = method | ({"path": str(lease.volume)} if "path" in method else {})
    method |= {"python": str(path)} if measure == "gpu.compute" else {}
    outcome = lease.measure(clause("1", measure, method, require, hosts="gpu-01"))
    assert outcome.case()["verdict"] == "error", outcome.case()["reason"]
    assert "gpuaccept" not in outcome.case()["reason"].replace("gpuaccept-test", "")
    assert [each.read_text() for each in lease.volume.iterdir()] == ["the tenant's"]
    assert sum(each.stat().st_size for each in outcome.folder.rglob("*")) < 5e6
    assert not running(str(lease.folder / "bin"))


def test_a_port_listing_that_was_cut_off_is_not_read(lease):
    lease.tool("ibstat", FAULTS["killed"](ibstat(("Active", 400, "InfiniBand"))))
    outcome = lease.measure(clause("1", "network.port", {"interface": "mlx5_0"}, {"speed": "400 Gbit/s"}))
    assert outcome.case()["verdict"] == "error"
