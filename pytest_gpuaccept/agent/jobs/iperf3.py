"""Either end of a TCP test. Each iperf3 process has its own port, since before 3.16 a process has one thread."""

from __future__ import annotations

import math
import re

from .. import network
from ..basics import Refusal
from ..job import Job
from ..resources import usable_cpus

CONNECT_MS = 10_000
OVERRUN_SECONDS = 45


def run(job: Job) -> None:
    # Earlier ones lack options that are needed, or count bytes that arrive after the end.
    if old := re.match(r"iperf (2|3\.[0-4])\b\S*", job.run("version", ["iperf3", "--version"]).stdout):
        raise Refusal(
            "iperf3_too_old",
            "{version} is too old; install iperf3 3.5 or later, or hand one over under `tools`",
            version=old[0],
        )
    network.in_role(job, _serve, _measure)


def _common(job: Job, port: int) -> list[str]:
    return ["iperf3", "--json", f"--port={port}", f"--interval={job.args['step']:.3f}"]


def _serve(job: Job) -> None:
    args = job.args
    address = network.own_address(args["address"])
    with network.ports_from(args["port"], args["processes"]) as ports:
        servers = {
            port: job.start(
                f"iperf3-{number}",
                [*_common(job, port), "--server", "--one-off", *([f"--bind={address}"] if address else [])],
                job.task.lifetime,
                {"TMPDIR": job.folder},  # it keeps its buffers in a file, and /tmp may be read-only
            )
            for number, port in enumerate(ports)
        }
        network.await_listeners(servers)
    network.offer(job, ports=list(servers), cpus=usable_cpus())


def _measure(job: Job) -> None:
    args = job.args
    address = network.route_to_peer(job)
    ports = args["server"]["ports"] if args["server"] else [args["peer_port"] or 5201]
    seconds = math.ceil(args["duration"])
    options = [f"--client={address}", f"--time={seconds}", f"--connect-timeout={CONNECT_MS}"]
    options.append("--reverse" if args["direction"] == "receive" else "--get-server-output")
    job.facts.update(cpus=usable_cpus(), together=job.together())
    clients = [
        job.start(
            f"iperf3-{number}",
            [*_common(job, port), *options, f"--parallel={len(range(number, args['streams'], len(ports)))}"],
            seconds + OVERRUN_SECONDS,
            {"TMPDIR": job.folder},
        )
        for number, port in enumerate(ports)
    ]
    for client in clients:
        client.wait()
