"""This host's ports and routes, and what the jobs between two hosts share."""

from __future__ import annotations

import contextlib
import fcntl
import ipaddress
import os
import socket
import time
from typing import Any, Callable, Iterator

from .basics import Refusal, identity, list_folder, read_text
from .job import Job
from .process import Process

SYSFS = "/sys/class"
SIOCGIFADDR = 0x8915
LISTEN_SECONDS = 10
CONNECTX_7 = "0x1021"


def interfaces() -> list[dict[str, Any]]:
    names = [name for name in list_folder(f"{SYSFS}/net") if name != "lo"]
    return [interface(name) for name in names if os.path.isdir(f"{SYSFS}/net/{name}")]


def interface(name: str) -> dict[str, Any]:
    folder = f"{SYSFS}/net/{name}"
    facts: dict[str, Any] = {key: read_text(f"{folder}/{key}") for key in ("carrier", "speed", "mtu", "type")}
    events = dict(line.partition("=")[::2] for line in read_text(f"{folder}/uevent").splitlines())
    lower = [interface(link[6:]) for link in list_folder(folder) if link.startswith("lower_")]
    return {"name": name, "kind": events.get("DEVTYPE", ""), "lower": lower, **facts, **_device(folder)}


def rdma_ports() -> list[dict[str, Any]]:
    ports = []
    for name in list_folder(f"{SYSFS}/infiniband"):
        folder = f"{SYSFS}/infiniband/{name}"
        for number in list_folder(f"{folder}/ports"):
            keys = ("state", "phys_state", "rate", "link_layer")
            facts = {key: read_text(f"{folder}/ports/{number}/{key}") for key in keys}
            interfaces = [
                each
                for each in list_folder(f"{folder}/device/net")
                if read_text(f"{folder}/device/net/{each}/dev_port") in ("", str(int(number) - 1))
            ]
            port = {"name": name, "number": int(number), "interfaces": interfaces, **facts, **_device(folder)}
            bridge = (port["model"], port["link_layer"]) == (CONNECTX_7, "InfiniBand") and _manages_nvlink(folder)
            ports.append({**port, "nvlink_bridge": bridge})
    return ports


def active_rdma_ports() -> list[dict[str, Any]]:
    return [port for port in rdma_ports() if port["state"].endswith("ACTIVE") and not port["nvlink_bridge"]]


def _manages_nvlink(folder: str) -> bool:
    """On HGX B200 and B300, a ConnectX-7 leads to the NVSwitches and to no network. Only root can read the mark in its
    product data, but it has four functions, and a real InfiniBand adapter at most two."""
    slot = os.path.realpath(f"{folder}/device").rpartition(".")[0]
    functions = [f"{slot}.{number}" for number in range(4) if read_text(f"{slot}.{number}/device") == CONNECTX_7]
    return len(functions) == 4 or any("SMDL=SW_MNG" in read_text(f"{each}/vpd") for each in functions)


def _device(folder: str) -> dict[str, str]:
    driver = f"{folder}/device/driver"
    return {
        "driver": os.path.basename(os.readlink(driver)) if os.path.islink(driver) else "",
        "model": read_text(f"{folder}/device/device"),
    }


def route_to(address: str) -> dict[str, Any]:
    """Where traffic for `address` leaves this host. Nothing is sent."""
    try:
        family, _, _, _, target = socket.getaddrinfo(address, 9, type=socket.SOCK_DGRAM)[0]
        with socket.socket(family, socket.SOCK_DGRAM) as probe:
            probe.connect(target)
            source = probe.getsockname()[0]
    except (OSError, UnicodeError) as error:
        raise Refusal(
            "no_route",
            "this host has no way to {address} ({said})",
            address=address[:100],
            said=getattr(error, "strerror", error),
        ) from None
    name = _interface_with(source)
    return {
        "address": target[0],
        "local": source == target[0] or _ip(str(target[0])).is_loopback,
        "interface": interface(name) if name else None,
    }


def route_to_peer(job: Job) -> str:
    """Record the way to the job's peer, and return its address as a number."""
    route = job.facts["route"] = route_to(job.args["address"])
    job.facts["interfaces"] = _linked_ports()
    server = job.args["server"]
    if server and route["local"] and server["boot_id"] != identity()["boot_id"]:
        raise Refusal(
            "peer_is_this_host",
            "{address} is this host itself; set `address` for {peer} in the hosts file",
            address=route["address"],
            peer=job.args["peer"],
        )
    return str(route["address"])


def _linked_ports() -> list[dict[str, Any]]:
    return [each for each in interfaces() if each["driver"] and each["carrier"] == "1"]


def family_of(address: str) -> socket.AddressFamily:
    return socket.AF_INET6 if ":" in address else socket.AF_INET


def _ip(address: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address:
    return ipaddress.ip_address(address.partition("%")[0])


def _interface_with(source: str) -> str:
    packed = _ip(source).packed
    for line in read_text("/proc/net/if_inet6").splitlines():
        if line.split()[0] == packed.hex():
            return line.split()[-1]
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as probe:
        for name in list_folder(f"{SYSFS}/net"):
            with contextlib.suppress(OSError):
                if fcntl.ioctl(probe, SIOCGIFADDR, name.encode().ljust(40, b"\0"))[20:24] == packed:
                    return name
    return ""


def own_address(address: str) -> str:
    """`address` if a server can listen on it alone. A name, or an address behind NAT, gives an empty one."""
    try:
        _ip(address)
        with socket.socket(family_of(address)) as probe:
            probe.bind((address, 0))
    except (OSError, ValueError):
        return ""
    return address


@contextlib.contextmanager
def ports_from(first: int | None, count: int) -> Iterator[list[int]]:
    """Without `first`, free ports. Meanwhile the kernel gives them to nobody else, though a server may ask for them."""
    if first:
        if taken := _listening().intersection(range(first, first + count)):
            raise Refusal(
                "port_in_use", "port {port} is in use; choose another `port`, or leave that key out", port=min(taken)
            )
        yield list(range(first, first + count))
        return
    with contextlib.ExitStack() as stack:
        probes = [stack.enter_context(socket.socket()) for _ in range(count)]
        for probe in probes:
            probe.bind(("", 0))
            probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        yield [probe.getsockname()[1] for probe in probes]


def await_listeners(servers: dict[int, Process]) -> None:
    """Seen in the kernel's table, since a trial connection would use up a one-off server."""
    deadline = time.monotonic() + LISTEN_SECONDS
    while waiting := servers.keys() - _listening():
        for port in waiting:
            if not servers[port].running:
                raise Refusal(
                    "server_did_not_start",
                    "{name} did not start: {said}",
                    name=servers[port].check().step["name"],
                    said=servers[port].stdout[-300:],
                )
        if time.monotonic() > deadline:
            raise Refusal(
                "server_not_listening", "the server did not listen within {seconds} s", seconds=LISTEN_SECONDS
            )
        time.sleep(0.01)


def _listening() -> set[int]:
    rows = (line.split() for table in ("tcp", "tcp6") for line in read_text(f"/proc/net/{table}").splitlines()[1:])
    return {int(row[1].rpartition(":")[2], 16) for row in rows if row[3] == "0A"}


def offer(job: Job, **facts: Any) -> None:
    """Tell the controller how to reach this server, and wait until its client has ended."""
    with contextlib.suppress(Refusal):
        facts["interface"] = route_to(job.args["address"])["interface"]
    job.facts["offer"] = {"boot_id": identity()["boot_id"], "interfaces": _linked_ports(), **facts}
    job.ask(job.facts["offer"])


def in_role(job: Job, server: Callable[[Job], None], client: Callable[[Job], None]) -> None:
    if job.args.get("gone"):
        raise Refusal("peer_server_ended", "the server on {peer} ended before the test began", peer=job.args["peer"])
    (server if job.args["role"] == "server" else client)(job)
