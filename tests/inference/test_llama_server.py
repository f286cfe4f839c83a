"""The worked example, on a real model server. Opt in with GPUACCEPT_TEST_GGUF=smollm.gguf and llama-server on PATH."""

import os
import subprocess
import sys

import pytest
from support import ROOT, Outcome


@pytest.mark.skipif(not os.environ.get("GPUACCEPT_TEST_GGUF"), reason="set GPUACCEPT_TEST_GGUF")
def test_a_restored_cache_passes_the_gate_and_equal_arms_fail_it(lease):
    example = [sys.executable, ROOT / "examples/kv_restore/run.py", os.environ["GPUACCEPT_TEST_GGUF"]]
    done = subprocess.run([*example, "--out", lease.out], capture_output=True, text=True)
    outcome = Outcome(next(lease.out.glob("*/results.json")).parent)
    assert list(outcome.verdicts.values()) == ["pass", "pass", "pass", "fail"], done.stdout
