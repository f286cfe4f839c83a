"""Three questions about a stored run, asked apart and offline.

Is it intact? Does the build that made it derive it again? What does another build say? Only the first two can find a
fault: an honest fix makes another build differ, so its differences are doubts.
"""

import hashlib
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from ..contract.agreed import agreed_methods, method_changes
from ..contract.load import read_contract
from ..contract.model import Contract
from ..errors import GpuacceptError
from ..language.text import one_line
from ..language.yamlfile import YamlFile
from ..run.assessment import Assessment
from ..run.build import build_id
from ..run.folder import RunFolder, is_run, runs_in
from ..run.manifest import differences, parse_manifest, read_manifest
from ..run.record import Results, RunRecord
from ..run.stored import MALFORMED
from .comparison import contradictions, rewordings, with_disputes_open
from .crosscheck import Crosscheck
from .signatures import Signature, signatures_on


@dataclass
class Verification:
    faults: list[str] = field(default_factory=list)  # the run is not as it was made
    doubts: list[str] = field(default_factory=list)  # it may be genuine, but cannot be confirmed
    notes: list[str] = field(default_factory=list)
    files: int = 0
    signatures: list[Signature] = field(default_factory=list)
    same_build: bool = False
    assessment: Assessment | None = None  # None where this build cannot read the contract at all
    results: Results | None = None  # as stored, but inconclusive where this build disputes a case


def open_run(path: Path) -> RunFolder:
    """The folder that a user named."""
    if is_run(path):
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
    own_copy = YamlFile.read(contract) if contract else None
    agreed = agreed_methods(Path(own_copy.name), own_copy.content) if own_copy else None
    found = Verification(faults=differences(folder.path))
    if not found.faults:
        found.signatures = signatures_on(folder.path, allowed)
        found.faults += _signature_faults(found.signatures, allowed, signed_by)
        try:
            record, stored = folder.record(), folder.results()
            _check_names(folder, record, own_copy)
            if stored.format != record.format:
                found.faults.append("run.json and results.json are of different formats")
            for clause, key, value, used in method_changes(agreed or {}, record.methods):
                found.faults.append(f"clause {clause}: the run used {used!r} for `{key}`, but {value!r} was agreed")
            _derive(folder, record, stored, agreed is not None, found)
        except (GpuacceptError, OSError) as error:
            found.faults.append(str(error))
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


def _check_names(folder: RunFolder, record: RunRecord, own_copy: YamlFile | None) -> None:
    """No build would write any of these, so they are faults whichever build the run names."""
    content = folder.contract.read_bytes()
    if any("/" in host or host in ("", ".", "..") for host in record.roster.hosts):
        raise GpuacceptError("run.json names a host whose evidence would lie outside its place")
    if hashlib.sha256(content).hexdigest() != record.contract.sha256:
        raise GpuacceptError("contract.yaml is not the contract that run.json names")
    if own_copy and own_copy.content != content:
        raise GpuacceptError(f"the run is not of {own_copy.name}; compare it with {folder.contract}")


def _derive(folder: RunFolder, record: RunRecord, stored: Results, has_annex: bool, found: Verification) -> None:
    hashes = parse_manifest(read_manifest(folder.path))
    found.files, found.same_build = len(hashes), record.build == build_id()
    findings = found.faults if found.same_build else found.doubts
    derived, trusted = None, False
    try:
        if not found.same_build:
            found.faults += _misshapen(stored, read_contract(YamlFile.read(folder.contract)))
        found.assessment = assessment = Assessment(folder, record, folder.plan())
        findings += (f"this build refuses {mistake}" for mistake in assessment.plan.contract.file.mistakes)
        crosscheck = Crosscheck(assessment, hashes, has_annex)
        inconsistent, derived = list(crosscheck.faults()), assessment.results()
        findings += [*inconsistent, *contradictions(stored, derived, assessment), *rewordings(stored, derived)]
        found.doubts += crosscheck.doubts()
        found.notes += crosscheck.notes()
        trusted = not inconsistent  # what is derived from a record that is in doubt confirms nothing
    except GpuacceptError as error:
        findings.append(f"this build cannot derive the results: {error}")
    except (OSError, *MALFORMED) as error:
        findings.append(f"the evidence is not as this build writes it ({error!r})")
    found.results = stored if found.same_build else with_disputes_open(stored, derived, trusted)
    found.notes += (each["text"] for each in record.revised)


def _misshapen(stored: Results, contract: Contract) -> Iterator[str]:
    """What no build would write, even for a clause that this one refuses."""
    if len({case.id for case in stored.cases}) < len(stored.cases):
        yield "results.json lists a case twice"
    forces = defaultdict(set)
    for case in stored.cases:
        forces[case.clause].add(case.force)
    for clause in contract.clauses:
        if forces[clause.id] != {clause.keys.force}:
            yield f"results.json does not have clause {clause.id} as {clause.keys.force}"
