"""Checks a run offline: its hashes, its signatures, and every verdict derived again from the evidence."""

import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from .. import __version__
from ..contract.agreed import agreed_methods
from ..contract.load import load_contract
from ..contract.model import Contract
from ..errors import GpuacceptError
from ..language.text import counted, one_line
from ..run.assessment import Assessment
from ..run.folder import RunFolder, runs_in
from ..run.manifest import differences, parse_manifest, read_manifest
from ..run.record import CaseResult, Results
from .crosscheck import Crosscheck
from .signatures import Signature, signatures_on

_PROSE = ("reason", "interval")
_FIGURES_IN_WORDS = ("limit", "shown")
# What JSON of an unforeseen shape raises, in a folder that anyone may have edited.
_MALFORMED = (ValueError, LookupError, TypeError, AttributeError, ArithmeticError, RecursionError)


@dataclass
class Verification:
    faults: list[str] = field(default_factory=list)  # the run is not as it was made
    doubts: list[str] = field(default_factory=list)  # it may be genuine, but cannot be confirmed
    notes: list[str] = field(default_factory=list)
    files: int = 0
    signatures: list[Signature] = field(default_factory=list)
    assessment: Assessment | None = None
    results: Results | None = None  # as derived again


def open_run(path: Path) -> RunFolder:
    """The folder that a user named."""
    if (path / "run.json").exists() or (path / "SHA256SUMS").exists():
        return RunFolder(path)
    if path.suffix == ".zip":
        raise GpuacceptError(f"{path} is a bundle; unpack it, and name the run's folder in it")
    latest = next(runs_in(path), None)
    remedy = f"name one of the runs in it, such as {latest.path}" if latest else "name the folder of one run"
    raise GpuacceptError(f"{path} {'is not a run' if path.exists() else 'does not exist'}; {remedy}")


def verify(
    folder: RunFolder, contract: Path | None = None, allowed: Path | None = None, signed_by: Sequence[str] = ()
) -> Verification:
    """`contract` is the checker's own copy, and `allowed` an allowed-signers file of OpenSSH."""
    own_copy = load_contract(contract) if contract else None
    found = Verification(faults=differences(folder.path))
    if not found.faults:
        found.signatures = signatures_on(folder.path, allowed)
        found.faults += _signature_faults(found.signatures, allowed, signed_by)
        try:
            _derive(folder, own_copy, found)
        except GpuacceptError as error:
            found.faults.append(str(error))
        except (OSError, *_MALFORMED) as error:
            found.faults.append(f"the evidence is not as a run writes it ({error!r})")
    for lines in (found.faults, found.doubts, found.notes):
        lines[:] = dict.fromkeys(one_line(line, 500) for line in lines)
    return found


def verified(folder: RunFolder, purpose: str) -> Verification:
    found = verify(folder)
    if found.faults:
        raise GpuacceptError(f"{folder.path} cannot be {purpose}, as it does not verify: {found.faults[0]}")
    return found


def _signature_faults(signatures: list[Signature], allowed: Path | None, signed_by: Sequence[str]) -> Iterator[str]:
    yield from (f"{each.file} is not a signature on this SHA256SUMS" for each in signatures if not each.key)
    signers = {name for each in signatures for name in each.signers}
    yield from (f"it bears no signature of {name}" for name in signed_by if name not in signers)
    if allowed and not signers and not signed_by:
        yield f"it bears no signature by a key in {allowed}"


def _derive(folder: RunFolder, own_copy: Contract | None, found: Verification) -> None:
    hashes, record = parse_manifest(read_manifest(folder.path)), folder.record()
    if any("/" in host or host in ("", ".", "..") for host in record.roster.hosts):
        raise GpuacceptError("run.json names a host whose evidence would lie outside its place")
    assessment = Assessment.of(folder)
    if own_copy and own_copy.sha256 != assessment.plan.contract.sha256:
        raise GpuacceptError(f"the run is not of {own_copy.file.name}; compare it with {folder.contract}")
    agreed = agreed_methods(Path(own_copy.file.name), own_copy.file.content) if own_copy else None
    crosscheck = Crosscheck(assessment, hashes, agreed)
    found.faults += crosscheck.faults()
    stored, derived = folder.results(), assessment.results()
    found.faults += _contradictions(stored, derived, record.version == __version__)
    found.doubts += crosscheck.doubts()
    found.notes += crosscheck.notes()
    if record.version != __version__:
        found.notes.append(
            f"it was made by release {record.version} and read by {__version__}, so its sentences were not compared"
        )
    found.files, found.assessment, found.results = len(hashes), assessment, derived


def _contradictions(stored: Results, derived: Results, same_release: bool) -> Iterator[str]:
    # A later release may tell more of a host, and may have fields that this file lacks.
    said, found = (
        {(host, *fact) for host, facts in each.identity.items() for fact in facts.items()} for each in (stored, derived)
    )
    if said != found and (same_release or not said < found):
        yield "results.json: the hosts' identity is not that in the evidence"
    known = [name for name in Results.model_fields if same_release or name in stored.model_fields_set]
    for name in known:
        if name not in ("cases", "identity", "format") and getattr(stored, name) != getattr(derived, name):
            yield f"results.json has `{name}` as {getattr(stored, name)}, but it is {getattr(derived, name)}"
    cases = {case.id: case for case in derived.cases}
    for case in stored.cases:
        if case.id not in cases:
            yield f"results.json lists {case.id} twice, or the contract has no such case"
        elif key := _first_difference(case, truth := cases.pop(case.id), same_release):
            claimed, given = getattr(case, key), getattr(truth, key)
            yield f"{case.id}: results.json has `{key}` as {claimed}; the evidence gives {given}"
    if cases:
        yield f"results.json leaves out {counted(len(cases), 'case')}, such as {next(iter(cases))}"


def _first_difference(stored: CaseResult, derived: CaseResult, same_release: bool) -> str | None:
    for name in () if stored == derived else ("verdict", "value", *CaseResult.model_fields):
        said, found = getattr(stored, name), getattr(derived, name)
        if not same_release and (name in _PROSE or name not in stored.model_fields_set):
            continue
        if not same_release and name in _FIGURES_IN_WORDS:
            said, found = re.findall(r"\d+", said), re.findall(r"\d+", found)
        if not _alike(said, found):
            return name
    return None


def _alike(stored: Any, derived: Any) -> bool:
    """JSON holds an open end as null, and libraries differ in their last digits."""
    if isinstance(derived, float) and not math.isfinite(derived):
        return stored is None
    if isinstance(stored, float) and isinstance(derived, float):
        return math.isclose(stored, derived, rel_tol=1e-9, abs_tol=1e-12)
    return bool(stored == derived)
