from pathlib import Path
from typing import Annotated

import typer

lazy from ...audit.signatures import sign
lazy from ...audit.verify import open_run, verified


def command(
    run: Annotated[Path, typer.Argument(metavar="RUN_FOLDER", help="The folder of one run.")],
    key: Annotated[
        Path, typer.Option(help="An SSH private key, or the public key of one in ssh-agent.", metavar="FILE")
    ],
) -> None:
    """Verify a run, then add your signature with an SSH key. Each party may add one."""
    folder = open_run(run)
    found = verified(folder, "signed")
    for line in (*found.doubts, *found.notes):
        typer.echo(f"note: {line}")
    if not folder.record().finished:
        typer.echo("note: the run is unfinished; resuming it sets this signature aside")
    signature = sign(folder.path, key.expanduser())
    typer.echo(f"Signed with {signature.key}: {folder.path / signature.file}")
