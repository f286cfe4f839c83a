"""Times round trips without root: to an echo of our own, to a TCP port, or through ping."""

from __future__ import annotations

import os
import socket
import threading
from typing import Callable

from .. import network
from ..basics import PROBE_PATIENCE, Refusal, write_json
from ..job import Job
from ..probes import Echoes, Handshakes, echo, stamping

TRIAL_PROBES = 3
MOST_HOPS = 30
START_TTL = 64


def run(job: Job) -> None:
    network.in_role(job, _serve, _measure)


def _measure(job: Job) -> None:
    args = job.args
    address = network.route_to_peer(job)
    if not args["server"] and not args["peer_port"]:
        _ping(job, address)
        return
    server = args["server"]
    protocol, port = ("UDP", server["port"]) if server else ("TCP", args["peer_port"])

    def times(count: int, interval: float, patience: float, ttl: int = START_TTL) -> list[float | None]:
        prober = (
            Echoes(address, port, bytes.fromhex(server["nonce"]), ttl) if server else Handshakes(address, port, ttl)
        )
        return prober.times(count, interval, patience)

    # The trial also resolves the neighbour, which would make the first probe slow.
    trial = [seconds for seconds in times(TRIAL_PROBES, 0.02, PROBE_PATIENCE) if seconds is not None]
    if not trial:
        raise Refusal(
            "peer_silent",
            "{peer} did not answer on {protocol} port {port}; is a firewall in the way?",
            peer=args["peer"],
            protocol=protocol,
            port=port,
        )
    write_json(os.path.join(job.folder, "times.json"), times(args["probes"], args["interval"], PROBE_PATIENCE))
    patience = min(0.2 + 4 * max(trial), PROBE_PATIENCE)
    job.facts.update(protocol=protocol, hops=_hops(lambda ttl: any(times(TRIAL_PROBES, 0.02, patience, ttl))))


def _hops(reaches: Callable[[int], bool]) -> int | None:
    return next((ttl for ttl in range(1, MOST_HOPS + 1) if reaches(ttl)), None)


def _ping(job: Job, address: str) -> None:
    if not job.site.find("ping"):
        raise Refusal(
            "no_ping", "there is no ping here; give {peer} a TCP `port` in the hosts file", peer=job.args["peer"]
        )

    def ping(name: str, count: int, interval: float, *more: str) -> int | None:
        argv = ["ping", "-n", "-W", "1", "-c", str(count), "-i", f"{interval:g}", *more, address]
        return job.run(name, argv, 30 + 2 * count * max(interval, 0.02)).exit

    interval = job.args["interval"]
    if ping("trial", TRIAL_PROBES, interval):
        interval = max(interval, 0.2)  # the least that an older ping allows a user
        if ping("slow-trial", TRIAL_PROBES, interval):
            raise Refusal(
                "ping_unanswered",
                "ping got no answer from {peer}; give it a TCP `port` in the hosts file",
                peer=job.args["peer"],
            )
    ping("ping", job.args["probes"], interval)
    hops = _hops(lambda ttl: ping(f"ttl-{ttl}", TRIAL_PROBES, interval, "-t", str(ttl)) == 0)
    job.facts.update(protocol="ICMP", hops=hops)


def _serve(job: Job) -> None:
    address, token, done = job.args["address"], os.urandom(16), threading.Event()
    with stamping(socket.socket(network.family_of(address), socket.SOCK_DGRAM)) as channel:
        try:
            channel.bind((network.own_address(address), job.args["port"] or 0))
        except OSError as error:
            raise Refusal(
                "udp_cannot_listen",
                "cannot listen on UDP port {port} ({said}); choose another",
                port=job.args["port"],
                said=error.strerror,
            ) from None
        channel.settimeout(0.05)
        thread = threading.Thread(target=echo, args=(channel, token, done), daemon=True)
        thread.start()
        try:
            network.offer(job, port=channel.getsockname()[1], nonce=token.hex())
        finally:
            done.set()
            thread.join()
