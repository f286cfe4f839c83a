"""`gpuaccept plan` in the terminal."""

from collections import defaultdict
from collections.abc import Callable
from itertools import groupby

import typer

from ..advice.estimate import Step
from ..language.text import counted, exact_lines, listed, one_line
from ..language.units import SIZE, TIME, show
from ..report.folding import host_ranges
from ..run.plan import Plan

_HEADINGS = ("clause", "measure", "hosts", "rounds", "time", "written", "sent", "path")
_RIGHT_ALIGNED = range(3, 7)


def print_plan(plan: Plan, steps: list[Step], named: bool) -> None:
    """`named` says that the hosts are those of a hosts file, rather than stand-ins."""

    def hosts(names: list[str]) -> str:
        return "none" if not names else host_ranges(names, 2) if named else f"{len(names):,}"

    everyone = counted(len({host for step in steps for host in step.hosts}), "host")
    typer.echo(f"{one_line(plan.contract.title)}: {everyone}{'' if named else ', assumed for want of a hosts file'}\n")
    titles = {gate.id: f"{gate.id} {gate.title or ''}" for gate in plan.contract.gates}
    rows: list[tuple[str, ...] | str] = [_HEADINGS]
    for gate, group in groupby(steps, key=lambda step: step.gate):
        in_gate = list(group)
        if titles and (gate or len(rows) > 1):
            rows.append(f"{titles.get(gate or '', 'In no gate').strip()}: {_time(in_gate)}")
        rows += (_row(step, hosts) for step in in_gate)
    _print_table(rows)
    written, sent = sum(step.written for step in steps), sum(step.sent for step in steps)
    typer.secho(
        f"\nIn all: {_time(steps)}; {_size(written) or 'nothing'} written, {_size(sent) or 'nothing'} sent.", bold=True
    )
    if any(step.seconds_in_turns > step.seconds for step in steps):
        typer.echo("The longer times are for hosts that share their storage, and so take turns.")
    if written or sent:
        typer.echo(
            "These are estimates. A timed load moves more on a faster volume or link, and is removed afterwards."
        )
    if tools := dict.fromkeys(tool.replace("|", " or ") for step in steps for tool in step.tools):
        typer.echo(f"Tools on the hosts: {', '.join(tools)}.")
    _print_list("Not counted, as their traces are not here:", steps, lambda step: step.absent_traces)
    _print_list("Warnings about traces:", steps, lambda step: step.trace_warnings)
    _print_list("The contract's own commands, run on the hosts:", steps, lambda step: step.commands)
    _print_list("Disruptive, and run only with --contract-disrupt:", steps, lambda step: [step.disruption])
    if not any(step.disruption for step in steps):
        typer.echo("Nothing is disruptive.")


def _row(step: Step, hosts: Callable[[list[str]], str]) -> tuple[str, ...]:
    variant = "".join(f" {key}={value}" for key, value in step.variant.items())
    return (
        listed(step.clauses, 3),
        step.measure + variant,
        hosts(step.hosts),
        str(step.rounds),
        _time([step]),
        _size(step.written),
        _size(step.sent),
        ", ".join(step.paths),
    )


def _time(steps: list[Step]) -> str:
    least, most = (
        "under 5 s" if seconds < 5 else show(seconds, TIME, "min" if 120 <= seconds < 7200 else None, 2, trim=True)
        for seconds in (sum(step.seconds for step in steps), sum(step.seconds_in_turns for step in steps))
    )
    return least if least == most else f"{least} to {most}"


def _size(amount: float) -> str:
    return show(amount, SIZE, digits=2, trim=True) if amount else ""


def _print_table(rows: list[tuple[str, ...] | str]) -> None:
    """A row that is plain text is a heading."""
    cells = [row if isinstance(row, str) else [one_line(cell, 60) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*(row for row in cells if isinstance(row, list)), strict=True)]
    for row in cells:
        if isinstance(row, str):
            typer.secho(one_line(row), bold=True)
        else:
            padded = (
                cell.rjust(width) if index in _RIGHT_ALIGNED else cell.ljust(width)
                for index, (cell, width) in enumerate(zip(row, widths, strict=True))
            )
            typer.echo(("  " + "  ".join(padded)).rstrip())


def _print_list(heading: str, steps: list[Step], items_of: Callable[[Step], list[str]]) -> None:
    clauses: dict[str, dict[str, None]] = defaultdict(dict)
    for step in steps:
        for item in filter(None, items_of(step)):
            clauses[item].update(dict.fromkeys(step.clauses))
    if clauses:
        typer.echo(f"\n{heading}")
    for item, ids in clauses.items():
        # In full, since this is where a tenant reads what someone else's contract would run.
        label = f"  {listed(ids)}: "
        typer.echo(label + f"\n{'|':>{len(label) - 1}} ".join(exact_lines(item)))
