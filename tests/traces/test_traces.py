import hashlib
import json
import random

import numpy as np
import pytest
from support import sample

from pytest_gpuaccept.errors import Mistakes
from pytest_gpuaccept.traces import generate_trace, load_trace

PLAIN = "arrival,prompt_tokens,output_tokens,hash_ids\n10,1200,7,1 2 3\n10.5,600,8,1 4\n12,30,9,\n"
JSONL = (
    '{"timestamp": 10000, "input_length": 1200, "output_length": 7, "hash_ids": [1, 2, 3]}\n'
    '{"timestamp": 10500, "input_length": 600, "output_length": 8, "hash_ids": [1, 4]}\n'
    '{"timestamp": 12000, "input_length": 30, "output_length": 9}\n'
)
ROWS = [(0, 1200, 7, [1, 2, 3]), (0.5, 600, 8, [1, 4]), (2, 30, 9, [])]


@pytest.fixture
def load(tmp_path):
    paths = (tmp_path / f"trace-{number}" for number in range(10**6))

    def written(text, **options):
        path = next(paths)
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return load_trace(path, **options)

    return written


def rows_of(trace):
    arrivals = [None] * len(trace) if trace.arrivals is None else trace.arrivals
    return [
        (arrivals[n], trace.prompt_tokens[n], trace.output_tokens[n], [*trace.blocks(n)]) for n in range(len(trace))
    ]


@pytest.mark.parametrize(
    "text",
    [
        PLAIN,
        JSONL,
        PLAIN.replace("1200", "1.200E+03"),
        PLAIN.replace("1200", "1.2E+03").replace(",", ";").replace(".", ","),
        PLAIN.replace("9,\n", "9,NULL\n"),
        JSONL.replace("timestamp", "Arrival ").replace("10000", "10").replace("10500", "10.5").replace("12000", "12"),
        "\ufeff" + JSONL.replace("\n", "\r\n\r\n"),
        "".join(reversed(JSONL.splitlines(keepends=True))),
        "\ufeffRequests, January\r\n\r\n" + PLAIN.replace("\n", "\r\n,,,\r\n"),
        PLAIN.replace(",", ";").replace(".", ","),
        PLAIN.replace(",", "\t").replace("prompt_tokens", "Prompt Tokens"),
        PLAIN.replace(",", ", ").replace("1200", '"1,200"').replace("1 2 3", '"[1, 2, 3]"').replace("\n", "\r"),
        "hash_ids,output_length,input_length,timestamp\n1 2 3,7,1200,0\n1 4,8.0,600,500\n,9,30,2000",
        PLAIN.replace("10.5,", "2027-01-31T19:00:00.5+01:00,").replace("\n1", "\n2027/01/31 18:00:0"),
    ],
)
def test_every_spelling_gives_the_same_trace(load, text):
    assert rows_of(load(text)) == ROWS


def test_the_real_mooncake_trace(load):
    text = sample("traces/mooncake_conversation_300.jsonl")
    trace, rows = load(text), [json.loads(line) for line in text.splitlines()]
    assert rows_of(trace) == [
        (r["timestamp"] / 1000, r["input_length"], r["output_length"], r["hash_ids"]) for r in rows
    ]
    assert trace.sha256 == hashlib.sha256(text.encode()).hexdigest()


def test_the_real_azure_trace(load):
    trace = load(sample("traces/azure2023_conv_300.csv"))
    assert (len(trace), len(trace.block_ids)) == (300, 0)
    assert rows_of(trace)[1] == (pytest.approx(4.314579, abs=1e-6), 396, 109, [])


def test_rows_without_tokens_are_counted(load):
    trace = load("Timestamp,Model,Request tokens,Response tokens\n5,a,0,0\n45,a,472,18\n118,a,10,0\n")
    assert (rows_of(trace), trace.skipped) == ([(0, 472, 18, [])], 2)


def test_real_text_and_wide_hashes(load):
    rows = [{"prompt": "a b\nc d e", "output_tokens": 1, "hash_ids": [each]} for each in (2**70, "ab", 2**70)]
    trace = load("\n".join(map(json.dumps, rows)))
    assert (trace.prompts, trace.arrivals, trace.prompt_tokens[0]) == (("a b\nc d e",) * 3, None, 3)
    assert trace.block_ids[0] == trace.block_ids[2] != trace.block_ids[1]


@pytest.mark.parametrize(
    ("text", "line", "words"),
    [
        (PLAIN.replace("600", "-600"), 3, "not a number of tokens"),
        (PLAIN.replace("1200", "1.200"), 2, "not a number of tokens"),
        (PLAIN.replace("1200", "1,200"), 2, "has 5 cells"),
        (PLAIN.replace("10.5", "01/02/2027"), 3, "not a time"),
        (PLAIN.replace("10.5", "nan"), 3, "not a finite"),
        (PLAIN.replace("10.5", ""), 3, "some rows have a time"),
        (PLAIN.replace("10.5", "1800000000000"), 3, "`arrival_ms`"),
        (PLAIN.replace("1 4", "1 4 5"), 3, "`block_tokens`"),
        (PLAIN.replace("hash_ids", "prompt_tokens"), 1, "two columns"),
        (PLAIN.replace(",", ";").replace("10.5", "1.200"), 3, "two readings"),
        (PLAIN.replace("1 4", "1.23457E+18"), 3, "rounded"),
        ("TIMESTAMP,ContextTokens,GeneratedTokens\n11/16/2023 18:15,5,5", 2, "no seconds"),
        ("TIMESTAMP,ContextTokens,GeneratedTokens\n45246.76095,5,5", 2, "count of days"),
        ("prompt_tokens,output_tokens,prompt\n4000,4,[redacted]", 2, "too short"),
        ("prompt,output_tokens\n4000,4", 2, "name the column `prompt_tokens`"),
        ("arrival,output_tokens,prompt\n0,4,my\npassword hunter2", 3, "the value is not a time"),
        ('{"timestamp": 1760000000, "prompt_tokens": 5, "output_tokens": 5}', 1, "seconds or milliseconds"),
        ('{"arrival": 1760000000000, "prompt_tokens": 5, "output_tokens": 5}', 1, "`arrival_ms`"),
        ('[\n  {\n    "id": "a",\n    "conversations": [\n', 1, "ShareGPT's, a format that is not read"),
        ('{"id": "a", "conversations": []}', 1, "ShareGPT's, a format that is not read"),
        ('[{"prompt_tokens": 5, "output_tokens": 5}]', 1, "one JSON list"),
        (PLAIN.replace("1200", "1.2345E+03"), 2, "not a number of tokens"),
        ("a,b\n1,2\n", 1, "not a trace"),
        ("", 1, "not a trace"),
        ("prompt_tokens,output_tokens\n", 0, "no request"),
        (JSONL[:-10], 3, "not JSON"),
        (JSONL + "[" * 100_000, 4, "not JSON"),
        (JSONL.replace('"output_length": 8,', ""), 2, "no `output_tokens`"),
        (JSONL.encode("utf-16"), 0, "UTF-8"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_mistake_names_its_line(load, text, line, words):
    with pytest.raises(Mistakes) as raised:
        load(text)
    (mistake,) = raised.value.mistakes
    assert (mistake.line, words in mistake.message) == (line, True), mistake


@pytest.mark.parametrize("clean", [PLAIN, JSONL], ids=["csv", "jsonl"])
def test_a_damaged_file_gives_a_mistake_or_a_sound_trace(load, clean):
    chance, loaded = random.Random(1), 0
    pieces = [*'",;\n\r[]{}-.0e\0²٣', "null", "true", "1e999", "9" * 5000, "NaN", '"x"', "2027-13-01", "[[1]]", ""]
    for _ in range(1000):
        at = chance.randrange(len(clean))
        try:
            trace = load(clean[:at] + chance.choice(pieces) + clean[at + chance.randrange(5) :])
        except Mistakes:
            continue
        loaded += 1
        assert min(trace.prompt_tokens.min(), trace.output_tokens.min()) > 0
        assert trace.arrivals is None or (trace.arrivals[0] == 0 and (np.diff(trace.arrivals) >= 0).all())
        assert trace.block_offsets[-1] == len(trace.block_ids)
    assert 0 < loaded < 1000


def test_clipping_keeps_prefixes_and_counts_rows(load):
    trace = load(PLAIN).clip(700, 8)
    assert (rows_of(trace), trace.clipped) == ([(0, 700, 7, [1, 2]), (0.5, 600, 8, [1, 4]), (2, 30, 8, [])], 2)
    assert rows_of(load(PLAIN).slice(0, 2)) == ROWS[:2]


def test_a_generated_trace_follows_its_seed_and_shares_what_was_asked():
    def made(seed):
        return generate_trace(2000, 4096, 100, seed=seed, shared_prefix=0.75, prefixes=5, rate=10)

    trace = made(1)
    assert rows_of(trace) == rows_of(made(1)) != rows_of(made(2))
    assert len(set(trace.block_ids.tolist())) == 5 * 6 + 2000 * 2
    assert trace.arrivals[-1] == pytest.approx(200, rel=0.1)
    varied = generate_trace(500, 1000, spread=0.5).prompt_tokens
    assert 500 <= varied.min() < 600 < 1400 < varied.max() <= 1500


@pytest.mark.parametrize("later", ["17/11/2023 14:00:05", "11/17/2023 2:00:05 PM", "17 Nov 2023 14:00:05"])
def test_dates_as_spreadsheets_write_them(load, later):
    trace = load(f"TIMESTAMP,ContextTokens,GeneratedTokens\n2023-11-17 14:00:00,5,5\n{later},5,5\n")
    assert trace.arrivals.tolist() == [0, 5]


def test_a_date_with_two_readings_is_refused(load):
    with pytest.raises(Mistakes, match="2023-02-11 or 2023-11-02"):
        load("TIMESTAMP,ContextTokens,GeneratedTokens\n02/11/2023 14:00:00,5,5\n")


@pytest.mark.parametrize(
    ("text", "arrivals"),
    [
        ("timestamp,prompt_tokens,output_length\n0,5,5\n60,5,5", [0, 60]),
        ("arrival;prompt_tokens;output_tokens\n0.0;5;5\n1.734;5;5", [0, 1.734]),
        ("arrival_ms,ContextTokens,GeneratedTokens\n43200000,5,5\n43201000,5,5", [0, 1]),
        ("arrival,prompt,output_tokens\n0,hello,5\n1,42,5", [0, 1]),
    ],
)
def test_what_only_resembles_a_mistake_is_read(load, text, arrivals):
    assert load(text).arrivals.tolist() == arrivals
