import fnmatch
import math
from collections import Counter
from typing import Annotated, Literal

from pydantic import BeforeValidator, Field, WithJsonSchema

from ...errors import Unmeasurable
from ...evidence.round import Round
from ...language.fields import AnyCase, Count, Texts, quantity
from ...language.limits import Choice, Range
from ...language.metrics import Metric
from ...language.text import listed, quoted
from ...language.units import COUNT, PORT_RATE, TEXT, show
from ...reasons import Reason
from ...verdict.reading import Findings, Label, Part, Reading, Unknown
from ..base import Context, JobSpec, Measure
from ..method import Limits, Method
from ..network.ports import Port, ports_in
from ..roles import Role
from ..wording import with_commas

LAYERS = ("Ethernet", "InfiniBand", "RoCE")
_DOWN = Reason("port_down", t"the port is down")
_NONE = Reason("no_ports", t"none")
_UNRATED = Reason("port_unrated", t"unrated")
Layer = Annotated[Literal["ethernet", "infiniband", "roce"], AnyCase]
Layers = Annotated[
    list[Layer],
    BeforeValidator(lambda value: [value] if isinstance(value, str) else value),
    WithJsonSchema({"type": ["string", "array"]}),
]
PortRate = Annotated[float, Field(gt=0), quantity(PORT_RATE), WithJsonSchema({"type": "string"}), PORT_RATE]


class PortMethod(Method):
    interface: Annotated[Texts, Role.PLAIN] = Field(default_factory=list)
    """Names or patterns of interfaces or RDMA devices, such as `eth0` or `mlx5_*`. By default, all physical ports."""
    link_layer: Layers = Field(default_factory=list)
    """Only ports of this kind count as active ones. By default, the limit on `link_layer`."""
    rate: PortRate | None = None
    """Only ports of this rate or more count as active ones. By default, the limit on `speed`."""
    ports: Count | None = None
    """How many ports the other limits are on: the best so many. By default the limit on `active_ports`; without one,
    all that `interface` names, or else the best one."""


class NetworkPort(Measure[PortMethod]):
    """The ports are read from the kernel, and from ibstat where the host has it. Management and unused ports neither
    fail a clause nor make up its count, nor do those that manage NVLink. What a virtual port claims is inconclusive. No
    traffic is sent."""

    name = "network.port"
    method = PortMethod
    metrics = (
        Metric("speed", PORT_RATE, "The port's signalling rate, which is no guarantee of bandwidth.", "higher"),
        Metric("active_ports", COUNT, "Ports that are up, at `rate` and of `link_layer`.", "higher"),
        Metric("link_layer", TEXT, "Ethernet, InfiniBand, or RoCE (Ethernet with RDMA).", choices=LAYERS),
        Metric("mtu", COUNT, "The largest IP packet of the port's interface, in bytes.", "higher"),
    )
    tried_on = "real virtual ports (veth, virtio); physical and RDMA ports only as recorded ibstat output"
    location_keys = frozenset({"interface"})

    def complete(self, method: PortMethod, limits: Limits) -> PortMethod:
        def floor(name: str) -> float | None:
            limit = limits.get(name)
            if not isinstance(limit, Range) or limit.relative or limit.low <= 0:
                return None
            return limit.low + limit.strict

        layer, count = limits.get("link_layer"), floor("active_ports")
        layers = [each.lower() for each in LAYERS if isinstance(layer, Choice) and layer.holds(each)]
        return method.with_defaults(link_layer=layers, rate=floor("speed"), ports=count and math.ceil(count))

    def job(self, method: PortMethod, context: Context) -> JobSpec:
        return JobSpec("ports", {}, 90)

    def read_round(self, method: PortMethod, evidence: Round) -> Findings:
        ports = _in_question(method, ports_in(evidence))
        best_first = sorted(ports, key=lambda port: (not port.active, not _fits(method, port), -(port.speed or 0)))
        judged = best_first[: method.ports or (None if method.interface else 1)]
        chosen = not (method.ports or method.interface or len(ports) == 1)
        note = Reason("best_port", t"the best of {len(ports)} ports") if chosen else None
        return {
            "speed": [_speed(port, note) for port in judged],
            "active_ports": _active(method, ports),
            "link_layer": [_link_layer(method, port, note) for port in judged],
            "mtu": [_mtu(port, note) for port in judged],
        }


def _in_question(method: PortMethod, ports: list[Port]) -> list[Port]:
    def named(port: Port, pattern: str) -> bool:
        return any(fnmatch.fnmatchcase(name, pattern) for name in port.names)

    for pattern in method.interface:
        if not any(named(port, pattern) for port in ports):
            seen = listed((port.names[0] for port in ports), 16) or _NONE
            raise Unmeasurable("no_such_port", t"no port here is named {quoted(pattern)}; this host shows {seen}")
    if method.interface:
        return [port for port in ports if any(named(port, pattern) for pattern in method.interface)]
    if not ports:
        raise Unmeasurable("host_no_ports", t"this host shows no network ports")
    return [port for port in ports if not (port.virtual or port.stacked)] or ports


def _fits(method: PortMethod, port: Port) -> bool:
    return not method.link_layer or any(map(port.is_of, method.link_layer))


def _claim(port: Port) -> Reason:
    name = port.names[0]
    return Reason(
        "virtual_port", t"{name} is a virtual port, whose claims prove nothing; guarantee a measured bandwidth instead"
    )


def _speed(port: Port, note: Reason | None) -> Part:
    name = port.names[0]
    if not port.active:
        return Reading.exact(0, name, _DOWN)
    if port.speed is None:
        silent = Reason("port_no_speed", t"the port does not report its speed")
        return Unknown(_claim(port) if port.virtual else silent, name)
    reading = Reading.exact(port.speed, name, note)
    if port.virtual:
        return reading.may_be_higher(_claim(port)).may_be_lower(None)
    shared = Reason("sriov_port", t"it is an SR-IOV function, so the port may be shared")
    return reading.noting(shared if port.function else None)


def _active(method: PortMethod, ports: list[Port]) -> Reading:
    up = [port for port in ports if port.active]
    fitting = [port for port in up if _fits(method, port)]
    count = sum((port.speed or 0) >= (method.rate or 0) for port in fitting)
    kinds = Counter((show(p.speed, PORT_RATE, trim=True) if p.speed else _UNRATED, p.link_layer) for p in up)
    each = (Reason("port_kind", t"{number} x {rate} {layer}") for (rate, layer), number in kinds.most_common())
    found = with_commas(each) or _NONE
    reading = Reading.exact(count, note=Reason("ports_up", t"up: {found}"))
    if down := listed(port.names[0] for port in ports if not port.active):
        reading = reading.noting(Reason("ports_down", t"down: {down}"))
    if virtual := next((port for port in up if port.virtual), None):
        return reading.may_be_higher(_claim(virtual)).may_be_lower(None)
    if unrated := next((port.names[0] for port in fitting if method.rate and port.speed is None), None):
        return reading.may_be_higher(Reason("named_port_no_speed", t"{unrated} does not report its speed"))
    return reading


def _link_layer(method: PortMethod, port: Port, note: Reason | None) -> Part:
    layer = "RoCE" if "roce" in method.link_layer and port.is_of("roce") else port.link_layer
    doubt = _claim(port) if port.virtual else None if port.active else _DOWN
    return Label(layer, doubt, port.names[0], note)


def _mtu(port: Port, note: Reason | None) -> Part:
    if port.mtu is None:
        return Unknown(Reason("port_no_mtu", t"the port has no IP interface to take an MTU from"), port.names[0])
    return Reading.exact(port.mtu, port.names[0], note)


MEASURE = NetworkPort()
