"""The ports that a test over IP went through, and whether they were the ones that a clause is about."""

from collections.abc import Iterator
from typing import Any

from ...evidence.round import Round
from ...language.units import PORT_RATE, show
from ...reasons import Reason
from .ports import of_interface

Interface = dict[str, Any]


def through(test: Round) -> Reason | None:
    own = test.facts["route"]["interface"]
    theirs = (test.record["args"]["server"] or {}).get("interface")
    if own and theirs:
        port, peer_port = own["name"], theirs["name"]
        return Reason("through_ports", t"through {port} here and {peer_port} there")
    return own_port(test)


def own_port(test: Round) -> Reason | None:
    port = test.facts["route"].get("interface")
    return Reason("through_port", t"through {port['name']}") if port else None


def why_slower_way(test: Round) -> Reason | None:
    """Without an `address` in the hosts file a test goes where SSH does, which is often a management network."""
    args = test.record["args"]
    if args.get("address_stated", True) or test.facts["route"]["local"]:
        return None
    server, peer = args["server"] or {}, args["peer"]
    ends = (
        (Reason("here", t"here"), test.facts["route"]["interface"], test.facts.get("interfaces", ())),
        (Reason("on_peer", t"on {peer}"), server.get("interface"), server.get("interfaces", ())),
    )
    for where, used, others in ends:
        fastest = max((each for each in others if each["name"] not in _names(used)), key=_speed, default=None)
        if fastest and _speed(fastest) > _speed(used):
            name, speed = fastest["name"], show(_speed(fastest), PORT_RATE, trim=True)
            return Reason(
                "slower_port",
                t"the test followed SSH, and not the faster port {name} ({speed}) {where}; "
                t"set the `address` of {peer} in the hosts file to the one that the clause is about",
            )
    return None


def _speed(interface: Interface | None) -> float:
    """What real ports can carry for it; 0 if that is not known."""
    if not interface or not (port := of_interface(interface)).active:
        return 0.0
    return max([0.0 if port.virtual else port.speed or 0.0, *map(_speed, interface["lower"])])


def _names(interface: Interface | None) -> Iterator[str]:
    if interface:
        yield interface["name"]
        for lower in interface["lower"]:
            yield from _names(lower)
