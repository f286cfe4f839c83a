import json
import math

import pytest
from fake_network import WRITE_BW, WRITE_LAT, nccl_table, perftest
from support import clause, printing

from pytest_gpuaccept.agent.basics import Refusal
from pytest_gpuaccept.errors import Mistakes
from pytest_gpuaccept.evidence.round import Round
from pytest_gpuaccept.measures.catalog.network_rdma import MEASURE, RdmaMethod

GBIT = 1e9 / 8
PAIR = ("gpu-01", "gpu-02")


def rdma(lease, require, gigabits=390, method=None, **rest):
    lease.hosts(*PAIR)
    for host in PAIR:
        lease.tool("ib_write_bw", perftest(WRITE_BW.format(gigabits)), host)
        lease.tool("ib_write_lat", perftest(WRITE_LAT), host)
    return lease.measure(clause("1", "network.rdma", {"device": "mlx5_0", **(method or {})}, require, **rest))


def test_rdma(lease):
    outcome = rdma(lease, {"bandwidth": "395 Gbit/s", "latency": "1.5 us"}, method={"peer": "gpu-02"}, hosts="gpu-01")
    found = [(case["verdict"], case["value"]) for case in outcome.results["cases"]]
    assert found == [("fail", pytest.approx(390 * GBIT)), ("fail", pytest.approx(1.75e-6))]


def test_a_port_that_we_chose_cannot_fail_a_gpu(lease):
    run = rdma(lease, {"bandwidth": "1 Gbit/s"}, method={"peer": "gpu-02"}, hosts="gpu-01")
    evidence = Round.at(
        next(path.parent for path in run.folder.rglob("bandwidth-0.stdout") if "server" not in str(path))
    )
    highs = [MEASURE.read_test(RdmaMethod(gpu=0, device=each), evidence)["bandwidth"].high for each in ("a", None)]
    assert list(map(math.isfinite, highs)) == [True, False]


@pytest.mark.parametrize(
    ("tool", "output", "limit"),
    [
        ("ib_write_bw", WRITE_BW.format(390), {"bandwidth": "395 Gbit/s"}),
        ("ib_write_lat", WRITE_LAT, {"latency": "1 us"}),
    ],
    ids=["bandwidth", "latency"],
)
def test_rdma_runs_only_the_test_that_has_a_limit(lease, tool, output, limit):
    lease.hosts(*PAIR)
    for host in PAIR:
        for name in ("ib_write_bw", "ib_write_lat"):
            lease.tool(name, perftest(output) if name == tool else printing("broken", 1), host)
    method = {"device": "mlx5_0", "peer": "gpu-02"}
    assert lease.measure(clause("1", "network.rdma", method, limit, hosts="gpu-01")).case()["verdict"] == "fail"


def recorded(facts, status=0, stderr=""):
    steps = [{"name": f"bandwidth-{batch}", "exit": status} for batch in range(5)]
    facts = {"device": "mlx5_0", "rdma": [], "near": True, **facts}
    record = {"facts": facts, "steps": steps, "args": {"peer": "gpu-02", "server": {"near": True}}}
    files = {"job.json": json.dumps(record), "bandwidth-0.stderr": stderr}
    files |= {f"{step['name']}.stdout": WRITE_BW.format(390) for step in steps}
    return MEASURE.read_test(RdmaMethod(), Round.of({name: text.encode() for name, text in files.items()}))


def test_a_timeout_voids_only_its_own_metric():
    timeout = Refusal("program_timeout", "it was still running").as_record()
    findings = recorded({"failures": {"latency": timeout}})
    assert findings["latency"].why.code == "program_timeout"
    assert findings["bandwidth"].value == pytest.approx(390 * GBIT)
    assert findings["bandwidth"].note.has("covers")


@pytest.mark.parametrize("memlock", [64 << 10, None])
def test_a_low_limit_on_locked_memory_is_named(memlock):
    why = recorded({"memlock": memlock}, 1, "Couldn't allocate MR\nfailed to create mr\n")["bandwidth"].why
    assert ("ulimit -l" in str(why)) == bool(memlock)


def test_rdma_adds_up(lease):
    assert rdma(lease, {"bandwidth": "800 Gbit/s"}, scope="total").case()["value"] == pytest.approx(780 * GBIT)


def test_rdma_that_moved_nothing_is_an_error(lease):
    case = rdma(lease, {"bandwidth": "1 Gbit/s"}, 0, {"peer": "gpu-02"}, hosts="gpu-01").case()
    assert case["verdict"] == "error"
    assert "no bandwidth" in case["reason"]


def test_rdma_needs_a_login_at_both_ends(lease):
    lease.hosts("gpu-01", peers={"store": {"address": "127.0.0.1"}})
    with pytest.raises(Mistakes, match="under `hosts`"):
        lease.measure(clause("1", "network.rdma", {"peer": "store"}, {"bandwidth": "1 Gbit/s"}))


def collective(method=None, **rest):
    return clause("1", "network.collective", {"gpus": 2, **(method or {})}, {"bus_bandwidth": "400 GB/s"}, **rest)


@pytest.mark.parametrize(
    ("table", "verdict", "said"),
    [
        (nccl_table("aa"), "pass", "2 GPUs on 1 host"),
        (nccl_table("aa", size=(1 << 30) - 16), "pass", "above"),
        (nccl_table("aa", busbw=380), "fail", "380 GB/s"),  # although in place, and on average, it is above
        (nccl_table("a"), "error", "ran with 1 GPU"),
        (nccl_table("aa", size=1 << 29), "error", "did not run at"),
        (nccl_table("aa", wrong="12"), "error", "wrong results"),
        (nccl_table("aa", footer="3 FAILED"), "error", "wrong results"),
        (nccl_table("aa", wrong="N/A"), "error", "not checked"),
        (nccl_table("aa").partition("# Out")[0], "error", "did not finish"),
        (nccl_table("a") + "\n" + nccl_table("a"), "error", "MPI=1"),
        (nccl_table("aa").replace("1 Group  0", "1 Group  1"), "error", "split into groups"),
    ],
    ids=lambda value: "" if "\n" in value else value,
)
def test_a_collective_within_a_host(lease, table, verdict, said):
    lease.tool("all_reduce_perf", printing(table))
    case = lease.measure(collective()).case()
    assert case["verdict"] == verdict
    assert said in case["reason"]


@pytest.mark.parametrize(
    ("launcher", "ranks", "verdict", "word"),
    [
        ("mpirun", "aabb", "pass", "127.0.0.1:2,127.0.0.1:2"),
        ("srun", "aabb", "pass", "--ntasks-per-node=2"),
        ("srun", "aabb", "pass", "--ntasks=4"),
        ("mpirun", "aaaa", "error", "NCCL_IB_HCA=mlx5"),  # NVLink alone would flatter the network
    ],
)
def test_a_collective_across_hosts(lease, launcher, ranks, verdict, word):
    lease.hosts(*PAIR).tool(launcher, printing(nccl_table(ranks)))
    for host in PAIR:
        lease.tool("all_gather_perf", printing(""), host)
    method = {"operation": "All-Gather", "launcher": launcher, "environment": "NCCL_IB_HCA=mlx5"}
    outcome = lease.measure(collective(method, scope="total"))
    assert outcome.case(host="total")["verdict"] == verdict
    record = json.loads((outcome.folder / "evidence/1/gpu-01/main-1/job.json").read_text())
    assert word in record["steps"][0]["argv"]


def test_the_host_that_lacks_the_program_is_named(lease):
    lease.hosts(*PAIR).tool("all_reduce_perf", printing(""))
    assert lease.measure(collective(scope="total")).case()["reason"].startswith("gpu-02: all_reduce_perf is not on")
