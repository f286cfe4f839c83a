from pathlib import Path
from typing import Annotated, Any

import typer

from ..common import warn
lazy from ...collect.oversight import PROGRESS, ask_hosts, has_controller, steps_of, unfinished_runs
lazy from ...language.text import counted, one_line
lazy from ...language.units import TIME, show
lazy from ...reasons import Reason
lazy from ...report.folding import host_ranges


def command(
    runs: Annotated[Path, typer.Argument(help="A run's folder, or the folder of runs.")] = Path("acceptance"),
    hosts: Annotated[Path | None, typer.Option(help="The hosts file, if it has moved since the run began.")] = None,
) -> None:
    """Show how far each unfinished run is, and what its hosts are doing."""
    folders = unfinished_runs(runs, warn)
    if not folders:
        typer.echo(f"No run in {runs} is unfinished.")
    for folder in folders:
        record = folder.record()
        state = "running" if has_controller(folder) else "no controller; pytest --contract-resume goes on with it"
        typer.echo(
            f"{folder.path}: {one_line(record.contract.title)}, begun {record.started:%Y-%m-%d %H:%M} UTC, {state}"
        )
        steps = steps_of(folder)
        left = [step for step in steps if step.done < step.hosts]
        typer.echo(f"  {len(steps) - len(left)} of {len(steps)} measurements are complete")
        for step in left[:3]:
            keys = step.measurement.clause.keys
            typer.echo(
                f"  clause {keys.id}, {one_line(keys.title or keys.measure)}: {step.done} of {step.hosts} hosts done"
            )
        doing: dict[str, list[str]] = {}
        for host, reply in ask_hosts(folder, hosts, PROGRESS).items():
            doing.setdefault(str(reply) if isinstance(reply, Reason) else _activity(reply["answer"]), []).append(host)
        for activity, names in doing.items():
            typer.echo(f"  {host_ranges(names)}: {activity}")


def _activity(progress: dict[str, Any]) -> str:
    if (soak := progress["soak"]) and soak["running"]:
        gone = show(soak["alive"] - soak["origin"], TIME, digits=2)
        return f"soaking for {gone}, {counted(int(soak['rounds']), 'round')} since it last started"
    if progress["running"]:
        return "measuring"
    if not soak:
        return "idle"
    if soak["complete"]:
        return "idle; its soak has run to the end"
    return "idle; its soak was broken off, and the time until it is resumed is missing coverage"
