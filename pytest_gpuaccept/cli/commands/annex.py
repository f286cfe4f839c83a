from pathlib import Path
from typing import Annotated

import typer

from ..common import PAGE, ContractFile, check_output
lazy from ...contract.agreed import agreed_methods, methods_path, record_methods
lazy from ...contract.load import read_contract
lazy from ...errors import GpuacceptError, Mistakes
lazy from ...evidence.files import write_whole
lazy from ...language.yamlfile import YamlFile
lazy from ...report.annex import annex_page


def command(
    contract: ContractFile = Path("lease.yaml"),
    out: Annotated[Path | None, typer.Option(help="The page to write; by default lease.annex.html beside it.")] = None,
) -> None:
    """Write the printable acceptance annex, and record its methods so that no later default can change them."""
    file = YamlFile.read(contract)
    page, record = out or contract.with_suffix(".annex.html"), methods_path(contract)
    check_output(page, "--out", *PAGE)
    try:
        agreed = agreed_methods(contract, file.content)
    except Mistakes:
        raise GpuacceptError(f"{record} is damaged; put back the signed one, or remove it to record anew") from None
    terms = read_contract(file, agreed)
    file.raise_mistakes()
    note = "unchanged" if agreed else "replaced, as the contract has changed" if record.exists() else "recorded"
    write_whole(page, annex_page(terms, agreed or terms.methods))
    if not agreed:
        record_methods(terms, contract)
    typer.echo(f"Annex: {page}")
    typer.echo(f"Methods: {record} ({note}); keep it beside the contract, where every run reads it")
    typer.echo(f"Contract SHA-256: {terms.sha256}")
