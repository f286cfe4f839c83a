import itertools
import json
import socket
import subprocess

import pytest
from fake_network import IPERF3, iperf3_report, needs_iperf3, paced_iperf3
from support import clause, printing, wait_until

from pytest_gpuaccept.agent import network
from pytest_gpuaccept.errors import Mistakes
from pytest_gpuaccept.evidence.round import Round
from pytest_gpuaccept.measures.catalog.network_throughput import MEASURE, ThroughputMethod

MBIT = 1e6 / 8


def throughput(limit="at least 60 Mbit/s", method=None, **rest):
    method = {"duration": "1 s", "warmup": "0 s", "streams": 2, **(method or {})}
    return clause("1", "network.throughput", method, {"bandwidth": limit}, **rest)


def hosts(lease, count, slow_to=None, **top):
    names = [f"gpu-0{number}" for number in range(1, count + 1)]
    lease.hosts(*names, entries={name: {"address": f"127.0.0.{name[-1]}"} for name in names}, **top)
    for name in names:
        lease.tool("iperf3", paced_iperf3(40, slow_to), name)


def records(outcome, role):
    found = (json.loads(path.read_text()) for path in outcome.folder.glob("evidence/*/*/*/job.json"))
    return [record for record in found if record.get("args", {}).get("role") == role]


def offered_ports(outcome):
    return {port for record in records(outcome, "server") for port in record["facts"]["offer"]["ports"]}


@needs_iperf3
def test_both_directions_over_ssh_and_loopback_is_no_pass(lease, sshd):
    lease.hosts("gpu-01", "gpu-02", sshd=sshd).tool("iperf3", paced_iperf3(40))
    both = {"direction": ["send", "receive"]}
    outcome = lease.measure(throughput(method={"peer": "gpu-02"}, hosts="gpu-01", each=both))
    for case in outcome.results["cases"]:
        assert case["value"] == pytest.approx(80 * MBIT, rel=0.25)
        assert case["verdict"] == "inconclusive"
        assert "one machine" in case["reason"]
    assert len(offered_ports(outcome)) >= 2
    assert offered_ports(outcome).isdisjoint(network._listening())


@needs_iperf3
def test_a_slow_host_fails_and_its_partner_does_not(lease):
    hosts(lease, 4, slow_to="127.0.0.3")
    lease.tool("iperf3", paced_iperf3(8), "gpu-03")
    outcome = lease.measure(throughput("at least 40 Mbit/s"))
    assert [case["host"] for case in outcome.results["cases"] if case["verdict"] == "fail"] == ["gpu-03"]
    assert "the cause is at this host" in outcome.case(host="gpu-03")["reason"]
    assert "gpu-03, is at fault" in outcome.case(host="gpu-02")["reason"]
    assert outcome.case(host="gpu-02")["value"] > 40 * MBIT
    servers = [(r["args"]["peer"], r["started"], r["started"] + r["seconds"]) for r in records(outcome, "server")]
    for one, other in itertools.combinations(sorted(servers), 2):
        assert one[0] != other[0] or one[2] <= other[1]
    assert lease.gpuaccept("verify", outcome.folder).returncode == 0


@needs_iperf3
def test_a_dead_host_or_a_broken_tool_is_not_its_partners_error(lease):
    hosts(lease, 5)
    site = json.loads(lease.hosts_file.read_text())
    site["hosts"]["gpu-05"] = {"via": ["false"]}
    lease.hosts_file.write_text(json.dumps(site))
    lease.tool("iperf3", printing("no such library", 127), "gpu-02")
    cases = lease.measure(throughput()).results["cases"]
    assert [case["host"] for case in cases if case["verdict"] == "error"] == ["gpu-02", "gpu-05"]
    assert "gpu-02, is at fault" in cases[0]["reason"]


@needs_iperf3
@pytest.mark.parametrize(("method", "chosen"), [({}, "all"), ({"peer": "gpu-03"}, "gpu-01,gpu-02")])
def test_a_total_adds_up(lease, method, chosen):
    hosts(lease, 3)
    method = {"duration": "2 s", **method}
    case = lease.measure(throughput("at least 1 Gbit/s", method, scope="total", hosts=chosen)).case()
    assert (case["verdict"], case["value"]) == ("fail", pytest.approx((2 if "peer" in method else 3) * 80 * MBIT, 0.2))


@needs_iperf3
def test_a_plain_server_that_is_not_logged_in_to(lease):
    with network.ports_from(None, 1) as (port,):
        hosts(lease, 1, peers={"provider": {"address": "127.0.0.1", "port": port}})
    with subprocess.Popen(
        [IPERF3, "-s", "-1", "-B", "127.0.0.1", "-p", str(port)], stdout=subprocess.DEVNULL
    ) as server:
        try:
            wait_until(lambda: port in network._listening())
            case = lease.measure(throughput("at least 200 Mbit/s", {"peer": "provider", "duration": "2 s"})).case()
        finally:
            server.kill()
    assert (case["verdict"], case["value"]) == ("fail", pytest.approx(80 * MBIT, rel=0.2))


@needs_iperf3
def test_a_port_that_is_closed_or_taken_is_an_error(lease):
    with socket.socket() as closed, socket.create_server(("127.0.0.1", 0)) as taken:
        closed.bind(("127.0.0.1", 0))
        hosts(lease, 2, peers={"provider": {"address": "127.0.0.1", "port": closed.getsockname()[1]}})
        first = throughput(method={"peer": "provider"}, hosts="gpu-01")
        second = throughput(method={"peer": "gpu-02", "port": taken.getsockname()[1]}, hosts="gpu-01") | {"id": "2"}
        outcome = lease.measure(first, second)
    assert set(outcome.verdicts.values()) == {"error"}
    assert "unable to connect" in outcome.case("1")["reason"]
    assert "is in use" in outcome.case("2")["reason"]


@needs_iperf3
def test_a_killed_controller_resumes_and_no_test_runs_twice(lease):
    hosts(lease, 2)
    calls = lease.folder / "calls"
    lease.tool("iperf3", paced_iperf3(40).replace("case", f'echo "$*" >> {calls}\ncase', 1))
    process = lease.write(throughput("at least 1 Gbit/s", {"streams": 1, "duration": "2 s"})).start()
    wait_until(lambda: calls.exists() and "--client" in calls.read_text())
    process.kill()
    process.wait()
    outcome = lease.pytest("--contract-resume")
    assert list(outcome.verdicts.values()) == ["fail", "fail"]
    assert calls.read_text().count("--client") == 1
    assert offered_ports(outcome).isdisjoint(network._listening())


@pytest.mark.parametrize(
    ("method", "chosen", "said"),
    [
        ({}, "gpu-01", "needs `peer`"),
        ({"peer": "gpu-2"}, "gpu-01", "did you mean 'gpu-02'"),
        ({"peer": "gpu-02"}, "all", "cannot test with itself"),
        ({"duration": "25 h"}, "all", "24 h"),
        ({"duration": "12 h"}, "all", "needs a `window`"),
    ],
)
def test_mistakes(lease, method, chosen, said):
    with pytest.raises(Mistakes, match=said):
        lease.hosts("gpu-01", "gpu-02").measure(throughput(method=method, hosts=chosen))


def read(report, busy=None, args=None, other_speed="100000", **keys):
    """One recorded test of 10 s, over a physical 100GbE port."""
    port = {
        "name": "ens1",
        "kind": "",
        "lower": [],
        "carrier": "1",
        "speed": "100000",
        "mtu": "9000",
        "type": "1",
        "model": "",
    }
    route = {"local": False, "interface": port | {"driver": "mlx5_core"}}
    other = route["interface"] | {"name": "ens2", "speed": other_speed}
    record = {
        "status": "done",
        "args": {"server": None, "peer": "provider", **(args or {})},
        "facts": {"route": route, "interfaces": [route["interface"], other], "cpus": 64, "together": 0},
        "steps": [{"name": "iperf3-0", "exit": 0, "started": 0, "seconds": 10}],
        "others": {"before": {"network": busy}, "during": {"network": busy}, "loads": ["network"]} if busy else {},
    }
    evidence = Round.of({"job.json": json.dumps(record).encode(), "iperf3-0.stdout": report.encode()})
    keys = {"peer": "provider", "duration": 10, "warmup": 0, "streams": 1, "direction": "receive", **keys}
    return MEASURE.read_round(ThroughputMethod(**keys), evidence)


def test_a_burst_is_told_from_the_guarantee_and_shown_beside_the_port_rate():
    findings = read(iperf3_report([1_000_000_000] * 4 + [250_000_000] * 6))
    names = ("peak_bandwidth", "sustained_bandwidth", "burst_duration", "retransmits")
    assert [findings[name].value for name in names] == pytest.approx([1e9, 2.5e8, 4, 3])
    said = "measured for 10.0 s, over 5.50 GB; 8.0% of the 100GbE port; with provider; through ens1"
    assert str(findings["peak_bandwidth"].note) == said
    assert not findings["sustained_bandwidth"].doubt


@pytest.mark.parametrize(
    ("report", "busy", "why"),
    [
        (iperf3_report([10**9] * 10, cpu=99), None, "out of CPU here"),
        (iperf3_report([10**9] * 10, peer_cpu=97), None, "out of CPU on provider"),
        (iperf3_report([4 * 10**9] * 10), None, "one iperf3 thread"),
        (iperf3_report([10**9] * 10), 5e8, "other processes"),
    ],
    ids=["own-cpu", "peers-cpu", "old-peer", "busy"],
)
def test_our_own_limits_cannot_fail_a_link(report, busy, why):
    reading = read(report, busy)["bandwidth"]
    assert reading.high == float("inf")
    assert reading.low > 0.9 * reading.value
    assert why in str(reading.doubt or "")


@pytest.mark.parametrize(
    ("stated", "other_speed", "doubted"), [(False, "400000", True), (True, "400000", False), (False, "100000", False)]
)
def test_the_port_that_ssh_uses_cannot_fail_a_host_with_a_faster_one(stated, other_speed, doubted):
    reading = read(iperf3_report([10**9] * 10), args={"address_stated": stated}, other_speed=other_speed)["bandwidth"]
    assert (reading.high == float("inf"), "faster port ens2" in str(reading.doubt)) == (doubted, doubted)
    assert reading.low > 0.9 * reading.value


def test_a_log_too_coarse_to_show_a_stall_proves_nothing():
    reading = read(iperf3_report([5 * 10**8] * 2, step=5))["sustained_bandwidth"]
    assert (reading.low, reading.high) == (-float("inf"), float("inf"))


def test_an_iperf3_that_miscounts_is_refused(lease):
    hosts(lease, 2)
    lease.tool("iperf3", printing("iperf 3.1.7"))
    case = lease.measure(throughput(method={"peer": "gpu-02"}, hosts="gpu-01")).case()
    assert (case["verdict"], "3.1.7 is too old" in case["reason"]) == ("error", True)
