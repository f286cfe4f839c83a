import contextlib
import json
import os
import random

import numpy as np
import pytest
from support import clause, sample

from pytest_gpuaccept.agent.transfer.replay import Replay, Script, Store
from pytest_gpuaccept.errors import BadKey, Mistakes, Unmeasurable
from pytest_gpuaccept.evidence.round import Round
from pytest_gpuaccept.measures.storage.kv_plan import plan_replay
from pytest_gpuaccept.measures.storage.kv_restores import Restores, read_bandwidth
from pytest_gpuaccept.measures.storage.kv_size import bytes_per_token
from pytest_gpuaccept.run.plan import open_plan
from pytest_gpuaccept.traces import generate_trace, load_trace

TRACE = "arrival,prompt_tokens,output_tokens,hash_ids\n0,1200,1,1 2 3\n0.1,1024,1,1 4\n0.1,0,0,\n0.3,1300,1,1 2\n"
ALL = {"read_bandwidth": "at least 0 B/s", "restore_mean": "at most 1 h", "hit_ratio": "at least 1%", "data": "kept"}
LLAMA = {"num_hidden_layers": 80, "num_attention_heads": 64, "num_key_value_heads": 8, "hidden_size": 8192}


def replay(lease, require=ALL, id="1", rest=None, **keys):
    (lease.folder / "trace.csv").write_text(TRACE)
    method = {"path": str(lease.volume), "bytes_per_token": "8 B", **keys}
    return clause(id, "kv_replay", {k: v for k, v in method.items() if v is not None}, require, **(rest or {}))


def test_a_trace_is_replayed_at_its_own_times_and_odd_rows_are_counted(lease):
    outcome = lease.measure(replay(lease, trace="trace.csv", speed=2, max_prompt_tokens=1250))
    assert outcome.verdict == "accepted", outcome.results
    hits = outcome.case(metric="hit_ratio")
    assert hits["value"] == pytest.approx(3 * 512 / (1200 + 1024 + 1250))
    assert "3 requests in blocks of 4.10 kB, 1 row skipped, 1 row clipped" in hits["reason"]
    restores = Restores.of(Round.at(next(outcome.folder.glob("evidence/*/*/main-2"))))
    assert (restores.due.tolist(), restores.sizes.tolist()) == ([0.05, 0.15], [4096, 8192])
    assert (restores.began >= restores.due).all()
    assert not list(lease.volume.iterdir())


def test_the_real_mooncake_trace(lease):
    text = sample("traces/mooncake_conversation_300.jsonl")
    (lease.folder / "real.jsonl").write_text(text)
    seen, hit, rows = set(), 0, [json.loads(line) for line in text.splitlines()]
    for row in rows:
        hit += min(512 * len(seen & set(row["hash_ids"])), row["input_length"])
        seen.update(row["hash_ids"])
    outcome = lease.measure(
        replay(lease, {"hit_ratio": "1%", "data": "kept"}, trace="real.jsonl", concurrency=8, repeats=1)
    )
    assert outcome.verdict == "accepted", outcome.results
    assert outcome.case(metric="hit_ratio")["value"] == hit / sum(row["input_length"] for row in rows)


def test_the_real_azure_trace_needs_a_primed_cache(lease):
    (lease.folder / "real.csv").write_text(sample("traces/azure2023_conv_300.csv"))
    with pytest.raises(Mistakes, match="cache: primed"):
        lease.measure(replay(lease, trace="real.csv"))
    limits = {"hit_ratio": "100%", "restore_p95": "at most 1 h", "restore_p99": "at most 1 h"}
    outcome = lease.measure(replay(lease, limits, trace="real.csv", cache="primed", concurrency=4, repeats=2))
    assert list(outcome.verdicts.values()) == ["pass", "pass", "inconclusive"]


def test_a_generated_trace_on_two_hosts_at_once_with_a_models_configuration(lease):
    (lease.folder / "config.json").write_text(json.dumps(LLAMA))
    keys = {"bytes_per_token": None, "model_config": "config.json", "block_tokens": 2, "prompt_tokens": 8}
    total = replay(lease, {"data": "kept"}, rest={"scope": "total"}, requests=40, capacity="20 MB", repeats=1, **keys)
    outcome = lease.hosts("a", "b").measure(total)
    assert outcome.verdict == "accepted", outcome.results
    args = Round.at(next(outcome.folder.glob("evidence/*/a/main-1"))).record["args"]
    assert (args["slot_size"], args["slots"]) == (655_360, 30)


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"bytes_per_token": None}, "one of `bytes_per_token` and `model_config`"),
        ({"bytes_per_token": None, "model_config": "absent.json"}, "absent.json cannot be read"),
        ({"trace": "absent.csv"}, "absent.csv: the trace cannot be read"),
        ({"trace": "trace.csv", "block_tokens": 1024}, "trace.csv:2: 3 `hash_ids`"),
        ({"trace": "trace.csv", "seed": 1}, "for a generated trace"),
        ({"trace": "trace.csv", "requests": 4}, "only 3 requests"),
        ({"speed": 2}, "needs `trace`"),
        ({"capacity": "1 kB"}, "at least one block"),
        ({"io_size": "1 MB"}, "multiple of 4 KiB"),
        ({"io_size": "16 MiB", "concurrency": 64}, "8 MiB or less"),
        ({"requests": 1_000_000}, "fewer `requests`"),
    ],
)
def test_mistakes(lease, keys, words):
    with pytest.raises(Mistakes, match=words):
        open_plan(lease.write(replay(lease, **keys)).contract, None)


def test_a_full_cache_drops_the_end_of_the_oldest_prompt(tmp_path):
    (tmp_path / "trace").write_text("prompt_tokens,output_tokens,hash_ids\n3,1,1 2 3\n2,1,4 5\n3,1,1 2 3\n2,1,9 2\n")
    plan = plan_replay(load_trace(tmp_path / "trace", 1), 4096, 4, False)
    assert [miss - first for first, miss in zip(plan.firsts, plan.misses, strict=False)] == [0, 0, 2, 0]
    assert (plan.hit_tokens, plan.prompt_tokens, plan.slots_used) == (2, 10, 4)


@pytest.mark.parametrize("seed", range(10))
def test_every_read_meets_a_finished_write_and_damage_is_found(lease, seed):
    chance = random.Random(seed)
    trace = generate_trace(40, 20, seed=seed, spread=0.8, shared_prefix=0.9, prefixes=3, block_tokens=4)
    plan = plan_replay(trace, 3000, chance.choice([None, 3, 20]), chance.random() < 0.5)
    script, store = Script({**plan.columns(), "due": b""}.get), Store(str(lease.volume), plan.slots_used, 12288, 8192)
    held, moved, read, write = {}, [], store.read, store.write

    def checked_read(buffer, slot, length):
        assert slot in held
        moved.append(length)
        read(buffer, slot, length)

    def noted_write(data, number, slot, length, hand):
        write(data, number, slot, length, hand)
        assert held.get(slot, -1) < number
        held[slot] = number

    store.read, store.write = checked_read, noted_write
    with contextlib.closing(store):
        store.create()
        store.fill(script.primed())
        Replay(store, script, paced=False).run(8, lambda: 0)
        assert (sum(moved), store.faults(script.last_written())) == (plan.read, [])
        _, slot, length = chance.choice(script.last_written())
        with (lease.volume / f"blocks-{slot % 64}").open("r+b") as file:
            os.pwrite(file.fileno(), bytes(8), slot // 64 * 12288 + length - 8)
        assert store.faults(script.last_written()) == [f"block {slot} differs from what was written"]


def restores(*spans, late=0.0, seconds=10.0, waited=0.0):
    began, restored, sizes = np.array(spans, dtype=float).T
    return Restores(began - waited, began, restored, sizes, late, seconds)


def test_bandwidth_counts_shared_time_once_and_idle_time_never():
    assert read_bandwidth([restores((0, 2, 100), (1, 3, 100), (8, 9, 200))], 3).value == pytest.approx(100)


def test_a_total_adds_only_what_ran_together():
    whole = restores((0, 10, 1000))
    assert read_bandwidth([whole, whole], 3).value == pytest.approx(200)
    assert read_bandwidth([restores((0, 5, 500)), restores((5, 10, 500))], 3).value == pytest.approx(100)
    assert read_bandwidth([whole, restores((0, 5, 2000), (5, 10, 9000), late=5)], 3).value == pytest.approx(500)
    with pytest.raises(Unmeasurable, match="overlapped"):
        read_bandwidth([whole, restores((0, 10, 1000), late=9)], 3)


def test_waiting_counts_against_a_pass_but_not_towards_a_fail():
    reading = restores(*[(n, n + 1, 1) for n in range(100)], waited=3).percentile(0.5)
    assert (reading.low, reading.value, reading.high) == (1, 4, 4)


@pytest.mark.parametrize(
    ("config", "dtype", "size"),
    [
        (LLAMA, None, 327_680),
        (LLAMA, "fp8", 163_840),
        ({"text_config": LLAMA | {"head_dim": 64}, "hidden_size": 1}, None, 163_840),
        ({"n_layer": 12, "n_head": 12, "n_embd": 768, "head_dim": None}, None, 36_864),
        ({"num_hidden_layers": 61, "kv_lora_rank": 512, "qk_rope_head_dim": 64}, None, 70_272),
        (LLAMA | {"layer_types": ["linear_attention"] * 3 + ["full_attention"]}, None, 4096),
    ],
)
def test_the_size_of_a_token(tmp_path, config, dtype, size):
    (tmp_path / "config.json").write_text(json.dumps(config), encoding="utf-8-sig")
    assert bytes_per_token(tmp_path / "config.json", dtype) == size


def test_a_strange_configuration_gives_a_size_or_a_mistake(tmp_path):
    chance, refused = random.Random(1), 0
    keys = [*LLAMA, "text_config", "layer_types", "head_dim", "kv_lora_rank", "attn_layer_period", "multi_query"]
    for _ in range(500):
        odd = {
            chance.choice(keys): chance.choice([None, 0, -1, 1.5, "8", [], [[1]], {}, True, 10**30, 4]) for _ in "ab"
        }
        (tmp_path / "config.json").write_text(json.dumps(LLAMA | odd)[: chance.choice([None, None, None, 30])])
        try:
            assert bytes_per_token(tmp_path / "config.json", None) > 0
        except BadKey:
            refused += 1
    assert 100 < refused < 500
