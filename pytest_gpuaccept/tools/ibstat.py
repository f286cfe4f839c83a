"""The ports that `ibstat` lists."""

import re
from dataclasses import dataclass

from ..errors import Unmeasurable


@dataclass(frozen=True)
class RdmaPort:
    device: str
    number: int
    model: str
    active: bool
    rate: float | None  # bytes a second
    link_layer: str


def gigabits(text: str) -> float | None:
    """`400`, `40 (FDR10)` or sysfs's `400 Gb/sec (4X NDR)`, in bytes a second."""
    match = re.match(r"\d{1,5}(\.\d)?(?= |$)", text)
    return float(match[0]) * 1e9 / 8 or None if match else None


def parse_ports(text: str) -> list[RdmaPort]:
    ports = []
    _, *devices = re.split(r"^CA '([^'\n]+)'", text, flags=re.MULTILINE)
    for device, block in zip(devices[::2], devices[1::2], strict=True):
        head, *rest = re.split(r"^[ \t]*Port (\d{1,3}):", block, flags=re.MULTILINE)
        facts = _fields(head)
        if facts.get("Number of ports") != str(len(rest) // 2):
            raise Unmeasurable("ibstat_cut_short", t"ibstat's output is cut short")
        for number, port in zip(rest[::2], map(_fields, rest[1::2]), strict=True):
            if not port.keys() >= {"State", "Physical state", "Rate", "Link layer"}:
                raise Unmeasurable("ibstat_incomplete", t"ibstat's output lacks a port's state, rate or link layer")
            active = (port["State"], port["Physical state"]) == ("Active", "LinkUp")
            layer = "InfiniBand" if port["Link layer"] == "IB" else port["Link layer"]
            ports.append(RdmaPort(device, int(number), facts.get("CA type", ""), active, gigabits(port["Rate"]), layer))
    if len({(port.device, port.number) for port in ports}) < len(ports):
        raise Unmeasurable("ibstat_port_twice", t"ibstat lists a port twice")
    return ports


def _fields(text: str) -> dict[str, str]:
    pairs = (line.partition(":") for line in text.splitlines())
    return {name.strip(): value.strip() for name, _, value in pairs}
