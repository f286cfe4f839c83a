"""Runs a measure's tests between hosts: with a named peer, in pairs, or all at once for a total."""

import contextlib
from typing import Any

from ...agent.basics import SETUP_SECONDS
from ...errors import Unmeasurable
from ..base import Collector, JobSpec, PlannedRound
from .pairing import Pair, cause, ring, stand_ins, waves
lazy from .between import BetweenHosts

SLACK_SECONDS = 300  # for a job to start and end, and for a server to wait for its client
UTILIZATION = "watch.jsonl"


def _at_peer(peer: str, error: Unmeasurable) -> Unmeasurable:
    return Unmeasurable("at_peer", t"its peer {peer}: {error.why}")


class Schedule:
    def __init__(self, measure: BetweenHosts[Any], collector: Collector) -> None:
        self._measure, self._collector = measure, collector

    def run(self) -> None:
        collector = self._collector
        if collector.total:
            collector.at_once(self._all_rounds, collector.hosts)
            return
        for planned in collector.rounds:
            if planned.method.peer:
                self._with_named_peer(planned)
            else:
                self._in_pairs(planned)

    def _all_rounds(self, host: str) -> None:
        """Without a peer, each host's link carries one test in each direction."""
        context = self._collector.context
        for planned in self._collector.rounds:
            peer = planned.method.peer or ring(context.hosts)[host]
            if peer in context.peers and len(context.hosts) > 1:
                raise Unmeasurable(
                    "peer_one_at_a_time", t"{peer} takes one test at a time; for a total, list it under `hosts` instead"
                )
            self._test(planned, Pair(host, planned.name, host, peer))

    def _with_named_peer(self, planned: PlannedRound) -> None:
        def work(host: str) -> None:
            self._test(planned, Pair(host, planned.name, host, planned.method.peer))

        for host in self._collector.hosts:
            self._collector.at_once(work, [host])

    def _in_pairs(self, planned: PlannedRound) -> None:
        collector, name = self._collector, planned.name
        hosts = [host for host in collector.hosts if not collector.stored(host, name)]
        self._choose_partners(hosts, name)
        notes = {host: collector.stored(host, f"{name}.partner") for host in collector.context.hosts}
        partners = {host: note.facts["partner"] for host, note in notes.items() if note}
        hosts = [host for host in hosts if host in partners]
        failures = self._in_waves(planned, [Pair(host, f"{name}.first", host, partners[host]) for host in hosts])
        merits = {host: self._merit(planned, host, "first") for host in partners}
        substitutes = stand_ins(partners, merits, self._measure.margin)
        doubted = {host: substitutes[host] for host in hosts if host in substitutes and substitutes[host][0]}
        self._in_waves(planned, [Pair(host, f"{name}.second", host, other) for host, (other, _) in doubted.items()])
        seconds = {host: self._merit(planned, host, "second") for host in doubted}
        controls = {
            host: Pair(host, f"{name}.control", sound, partners[host])
            for host, (_, sound) in doubted.items()
            if sound and seconds[host] and cause(merits[host], seconds[host], None, self._measure.margin) != "host"
        }
        self._in_waves(planned, list(controls.values()))

        def conclude(host: str) -> None:
            if host in failures and not (host in controls and collector.stored(host, f"{name}.second")):
                raise failures[host]
            # This round is written last, so that a resumed run finishes the tests that it stands on.
            shown = collector.stored(host, f"{name}.first")
            files = {UTILIZATION: shown.content(UTILIZATION)} if shown and shown.names(UTILIZATION) else {}
            control = controls[host].client if host in controls else ""
            facts = {"partner": partners[host], "control": control, "compared": len(merits) > 2}
            why = failures[host].why if host in failures else None
            collector.store(host, name, facts | {"failure": str(why or ""), "why": why and why.as_data()}, files)

        collector.at_once(conclude, hosts)

    def _choose_partners(self, hosts: list[str], name: str) -> None:
        """Among the hosts that answer. The choice is stored, so that a resumed run keeps to it."""
        collector, reached = self._collector, set()

        def reach(host: str) -> None:
            with contextlib.suppress(Unmeasurable):
                collector.address(host)
                reached.add(host)

        collector.at_once(reach, collector.context.hosts)
        partners = ring([host for host in collector.context.hosts if host in reached])

        def choose(host: str) -> None:
            collector.address(host)  # raises what kept it from answering
            if host not in partners:
                raise Unmeasurable("no_partner", t"no other host of this clause answers, so there is none to test with")
            collector.store(host, f"{name}.partner", {"partner": partners[host]})

        collector.at_once(choose, hosts)

    def _in_waves(self, planned: PlannedRound, pairs: list[Pair]) -> dict[str, Unmeasurable]:
        """Returns why a test left no evidence, by its owner."""
        failures: dict[str, Unmeasurable] = {}
        by_owner = {pair.owner: pair for pair in pairs}

        def work(owner: str) -> None:
            try:
                self._test(planned, by_owner[owner])
            except Unmeasurable as failure:
                failures[owner] = failure

        for wave in waves(pairs):
            self._collector.at_once(work, [pair.owner for pair in wave])
        return failures

    def _merit(self, planned: PlannedRound, host: str, test: str) -> float:
        return self._measure.merit_of(planned.method, self._collector.stored(host, f"{planned.name}.{test}"))

    def _test(self, planned: PlannedRound, pair: Pair) -> None:
        """The server's job asks the controller to run the client, and listens until the controller answers."""
        collector, measure, method = self._collector, self._measure, planned.method
        try:
            address, port = collector.address(pair.server)
        except Unmeasurable as error:
            raise _at_peer(pair.server, error) from None
        args = measure.arguments(method) | {"peer": pair.server, "address": address, "peer_port": port}
        args["address_stated"] = collector.states_address(pair.server)
        limit = measure.longest(method) + SLACK_SECONDS
        failures: list[Unmeasurable] = []

        def client(server: Any, gone: bool = False) -> None:
            job = JobSpec(measure.kind, args | {"role": "client", "server": server, "gone": gone}, limit)
            try:
                collector.run(pair.client, job, pair.name, pair.owner, method.setup)
            except Unmeasurable as failure:  # the server must have its answer, or it would go on listening
                failures.append(failure)

        if pair.server in collector.context.peers:
            client(None)
        else:
            job = JobSpec(measure.kind, args | {"role": "server"}, limit + SETUP_SECONDS * bool(method.setup))
            try:
                served = collector.run(pair.server, job, f"{pair.name}.server", pair.owner, answer=client)
                # A server may have given up waiting for a lost controller, while its client ran to the end.
                if "offer" in served.facts and not (failures or collector.stored(pair.owner, pair.name)):
                    client(served.facts["offer"], gone=True)
                served.valid()
            except Unmeasurable as error:
                if not collector.stored(pair.owner, pair.name):
                    failures.append(_at_peer(pair.server, error))
        if failures:
            raise failures[0]
