from pathlib import Path
from typing import Annotated

import typer


def command(
    runs: Annotated[Path, typer.Argument(help="A run's folder, or the folder of runs.")] = Path("acceptance"),
    hosts: Annotated[Path | None, typer.Option(help="The hosts file, if it has moved since the run began.")] = None,
) -> None:
    """Stop an unfinished run's work on its hosts. What was measured is kept, and the run can be resumed."""
    from ...errors import GpuacceptError
    from ...run.oversight import ask_hosts, has_controller, stop_controller, unfinished_runs

    folders = unfinished_runs(runs)
    if len(live := [folder for folder in folders if has_controller(folder)]) > 1:
        raise GpuacceptError(f"several runs are going on; name one of: {', '.join(str(each.path) for each in live)}")
    if not folders:
        typer.echo(f"No run in {runs} is unfinished.")
        return
    folder = (live or folders)[0]
    if live:
        stop_controller(folder)
    replies = ask_hosts(folder, hosts, {"op": "stop", "wait": 15})
    troubles = {host: reply for host, reply in replies.items() if isinstance(reply, str) or reply["alive"]}
    for host, reply in troubles.items():
        typer.echo(f"{host}: {reply if isinstance(reply, str) else 'a job is still cleaning up'}", err=True)
    typer.echo(f"{folder.path}: stopped on {len(replies) - len(troubles)} of {len(replies)} hosts")
    raise typer.Exit(1 if troubles else 0)
