"""Gathers all runs of one contract. There is no way to name only some of them."""

import hashlib
from collections.abc import Sequence
from pathlib import Path, PurePosixPath

from ..audit.verify import verify
from ..errors import GpuacceptError
from ..language.text import counted, listed, one_line, quoted
from ..language.yamlfile import YamlFile
from ..run.folder import RunFolder, is_run
from ..run.manifest import MANIFEST, differences, hashes, parse_manifest, read_manifest
from ..run.record import ContractRef, RunRecord
from .acceptance import Acceptance, Uncounted
from .runs import Run
from .timeline import Timeline

Found = list[tuple[RunFolder, RunRecord]]


def join(places: Sequence[Path], contract: Path | None = None, lost: Sequence[str] = ()) -> Acceptance:
    """A place is a folder of runs, or one run, which stands for its contract and brings the runs beside it."""
    found = _runs_in(places)
    named = [RunFolder(place).record().contract for place in places if is_run(place)]
    chosen = _choose([record.contract for _, record in found], named, contract)
    ours = [(folder, record) for folder, record in found if record.contract.sha256 == chosen.sha256]
    others = [(folder, record) for folder, record in found if record.contract.sha256 != chosen.sha256]
    alike = [each for each in others if chosen.title == each[1].contract.title or chosen.file == each[1].contract.file]
    last = max((number for number, (_, record) in enumerate(ours, 1) if not record.periodic), default=0)
    if not last:
        raise GpuacceptError("these runs are all periodic re-tests, which accept nothing; see `gpuaccept history`")
    # A run whose record was edited, so that it would not count, must not slip away.
    for folder, record in (*others, *ours[last:]):
        _refuse(folder, differences(folder.path) if record.ended else [])
    return Acceptance(
        Timeline.of([_opened(folder, record, contract) for folder, record in ours[:last]]),
        joined=True,
        other_versions=[Uncounted(record, _failed_clauses(folder, record)) for folder, record in alike],
        later_retests=[Uncounted(record, _failed_clauses(folder, record)) for folder, record in ours[last:]],
        other_contracts=len(others) - len(alike),
        lost=_lost([*ours, *alike], {record.id for _, record in found}, lost),
    )


def _runs_in(places: Sequence[Path]) -> Found:
    """Oldest first."""
    found: dict[str, tuple[RunFolder, RunRecord]] = {}
    for home in dict.fromkeys(place.resolve().parent if is_run(place) else place.resolve() for place in places):
        folders = [RunFolder(path) for path in sorted(home.iterdir()) if is_run(path)] if home.is_dir() else []
        if not folders:
            raise GpuacceptError(f"{home} holds no run; name the folder that --contract-out named")
        for folder in folders:
            record = folder.record()
            twin, known = found.setdefault(record.id, (folder, record))
            if twin is not folder and (known != record or Run(twin, known).digest != Run(folder, record).digest):
                raise GpuacceptError(f"{twin.path} and {folder.path} are one run, and differ; remove the stale copy")
    return sorted(found.values(), key=lambda each: (each[1].started, each[1].id))


def _choose(present: list[ContractRef], named: list[ContractRef], contract: Path | None) -> ContractRef:
    versions = {each.sha256: each for each in present}
    wanted = {each.sha256 for each in named}
    if contract:
        wanted.add(digest := hashlib.sha256(YamlFile.read(contract).content).hexdigest())
        if digest not in versions:
            raise GpuacceptError(
                f"no run is of {contract} as it is now (SHA-256 {digest[:12]}); name the version that was signed, "
                "or the folder of one of its runs"
            )
    wanted = wanted or set(versions)
    if len(wanted) > 1:
        lines = [
            f"  {quoted(each.title)}, SHA-256 {one_line(sha256[:12])}: "
            + counted(sum(other.sha256 == sha256 for other in present), "run")
            for sha256, each in versions.items()
            if sha256 in wanted
        ]
        remedy = "name the signed one with --contract, or the folder of one of its runs"
        raise GpuacceptError(
            "\n".join(["the runs are of different contracts, which are never joined:", *lines, remedy])
        )
    return versions[wanted.pop()]


def _opened(folder: RunFolder, record: RunRecord, contract: Path | None) -> Run:
    if record.ended:
        verification = verify(folder, contract)
        _refuse(folder, verification.faults)
        return Run(folder, record, verification)
    # It was killed, or is still going on. Killing a run that goes badly must hide nothing.
    if (folder.path / MANIFEST).exists():
        _refuse(folder, _rounds_changed_since_sealing(folder))
    return Run(folder, record)


def _rounds_changed_since_sealing(folder: RunFolder) -> list[str]:
    """A resumed run adds rounds and rewrites its records, but leaves the rounds of its earlier sessions alone."""
    sealed, found = parse_manifest(read_manifest(folder.path)), hashes(folder.path)
    rounds = (name for name in sealed if PurePosixPath(name).match("evidence/*/*/*/*"))
    return [f"{name} has changed" for name in rounds if found.get(name) != sealed[name]]


def _refuse(folder: RunFolder, faults: list[str]) -> None:
    if faults:
        raise GpuacceptError(
            f"{folder.path} is not as it was made: {one_line(listed(faults, 3), 600)}\n"
            "put the run back as it was; `gpuaccept verify` lists every fault"
        )


def _failed_clauses(folder: RunFolder, record: RunRecord) -> list[str] | None:
    try:
        cases = Run(folder, record).results.cases
    except GpuacceptError, OSError:
        return None
    return list(dict.fromkeys(case.clause for case in cases if case.guaranteed and case.verdict == "fail"))


def _lost(runs: Found, present: set[str], declared: Sequence[str]) -> list[str]:
    """Each run records the name of the previous run, so we notice when a run has been deleted."""
    missing = {record.previous: folder for folder, record in runs if record.previous and record.previous not in present}
    for name in set(declared) & present:
        raise GpuacceptError(f"--lost: the run {quoted(name)} is not lost, and a run that is there always counts")
    for name in missing.keys() - set(declared):
        raise GpuacceptError(
            f"the run {quoted(name)}, which came before {missing[name].path}, is missing; put it back, or name the "
            f"folder that holds it too. If it is gone, --lost {one_line(name)} says so on the page"
        )
    return sorted(set(declared))
