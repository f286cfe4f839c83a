"""The agent's own I/O, called directly."""

import lzma
import mmap
import os
import random
import shutil
import subprocess
import threading
from pathlib import Path

import pytest

from pytest_gpuaccept.agent.transfer import buffers, cold, shards
from pytest_gpuaccept.agent.transfer.keystream import AES, SHAKE, Keystream
from pytest_gpuaccept.agent.transfer.reading import read_files

MIB = 1 << 20


def saved(folder, size, count=2, cipher=AES, direct=True, block=64 << 10):
    plan = shards.plan_shards(str(folder), size, count, block, 3)
    plan["data"]["cipher"] = cipher
    record = shards.save(plan, direct)
    return plan, [Path(path) for path in shards.shard_paths(plan)], record


@pytest.mark.parametrize("cipher", [AES, SHAKE])
def test_the_data_cannot_be_compressed_or_shared(lease, cipher):
    (lease.volume / "again").mkdir()
    paths = [path for folder in ("", "again") for path in saved(lease.volume / folder, MIB, cipher=cipher)[1]]
    data = b"".join(path.read_bytes() for path in paths)
    assert len(lzma.compress(data)) > len(data) == 2 * MIB
    assert len({data[at : at + 16] for at in range(0, len(data), 16)}) == len(data) // 16


@pytest.mark.skipif(not shutil.which("openssl"), reason="needs openssl")
def test_the_data_is_what_openssl_makes():
    data = Keystream({"cipher": AES, "key": "ab" * 16}, 8192)
    data.fill(3, 4096, 5000)
    command = ["openssl", "enc", "-aes-128-ctr", "-K", "ab" * 16, "-iv", f"{3:016x}{256:016x}"]
    assert data.buffer.view[:5000] == subprocess.run(command, input=bytes(5000), capture_output=True).stdout


@pytest.mark.parametrize("seed", range(12))
def test_any_size_comes_back_and_any_changed_bit_is_found(lease, seed):
    chance = random.Random(seed)
    size, count, direct = chance.randrange(50_000, MIB), chance.randrange(1, 6), seed % 3 > 0
    plan, paths, record = saved(lease.volume, size, count, SHAKE if seed % 4 == 0 else AES, direct)
    assert sorted(lease.volume.iterdir()) == paths
    assert sum(path.stat().st_size for path in paths) == record["bytes"] == size
    assert record["seconds"] >= max(record["shard_seconds"]) > 0
    assert shards.load(plan, direct)["faults"] == []
    victim = chance.randrange(count)
    data = bytearray(paths[victim].read_bytes())
    at = len(data) - 1 if seed % 2 else chance.randrange(len(data))
    data[at] ^= 1 << chance.randrange(8)
    paths[victim].write_bytes(data)
    block = at // plan["block_size"] * plan["block_size"]
    assert shards.load(plan, direct)["faults"] == [f"shard {victim} differs in the block at byte {block:,}"]


@pytest.mark.parametrize("change", [-1, -100_000, 1])
def test_a_shard_of_another_length_is_found(lease, change):
    plan, paths, _ = saved(lease.volume, MIB)
    os.truncate(paths[1], MIB // 2 + change)
    assert shards.load(plan, True)["faults"] == [f"shard 1 has {MIB // 2 + change:,} bytes instead of 524,288"]


def test_swapped_shards_are_found(lease):
    plan, (first, second), _ = saved(lease.volume, MIB)
    data = first.read_bytes()
    first.write_bytes(second.read_bytes())
    second.write_bytes(data)
    assert len(shards.load(plan, True)["faults"]) == 2


def test_a_shard_is_flushed_then_renamed_then_its_folder_flushed(lease, monkeypatch):
    calls, fsync = [], os.fsync
    monkeypatch.setattr(os, "fsync", lambda fd: (calls.append(os.readlink(f"/proc/self/fd/{fd}")), fsync(fd)))
    monkeypatch.setattr(os, "rename", lambda old, new: (calls.append("rename"), os.replace(old, new)))
    saved(lease.volume, MIB, 1)
    assert calls == [f"{lease.volume}/shard-0.part", "rename", str(lease.volume)]


def test_a_volume_that_fills_stops_every_thread_and_closes_every_file(lease, monkeypatch):
    def full(handle, data, offset, write=os.pwrite):
        if offset > MIB:
            raise OSError(28, "No space left on device")
        return write(handle, data, offset)

    monkeypatch.setattr(os, "pwrite", full)
    before = set(threading.enumerate()), len(os.listdir("/proc/self/fd"))
    with pytest.raises(OSError, match="No space"):
        saved(lease.volume, 8 * MIB)
    assert set(threading.enumerate()) <= before[0]
    assert len(os.listdir("/proc/self/fd")) <= before[1]


@pytest.fixture
def weights(lease):
    path = lease.volume / "weights"
    path.write_bytes(os.urandom(9 * MIB + 5))
    return [(str(path), 9 * MIB + 5)]


@pytest.mark.parametrize("access", ["read", "buffered", "mmap"])
def test_cached_files_are_read_from_the_device(weights, access):
    record = read_files(weights, access, 3)
    assert record["device_read_bytes"] >= record["bytes"] == weights[0][1]
    assert record.get("cached_share", 0) == 0


def test_without_direct_io_a_read_is_still_cold(weights, monkeypatch):
    monkeypatch.setattr(buffers, "reads_directly", lambda path: False)
    record = read_files(weights, "read", 3)
    assert (record["direct"], record["cached_share"]) == (False, 0)
    assert record["device_read_bytes"] >= record["bytes"]


@pytest.mark.parametrize("measure", [cold.make_cold, lambda files: (cold.make_cold(files), cold._sampled(files))[1]])
def test_pages_that_stay_mapped_are_seen(weights, measure):
    assert measure(weights) == 0
    with open(weights[0][0], "rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as pages:
        assert len(pages.read()) == weights[0][1]
        assert measure(weights) > 0.9
