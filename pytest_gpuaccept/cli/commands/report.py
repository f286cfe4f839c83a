from pathlib import Path
from typing import Annotated

import typer

from ..common import check_output
lazy from ...errors import GpuacceptError
lazy from ...evidence.files import write_whole
lazy from ...language.text import counted, first_lines, one_line
lazy from ...lease.joining import join
lazy from ...lease.waivers import load_waivers
lazy from ...report.cautions import cautions
lazy from ...report.export import as_csv
lazy from ...report.folding import sentences
lazy from ...report.signoff import signoff_page
lazy from ...report.wording import tally
lazy from ...run.folder import is_run

STATUS = {"rejected": 1, "incomplete": 10}
MOST_LINES = 30


def command(
    runs: Annotated[
        list[Path] | None, typer.Argument(help="Folders of runs, or one run and so all beside it; default acceptance.")
    ] = None,
    contract: Annotated[Path | None, typer.Option(help="Which contract, where the runs are of several.")] = None,
    waivers: Annotated[Path | None, typer.Option(help="A waivers file.")] = None,
    out: Annotated[Path | None, typer.Option(help="The folder to write in; by default that of the runs.")] = None,
    lost: Annotated[list[str] | None, typer.Option(help="A run that no longer exists. The page says so.")] = None,
) -> None:
    """Join all runs of a contract into one sign-off page and a CSV file, with every attempt shown.

    Exit status: 0 accepted, with or without waivers; 1 rejected; 10 incomplete; 4 refused.
    """
    places = runs or [Path("acceptance")]
    out = out or (places[0].resolve().parent if is_run(places[0]) else places[0])
    check_output(out, "--out")
    if out.suffix.lower() in (".html", ".csv", ".pdf"):
        raise GpuacceptError(f"--out: {out} names a file; name the folder for signoff.html and signoff.csv")
    acceptance = join(places, contract, lost or ())
    title = acceptance.contract.title
    if waivers:
        acceptance.waivers = load_waivers(waivers, title, acceptance.cases, acceptance.groups, acceptance.made.date())
    write_whole(out / "signoff.html", signoff_page(acceptance))
    write_whole(out / "signoff.csv", as_csv(acceptance))
    typer.echo(f"Joined {counted(len(acceptance.runs), 'run')} of {one_line(title)}")
    if acceptance.other_contracts:
        typer.echo(f"Left out: {counted(acceptance.other_contracts, 'run')} of other contracts")
    for caution in cautions(acceptance):
        typer.echo(one_line(caution, 600))
    blocking = sentences([case for case in acceptance.cases if case.guaranteed and case.id not in acceptance.waived])
    for line in first_lines(blocking, MOST_LINES, ", in the sign-off page"):
        typer.echo(one_line(line, 600))
    guaranteed = tally(case for case in acceptance.cases if case.guaranteed)
    typer.echo(
        f"{acceptance.decision.upper()}: "
        + (f"of the guaranteed cases, {guaranteed}" if guaranteed else "nothing is guaranteed")
    )
    typer.echo(f"Sign-off page: {out / 'signoff.html'}\nEvery attempt: {out / 'signoff.csv'}")
    raise typer.Exit(STATUS.get(acceptance.decision, 0))
