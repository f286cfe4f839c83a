"""A run's folder, and the earlier ones beside it."""

import json
import os
import secrets
from collections.abc import Callable, Iterator
from datetime import UTC, datetime
from pathlib import Path
lazy import fcntl

from ..contract.load import read_contract
from ..errors import GpuacceptError
from ..evidence.directory import EvidenceDir
from ..evidence.files import write_whole
from ..language.yamlfile import YamlFile
from . import formats
from .manifest import MANIFEST, seal
from .plan import Plan
from .record import FORMAT, Results, RunRecord
from .stored import MALFORMED, Stored


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.evidence = path / "evidence"
        self.contract = path / "contract.yaml"
        self._lock: int | None = None

    @classmethod
    def new_in(cls, out: Path) -> RunFolder:
        """Names sort by time."""
        now = datetime.now(UTC)
        return cls(out / f"{now:%Y-%m-%dT%H%M%SZ}-{now.microsecond // 1000:03}{secrets.token_hex(2)}")

    def evidence_dir(self, measurement: str, host: str, borrowed: bool = False) -> EvidenceDir:
        """Evidence that is `borrowed` from an earlier run serves other clauses, and is not judged itself."""
        return EvidenceDir(self.evidence.joinpath(measurement, f"{host}~borrowed" if borrowed else host))

    def record(self) -> RunRecord:
        return self._read("run.json", RunRecord, formats.record_from_1)

    def results(self) -> Results:
        return self._read(
            "results.json", Results, lambda old: formats.results_from_1(old, self.record().model_dump(), self.contract)
        )

    def write(self, stored: RunRecord | Results) -> None:
        name = "run.json" if isinstance(stored, RunRecord) else "results.json"
        write_whole(self.path / name, stored.as_file())

    def seal(self, record: RunRecord) -> None:
        """Only now can run.json say that the run is finished."""
        seal(self.path, {"run.json": record.as_file()})

    def plan(self) -> Plan:
        """As it was when the run began, whatever has become of the defaults and the hosts file since.

        A clause that today's code refuses has no cases, and `plan.contract.file.mistakes` says why.
        """
        record = self.record()
        return Plan(read_contract(YamlFile.read(self.contract), record.methods), record.roster, self.path)

    def lock(self) -> bool:
        """Whether this process now has the run to itself."""
        handle = os.open(self.path, os.O_RDONLY)
        try:
            fcntl.flock(handle, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            os.close(handle)
            return False
        except OSError:
            pass  # some network filesystems lock no folders
        self._lock = handle
        return True

    def unlock(self) -> None:
        if self._lock is not None:
            os.close(self._lock)
            self._lock = None

    def _read[S: Stored](self, name: str, kind: type[S], from_1: Callable[[formats.Json], formats.Json]) -> S:
        path = self.path / name
        try:
            content = json.loads(path.read_bytes())
            if content["format"] > FORMAT:
                raise GpuacceptError(f"{path} is of a newer format; upgrade pytest-gpuaccept")
            if content["format"] != FORMAT:
                content = {1: from_1}[content["format"]](content)
            return kind.model_validate(content)
        except OSError as error:
            raise GpuacceptError(f"{path}: {error.strerror}; name the folder of one run") from None
        except MALFORMED:
            raise GpuacceptError(f"{path} is damaged") from None


def runs_in(out: Path) -> Iterator[RunFolder]:
    """Newest first."""
    folders = sorted(out.iterdir(), reverse=True) if out.is_dir() else []
    return (RunFolder(folder) for folder in folders if (folder / "run.json").is_file())


def is_run(path: Path) -> bool:
    return (path / "run.json").exists() or (path / MANIFEST).exists()


def lies_in_a_run(path: Path) -> bool:
    """Stricter than `is_run`, since any of a user's folders may have a SHA256SUMS."""
    folders = (path.resolve(), *path.resolve().parents)
    return any((each / "run.json").exists() and RunFolder(each).contract.exists() for each in folders)
