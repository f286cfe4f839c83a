from pathlib import Path
from typing import Annotated

import typer

from ..common import AsJson, ContractFile, Gates, HostsFile, print_json, print_with_fix
lazy from ...advice.doctor import diagnose
lazy from ...advice.opening import in_gates
lazy from ...language.text import counted, listed
lazy from ...report.folding import host_ranges
lazy from ...run.plan import open_plan

HINDERED = 1


def command(
    contract: ContractFile = Path("lease.yaml"),
    hosts: HostsFile = None,
    gate: Gates = None,
    as_json: AsJson = False,
    runs: Annotated[Path, typer.Option(metavar="FOLDER", help="Where the runs are kept.")] = Path("acceptance"),
) -> None:
    """Log in to every host and list each obstacle to a run, with its fix.

    It changes nothing on the hosts, and runs none of the contract's commands. An obstacle gives status 1.
    """
    plan, inventory = open_plan(contract, hosts)
    diagnosis = diagnose(plan, inventory, in_gates(plan, gate), runs)
    obstacles = sum(each.level == "obstacle" for each in diagnosis.findings)
    if as_json:
        print_json(diagnosis)
    else:
        for each in diagnosis.findings:
            clauses = f" (clause{'s' * (len(each.clauses) > 1)} {listed(each.clauses)})" if each.clauses else ""
            print_with_fix(host_ranges(each.hosts, 8) or "this machine", each.level, each.problem + clauses, each.fix)
        ready = f"{len(diagnosis.ready):,} of {counted(len(diagnosis.hosts), 'host')} ready"
        gap = "\n" if diagnosis.findings else ""
        typer.echo(f"{gap}{ready}; {counted(obstacles, 'obstacle') if obstacles else 'no obstacle found'}")
    if obstacles:
        raise typer.Exit(HINDERED)
