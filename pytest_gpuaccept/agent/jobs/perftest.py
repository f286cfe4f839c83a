"""Either end of perftest's RDMA writes. A run gives one figure, so there are several, each on a port of its own."""

from __future__ import annotations

import contextlib
import os
import resource

from .. import network
from ..basics import Refusal, read_text
from ..job import Job

LATENCY_EXCHANGES = 20_000
OVERRUN_SECONDS = 60


def run(job: Job) -> None:
    most = resource.getrlimit(resource.RLIMIT_MEMLOCK)[1]
    resource.setrlimit(resource.RLIMIT_MEMLOCK, (most, most))  # RDMA pins its buffers
    job.facts["memlock"] = None if most == resource.RLIM_INFINITY else most
    network.in_role(job, _serve, _measure)


def _commands(job: Job) -> dict[str, list[str]]:
    """Both ends need the same options."""
    args = job.args
    job.site.require("ib_write_lat" if args["tests"] == "latency" else "ib_write_bw")
    if ":" in args["address"]:
        raise Refusal(
            "perftest_needs_ipv4",
            "perftest meets its peer over IPv4; give {peer} such an `address` in the hosts file",
            peer=args["peer"],
        )
    device, _, number = _device(job).partition(":")
    job.facts["near"] = _move_near(device)
    common = ["-F", f"--ib-dev={device}", f"--ib-port={number or 1}"]
    common += [] if args["gid_index"] is None else [f"--gid-index={args['gid_index']}"]
    bandwidth = ["ib_write_bw", *common, "--report_gbits", f"--size={args['message_size']}"]
    bandwidth += [f"--qp={args['queue_pairs']}", f"--duration={args['batch_seconds']}"]
    if args["gpu"] is not None:
        bandwidth.append(f"--use_{'cuda' if job.site.find('nvidia-smi') else 'rocm'}={args['gpu']}")
    commands = {} if args["tests"] == "latency" else {"bandwidth": bandwidth}
    if args["tests"] != "bandwidth" and job.site.find("ib_write_lat"):
        commands["latency"] = ["ib_write_lat", *common, "--size=2", f"--iters={LATENCY_EXCHANGES}"]
    return {f"{name}-{batch}": argv for name, argv in commands.items() for batch in range(args["batches"])}


def _device(job: Job) -> str:
    """By default the fastest active port: perftest's own choice, the first, is often the management port."""
    active = network.active_rdma_ports()
    if not (job.args["device"] or active):
        raise Refusal(
            "no_rdma_port", "this host shows no active RDMA port; in a container, pass /dev/infiniband through"
        )
    fastest = max(active, key=lambda port: float(port["rate"].partition(" ")[0] or 0), default={})
    device: str = job.args["device"] or f"{fastest['name']}:{fastest['number']}"
    job.facts.update(device=device, rdma=active)
    return device


def _move_near(device: str) -> bool:
    """On the far socket, perftest may reach half of the port's rate. Whether it cannot be there."""
    with contextlib.suppress(OSError, ValueError):
        folder = f"{network.SYSFS}/infiniband/{device}/device"
        if int(read_text(f"{folder}/numa_node")) >= 0:  # otherwise the kernel calls every CPU local
            mask = int(read_text(f"{folder}/local_cpus").replace(",", ""), 16)
            os.sched_setaffinity(0, [cpu for cpu in range(mask.bit_length()) if mask >> cpu & 1])
            return True
    return not os.path.exists("/sys/devices/system/node/node1")


def _serve(job: Job) -> None:
    commands = _commands(job)
    with network.ports_from(job.args["port"], len(commands)) as free:
        ports, limit = dict(zip(commands, free)), job.task.lifetime
        network.await_listeners(
            {port: job.start(name, [*commands[name], f"--port={port}"], limit) for name, port in ports.items()}
        )
    network.offer(job, ports=ports, near=job.facts["near"])


def _measure(job: Job) -> None:
    commands, ports = _commands(job), job.args["server"]["ports"]
    address = network.route_to_peer(job)
    failures = job.facts["failures"] = {}
    for name, argv in commands.items():
        metric = name.partition("-")[0]
        if metric == "bandwidth":
            job.together()
        if name in ports and metric not in failures:
            try:
                job.run(name, [*argv, f"--port={ports[name]}", address], job.args["batch_seconds"] + OVERRUN_SECONDS)
            except Refusal as failure:  # the other metric's runs still count
                failures[metric] = failure.as_record()
