"""Every table of docs/performance.md: sudo .venv/bin/python benchmarks/all.py

Leave the machine otherwise idle. The peers are installed in ~/.cache/gpuaccept-benchmarks.
See lab.py for what the lab needs.
"""

import subprocess
import sys
from pathlib import Path

from common import PEERS, peer

if __name__ == "__main__":
    vllm, tokenizer = peer("vllm", "vllm==0.36.0"), PEERS / "tokenizer"
    subprocess.run(
        [vllm / "hf", "download", "openai-community/gpt2", "tokenizer.json", "config.json", "--local-dir", tokenizer],
        check=True,
    )
    benchmarks = [
        ["accuracy.py"],
        ["noise.py"],
        ["kernels.py"],
        ["hostile.py"],
        ["storage_ceiling.py"],
        ["ttft_error.py", "--vllm", vllm.parent, "--tokenizer", tokenizer],
        ["ttft_error.py", "--memory"],
        ["fleet.py"],
        ["hardware.py"],
        ["scale.py"],
        ["history.py"],
    ]
    failed = False
    for script, *options in benchmarks:
        print(f"## {script}\n", flush=True)
        failed |= bool(subprocess.run([sys.executable, Path(__file__).with_name(script), *options]).returncode)
    sys.exit(failed)
