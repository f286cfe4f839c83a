"""The arguments and the printing that the commands about a contract share."""

import dataclasses
import json
from pathlib import Path
from typing import Annotated, Any

import typer

from ..language.text import one_line

ContractFile = Annotated[Path, typer.Argument(help="The contract file.")]
HostsFile = Annotated[
    Path | None, typer.Option(metavar="FILE", help="The hosts file; by default hosts.yaml beside the contract.")
]
Gates = Annotated[list[str] | None, typer.Option(metavar="ID", help="Only this gate; may be repeated.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]
_COLOURS = {"obstacle": "red", "warning": "yellow", "note": "cyan"}


def print_json(value: Any) -> None:
    typer.echo(json.dumps(value, indent=1, default=dataclasses.asdict))


def print_with_fix(place: str, level: str, problem: str, fix: str) -> None:
    typer.echo(f"{place}: {typer.style(level, _COLOURS[level], bold=True)}: {one_line(problem, 900)}")
    if fix:
        typer.echo(f"    fix: {one_line(fix, 900)}")
