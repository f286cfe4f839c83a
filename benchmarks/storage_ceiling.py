"""The workload measures on a volume with no throttle, beside bare fio, torch.save and torch.load. Needs root."""

import argparse
import json
import shlex
import statistics

from common import accept, clause, peer, print_table
from lab import Host, Lab

MIB = 1 << 20
SHARDS = 2
SIZE = 2048 * MIB
KV_SIZE = 1024 * MIB
KV_LOADS = [(16 * MIB, 16), (MIB, 16), (MIB, 1), (MIB // 4, 16), (MIB // 16, 16)]  # block size and depth
ANY = "at least 1 B/s"

# One process for each shard, as ranks would be. The tensors are made before the clock starts.
TORCH = """
import multiprocessing, os, sys, time, torch
size, shards = map(int, sys.argv[1:])
def rank(number, barrier):
    path = f"/mnt/data/torch-{number}"
    state = {str(n): torch.rand(4 << 20) for n in range(size // shards >> 24)}
    barrier.wait()
    with open(path, "wb") as file:
        torch.save(state, file)
        file.flush()
        os.fsync(file.fileno())
        barrier.wait()
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    del state
    barrier.wait()
    state = torch.load(path)
    barrier.wait()
    os.remove(path)
barrier = multiprocessing.Barrier(shards + 1)
for number in range(shards):
    multiprocessing.get_context("fork").Process(target=rank, args=(number, barrier)).start()
times = [(barrier.wait(), time.monotonic())[1] for _ in range(4)]
print(size / (times[1] - times[0]), size / (times[3] - times[2]))
"""


def fio(lab, pattern, block, depth, jobs, size, *options):
    # With huge pages, as the agent has: they cut a request into fewer pieces.
    command = (
        "GLIBC_TUNABLES=glibc.malloc.hugetlb=1 "
        f"fio --name=x --directory=/mnt/data --direct=1 --ioengine=libaio --refill_buffers --group_reporting "
        f"--output-format=json --rw={pattern} --bs={block} --iodepth={depth} --numjobs={jobs} --size={size // jobs}"
    )
    report = json.loads(lab.ssh("gpu-01", " ".join((command, *options))))
    return report["jobs"][0]["write" if pattern == "write" else "read"]["bw_bytes"]


def ours(lab, measure, method, *metrics):
    method = {"path": "/mnt/data", "repeats": 1, **method}
    return [case["value"] for case in accept(lab, [clause("1", measure, method, dict.fromkeys(metrics, ANY))]).cases]


def checkpoints(lab, python):
    write = fio(lab, "write", 4 * MIB, 8, SHARDS, SIZE, "--end_fsync=1")
    read = fio(lab, "read", 4 * MIB, 8, SHARDS, SIZE, "--unlink=1")
    save, load = ours(lab, "checkpoint", {"size": f"{SIZE} B", "shards": SHARDS}, "write_bandwidth", "read_bandwidth")
    torch = lab.as_root("gpu-01", shlex.join([str(python), "-c", TORCH, str(SIZE), str(SHARDS)]))
    torch_save, torch_load = map(float, torch.split())
    rows = {"`checkpoint`, save": (save, write, torch_save), "`checkpoint`, load": (load, read, torch_load)}
    for access in ("read", "buffered", "mmap"):
        (rate,) = ours(lab, "model_load", {"size": f"{SIZE} B", "access": access}, "bandwidth")
        rows[f"`model_load`, {access}"] = (rate, read, torch_load)
    return rows


def replays(lab):
    rows = {}
    for block, depth in KV_LOADS:
        fio(lab, "write", MIB, 16, 1, KV_SIZE, "--end_fsync=1")
        bare = fio(lab, "randread", block, depth, 1, KV_SIZE, "--unlink=1")
        per_request = min(KV_SIZE // block // 64, 16)
        method = {
            "bytes_per_token": f"{block // 512} B", "prompt_tokens": 512 * per_request, "shared_prefix": "0%",
            "requests": KV_SIZE // block // per_request, "cache": "primed", "concurrency": depth,
        }  # fmt: skip
        (rate,) = ours(lab, "kv_replay", method, "read_bandwidth")
        rows[f"`kv_replay`, {block >> 10:,} KiB, {depth} at once"] = (rate, bare)
    return rows


def report(tries):
    rows = []
    for name in tries[0]:
        rate, bare, *torch = map(statistics.median, zip(*(each[name] for each in tries), strict=True))
        beside_torch = (f"{torch[0] / 1e9:.2f}", f"{rate / torch[0]:.1f}x") if torch else ("", "")
        rows.append((name, f"{rate / 1e9:.2f}", f"{bare / 1e9:.2f}", f"{rate / bare:.0%}", *beside_torch))
    print_table(("load", "GB/s", "fio", "of fio", "torch", "of torch"), rows)


def peak_memory(lab, size):
    """Of the job's process on the host, by its own account."""
    method = {"path": "/mnt/data", "size": f"{size} B", "repeats": 1}
    accept(lab, [clause("1", "checkpoint", method, {"data": "kept"})])
    record = max(lab.dir.glob("acceptance/*/evidence/*/*/main-1/job.json"))
    peak = json.loads(record.read_text())["facts"]["load"]["peak_memory"]
    print(f"A checkpoint of {size / 1e9:.1f} GB in 8 shards took {peak / MIB:.0f} MiB of the host's memory.")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["checkpoint", "kv", "memory"], help="checkpoint, kv or memory")
    parser.add_argument("--tries", type=int, default=5, help="the median of these is shown")
    options = parser.parse_args()
    with Lab(Host("gpu-01", volume_bytes=20 << 30)) as lab:
        # The volume is a sparse file, whose blocks are slower on their first write; nobody should meet one.
        fio(lab, "write", 4 * MIB, 8, 4, 19 << 30, "--unlink=1")
        if "checkpoint" in options.parts:
            python = peer("torch", "torch==2.13.0", "numpy") / "python"
            report([checkpoints(lab, python) for _ in range(options.tries)])
        if "kv" in options.parts:
            report([replays(lab) for _ in range(options.tries)])
        if "memory" in options.parts:
            for size in (1 << 30, 16 << 30):
                peak_memory(lab, size)


if __name__ == "__main__":
    main()
