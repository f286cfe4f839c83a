"""Whole runs against a server on loopback. Waits are only ever bounded from below, so a loaded machine passes."""

import contextlib
import csv
import json
import socket
import subprocess

import pytest
from model_server import ModelServer
from support import clause, oldest_python

from pytest_gpuaccept.errors import Mistakes

LOAD = {"prompt_tokens": 64, "output_tokens": 4, "concurrency": 4, "requests": 12, "repeats": 1}


@pytest.fixture
def serve():
    with contextlib.ExitStack() as stack:
        yield lambda **behaviour: stack.enter_context(ModelServer(**behaviour))


def inference(server, require, id="1", baseline=None, scope="each", **keys):
    method = {key: value for key, value in {"endpoint": server.endpoint, **LOAD, **keys}.items() if value is not None}
    return clause(id, "inference", method, require, scope=scope, **({"baseline": baseline} if baseline else {}))


def traced(lease, server, rows, require, **keys):
    (lease.folder / "trace.jsonl").write_text("\n".join(map(json.dumps, rows)))
    return inference(server, require, **{**dict.fromkeys(LOAD), "repeats": 1, "trace": "trace.jsonl", **keys})


def everything_stored(lease):
    files = (path for folder in (lease.out, lease.folder / "spool") for path in folder.rglob("*") if path.is_file())
    return b"".join(path.read_bytes() for path in files)


def timed_only(fault):
    """Warm-up replies are shorter than these."""
    return lambda number, request: fault(number) if request["max_tokens"] == 40 else None


@pytest.mark.parametrize("api", ["chat", "completions"])
def test_the_clock_runs_to_the_first_real_token(lease, serve, api):
    server = serve(ttft=0.08, per_token=0.01)
    limits = {"ttft_p50": "20 ms", "latency_p50": "1 min", "tpot_p50": "1 min", "output_throughput": "1 tokens/s"}
    limits |= {"error_rate": "0%", "output_tokens_mean": "4", "prompt_tokens_mean": "64", "cache_hit_ratio": "0%"}
    run = lease.measure(inference(server, limits, api=api))
    assert run.case(metric="ttft_p50")["value"] >= 0.08
    assert run.case(metric="ttft_p50")["verdict"] == "fail"
    assert run.case(metric="latency_p50")["value"] >= 0.11
    assert 0 < run.case(metric="output_throughput")["value"] <= 4 * 4 / 0.11
    values = [run.case(metric=name)["value"] for name in list(limits)[4:]]
    assert values == [0, 4, 64, 0]
    assert server.most_at_once <= 4
    assert "up to 4 at once" in run.case(metric="ttft_p50")["reason"]
    assert run.results["identity"]["gpu-01"].items() >= {"served model": "tiny", "model server": "0.1.0"}.items()


@pytest.mark.parametrize("tokens", [40, 20])
def test_in_a_crowd_no_token_or_time_is_lost_even_if_replies_end_early(lease, serve, tokens):
    server = serve(per_token=0.03, most_tokens=tokens)
    limits = {"tpot_p50": "1 min", "output_tokens_mean": "1", "error_rate": "1%"}
    run = lease.measure(inference(server, limits, output_tokens=40, concurrency=160, requests=320))
    assert [run.case(metric=name)["value"] for name in ("output_tokens_mean", "error_rate")] == [tokens, 0]
    assert run.case(metric="tpot_p50")["value"] >= 0.02


def test_no_cold_prompt_is_ever_sent_twice(lease, serve):
    server = serve()
    for _ in range(2):
        lease.measure(inference(server, {"ttft_p50": "at most 9x baseline"}, baseline={"model": "tiny"}, repeats=2))
    assert len(server.prompts) == 2 * 2 * 2 * (2 + 4 + 12)
    assert len({prompt[:40] for prompt in server.prompts}) == len(server.prompts)


def test_failures_count_against_the_clause_and_add_no_tokens(lease, serve):
    faults = {0: "error", 1: 503, 2: "drop"}
    server = serve(per_token=0, fault=timed_only(lambda number: faults.get(number % 6)))
    limits = {"error_rate": "at most 1%", "ttft_p90": "1 min", "output_tokens_mean": "40"}
    run = lease.measure(inference(server, limits, output_tokens=40, requests=36))
    assert (run.case(metric="error_rate")["verdict"], run.case(metric="error_rate")["value"]) == ("fail", 0.5)
    assert all(
        f"6 {kind}" in run.case(metric="error_rate")["reason"] for kind in ("stream error", "http 503", "no answer")
    )
    assert run.case(metric="ttft_p90")["verdict"] == "fail"


def test_a_server_that_hangs_fails_without_a_timeout_for_every_request(lease, serve):
    server = serve(per_token=0, fault=timed_only(lambda _: "hang"))
    run = lease.measure(inference(server, {"error_rate": "1%"}, output_tokens=40, requests=4000, timeout="1 s"))
    assert run.case()["verdict"] == "fail"
    assert len(server.requests) < 40


def test_a_server_that_hangs_up_after_each_reply_is_not_blamed(lease, serve):
    run = lease.measure(inference(serve(hangs_up=True, strict=True), {"error_rate": "0%"}))
    assert run.case()["value"] == 0


def test_a_few_requests_give_no_p99(lease, serve):
    case = lease.measure(inference(serve(), {"ttft_p99": "1 min"})).case()
    assert case["verdict"] == "inconclusive"
    assert "at least 368" in case["reason"]


@pytest.mark.parametrize(("keys", "hits"), [({"cache": "warm"}, 1), ({"cache": "mixed", "warm_share": "25%"}, 0.25)])
@pytest.mark.parametrize("tells_hits", [True, False])
def test_priming_gives_the_stated_share_of_hits(lease, serve, keys, hits, tells_hits):
    assert (
        lease.measure(inference(serve(tells_hits=tells_hits), {"cache_hit_ratio": "1%"}, **keys)).case()["value"]
        == hits
    )


def test_a_restore_needs_leave_and_then_hits_only_the_tier(lease, serve):
    tiered, plain = serve(ttft=0.2, tier_hit_ttft=0.02), serve(ttft=0.2, version="0.2.0")
    limits = {"ttft_p50": "at least 25% below baseline", "cache_hit_ratio": "at least 99%"}
    lease.write(
        inference(tiered, limits, baseline={"endpoint": plain.endpoint}, cache="restore", evict="reset", concurrency=12)
    )
    assert lease.measure().case(metric="ttft_p50")["verdict"] == "not_run"
    assert not tiered.requests
    run = lease.measure(disrupt=True)
    assert run.case(metric="cache_hit_ratio")["verdict"] == "pass"
    assert run.case(metric="ttft_p50")["baseline"] >= 0.2
    assert (tiered.counts["prefix_cache_hits"], tiered.counts["external_prefix_cache_hits"]) == (0, 12 * 64)


@pytest.mark.parametrize("keys", [{"evict_command": "true"}, {"evict_tokens": 256}])
def test_an_eviction_that_did_not_work_gives_no_pass(lease, serve, keys):
    case = lease.measure(inference(serve(), {"ttft_p50": "1 min"}, cache="restore", **keys), disrupt=True).case()
    assert case["verdict"] == "inconclusive"
    assert "still in GPU memory" in case["reason"]


@pytest.mark.parametrize("tells_hits", [True, False])
def test_without_counters_the_hits_may_have_been_in_gpu_memory(lease, serve, tells_hits):
    restore = inference(
        serve(counters=False, tells_hits=tells_hits), {"ttft_p50": "1 min"}, cache="restore", evict_tokens=256
    )
    case = lease.measure(restore).case()
    assert (case["verdict"], "use `evict: reset`" in case["reason"]) == ("inconclusive", True)


@pytest.mark.parametrize(
    ("call", "reply", "verdict"),
    [
        ("/reset_prefix_cache", '{"success": true}', "pass"),
        ("/reset_prefix_cache", "", "inconclusive"),
        ("/flush_cache", "Cache flushed.", "inconclusive"),
    ],
)
def test_without_counters_only_a_reply_that_says_so_confirms_a_reset(lease, serve, call, reply, verdict):
    server = serve(counters=False, tells_hits=False, tier_hit_ttft=0.01, resets=call, reset_reply=reply)
    restore = inference(server, {"ttft_p50": "1 min"}, cache="restore", evict="reset")
    assert lease.measure(restore, disrupt=True).case()["verdict"] == verdict


@pytest.mark.parametrize(
    ("behaviour", "keys", "limit", "verdict", "said"),
    [
        ({"hits_everything": True}, {}, {"ttft_p50": "1 min"}, "inconclusive", "too many for `cold`"),
        ({"lmcache_hits": 1, "tells_hits": False}, {}, {"ttft_p50": "1 min"}, "inconclusive", "too many for `cold`"),
        ({"lmcache_hits": 1, "tells_hits": False}, {"cache": "warm"}, {"cache_hit_ratio": "9%"}, "error", "not tell"),
        ({"most_tokens": 2}, {}, {"latency_p50": "1 min"}, "inconclusive", "only 50% of the tokens"),
        ({"other_users_tokens": 999}, {}, {"ttft_p50": "1 ms"}, "inconclusive", "were not ours"),
        ({"usage": False}, {}, {"output_throughput": "1 tokens/s"}, "error", "no token counts"),
        ({"tells_hits": False, "counters": False}, {}, {"cache_hit_ratio": "at most 1%"}, "error", "does not tell"),
        ({"context": 32}, {}, {"error_rate": "1%"}, "error", "longer than the server's context"),
        ({"resets": None}, {"cache": "restore", "evict": "reset"}, {"ttft_p50": "1 min"}, "error", "DEV_MODE"),
        ({"key": "secret"}, {}, {"error_rate": "1%"}, "error", "api_key_env"),
        ({}, {"output_tokens": 1}, {"tpot_p50": "1 min"}, "error", "second token"),
        ({}, {"ttft_limit": "5 ms"}, {"goodput": "1 tokens/s"}, "fail", "0 tokens/s"),
    ],
)
def test_what_proves_nothing_is_neither_a_pass_nor_a_breach(lease, serve, behaviour, keys, limit, verdict, said):
    case = lease.measure(inference(serve(**behaviour), limit, **keys), disrupt=True).case()
    assert said in case["reason"]
    assert case["verdict"] == verdict


def test_a_server_that_is_not_there_is_an_error(lease):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        method = {"endpoint": f"http://127.0.0.1:{unused.getsockname()[1]}"}
        case = lease.measure(clause("1", "inference", method, {"error_rate": "1%"})).case()
    assert (case["verdict"], "is the server running" in case["reason"]) == ("error", True)


def test_a_trace_keeps_its_times_lengths_and_shared_prefixes(lease, serve):
    server, ids = serve(), ([7, 8], [7, 9], [7, 8], [5])
    rows = [
        {"timestamp": 1000 * n, "input_length": 50 + 9 * n, "output_length": 40 + n, "hash_ids": blocks}
        for n, blocks in enumerate(ids)
    ]
    run = lease.measure(traced(lease, server, rows, {"ttft_p50": "1 min"}, speed=10, block_tokens=40, prompt_tokens=70))
    sent = {
        request["max_tokens"]: prompt.split() for request, prompt in zip(server.requests, server.prompts, strict=True)
    }
    first, second, third, fourth = (sent[40 + n] for n in range(4))
    assert [len(words) for words in (first, second, third, fourth)] == [50, 59, 68, 70]
    assert first == third[:50]
    assert first[:40] == second[:40] != fourth[:40]
    assert first[40:] != second[40:50]
    log = list(csv.DictReader(next(run.folder.rglob("requests.csv")).read_text().splitlines()))
    assert sorted(float(row["due"]) for row in log) == pytest.approx([0, 0.1, 0.2, 0.3], abs=1e-5)
    assert all(float(row["began"]) >= float(row["due"]) for row in log)
    assert "1 row of the trace clipped" in run.case()["reason"]


@pytest.fixture(scope="module")
def certificate(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tls")
    request = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    subprocess.run([*request.split(), "-out", "cert", "-keyout", "key"], cwd=folder, check=True, capture_output=True)
    return folder / "cert", folder / "key"


def test_the_key_prompts_and_replies_go_over_tls_and_into_no_file(lease, serve, certificate, sshd, monkeypatch):
    monkeypatch.setenv("SERVER_KEY", "sk-very-secret")
    server = serve(
        key="sk-very-secret",
        certificate=certificate,
        per_token=0,
        fault=timed_only(lambda n: {0: "error", 1: 500}.get(n % 4)),
    )
    elsewhere = serve()
    prompts = [f'Patient "Doe" {n}\\\n é 😀 {"x " * 200_000 * (n == 3)}' for n in range(8)]
    keys = {"api_key_env": "SERVER_KEY", "ca_file": str(certificate[0]), "metrics_url": elsewhere.root + "/metrics"}
    rows = [{"prompt": prompt, "output_length": 40} for prompt in prompts]
    lease.hosts("gpu-01", sshd=sshd, entries={"gpu-01": {"python": oldest_python()}})
    run = lease.measure(traced(lease, server, rows, {"error_rate": "1%"}, concurrency=2, **keys))
    assert run.case()["value"] == 0.5
    assert sorted(prompt.partition("\n")[2] for prompt in server.prompts[-8:]) == prompts
    assert elsewhere.keys_seen == [None, None]
    assert not any(secret in everything_stored(lease) for secret in (b"sk-very", b"Patient", b"reply-text"))


def test_an_unknown_certificate_gets_no_key(lease, serve, certificate, monkeypatch):
    monkeypatch.setenv("SERVER_KEY", "sk-very-secret")
    server = serve(certificate=certificate)
    case = lease.measure(inference(server, {"error_rate": "1%"}, api_key_env="SERVER_KEY")).case()
    assert (case["verdict"], "not trusted" in case["reason"], server.keys_seen) == ("error", True, [])


def test_a_total_adds_up_the_hosts(lease, serve):
    lease.hosts("gpu-01", "gpu-02")
    server = serve(ttft=0.1)
    run = lease.measure(inference(server, {"output_throughput": "1 tokens/s"}, scope="total", requests=32))
    assert 0 < run.case(host="total")["value"] <= 2 * 4 * 4 / 0.1
    assert server.most_at_once > 4


def test_gpu_wait_is_how_idle_the_gpus_were(lease, serve):
    gauges = "echo 0, 30, 9000, 99; echo 1, 0, 4, 60"  # the second holds no model
    lease.tool("nvidia-smi", f'#!/bin/sh\ncase "$*" in *-lms*) while {gauges}; do sleep 0.1; done;; esac\n')
    run = lease.measure(inference(serve(ttft=0.5), {"gpu_wait": "at most 50%"}, requests=24))
    assert (run.case()["verdict"], run.case()["value"]) == ("fail", pytest.approx(0.7, abs=0.05))


@pytest.mark.parametrize(
    ("keys", "said"),
    [
        ({"endpoint": "localhost:8000"}, "not a web address"),
        ({"endpoint": "http://me:hunter2@localhost/v1"}, "no login"),
        ({"api_key_env": "sk-hunter2"}, "never the key"),
        ({"cache": "restore"}, "a step that evicts"),
        ({"cache": "mixed"}, "warm_share"),
        ({"cache": "restore", "evict": "flood"}, "needs `evict_tokens`"),
        ({"speed": 2}, "own times"),
        ({"requests": 2, "concurrency": 4}, "cannot keep 4"),
        ({"trace": "absent.jsonl"}, "cannot be read"),
        ({"trace": "short.csv"}, "no times"),
        ({"trace": "short.csv", "requests": 9}, "only 1 request"),
        ({"timeout": "1 s"}, "would time out"),
        ({"request_fields": '{"n": 2}'}, "sets 'n' itself"),
    ],
)
def test_a_mistake_is_named_before_any_login(lease, keys, said):
    (lease.folder / "short.csv").write_text("prompt_tokens,output_tokens\n10,10\n")
    with pytest.raises(Mistakes, match=r"lease\.yaml:\d+: ") as found:
        lease.measure(clause("1", "inference", {"endpoint": "http://127.0.0.1:1", **keys}, {"ttft_p50": "2 s"}))
    assert said in str(found.value)
    assert "hunter2" not in str(found.value)


def test_a_key_that_is_not_set_stops_only_its_own_clause(lease, serve):
    keyed = inference(serve(), {"ttft_p50": "2 s"}, api_key_env="GPUACCEPT_NO_SUCH_KEY")
    outcome = lease.measure(keyed, clause("2", "host", {}, {"cpus": "at least 1"}))
    assert [case["verdict"] for case in outcome.results["cases"]] == ["error", "pass"]
    assert "GPUACCEPT_NO_SUCH_KEY is not set" in outcome.case("1")["reason"]


def test_a_sick_baseline_flatters_nobody(lease, serve):
    sick = serve(fault=lambda number, _: "hang" if number % 12 == 11 else None)
    limits = {"output_throughput": "at least 29% above baseline"}
    case = lease.measure(
        inference(serve(), limits, baseline={"endpoint": sick.endpoint}, timeout="1 s", repeats=2)
    ).case()
    assert (case["verdict"], "in the baseline arm, requests failed" in case["reason"]) == ("inconclusive", True)


def test_what_a_server_started_in_setup_logs_is_not_kept(lease, serve):
    run = lease.measure(inference(serve(), {"ttft_p50": "1 min"}, setup="echo a prompt | tr a-z A-Z"))
    assert (run.verdict, b"A PROMPT" in everything_stored(lease)) == ("accepted", False)


def test_a_cache_that_is_not_warm_cannot_fail_a_warm_time(lease, serve):
    server = serve()
    server.look_up = lambda words: (0.02, 0)
    case = lease.measure(inference(server, {"ttft_p50": "1 ms"}, cache="warm")).case()
    assert (case["verdict"], "too few for `warm`" in case["reason"]) == ("inconclusive", True)


def test_real_prompts_are_not_said_to_be_clipped(lease, serve):
    rows = [{"prompt": "word " * 500, "output_length": 2}] * 4
    with pytest.raises(Mistakes, match="never clipped"):
        lease.measure(traced(lease, serve(), rows, {"ttft_p50": "1 s"}, prompt_tokens=50, concurrency=1))


def test_real_prompts_far_shorter_than_their_counts_give_no_pass(lease, serve):
    rows = "".join(f"400,4,{letter * 400}\n" for letter in "abcdefghijkl")  # one token each, to this server
    (lease.folder / "trace.csv").write_text(f"prompt_tokens,output_tokens,prompt\n{rows}")
    method = {"endpoint": serve().endpoint, "trace": "trace.csv", "concurrency": 4}
    case = lease.measure(clause("1", "inference", method, {"ttft_p50": "1 min"})).case()
    assert (case["verdict"], "nor may the trace" in case["reason"]) == ("inconclusive", True)
