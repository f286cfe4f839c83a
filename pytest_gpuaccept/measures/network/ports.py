"""A host's ports, from what the kernel and ibstat say of them."""

from dataclasses import dataclass, replace
from typing import Any

from ...evidence.round import Round
from ...language.units import PORT_RATE, show
from ...reasons import Reason
from ...tools.ibstat import RdmaPort, gigabits, parse_ports

# A hypervisor's devices, whose speed is a constant in their driver.
VIRTUAL_DRIVERS = frozenset(
    ("virtio_net", "hv_netvsc", "vif", "xen-netfront", "vmxnet3", "e1000", "8139cp", "ena", "efa", "gve")
)
# ConnectX virtual functions, by PCI id; ibstat prints it in decimal, after "MT".
FUNCTION_IDS = (0x1004, 0x1014, 0x1016, 0x1018, 0x101A, 0x101C, 0x101E)
FUNCTION_MODELS = frozenset(spelling for each in FUNCTION_IDS for spelling in (f"{each:#x}", f"MT{each}"))
FUNCTION_DRIVERS = ("iavf", "ixgbevf", "i40evf", "igbvf")
ARPHRD_INFINIBAND = "32"


@dataclass(frozen=True)
class Port:
    names: tuple[str, ...]  # an RDMA port also goes by its interface's name
    link_layer: str
    active: bool
    speed: float | None  # bytes a second
    mtu: int | None
    virtual: bool = False
    stacked: bool = False  # a bond or VLAN over other ports
    function: bool = False  # an SR-IOV share of a real port
    rdma: bool = False

    def is_of(self, layer: str) -> bool:
        return layer == self.link_layer.lower() or (layer == "roce" and self.rdma and self.link_layer == "Ethernet")

    def share_taken(self, rate: float) -> Reason | None:
        """A note on the share of the port's rate that `rate` is; None if the port gives no rate."""
        if not self.speed:
            return None
        gigabit = self.link_layer == "Ethernet" and self.speed >= 1e9 / 8
        speed = f"{self.speed * 8 / 1e9:g}GbE" if gigabit else show(self.speed, PORT_RATE, trim=True)
        share = f"{100 * rate / self.speed:.{1 if rate < 0.1 * self.speed else 0}f}%"
        if self.virtual:
            return Reason("share_of_virtual_port", t"{share} of the {speed} that the virtual port claims")
        return Reason("share_of_port", t"{share} of the {speed} port")


def of_interface(facts: dict[str, Any]) -> Port:
    stacked = facts["kind"] in ("bond", "vlan") and bool(facts["lower"])
    if stacked:
        virtual = any(of_interface(lower).virtual for lower in facts["lower"])
    else:
        virtual = not facts["driver"] or facts["driver"] in VIRTUAL_DRIVERS
    megabits = int(facts["speed"]) if facts["speed"].isdecimal() else 0
    return Port(
        (facts["name"],),
        "InfiniBand" if facts["type"] == ARPHRD_INFINIBAND else "Ethernet",
        facts["carrier"] == "1",
        megabits * 1e6 / 8 if 0 < megabits < 2**31 else None,  # an unknown speed is -1, signed or not
        int(facts["mtu"]) if facts["mtu"].isdecimal() else None,
        virtual,
        stacked,
        facts["driver"] in FUNCTION_DRIVERS or facts["model"] in FUNCTION_MODELS,
    )


def of_rdma(facts: dict[str, Any]) -> RdmaPort:
    active = facts["state"].endswith("ACTIVE") and facts["phys_state"].endswith("LinkUp")
    return RdmaPort(
        facts["name"], facts["number"], facts["model"], active, gigabits(facts["rate"]), facts["link_layer"]
    )


def ports_in(evidence: Round) -> list[Port]:
    """Each physical port once, although it may be both an interface and an RDMA device."""
    interfaces = {each["name"]: of_interface(each) for each in evidence.facts["interfaces"]}
    kernel = {(each["name"], each["number"]): each for each in evidence.facts["rdma"]}
    ibstat = evidence.steps.get("ibstat")
    listed = parse_ports(evidence.output("ibstat")) if ibstat and ibstat.get("exit") == 0 else []
    ports = []
    for port in listed or map(of_rdma, kernel.values()):
        facts = kernel.get((port.device, port.number), {})
        own = [interfaces.pop(name) for name in facts.get("interfaces", ()) if name in interfaces]
        if facts.get("nvlink_bridge"):
            continue
        name = f"{port.device}:{port.number}"
        names = (*((port.device, name) if port.number == 1 else (name, port.device)), *(each.names[0] for each in own))
        # Soft-RoCE has no device behind it, and makes its rate up.
        virtual = bool(facts) and (not facts["driver"] or facts["driver"] in VIRTUAL_DRIVERS)
        mtu = min((each.mtu for each in own if each.mtu), default=None)
        found = Port(names, port.link_layer, port.active, port.rate, mtu, virtual, rdma=True)
        ports.append(replace(found, function=port.model in FUNCTION_MODELS))
    return [*ports, *interfaces.values()]
