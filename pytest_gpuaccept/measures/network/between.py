"""A measure of the way between two hosts."""

import contextlib
from collections.abc import Callable, Collection
from typing import Annotated, Any, ClassVar

from pydantic import Field

from ...errors import BadKey, Unmeasurable
from ...evidence.record import reason_in
from ...evidence.round import Round
from ...language.fields import Count
from ...language.text import quoted, suggest
from ...reasons import Reason, joined
from ...verdict.reading import Findings, Reading
from ..base import Collector, Context, Measure
from ..busy import allowing_for_others
from ..method import Method
from ..roles import PlainText
from .pairing import cause
from .schedule import Schedule
from .way import through, why_slower_way


class PeerMethod(Method):
    peer: PlainText | None = None
    """The other end: a host or a peer in the hosts file. By default the clause's own hosts are paired."""
    port: Annotated[Count, Field(ge=1024, le=65000)] | None = None
    """The first of the ports that the test's server listens on, for a firewall. By default, any that are free."""


def each_reading(findings: Findings, change: Callable[[str, Reading], Reading]) -> Findings:
    return {name: change(name, each) if isinstance(each, Reading) else each for name, each in findings.items()}


class BetweenHosts[P: PeerMethod](Measure[P]):
    """The agent's job `kind` is started as a server on the peer and as a client on the host."""

    kind: ClassVar[str]
    over_ip: ClassVar[bool] = True  # so that the peer's address decides which ports are tested
    margin: ClassVar[float] = 0.05  # a pair that trails the best by this share is looked into
    location_keys = frozenset({"peer", "port"})
    unattended = False

    def arguments(self, method: P) -> dict[str, Any]:
        return method.model_dump()

    def longest(self, method: P) -> float:
        """The seconds that one test can take."""
        raise NotImplementedError

    def read_test(self, method: P, test: Round) -> Findings:
        raise NotImplementedError

    def merit(self, findings: Findings) -> float:
        """One figure to compare pairs by; higher is better."""
        raise NotImplementedError

    def turns(self, method: P, context: Context) -> int:
        """How many tests' time a round takes. Paired hosts also serve, and an odd one out waits."""
        return 1 if method.peer else 2 + len(context.hosts) % 2

    def check(self, method: P, context: Context) -> None:
        known = [*context.known_hosts, *context.peers]
        if method.peer is None:
            if len(context.hosts) < 2:
                raise BadKey("peer", "a clause on one host needs `peer`: another host, or a peer in the hosts file")
        elif method.peer not in known:
            missing = f"the hosts file has no host or peer {quoted(method.peer)}"
            raise BadKey("peer", f"{missing}; {suggest(method.peer, known)}")
        elif method.peer in context.hosts:
            raise BadKey("peer", f"{method.peer} cannot test with itself; leave it out of the clause's `hosts`")

    def partners(self, method: P, context: Context) -> list[str]:
        return [name for name in ([method.peer] if method.peer else context.hosts) if name not in context.peers]

    def collect(self, collector: Collector) -> None:
        Schedule(self, collector).run()

    def merit_of(self, method: P, test: Round | None) -> float:
        with contextlib.suppress(Unmeasurable):
            return self.merit(self.read_test(method, test.valid())) if test else 0.0
        return 0.0

    def read_round(self, method: P, evidence: Round) -> Findings:
        test, note = (evidence, _with(method.peer)) if method.peer else self._counting_test(method, evidence)
        try:
            findings = self.with_biases(self.read_test(method, test.valid()), [test])
        except Unmeasurable as error:
            raise Unmeasurable("pair_test_failed", t"{error.why} ({note})") from None
        ports = through(test) if self.over_ip else None
        return each_reading(findings, lambda _, reading: reading.noting(joined(note, ports)))

    def with_biases(self, findings: Findings, tests: Collection[Round]) -> Findings:
        """The tenant's own load or a slower port can only hurt a test, and a way within one machine only flatter it."""
        servers = filter(None, (_beside(test, "server") for test in tests))
        findings = allowing_for_others(findings, self.metrics, [*tests, *servers])
        lower = {metric.name for metric in self.metrics if metric.better == "lower"}
        if self.over_ip and (slower := next(filter(None, map(why_slower_way, tests)), None)):
            findings = each_reading(
                findings, lambda name, each: (each.may_be_lower if name in lower else each.may_be_higher)(slower)
            )
        if not any(map(_on_one_machine, tests)):
            return findings
        why = Reason("one_machine", t"both ends are on one machine, so the traffic never met the network")
        return each_reading(
            findings, lambda name, each: (each.may_be_higher if name in lower else each.may_be_lower)(why)
        )

    def _counting_test(self, method: P, evidence: Round) -> tuple[Round, Reason]:
        """The test that counts for a paired host, and what its other tests showed."""
        facts, partner = evidence.facts, evidence.facts["partner"]
        first, second, control = (_beside(evidence, name) for name in ("first", "second", "control"))
        other = second.record.get("args", {}).get("peer") if second else None
        merits = [self.merit_of(method, test) for test in (first, second, control)]
        found = cause(merits[0], merits[1], merits[2] if facts["control"] else None, self.margin)
        if second and found == "partner":
            fault = Reason("partner_slow", t"was as slow") if merits[2] else Reason("partner_failed", t"failed")
            return second, Reason(
                "partner_at_fault",
                t"with {other}; its first partner, {partner}, is at fault: it {fault} with {facts['control']} too",
            )
        if first is None:
            missing = Reason("pair_test_missing", t"the evidence of the test is missing")
            raise Unmeasurable.because(reason_in(facts, "failure") if facts["failure"] else missing)
        if found == "host":
            return first, Reason(
                "host_at_fault", t"with {partner}, and no better with {other}, so the cause is at this host"
            )
        if found == "path":
            return first, Reason(
                "path_at_fault",
                t"with {partner}; both did better with other hosts, so the cause lies between them, or has passed",
            )
        if facts["compared"] and not second:
            return first, _with(partner)
        return first, Reason("either_end", t"with {partner}, and either end may set the figure")


def _with(peer: str) -> Reason:
    return Reason("with_peer", t"with {peer}")


def server_was_lost(test: Round) -> bool:
    """Whether a server of our own served the test, and is not known to have lasted."""
    server = _beside(test, "server")
    return bool(test.record["args"]["server"]) and (server is None or server.failure is not None)


def _beside(evidence: Round, name: str) -> Round | None:
    with contextlib.suppress(Unmeasurable):
        return evidence.beside(name)
    return None


def _on_one_machine(test: Round) -> bool:
    server = test.record["args"]["server"]
    return bool(test.facts["route"]["local"] or (server and server["boot_id"] == test.record["host"]["boot_id"]))
