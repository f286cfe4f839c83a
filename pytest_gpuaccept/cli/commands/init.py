from pathlib import Path
from typing import Annotated
lazy import shlex

import typer

lazy from ...advice.draft import PACKS
lazy from ...advice.starter import start
lazy from ...collect.posix import require_posix
lazy from ...language.text import one_line

_PACKS = "Any of arrival, baseline, workload and stability, or all. By default the first two."
_HOST = "A host to list: a name, a range like gpu-[01-08], user@address:port, or local. May be repeated."
_FROM = "Log in to this trial machine, and fill in the GPUs, memory, storage and ports that it has."


def command(
    packs: Annotated[list[str] | None, typer.Argument(help=_PACKS)] = None,
    host: Annotated[list[str] | None, typer.Option("--host", metavar="HOST", help=_HOST)] = None,
    trial: Annotated[str | None, typer.Option("--from", metavar="HOST", help=_FROM)] = None,
    path: Annotated[str | None, typer.Option(metavar="FOLDER", help="A folder on the volume to be tested.")] = None,
    contract: Annotated[Path, typer.Option(metavar="FILE", help="The contract to write.")] = Path("lease.yaml"),
) -> None:
    """Write a commented contract and a hosts file to start from.

    It never replaces a file. A hosts file that is there already is used.
    """
    if trial:
        require_posix()
    names = [name for names in packs or PACKS[:2] for name in names.lower().replace(",", " ").split()]
    begun = start(contract, list(PACKS) if names == ["all"] else names, host or [], trial, path)
    typer.echo(f"Wrote {' and '.join(map(str, begun.written))}.")
    for remark in begun.remarks:
        typer.echo(f"  {one_line(remark, 600)}")
    file = shlex.quote(str(contract))
    steps = [
        *([] if begun.has_hosts else [f"List your hosts in {contract.parent / 'hosts.yaml'}."]),
        f"Put your lease's figures on the lines of {contract} that are marked EDIT.",
        f"gpuaccept check {file}    # weak clauses",
        f"gpuaccept doctor {file}   # obstacles on the hosts",
        f"pytest --contract={file} --contract-gate={begun.gates[0]}",
    ]
    typer.echo("\nNext:\n" + "\n".join(f"  {number}. {step}" for number, step in enumerate(steps, 1)))
