from pathlib import Path
from typing import Annotated

import typer

from ..common import check_output
lazy from ...audit.bundle import write_bundle
lazy from ...audit.verify import open_run
lazy from ...language.text import counted
lazy from ...language.units import SIZE, show


def command(
    run: Annotated[Path, typer.Argument(metavar="RUN_FOLDER", help="The folder of one run.")],
    out: Annotated[
        Path | None, typer.Option("--out", "-o", help="The zip file; by default the run's name.", metavar="FILE")
    ] = None,
    harmless: Annotated[
        list[str] | None,
        typer.Option(help="Files of the run that only seem to hold a secret; repeatable.", metavar="PATTERN"),
    ] = None,
) -> None:
    """Pack a run for the provider, with the commands that repeat each failed clause."""
    folder = open_run(run)
    target = out or Path(f"{folder.path.resolve().name}.zip")
    check_output(target, "--out", ".zip")
    bundle = write_bundle(folder, target, harmless or [])
    typer.echo(
        f"{target} ({show(target.stat().st_size, SIZE)}): {counted(bundle.files, 'file')} of the run, "
        f"{counted(bundle.signatures, 'signature')}, and {counted(bundle.scripts, 'script')} to repeat what was missed"
    )
    if not bundle.signatures:
        typer.echo("To show that it comes from you, run `gpuaccept sign` first.")
