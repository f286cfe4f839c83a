from collections import defaultdict
from collections.abc import Mapping

from ...errors import Unmeasurable
from ...evidence.round import Round
from ...language.metrics import Metric
from ...language.text import listed
from ...language.units import COUNT
from ...reasons import Reason
from ...verdict.reading import Findings, Reading
from ..base import Context, JobSpec, Measure
from ..method import Method


class Servers(Measure[Method]):
    """The hosts are counted by their kernels' boot ids, so two names or containers on one machine count once. A host
    that no other clause tests is not counted. Too few is inconclusive, as the hosts file may not list them all. A
    contract's `servers` key is such a clause."""

    name = "servers"
    method = Method
    metrics = (Metric("count", COUNT, "Distinct machines; for `scope: total`.", "higher", adds_up=True),)
    tried_on = "real kernels and namespaces"
    revisions = (Reason("servers_tested_only", t"a host that no other clause tests is not counted"),)

    def job(self, method: Method, context: Context) -> JobSpec:
        return JobSpec("identity", {}, 30)

    def read_round(self, method: Method, evidence: Round) -> Findings:
        return self.read_total(method, {"": evidence})

    def read_total(self, method: Method, evidence: Mapping[str, Round]) -> Findings:
        machines = defaultdict(list)
        for host, each in evidence.items():
            if not each.facts["boot_id"]:
                raise Unmeasurable("no_boot_id", t"{host} does not show its kernel's boot id")
            machines[each.facts["boot_id"]].append(host)
        why = Reason(
            "no_more_hosts", t"no more hosts are tested; list every leased server in the hosts file and in a clause"
        )
        if twins := next((hosts for hosts in machines.values() if len(hosts) > 1), None):
            why = Reason("hosts_are_one", t"{listed(twins)} are one machine; list every leased server there")
        return {"count": Reading.exact(len(machines)).may_be_higher(why)}


MEASURE = Servers()
