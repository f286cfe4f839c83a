"""The error in reported TTFT, and the CPU per token, at 1,024 streams on one core, beside vLLM's two clients.

    python benchmarks/ttft_error.py --vllm VENV --tokenizer FOLDER    # VENV has vLLM; FOLDER has any tokenizer.json
    python benchmarks/ttft_error.py --memory                          # the client's memory over a long replay

It needs two idle cores: the server takes the first and each client the second.
"""

import argparse
import contextlib
import json
import os
import resource
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import httpx
import numpy as np

TTFT, PER_TOKEN, PROMPT_TOKENS, OUTPUT_TOKENS, STREAMS = 0.2, 0.02, 64, 128, 1024
RATE = STREAMS / (TTFT + (OUTPUT_TOKENS - 1) * PER_TOKEN)
REQUESTS = 3 * STREAMS
SERVER_CPU, CLIENT_CPU = sorted(os.sched_getaffinity(0))[:2]


@contextlib.contextmanager
def timed_server(ttft, per_token, output_tokens):
    script = Path(__file__).with_name("timed_server.py")
    argv = ["taskset", "-c", SERVER_CPU, sys.executable, script, ttft, per_token, output_tokens, CLIENT_CPU]
    with subprocess.Popen(list(map(str, argv)), stdout=subprocess.PIPE) as server:
        try:
            yield f"http://127.0.0.1:{int(server.stdout.readline())}"
        finally:
            server.kill()


def run_client(folder, *argv):
    quiet = {"HF_HUB_OFFLINE": "1", "VLLM_NO_USAGE_STATS": "1", "NO_PROXY": "127.0.0.1"}
    argv = list(map(str, ["taskset", "-c", CLIENT_CPU, *argv]))
    done = subprocess.run(argv, cwd=folder, env=os.environ | quiet, capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"{argv[3]} ended with status {done.returncode}:\n{(done.stdout + done.stderr)[-3000:]}")


def replay(url, folder, rows, **keys):
    """Returns the run's folder."""
    method = {"endpoint": url, "api": "completions", "trace": "trace.jsonl", "repeats": 1, **keys}
    clause = {"id": "1", "measure": "inference", "method": method, "force": "target"}
    clause["require"] = {"ttft_p50": "10 s", "ttft_p99": "10 s"}
    (folder / "trace.jsonl").write_text("\n".join(map(json.dumps, rows)))
    (folder / "lease.yaml").write_text(json.dumps({"contract": "Benchmark", "clauses": [clause]}))
    (folder / "hosts.yaml").write_text("hosts: {here: {local: true}}")
    run_client(folder, sys.executable, "-m", "pytest", "--contract=lease.yaml")
    return next(folder.glob("acceptance/*/results.json")).parent


def gpuaccept(url, folder, _):
    lengths = {"input_length": PROMPT_TOKENS, "output_length": OUTPUT_TOKENS}
    run = replay(url, folder, ({"timestamp_ms": 1000 * number / RATE, **lengths} for number in range(REQUESTS)))
    return [case["value"] for case in json.loads((run / "results.json").read_text())["cases"]]


def vllm_client(program, url, folder, options):
    run_client(
        folder, program, "bench", "serve", "--backend=openai", f"--base-url={url}", "--model=timed",
        f"--tokenizer={options.tokenizer.absolute()}", "--dataset-name=random", f"--random-input-len={PROMPT_TOKENS}",
        f"--random-output-len={OUTPUT_TOKENS}", f"--num-prompts={REQUESTS}", f"--request-rate={RATE}",
        "--burstiness=1000000", "--ready-check-timeout-sec=0", "--disable-tqdm", "--metric-percentiles=50,99",
        "--save-result", "--result-filename=result.json",
    )  # fmt: skip
    result = json.loads((folder / "result.json").read_text())
    return [result["p50_ttft_ms"] / 1000, result["p99_ttft_ms"] / 1000]


def vllm_rust(url, folder, options):
    program = next(options.vllm.absolute().glob("lib/*/site-packages/vllm/vllm-rs"))
    return vllm_client(program, url, folder, options)


def vllm_python(url, folder, options):
    return vllm_client(options.vllm.absolute() / "bin" / "vllm", url, folder, options)


def one_try(client, options):
    with tempfile.TemporaryDirectory() as folder, timed_server(TTFT, PER_TOKEN, OUTPUT_TOKENS) as url:
        reported = client(url, Path(folder), options)
        truth = httpx.get(f"{url}/truth", trust_env=False).json()
    errors = 1000 * np.abs(reported - np.quantile(truth["ttfts"], [0.5, 0.99]))
    return (*errors, 1e6 * truth["client_cpu_seconds"] / len(truth["ttfts"]) / OUTPUT_TOKENS, truth["most_streams"])


def compare(options):
    clients = {"gpuaccept": gpuaccept}
    if options.vllm:
        clients |= {"vllm-rs bench serve": vllm_rust, "vllm bench serve": vllm_python}
    tries = [{name: one_try(client, options) for name, client in clients.items()} for _ in range(options.tries)]
    print(f"{'median (range)':20} {'p50 error, ms':>24} {'p99 error, ms':>24} {'CPU a token, µs':>24} {'streams':>24}")
    for name in clients:
        columns = zip(*(each[name] for each in tries), strict=True)
        cells = (f"{statistics.median(column):.4g} ({min(column):.4g}-{max(column):.4g})" for column in columns)
        print(f"{name:20}", *(f"{cell:>24}" for cell in cells))


def memory():
    for requests in (10_000, 100_000):
        rows = (
            {"timestamp": number, "input_length": 2048, "output_length": 40, "hash_ids": [number % 50, 50 + number]}
            for number in range(requests)
        )
        with tempfile.TemporaryDirectory() as folder, timed_server(0.005, 0, 0) as url:
            run = replay(url, Path(folder), rows, concurrency=256)
            record = json.loads(next(run.glob("evidence/**/job.json")).read_text())
        print(f"{requests:,} requests: {record['facts']['client_memory'] / 2**20:.0f} MiB on the host at most")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--vllm", type=Path)
    parser.add_argument("--tokenizer", type=Path)
    parser.add_argument("--tries", type=int, default=5)
    parser.add_argument("--memory", action="store_true")
    options = parser.parse_args()
    if options.vllm and not options.tokenizer:
        parser.error("vLLM's clients need --tokenizer")
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    memory() if options.memory else compare(options)
