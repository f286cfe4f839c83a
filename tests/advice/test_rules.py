"""Each rule of `gpuaccept check`: a contract that has the weakness, and the same one after the fix that it gives."""

import json
import random

import pytest
from support import clause, command

from pytest_gpuaccept.advice.check import RULES, weaknesses
from pytest_gpuaccept.contract.load import read_contract
from pytest_gpuaccept.language.yamlfile import YamlFile


def io(require, id="1", text=None, force="guaranteed", **method):
    words = {"text": text} if text else {}
    return clause(id, "storage.io", {"path": "/data", "duration": "10 min", **method}, require, force=force, **words)


def capacity(require, id="1", **method):
    return clause(id, "storage.capacity", {"path": "/data", **method}, require)


def port(id="p", **require):
    return clause(id, "network.port", {}, {"speed": "100GbE", **require})


def tcp(limit):
    return clause("t", "network.throughput", {}, {"bandwidth": limit})


def gpu(**require):
    return clause("g", "gpu", {}, require)


def recovery(path="/data", **require):
    return clause("r", "recovery", {"event": "rebuild", "path": path}, require)


def inference(require, **method):
    return clause("i", "inference", {"endpoint": "http://127.0.0.1:8000/v1", **method}, require)


def against_nfs(limit):
    return {**io({"bandwidth": limit}), "baseline": {"path": "/nfs"}}


def soak(duration, every="1 min"):
    method = {"repeat": ["1"], "duration": duration, "every": every}
    return clause("s", "soak", method, {"rounds_passed": "at least 99%"}, text="Stable for 72 hours.")


ANY = command("1", "nproc", "at least 1")
FLOOR, PEAK, IOPS = {"sustained_bandwidth": "5 GB/s"}, {"peak_bandwidth": "8 GB/s"}, {"iops": "16,000 IOPS"}
EGRESS = clause("e", "network.egress", {"url": "https://example.com/file"}, {"bandwidth": "1 Gbit/s"})
CREDITED = {**ANY, "remedy": {"credits": [{"shortfall": "5%", "credit": "10%"}]}}
SOMETIMES = {"iops": "at least 16,000 IOPS, 99.9% of the time"}
CONTROLLED = {**EGRESS, "method": {**EGRESS["method"], "control_url": "https://example.org/file"}}
WEAK_AND_FIXED = [
    ("egress-without-control", [EGRESS], [CONTROLLED]),
    ("nothing-guaranteed", [{**ANY, "force": "target"}, {"servers": 2}], [ANY]),
    ("port-rate-only", [port()], [port(), tcp("40 Gbit/s")]),
    ("port-rate-only", [port(), {**tcp("40 Gbit/s"), "force": "target"}], [port(), tcp("40 Gbit/s")]),
    ("port-rate-only", [port(), io(FLOOR)], [port(), io(FLOOR, filesystem="nfs*")]),
    ("no-floor", [io(PEAK)], [io(PEAK), io(FLOOR, "2")]),
    ("no-floor", [io(FLOOR, force="target")], [io(FLOOR, force="target"), io(FLOOR, "2")]),
    ("no-floor", [io(PEAK, pattern="write"), io(FLOOR, "2")], [io(PEAK | FLOOR, pattern="write")]),
    ("no-floor", [io(PEAK), io(FLOOR, "2", path="/other")], [io(PEAK), io(FLOOR, "2", path="/data/")]),
    ("peak-without-duration", [io(PEAK)], [io(PEAK, peak_window="30 s")]),
    ("peak-without-duration", [io(PEAK)], [io(PEAK | {"burst_duration": "at least 30 s"})]),
    ("burst-without-rest", [io(PEAK)], [io(PEAK, rest="0 s")]),
    ("mean-for-sustained", [io({"bandwidth": "5 GB/s"}, text="Sustained.")], [io(FLOOR, text="Sustained.")]),
    ("bandwidth-without-iops", [io(FLOOR), io({"peak_iops": "9K IOPS"}, "2")], [io(FLOOR), io(IOPS, "2")]),
    ("iops-without-bandwidth", [io(IOPS)], [io(FLOOR), io(IOPS, "2")]),
    ("raw-without-usable", [capacity({"raw": "14 TB"})], [capacity({"raw": "14 TB", "usable": "13 TB"})]),
    (
        "baseline-band",
        [against_nfs("between 29% and 40% above baseline")],
        [against_nfs("at least 29% above baseline")],
    ),
    ("no-margin", [io(IOPS)], [io(IOPS), {"tolerance": "2%"}]),
    ("no-margin", [io(SOMETIMES)], [io({"iops": "at least 90% of 16,000 IOPS, 99% of the time"})]),
    ("no-margin", [io(IOPS, text="16K IOPS, or 20K IOPS in bursts")], [io(IOPS, text="Provisioned at 18,000 IOPS.")]),
    ("no-margin", [io({"latency_mean": "exactly 1 ms"})], [io({"latency_mean": "1 ms"})]),
    ("above-port-rate", [port(), tcp("100 GB/s")], [port(), tcp("90 Gbit/s")]),
    ("above-port-rate", [port(), tcp("97 Gbit/s")], [port(mtu="at least 9000"), tcp("97 Gbit/s")]),
    ("above-port-rate", [port(), tcp("150 Gbit/s")], [port(active_ports="2"), tcp("150 Gbit/s")]),
    (
        "above-port-rate",
        [port(), io({"bandwidth": "20 GB/s"}, filesystem="nfs4")],
        [port(), io({"bandwidth": "20 GB/s"})],
    ),
    ("bits-or-bytes", [io(FLOOR, text="5Gbps, sustained"), {"tolerance": "1%"}], [io(FLOOR, text="40 Gbps (5 GB/s)")]),
    ("nameplate-memory", [gpu(memory="80 GiB")], [gpu(memory="at least 95% of 80 GiB")]),
    ("nameplate-memory", [gpu(memory="80 GiB")], [gpu(memory="80 GB")]),
    ("loose-model", [gpu(model="NVIDIA H100*")], [gpu(model="H100 80GB HBM3")]),
    ("loose-model", [gpu(model="H100 SXM5")], [gpu(model="A100-SXM4-80GB")]),
    ("loose-model", [gpu(model=["L40S", "A10*"])], [gpu(model=["L40S", "A10G"])]),
    (
        "unproven-capacity",
        [capacity({"usable": "1 TB", "filesystem": "lustre"})],
        [capacity({"usable": "1 TB", "filesystem": "lustre"}, prove="yes")],
    ),
    ("unstated-working-set", [io(FLOOR)], [io(FLOOR, working_set="1 TiB")]),
    ("queue-too-shallow", [io(IOPS, queue_depth=1)], [io(IOPS, queue_depth=4)]),
    (
        "queue-too-shallow",
        [io(IOPS, queue_depth=8), io({"latency_mean": "1 ms"}, "2")],
        [io(IOPS, queue_depth=32), io({"latency_mean": "1 ms"}, "2")],
    ),
    ("queue-too-deep", [io(IOPS | {"latency_p99": "2 ms"})], [io(IOPS), io({"latency_p99": "2 ms"}, "2")]),
    ("iops-of-large-blocks", [io(IOPS | FLOOR)], [io(IOPS), io(FLOOR, "2")]),
    ("run-too-short", [io(SOMETIMES)], [io(SOMETIMES, duration="1112 s")]),
    ("run-too-short", [io(FLOOR, duration="10 s")], [io(FLOOR, duration="30 s")]),
    (
        "run-too-short",
        [io(FLOOR), io({"burst_duration": "30 min"}, "2", duration="1 h")],
        [io(FLOOR, duration="40 min"), io({"burst_duration": "30 min"}, "2", duration="1 h")],
    ),
    ("run-too-short", [ANY, soak("8 h")], [ANY, soak("3 d")]),
    ("too-few-samples", [inference({"ttft_p99": "2 s"}, requests=122)], [inference({"ttft_p99": "2 s"}, requests=123)]),
    ("too-few-samples", [inference({"error_rate": "0.1%"})], [inference({"error_rate": "0.1%"}, requests=334)]),
    (
        "rounds-outlast-every",
        [io(FLOOR, duration="5 min"), soak("3 d")],
        [io(FLOOR, duration="5 min"), soak("3 d", "10 min")],
    ),
    ("too-few-samples", [ANY, soak("3 d", "1 h")], [ANY, soak("3 d", "30 min")]),
    ("no-persistence", [io(FLOOR), recovery("/database", data="kept")], [io(FLOOR), recovery(data="erased")]),
    ("no-recovery-time", [recovery(data="kept")], [recovery(recovery_time="10 min")]),
    ("traffic-not-told-apart", [io(FLOOR)], [io(FLOOR), EGRESS]),
    ("traffic-not-told-apart", [EGRESS], [ANY]),
    ("reads-only", [io(FLOOR)], [io(FLOOR), io(FLOOR, "2", pattern="write")]),
    ("unpinned-mount", [io(FLOOR)], [io(FLOOR, mount_point="/data")]),
    ("median-without-tail", [inference({"ttft_p50": "1 s"})], [inference({"ttft_p50": "1 s", "ttft_p99": "3 s"})]),
    ("no-server-count", [ANY], [ANY, {"servers": 1}]),
    ("no-remedy", [ANY], [{**ANY, "remedy": "The server is replaced."}]),
    ("credits-without-fee", [CREDITED], [CREDITED, {"fee": "1,000 USD/month"}]),
]


def contract_of(parts):
    """Clauses, and mappings of top-level keys."""
    top = {key: value for part in parts if "measure" not in part for key, value in part.items()}
    text = json.dumps({"contract": "Test", **top, "clauses": [part for part in parts if "measure" in part]}, indent=1)
    return read_contract(YamlFile("lease.yaml", text.encode()))


def broken_rules(parts):
    contract = contract_of(parts)
    contract.file.raise_mistakes()
    return {each.rule for each in weaknesses(contract)}


@pytest.mark.parametrize(("name", "weak", "fixed"), WEAK_AND_FIXED, ids=[row[0] for row in WEAK_AND_FIXED])
def test_a_rule_finds_its_weakness_until_it_is_fixed(name, weak, fixed):
    assert name in broken_rules(weak)
    assert name not in broken_rules(fixed)


def test_every_rule_is_tried_here():
    assert {row[0] for row in WEAK_AND_FIXED} | {"unedited", "misleading-trace"} == set(RULES)  # these need files


def test_variants_make_one_weakness():
    found = weaknesses(contract_of([{**io(FLOOR), "each": {"jobs": [1, 2, 4]}}]))
    assert [each.rule for each in found].count("unstated-working-set") == 1


def test_any_sound_contract_gets_advice_and_never_a_crash():
    chance = random.Random(7)
    pool = [part for _, weak, fixed in WEAK_AND_FIXED for part in weak + fixed if "measure" in part]
    forms = ["at least {}", "at most {}", "exactly {}", "at least 0", "at most 0", "between 0 and {}", "more than {}"]
    sound = 0
    for _ in range(300):
        parts = [{**part, "id": str(number + 1)} for number, part in enumerate(chance.sample(pool, 3))]
        for part in parts:
            part["require"] = {
                metric: chance.choice(forms).format(limit) if str(limit)[0].isdigit() else limit
                for metric, limit in part["require"].items()
            }
            part["text"] = "".join(chance.choices(["9", "1,5", ".", " ", "GB/s", "K IOPS", "e99", "hours", "-"], k=12))
        contract = contract_of(parts)
        if not contract.file.mistakes:
            sound += 1
            assert all(each.problem and each.fix for each in weaknesses(contract))
    assert sound > 100
