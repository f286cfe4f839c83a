"""Writes a working set in full, then runs fio over it with direct I/O."""

from __future__ import annotations

import json
import os
import re
import time
from typing import Any

from .. import scratch
from ..basics import Refusal, no_direct_io
from ..counters import Traffic, lowest_disks
from ..job import Job
from ..process import Process
from ..resources import host_facts
from ..thin import COPY_ON_WRITE

MIB = 1 << 20
SLOWEST_FILL = 5_000_000  # bytes a second
SMALLEST_DEFAULT = 64 * MIB
FROZEN_SECONDS = 10


def run(job: Job) -> None:
    args, mount = job.args, job.storage()
    if "folder" not in job.kept:
        job.kept["engine"] = _engine(job)
        job.kept.update(_prepare(job, mount))
    kept = job.kept
    job.facts.update(
        engine=kept["engine"],
        working_set=kept["file_size"] * args["jobs"],
        written=kept["written"],
        **host_facts(),
    )
    time.sleep(args["rest"])
    job.facts["together"] = job.together()
    traffic, disks = Traffic(), Traffic(lowest_disks(mount["devices"]))
    fio = job.start("fio", _timed_command(job), args["duration"] + 300)
    if mount["type"] in COPY_ON_WRITE and not args["pattern"].endswith("read"):
        job.wait_within_room(fio)
    fio.wait()
    job.facts.update(traffic=traffic.since(), disks=disks.since())


def _engine(job: Job) -> str:
    version = job.run("version", ["fio", "--version"]).check().stdout.strip()
    if not re.match(r"fio-([3-9]|\d\d)", version):
        raise Refusal(
            "fio_too_old",
            "{version} is too old; install fio 3 or later, or hand one over under `tools`",
            version=version[:40],
        )
    if job.args["engine"] != "auto":
        return str(job.args["engine"])
    # Some distributions ship libaio as a plug-in, which the list of all engines leaves out.
    return "io_uring" if job.run("engines", ["fio", "--enghelp=libaio"]).exit else "libaio"


def _prepare(job: Job, mount: dict[str, Any]) -> dict[str, Any]:
    args = job.args
    if not args["working_set"]:
        scratch.check_size_is_known(mount)
    share = scratch.room(mount) // job.task.sharers // 4
    if mount["thin"]:  # its room has a margin already, and `job.scratch` says why if even this is too much
        share = max(share, SMALLEST_DEFAULT)
    size = args["working_set"] or min(args["largest_default"], share)
    if not args["working_set"] and size < SMALLEST_DEFAULT:
        raise Refusal(
            "fio_no_space", "{path} has too little free space for a working set; free some", path=mount["path"]
        )
    # Whole blocks, and whole MiB for the fill.
    grain = next(MIB * n for n in range(1, args["block_size"] + 1) if MIB * n % args["block_size"] == 0)
    file_size = -(-size // args["jobs"] // grain) * grain
    folder = job.scratch(mount, file_size * args["jobs"])
    if args["pattern"] == "write":
        # A fresh file is what sequential writers meet, and a fill would spend the burst credit under test.
        return {"folder": folder, "file_size": file_size, "written": False}
    written = _fill(job, folder, file_size, 0 if args["working_set"] else args["fill_seconds"])
    if written < grain:
        raise Refusal("fio_small_layout", "the volume took too little data to test with; state `working_set`")
    return {"folder": folder, "file_size": written // grain * grain, "written": True}


def _common(job: Job, folder: str, output: str) -> list[str]:
    # Sizes are plain byte counts, as fio reverses MB and MiB.
    return [
        "fio", f"--output-format={output}", "--eta=never", "--thread", "--direct=1", "--refill_buffers",
        f"--ioengine={job.kept['engine']}", f"--numjobs={job.args['jobs']}", "--filename_format=data.$jobnum",
        "--directory=" + _link_to(job, folder),
    ]  # fmt: skip


def _link_to(job: Job, folder: str) -> str:
    """fio gives `:` and `$` in a path meanings of their own, so an awkward path is reached through a link."""
    if re.fullmatch(r"[\w./-]{1,200}", folder, re.ASCII):
        return folder
    link = os.path.join(job.folder, "volume")
    if not os.path.islink(link):
        os.symlink(folder, link)
    return "volume/."


def _fill(job: Job, folder: str, file_size: int, seconds: float) -> int:
    """The bytes now written at the start of every file. An unwritten extent would read at memory speed."""
    jobs = job.args["jobs"]
    command = [*_common(job, folder, "json"), "--randrepeat=0"]
    if seconds:
        # Sparse, so that space which the time limit leaves unwritten is never taken from the tenant.
        for number in range(jobs):
            with open(os.path.join(folder, f"data.{number}"), "xb") as file:
                file.truncate(file_size)
        command += [f"--runtime={seconds:.0f}", "--fallocate=none"]
    command += ["--name=fill", "--rw=write", f"--bs={MIB}", f"--iodepth={max(32 // jobs, 4)}", f"--size={file_size}"]
    fill = job.start("fill", [*command, "--end_fsync=1"], 300 + (seconds or file_size * jobs / SLOWEST_FILL))
    _wait_unless_frozen(fill)
    if "O_DIRECT" in fill.stdout + fill.stderr or "direct=1" in fill.stderr:
        raise no_direct_io()
    text = fill.check().stdout
    report = json.JSONDecoder().raw_decode(text, text.index("{\n"))[0]
    written = min(0 if each["error"] else int(each["write"]["io_bytes"]) for each in report["jobs"])
    if len(report["jobs"]) != jobs or (not seconds and written < file_size):
        raise Refusal("fio_short_layout", "the working set was not written in full")
    return written


def _wait_unless_frozen(fill: Process) -> None:
    """A freeze can leave fio 3.33 waiting for ever on its last requests, and a large fill's deadline is days away."""
    awake = time.monotonic()
    while not fill.ended_within(0.05):
        if time.monotonic() - awake > FROZEN_SECONDS:
            raise Refusal(
                "fio_frozen_layout", "the host was frozen while the working set was being written; run it again"
            )
        awake = time.monotonic()


def _timed_command(job: Job) -> list[str]:
    args, size = job.args, job.kept["file_size"]
    command = [
        *_common(job, job.kept["folder"], "json+"),
        f"--rw={args['pattern']}", f"--bs={args['block_size']}", f"--iodepth={args['queue_depth']}", "--time_based",
        "--group_reporting", "--lat_percentiles=1", "--randrepeat=0", "--norandommap",
        "--random_generator=tausworthe64", f"--filesize={size}",
        f"--log_avg_msec={args['log_ms']}", f"--bwavgtime={args['log_ms']}",
    ]  # fmt: skip
    if args["pattern"] == "randrw":
        command.append(f"--rwmixread={round(100 * args['read_share'])}")
    if job.kept["written"]:
        command.append("--allow_file_create=0")
    # The warm-up is a job of its own: fio's ramp_time would keep it out of the logs, where a peak is looked for.
    if args["warmup"]:
        # It takes the second half, so that it does not prime a cache for the sequential pass that follows.
        half = size // args["block_size"] // 2 * args["block_size"]
        command += ["--name=warmup", f"--runtime={max(round(args['warmup'] * 1000), 1)}ms", "--write_bw_log=warmup"]
        command += [f"--offset={half}", f"--size={size - half}"]
    timed_ms = round((args["duration"] - args["warmup"]) * 1000)
    return [
        *command,
        "--name=timed",
        "--stonewall",
        f"--runtime={timed_ms}ms",
        "--write_bw_log=timed",
        f"--size={size}",
    ]
