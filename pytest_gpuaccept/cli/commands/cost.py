from pathlib import Path
from typing import Annotated, Any

import typer

from ..common import PAGE, check_output
lazy from ...audit.verify import open_run, verified
lazy from ...errors import BadKey, GpuacceptError
lazy from ...evidence.files import write_whole
lazy from ...language.units import SHARE, TOKEN_RATE, Dimension, parse_quantity
lazy from ...language.validate import validate
lazy from ...language.yamlfile import YamlFile
lazy from ...measures.costing import OWNING, CostKeys, Costs
lazy from ...report.cost_report import CostReport
lazy from ...run.throughput import Throughput, throughput_in
lazy from ...verdict.reading import Reading


def _option(meaning: str, metavar: str = "PRICE") -> Any:
    return typer.Option(None, help=meaning, metavar=metavar)


def command(
    run: Annotated[
        Path | None, typer.Argument(metavar="[RUN_FOLDER]", help="A run with an inference or a cost clause.")
    ] = None,
    clause: str | None = _option("Which one, where the run has several.", "ID"),
    throughput: str | None = _option("Instead of a run, as in '2,400 tokens/s'.", "RATE"),
    gpus: str | None = _option("How many GPUs give that throughput.", "COUNT"),
    utilization: str | None = _option("The share of the paid time in which they serve, as in 60%.", "SHARE"),
    rent: str | None = _option("As in '2.50 USD per GPU-hour'; or give the six parts of owning."),
    cards: str | None = _option("As in '300,000 USD over 4 years'."),
    power: str | None = _option("At full load, as in '10 kW at 0.12 USD/kWh'."),
    facility: str | None = _option("As in '1,500 USD/month'; this and the next three may be added to a rent."),
    network: str | None = _option("Switches, ports and traffic."),
    storage: str | None = _option("Disks and arrays."),
    staff: str | None = _option("The people who run it."),
    idle_power: str | None = _option("The share of the power that is paid while idle; by default 100%.", "SHARE"),
    price: str | None = _option("Of a million tokens, for the break-even point."),
    tokens_per_request: str | None = _option("Output tokens; by default as measured.", "COUNT"),
    gpu_wait: str | None = _option("The share of their busy time that GPUs wait; by default as measured.", "SHARE"),
    promised: str | None = _option("For the cost of a shortfall; by default the clause's limit.", "RATE"),
    html: Annotated[Path | None, typer.Option(help="Also write a page, with a chart.", metavar="FILE")] = None,
) -> None:
    """Work out the cost of a million tokens, a GPU-hour and a request, against utilization.

    Options replace what the run's cost clause states.
    """
    options = {name: value for name, value in locals().items() if isinstance(value, str)}
    check_output(html, "--html", *PAGE)
    if bool(run) == bool(throughput):
        raise GpuacceptError("give either the folder of a run or --throughput")
    assessment = verified(open_run(run), "costed").assessment if run else None
    if run and not assessment:
        raise GpuacceptError(f"this release cannot read the contract of {run}; give --throughput instead")
    if assessment:
        basis = throughput_in(assessment, clause)
    else:
        basis = Throughput(Reading.exact(_amount("throughput", throughput or "", TOKEN_RATE)), "as stated")
    keys = _keys(basis.stated, options)
    try:
        costs = Costs.of(keys)
    except BadKey as bad:
        raise GpuacceptError(f"--{bad.key}: {bad}") from None
    report = CostReport(
        costs,
        keys.utilization,
        basis.rate,
        basis.origin,
        keys.tokens_per_request or basis.tokens_per_request,
        _amount("gpu-wait", gpu_wait, SHARE, most=1) if gpu_wait else basis.gpu_wait,
        _amount("promised", promised, TOKEN_RATE) if promised else basis.promised,
    )
    typer.echo("\n".join(report.lines()))
    if html:
        write_whole(html, report.page(assessment.plan.contract.title if assessment else "Cost per token"))
        typer.echo(f"Page: {html}")


def _keys(stated: dict[str, Any], options: dict[str, str]) -> CostKeys:
    """A rent replaces the costs of owning, and cards replace a rent."""
    replaced = OWNING if "rent" in options and "cards" in stated else ("rent",) if "cards" in options else ()
    keys = {key: value for key, value in stated.items() if key not in replaced}
    keys |= {key: value for key, value in options.items() if key in CostKeys.model_fields}
    if absent := [f"--{key}" for key in ("gpus", "utilization") if key not in keys]:
        raise GpuacceptError(f"give {' and '.join(absent)}, as in --gpus 8 --utilization 60%")
    faults = YamlFile("options", b"")
    if not (valid := validate(CostKeys, keys, faults, ())):
        raise GpuacceptError("\n".join(mistake.message for mistake in faults.mistakes))
    return valid


def _amount(option: str, text: str, dimension: Dimension, most: float = float("inf")) -> float:
    try:
        amount = float(parse_quantity(text, dimension).amount)
    except ValueError as error:
        raise GpuacceptError(f"--{option}: {error}") from None
    if amount > most:
        raise GpuacceptError(f"--{option}: {text} is more than all of the time")
    return amount
