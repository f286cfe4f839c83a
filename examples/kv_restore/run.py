"""Holds a real llama-server to the main gate: a KV cache restored from disk, against recomputing it.

    python run.py smollm.gguf [--llama-server PROGRAM] [--out FOLDER]

Clause 1 should pass. Clause 2 has the same server in both arms and should fail, so the exit status is pytest's 1.
"""

import argparse
import contextlib
import shutil
import socket
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path
from string import Template

import httpx
from disk_tier import DiskTier


@contextlib.contextmanager
def llama_server(program, model, slot_folder, log):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    # One slot and no cache in RAM: a prompt is either restored from disk or computed again.
    argv = [program, "--model", model, "--alias", "smollm", "--host", "127.0.0.1", "--port", port, "--ctx-size", 2048]
    argv += ["--parallel", 1, "--cache-ram", 0, "--threads", 1, "--metrics", "--slot-save-path", slot_folder]
    with log.open("wb") as output, subprocess.Popen(list(map(str, argv)), stdout=output, stderr=output) as server:
        try:
            url = f"http://127.0.0.1:{port}"
            while not is_ready(url):
                if server.poll() is not None:
                    sys.exit(f"llama-server did not start; see {log}")
                time.sleep(0.1)
            yield url
        finally:
            server.kill()


def is_ready(url):
    try:
        return httpx.get(f"{url}/health", trust_env=False).is_success
    except httpx.TransportError:
        return False


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("model", type=Path, help="made by smollm_gguf.py")
    parser.add_argument("--llama-server", default="llama-server")
    parser.add_argument("--out", type=Path, default=Path("acceptance/kv-restore"))
    options = parser.parse_args()
    if not shutil.which(options.llama_server):
        parser.error(f"{options.llama_server} is not installed; conda-forge has it as llama.cpp")
    out = options.out.absolute()
    out.mkdir(parents=True, exist_ok=True)
    with (
        tempfile.TemporaryDirectory(dir=out, prefix="slots-") as slots,
        llama_server(options.llama_server, options.model, slots, out / "llama-server.log") as server,
        DiskTier(server, Path(slots)) as tier,
    ):
        threading.Thread(target=tier.serve_forever, daemon=True).start()
        lease = Template(Path(__file__).with_name("lease.yaml").read_text())
        (out / "lease.yaml").write_text(lease.substitute(server=f"{server}/v1", tier=f"{tier.url}/v1"))
        (out / "hosts.yaml").write_text("hosts:\n  here: {local: true}\n")
        pytest = [sys.executable, "-m", "pytest", "--contract=lease.yaml", "--contract-out=.", "--contract-disrupt"]
        status = subprocess.run(pytest, cwd=out).returncode
        tier.shutdown()
    return status


if __name__ == "__main__":
    sys.exit(main())
