from pathlib import Path
from typing import Annotated
lazy from collections import Counter

import typer

lazy from ...audit.verify import open_run, verify
lazy from ...errors import GpuacceptError
lazy from ...language.text import counted, first_lines, one_line

FAULTY, UNCONFIRMED = 1, 10
MOST_LINES = 30


def command(
    run: Annotated[Path, typer.Argument(metavar="RUN_FOLDER", help="The folder of one run.")],
    contract: Annotated[
        Path | None, typer.Option(help="Your own copy of the contract, which the run must be of.", metavar="FILE")
    ] = None,
    signers: Annotated[
        Path | None, typer.Option(help="An OpenSSH allowed-signers file: whose keys are whose.", metavar="FILE")
    ] = None,
    signed_by: Annotated[
        list[str] | None, typer.Option(help="A name in --signers that must have signed; repeatable.", metavar="NAME")
    ] = None,
) -> None:
    """Check a run's hashes and signatures, and derive its verdicts again, offline.

    Exit status: 0 verified or confirmed, whatever the run's own verdict; 1 not as it was made; 10 cannot be confirmed.
    """
    if signed_by and not signers:
        raise GpuacceptError("--signed-by needs --signers, the file that says whose keys are whose")
    if signers and not signers.is_file():
        raise GpuacceptError(f"{signers}: there is no such file; it has a line 'NAME KEY-TYPE KEY' for each signer")
    found = verify(open_run(run), contract, signers, signed_by or ())
    if found.results and not found.faults:
        results = found.results
        counts = Counter(case.verdict.replace("_", " ") + " (target)" * (not case.guaranteed) for case in results.cases)
        copy = f"the same as {contract}" if contract else "compare it with the signed annex, or give --contract"
        typer.echo(f"contract    {one_line(results.contract.title)}")
        typer.echo(f"            SHA-256 {results.contract.sha256} ({copy})")
        typer.echo(f"files       {found.files:,} match SHA256SUMS")
        tally = ", ".join(f"{count:,} {verdict}" for verdict, count in counts.most_common())
        maker = "this very build" if found.same_build else f"{one_line(results.build) or 'unnamed'}, not this one"
        typer.echo(f"build       {maker} (release {one_line(results.version)})")
        how = "derived again from the evidence" if found.same_build else "as far as this build confirms them"
        typer.echo(f"verdicts    {how}: {results.verdict} ({tally})")
        for each in found.signatures:
            owner = one_line(", ".join(each.signers)) or (
                f"a key that is not in {signers}" if signers else "a key whose owner was not checked; see --signers"
            )
            typer.echo(f"signed by   {owner} ({each.key})")
        if not found.signatures:
            typer.echo("signed by   nobody, so whoever holds the folder could have rewritten the evidence itself")
    for label, lines in (("note", found.notes), ("doubt", found.doubts), ("fault", found.faults)):
        for line in first_lines(lines, MOST_LINES):
            typer.echo(f"{label:<12}{line}")
    if found.faults:
        typer.secho(f"NOT VERIFIED: {counted(len(found.faults), 'fault')}", fg="red", bold=True)
        raise typer.Exit(FAULTY)
    if found.doubts:
        typer.secho("NOT CONFIRMED: the files are intact, but see the doubt above", fg="yellow", bold=True)
        raise typer.Exit(UNCONFIRMED)
    verified = "VERIFIED: results.json follows from the contract and the evidence"
    confirmed = "CONFIRMED: another build made this run, and this one derives the same results"
    typer.secho(verified if found.same_build else confirmed, fg="green", bold=True)
