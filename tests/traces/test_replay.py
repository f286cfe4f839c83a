"""The unit of a trace's times and the choice of a slice, for both measures that replay one."""

import json

import pytest
from support import clause

from pytest_gpuaccept.advice.check import weaknesses
from pytest_gpuaccept.advice.estimate import steps_of
from pytest_gpuaccept.advice.opening import in_gates, open_early
from pytest_gpuaccept.errors import BadKey
from pytest_gpuaccept.measures.inference.method import InferenceMethod
from pytest_gpuaccept.measures.inference.workload import workload_of
from pytest_gpuaccept.measures.replay import unit_doubt, unusual_slice
from pytest_gpuaccept.measures.storage.kv_load import KvLoad, KvMethod

ENDPOINT = "http://127.0.0.1:1/v1"
QUIET_START = [20 * n for n in range(400)] + [8000 + n / 5 for n in range(4000)]


def mooncake(times, **more):
    return "\n".join(json.dumps({"timestamp": t, "input_length": 32, "output_length": 4, **more}) for t in times)


def table(times, header="Timestamp,Request tokens,Response tokens"):
    return header + "".join(f"\n{time},40,4" for time in times)


def steps(gap, first=0):
    return [first + n * gap for n in range(101)]


@pytest.fixture(params=["inference", "kv_replay"])
def replayed(request, tmp_path):
    def summary(text, **keys):
        (tmp_path / "trace").write_text(text)
        if request.param == "inference":
            return workload_of(InferenceMethod(endpoint=ENDPOINT, trace="trace", **keys), tmp_path).summary()
        method = KvMethod(path="/data", trace="trace", bytes_per_token=4096, cache="primed", **keys)
        return KvLoad.of(method, tmp_path).trace.summary()

    return summary


@pytest.mark.parametrize(
    "text",
    [
        mooncake(steps(0.2)),
        mooncake(steps(1)),
        mooncake(steps(30.5), chat_id=1),
        mooncake(steps(100, 1_760_000_000)),
        table(steps(0.2), "timestamp,input_length,output_length"),
        table(steps(200), "timestamp,prompt_tokens,output_tokens"),
    ],
    ids=["fractions", "whole", "bailian", "since-1970", "csv", "plain-csv"],
)
def test_times_with_two_readings_need_their_unit(replayed, text):
    with pytest.raises(BadKey, match="time_unit: seconds"):
        replayed(text)
    seconds, milliseconds = (replayed(text, time_unit=unit)["seconds"] for unit in ("seconds", "milliseconds"))
    assert seconds == pytest.approx(1000 * milliseconds)
    assert replayed(text, concurrency=4)["requests"] == 101


@pytest.mark.parametrize(
    ("text", "seconds"),
    [
        (mooncake(steps(300)), 30),
        (mooncake(steps(2, 1_760_000_000_000)), 0.2),
        (mooncake(steps(0)), 0),
        (table(steps(200)), 20_000),
        (table(steps(1), "timestamp,prompt_tokens,output_tokens"), 100),
        (table(["2027-01-01 00:00:00", "2027-01-01 01:00:00"], "TIMESTAMP,ContextTokens,GeneratedTokens"), 3600),
    ],
    ids=["mooncake", "since-1970", "at-once", "burstgpt", "plain-csv", "azure"],
)
def test_times_that_bear_out_their_format_need_none(replayed, text, seconds):
    summary = replayed(text)
    assert (summary["seconds"], unit_doubt(summary, None)) == (pytest.approx(seconds, abs=1e-4), None)


def test_a_dense_trace_in_mooncakes_own_format_is_doubted_until_its_unit_is_stated(replayed):
    assert unit_doubt(replayed(mooncake(steps(20.5))), None)
    assert not unit_doubt(replayed(mooncake(steps(20.5)), time_unit="milliseconds"), None)


def test_a_slice_is_compared_with_the_rest(replayed):
    quiet = replayed(table(QUIET_START), requests=400)
    assert unusual_slice(quiet, None).code == "slice_quiet"
    assert not unusual_slice(quiet, 8)
    usual = replayed(table(QUIET_START), requests=400, skip_requests=quiet["usual"]["start"])
    assert (usual["seconds"], unusual_slice(usual, None)) == (pytest.approx(79.8), None)
    assert unusual_slice(replayed(table(QUIET_START[:800]), skip_requests=400), None).code == "slice_busy"
    with pytest.raises(BadKey, match="only 4,400 requests"):
        replayed(table(QUIET_START), skip_requests=4400)


@pytest.mark.parametrize(("keys", "warnings"), [({}, 1), ({"skip_requests": 400}, 0)])
def test_check_and_plan_name_a_usual_slice(tmp_path, keys, warnings):
    (tmp_path / "trace.csv").write_text(table(QUIET_START))
    method = {"endpoint": ENDPOINT, "trace": "trace.csv", "requests": 400, **keys}
    contract = {"contract": "Trial", "clauses": [clause("1", "inference", method, {"ttft_p50": "1 s"})]}
    (tmp_path / "lease.yaml").write_text(json.dumps(contract))
    plan, _ = open_early(tmp_path / "lease.yaml", None)
    fixes = [each.fix for each in weaknesses(plan.contract) if each.rule == "misleading-trace"]
    assert fixes == ["`skip_requests: 400` chooses a usual slice"] * warnings
    assert len(steps_of(plan, in_gates(plan, None))[0].trace_warnings) == warnings
