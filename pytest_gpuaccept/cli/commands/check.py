from pathlib import Path
from typing import Annotated

import typer

from ..common import AsJson, ContractFile, HostsFile, print_json, print_with_fix, warn
lazy from ...advice.check import weaknesses
lazy from ...advice.opening import open_early
lazy from ...contract.agreed import stale_annex
lazy from ...language.text import counted

WEAK = 1


def command(
    contract: ContractFile = Path("lease.yaml"),
    hosts: HostsFile = None,
    ignore: Annotated[list[str] | None, typer.Option(metavar="RULE", help="Leave out a rule; may be repeated.")] = None,
    strict: Annotated[bool, typer.Option("--strict", help="End with status 1 if there is a warning.")] = False,
    as_json: AsJson = False,
) -> None:
    """Find a contract's mistakes and weak clauses.

    It needs no hosts file and logs in nowhere. A mistake gives status 4.
    """
    plan, _ = open_early(contract, hosts)
    found = weaknesses(
        plan.contract, [name.strip() for names in ignore or () for name in names.split(",")], plan.folder
    )
    warnings = sum(each.level == "warning" for each in found)
    if stale := stale_annex(contract, plan.contract.file.content):
        warn(stale)
    if as_json:
        print_json(found)
    else:
        for each in found:
            place = f"{contract}:{each.line}" if each.line else str(contract)
            clause = f"clause {each.clause}: " if each.clause else ""
            print_with_fix(place, each.level, f"{clause}{each.problem} [{each.rule}]", each.fix)
        clauses = counted(sum(not clause.implied for clause in plan.contract.clauses), "clause")
        tally = f"{counted(warnings, 'warning')}, {counted(len(found) - warnings, 'note')}"
        typer.echo(f"\n{clauses}, no mistakes; {tally}" if found else f"{clauses}, no mistakes, no weakness found")
    if strict and (warnings or stale):
        raise typer.Exit(WEAK)
