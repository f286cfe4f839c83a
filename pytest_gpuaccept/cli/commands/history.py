from pathlib import Path
from typing import Annotated
lazy from datetime import UTC, datetime

import typer

from ..common import PAGE, check_output
lazy from ...errors import GpuacceptError
lazy from ...evidence.files import write_whole
lazy from ...language.dates import parse_date
lazy from ...lease.history import History
lazy from ...lease.timeline import Timeline
lazy from ...report.history_page import history_page
lazy from ...report.history_text import history_lines
lazy from ...report.prometheus import write_metrics
lazy from ...report.webhook import check_url, message, post


def command(
    runs: Annotated[Path, typer.Argument(metavar="[FOLDER]", help="Where the runs are kept.")] = Path("acceptance"),
    html: Annotated[Path | None, typer.Option(help="Also write a page, with charts.", metavar="FILE")] = None,
    prometheus: Annotated[
        Path | None, typer.Option(help="Also write a text file for node_exporter.", metavar="FILE")
    ] = None,
    webhook: Annotated[
        str | None,
        typer.Option(envvar="GPUACCEPT_WEBHOOK", help="Post JSON there when something needs attention.", metavar="URL"),
    ] = None,
    since: Annotated[str | None, typer.Option(help="Leave out earlier runs.", metavar="YYYY-MM-DD")] = None,
    title: Annotated[str | None, typer.Option(help="The contract; by default the latest run's.")] = None,
) -> None:
    """Show each clause over time: breaches, drift, swaps, and the credits to claim."""
    check_output(html, "--html", *PAGE)
    check_output(prometheus, "--prometheus", ".prom")
    try:
        first_day = parse_date(since) if since else None
    except ValueError as error:
        raise GpuacceptError(f"--since: {error}") from None
    history = History(Timeline.read(runs, title, first_day), datetime.now(UTC).date())
    typer.echo("\n".join(history_lines(history)))
    if html:
        write_whole(html, history_page(history))
        typer.echo(f"Page: {html}")
    if prometheus:
        write_metrics(history, prometheus)
    if webhook:
        check_url(webhook)
        if payload := message(history):
            post(webhook, payload)
        typer.echo("The webhook was told." if payload else "There is nothing to tell the webhook.")
