from pathlib import Path
from typing import Annotated

import typer

from ..common import warn
lazy from ...collect.oversight import ask_hosts, has_controller, has_running_jobs, stop_controller, unfinished_runs
lazy from ...errors import GpuacceptError
lazy from ...reasons import Reason
lazy from ...run.folder import RunFolder

UNSTOPPED = 2  # not 1, which means a breach


def command(
    runs: Annotated[Path, typer.Argument(help="A run's folder, or the folder of runs.")] = Path("acceptance"),
    hosts: Annotated[Path | None, typer.Option(help="The hosts file, if it has moved since the run began.")] = None,
) -> None:
    """Stop an unfinished run's work on its hosts. What was measured is kept, and the run can be resumed.

    It takes the run that has a controller, or else every unfinished one. Where several are at work, name one.
    """
    folders = unfinished_runs(runs, warn)
    live = [folder for folder in folders if has_controller(folder)]
    going = live or [folder for folder in folders if folders[1:] and has_running_jobs(folder, hosts)]
    if going[1:]:
        raise GpuacceptError(f"several runs are going on; name one of: {', '.join(str(each.path) for each in going)}")
    if not folders:
        typer.echo(f"No run in {runs} is unfinished.")
        return
    if live:
        stop_controller(live[0])
    # A run that seems idle is stopped too: its hosts may only be out of reach, and the user must hear of that.
    stopped = [_stop_hosts(folder, hosts) for folder in live or folders]
    if live:
        for folder in folders:
            if folder is not live[0]:
                typer.echo(f"{folder.path} is unfinished too, and is left as it is")
    raise typer.Exit(0 if all(stopped) else UNSTOPPED)


def _stop_hosts(folder: RunFolder, hosts: Path | None) -> bool:
    try:
        replies = ask_hosts(folder, hosts, {"op": "stop", "wait": 15})
    except GpuacceptError as error:
        warn(f"{folder.path}: {error}")
        return False
    troubles = {host: reply for host, reply in replies.items() if isinstance(reply, Reason) or reply["alive"]}
    for host, reply in troubles.items():
        warn(f"{host}: {reply if isinstance(reply, Reason) else 'a job is still cleaning up'}")
    typer.echo(f"{folder.path}: stopped on {len(replies) - len(troubles)} of {len(replies)} hosts")
    return not troubles
