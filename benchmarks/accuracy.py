"""How often a verdict is wrong: lab hosts whose true figure is drawn from 10% below to 10% above the limit. Needs root.

    python benchmarks/accuracy.py [ROUNDS [SEED]]

Each verdict has a draw and a measurement of its own, and no clause has a tolerance.
"""

import random
import sys
from collections import Counter
from dataclasses import dataclass

from common import accept, clause, print_table, serve_tokens
from lab import Host, Lab

HOSTS = [f"gpu-{number}" for number in range(1, 7)]
RATE, IOPS, LINK, TTFT = 40e6, 1500, 200e6, 0.2
TCP_PAYLOAD = 1448 / 1514
BANDS = ((0, 0.01), (0.01, 0.02), (0.02, 0.05), (0.05, 0.10))
DISK = {"path": "/mnt/data"}
IO = DISK | {"working_set": "64 MiB", "duration": "10 s"}
FILES = DISK | {"size": "320 MB"}
KV = DISK | {"bytes_per_token": "2 KiB", "requests": 40, "prompt_tokens": 4096, "cache": "primed", "concurrency": 8}
LLM = {"endpoint": "http://127.0.0.1:8000", "api": "completions", "output_tokens": 8, "requests": 40}


def throttled(kind, nominal):
    def set_truth(lab, host, factor):
        lab.throttle(host, **{"read_bps": 0, "write_bps": 0, "read_iops": 0, kind: nominal * factor})

    return set_truth


def shaped(lab, host, factor):
    lab.shape(host, round(LINK * factor / TCP_PAYLOAD))


def served(lab, host, factor):
    serve_tokens(lab, host, TTFT / factor, 0.01)


@dataclass
class Trial:
    measure: str
    method: dict
    metric: str
    limit: str
    set_truth: object  # makes a host better than the limit by a factor


READS, WRITES = throttled("read_bps", RATE), throttled("write_bps", RATE)
TRIALS = [
    Trial("storage.io", IO, "sustained_bandwidth", "40 MB/s", READS),
    Trial("storage.io", IO | {"pattern": "write"}, "bandwidth", "40 MB/s", WRITES),
    Trial("storage.io", IO | {"pattern": "randread"}, "iops", "1500 IOPS", throttled("read_iops", IOPS)),
    Trial("checkpoint", FILES, "save_time", "8 s", WRITES),
    Trial("model_load", FILES, "load_time", "8 s", READS),
    Trial("kv_replay", KV, "read_bandwidth", "40 MB/s", READS),
    Trial("network.throughput", {"peer": "peer", "duration": "5 s", "streams": 2}, "bandwidth", "200 Mbit/s", shaped),
    Trial("inference", LLM, "ttft_p50", "200 ms", served),
]


def outcomes(lab, trial, dice):
    """For each host: how much better than the limit it truly is, the verdict, and the reading's error."""
    factors = {host: dice.uniform(0.9, 1.1) for host in HOSTS}
    for host, factor in factors.items():
        trial.set_truth(lab, host, factor)
    cases = accept(lab, [clause("1", trial.measure, trial.method, {trial.metric: trial.limit}, hosts=HOSTS)]).cases
    for case in cases:
        factor, margin = factors[case["host"]], case["margin"] or 0
        reading = 1 / (1 - margin) if case["unit"] == "s" else 1 + margin
        if case["verdict"] not in ("pass", "fail") and abs(factor - 1) > 0.02:
            print(f"{trial.measure} at {factor - 1:+.1%}: {case['reason']}", file=sys.stderr)
        yield factor - 1, case["verdict"], reading / factor - 1


def tally(found):
    counts = Counter((verdict, distance >= 0) for distance, verdict, _ in found)
    undecided = (counts[verdict, True] + counts[verdict, False] for verdict in ("inconclusive", "error"))
    return len(found), counts["pass", False], counts["fail", True], *undecided


def main(rounds="5", seed="1"):
    dice, by_trial = random.Random(int(seed)), [[] for _ in TRIALS]
    with Lab(*(Host(name, 1 << 30) for name in HOSTS), Host("peer", 0)) as lab:
        for _ in range(int(rounds)):
            for trial, found in zip(TRIALS, by_trial, strict=True):
                found += outcomes(lab, trial, dice)
    everything = [each for found in by_trial for each in found]
    kinds = ("verdicts", "false passes", "false fails", "inconclusive", "errors")
    bands = {f"{low:.0%} to {high:.0%}": [e for e in everything if low <= abs(e[0]) < high] for low, high in BANDS}
    print_table(("truth from the limit", *kinds), [(name, *tally(found)) for name, found in bands.items()])
    rows = []
    for trial, found in zip(TRIALS, by_trial, strict=True):
        errors = [error for _, _, error in found]
        rows.append(
            (f"`{trial.measure}`, `{trial.metric}`", *tally(found), f"{min(errors):+.1%} to {max(errors):+.1%}")
        )
    print_table(("measure", *kinds, "reading better than the truth by"), rows)


if __name__ == "__main__":
    main(*sys.argv[1:])
