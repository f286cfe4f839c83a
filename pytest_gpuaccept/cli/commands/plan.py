from pathlib import Path

from ..common import AsJson, ContractFile, Gates, HostsFile, print_json
lazy from ...advice.estimate import steps_of
lazy from ...advice.opening import in_gates, open_early
lazy from ..plan_text import print_plan


def command(
    contract: ContractFile = Path("lease.yaml"), hosts: HostsFile = None, gate: Gates = None, as_json: AsJson = False
) -> None:
    """Show what a run will do: where, for how long, the bytes written and sent, and what is disruptive.

    It logs in nowhere. Without a hosts file it counts as many hosts as the contract's `servers`.
    """
    plan, inventory = open_early(contract, hosts)
    steps = steps_of(plan, in_gates(plan, gate))
    if as_json:
        print_json(steps)
    else:
        print_plan(plan, steps, named=inventory is not None)
