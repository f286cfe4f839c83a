"""Finds the run that `--contract-resume` goes on with."""

import contextlib
from pathlib import Path

from ..contract.model import Contract
from ..errors import GpuacceptError
from ..run.folder import RunFolder, runs_in
from ..run.record import RunRecord


def unfinished_run(out: Path, contract: Contract) -> tuple[RunFolder, RunRecord]:
    changed = None
    for folder in runs_in(out):
        with contextlib.suppress(GpuacceptError):
            record = folder.record()
            if not record.finished and record.contract.sha256 == contract.sha256:
                return folder, record
            same_name = record.contract.title == contract.title or record.contract.file == Path(contract.file.name).name
            changed = changed or (folder if same_name and not record.finished else None)
    if changed:
        raise GpuacceptError(
            f"{contract.file.name} has changed since the unfinished run began; put back {changed.contract}, "
            "or start a new run without --contract-resume"
        )
    raise GpuacceptError(f"{out} holds no unfinished run of {contract.file.name}; leave out --contract-resume")
