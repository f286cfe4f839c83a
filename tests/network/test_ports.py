import json

import pytest
from fake_network import ibstat
from support import clause, printing, sample

from pytest_gpuaccept.agent import network
from pytest_gpuaccept.errors import Unmeasurable
from pytest_gpuaccept.evidence.round import Round
from pytest_gpuaccept.language.limits import parse_limit
from pytest_gpuaccept.measures.catalog.network_port import MEASURE, PortMethod
from pytest_gpuaccept.measures.network.ports import ports_in
from pytest_gpuaccept.verdict.rule import judge

FABRIC = {"active_ports": "at least 8", "speed": "400 Gbit/s", "link_layer": "InfiniBand"}
RAIL, MANAGEMENT = ("Active", 400, "InfiniBand"), ("Active", 400, "Ethernet")


def verdicts(lease, text, require=FABRIC):
    lease.tool("ibstat", printing(text))
    outcome = lease.measure(clause("1", "network.port", {"interface": "mlx5_*"}, require))
    return [outcome.case(metric=metric)["verdict"] for metric in require]


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("h100.some.down.0", ["pass", "pass", "pass"]),
        ("h100.all.active.0", ["fail", "pass", "fail"]),
        ("a100.all.active.0", ["fail", "fail", "pass"]),
    ],
)
def test_real_hosts_against_eight_infiniband_rails(lease, name, expected):
    assert verdicts(lease, sample(f"ibstat/{name}.txt")) == expected


@pytest.mark.parametrize(
    ("eighth", "expected"),
    [
        (RAIL, ["pass", "pass", "pass"]),
        (("Down", 400, "InfiniBand"), ["fail", "pass", "fail"]),
        (("Initializing", 400, "InfiniBand"), ["fail", "pass", "fail"]),
        (("Active", 200, "InfiniBand"), ["fail", "fail", "pass"]),
    ],
)
def test_a_management_port_does_not_make_up_the_count(lease, eighth, expected):
    assert verdicts(lease, ibstat(*[RAIL] * 7, eighth, MANAGEMENT)) == expected


@pytest.fixture
def sysfs(tmp_path, monkeypatch):
    def add(place, driver="", **files):
        for name, text in files.items():
            (tmp_path / place).mkdir(parents=True, exist_ok=True)
            (tmp_path / place / name).write_text(f"{text}\n")
        if driver:
            (tmp_path / place / "device").mkdir(parents=True, exist_ok=True)
            (tmp_path / place / "device/driver").symlink_to(f"../drivers/{driver}")

    monkeypatch.setattr(network, "SYSFS", str(tmp_path))
    add("net/ens1", "mlx5_core", carrier=1, speed=100000, mtu=9000, type=1)
    add("net/eno1", "igb", carrier=1, speed=1000, mtu=1500, type=1)
    add("net/eno2", "igb", carrier=0, speed=-1, mtu=1500, type=1)
    add("net/bond0", carrier=1, speed=101000, mtu=1500, type=1, uevent="DEVTYPE=bond", lower_ens1="", lower_eno1="")
    add("net/veth0", carrier=1, speed=400000, mtu=1500, type=1)
    add("net/eth9", "virtio_net", carrier=1, speed=-1, mtu=1500, type=1)
    add("infiniband/mlx5_0", "mlx5_core")
    add("infiniband/mlx5_0/device/net/ens1", dev_port=0)
    state = {"state": "4: ACTIVE", "phys_state": "5: LinkUp", "rate": "100 Gb/sec (4X EDR)", "link_layer": "Ethernet"}
    add("infiniband/mlx5_0/ports/1", **state)
    facts = {"interfaces": network.interfaces(), "rdma": network.rdma_ports()}
    return Round.of({"job.json": json.dumps({"facts": facts}).encode()})


@pytest.mark.parametrize(
    ("interface", "metric", "limit", "verdict"),
    [
        ([], "speed", "100GbE", "pass"),
        ([], "speed", "101 Gbit/s", "fail"),  # neither the bond nor the veth is a port
        ([], "active_ports", "exactly 2", "pass"),  # ens1 and mlx5_0 are one
        ([], "link_layer", "RoCE", "pass"),
        ([], "link_layer", "Ethernet", "pass"),
        (["eno1"], "link_layer", "RoCE", "fail"),
        (["mlx5_0"], "mtu", "9000", "pass"),
        (["eno*"], "speed", "1GbE", "fail"),
        (["bond0"], "speed", "101 Gbit/s", "pass"),
        (["veth0"], "speed", "10GbE", "inconclusive"),
        (["veth0"], "speed", "800GbE", "inconclusive"),
        (["eth9"], "speed", "10GbE", "error"),
    ],
)
def test_the_kernels_own_list(sysfs, interface, metric, limit, verdict):
    declared = MEASURE.metric(metric, None, limit)
    parsed = parse_limit(limit, declared, 0)
    method = MEASURE.complete(PortMethod(interface=interface), {metric: parsed})
    assert judge(MEASURE.read_round(method, sysfs)[metric], parsed, declared).verdict == verdict


def test_an_unknown_name_lists_the_ports(sysfs):
    with pytest.raises(Unmeasurable, match=r"'ib0'.*mlx5_0"):
        MEASURE.read_round(PortMethod(interface=["ib0"]), sysfs)


@pytest.mark.parametrize(("functions", "vpd", "ports"), [(2, "", 2), (4, "", 0), (2, "SMDL=SW_MNG", 0)])
def test_the_bridge_to_the_nvswitches_is_no_network_port(tmp_path, monkeypatch, functions, vpd, ports):
    monkeypatch.setattr(network, "SYSFS", str(tmp_path))
    state = {"state": "4: ACTIVE", "phys_state": "5: LinkUp", "rate": "100 Gb/sec (2X HDR)", "link_layer": "InfiniBand"}
    for number in range(functions):
        function, port = tmp_path / f"0000:05:00.{number}", tmp_path / f"infiniband/mlx5_{number}/ports/1"
        for folder, files in ((function, {"device": "0x1021", "vpd": "" if number else vpd}), (port, state)):
            folder.mkdir(parents=True)
            for name, text in files.items():
                (folder / name).write_text(text)
        (port.parents[1] / "device").symlink_to(function)
    evidence = Round.of({"job.json": json.dumps({"facts": {"interfaces": [], "rdma": network.rdma_ports()}}).encode()})
    assert (len(ports_in(evidence)), len(network.active_rdma_ports())) == (ports, ports)
