"""The arguments and the printing that the commands about a contract share."""

import dataclasses
import json
from pathlib import Path
from typing import Annotated, Any

import typer

from ..language.text import one_line
lazy from ..errors import GpuacceptError
lazy from ..run.folder import lies_in_a_run

ContractFile = Annotated[Path, typer.Argument(help="The contract file.")]
HostsFile = Annotated[
    Path | None, typer.Option(metavar="FILE", help="The hosts file; by default hosts.yaml beside the contract.")
]
Gates = Annotated[list[str] | None, typer.Option(metavar="ID", help="Only this gate; may be repeated.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]
PAGE = (".html", ".htm")
_COLOURS = {"obstacle": "red", "warning": "yellow", "note": "cyan"}


def print_json(value: Any) -> None:
    typer.echo(json.dumps(value, indent=1, default=dataclasses.asdict))


def print_with_fix(place: str, level: str, problem: str, fix: str) -> None:
    typer.echo(f"{place}: {typer.style(level, _COLOURS[level], bold=True)}: {one_line(problem, 900)}")
    if fix:
        typer.echo(f"    fix: {one_line(fix, 900)}")


def warn(message: str) -> None:
    typer.echo(message, err=True)


def check_output(path: Path | None, option: str, *suffixes: str) -> None:
    """A slip of the hand must not replace a contract, or unseal a run."""
    if path and lies_in_a_run(path):
        raise GpuacceptError(f"{option}: {path} is inside a run's folder, which is sealed; name another place")
    if path and suffixes and (path.is_dir() or path.suffix.lower() not in suffixes):
        raise GpuacceptError(f"{option}: name a file that ends in {suffixes[0]}, not {path}")
