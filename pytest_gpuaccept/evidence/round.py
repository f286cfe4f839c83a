"""The evidence of one round on one host: job.json, and each tool's unmodified output."""

import fnmatch
import json
import os
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from ..errors import Unmeasurable
from ..reasons import Reason
from .record import JobRecord, Mount, Step, how_it_ended, is_record, reason_in

RECORD = "job.json"


def _damaged(file: str) -> Unmeasurable:
    return Unmeasurable("evidence_damaged", t"the evidence file {file} is missing or damaged")


class Round:
    def __init__(self, names: Iterable[str], load: Callable[[str], bytes], folder: Path | None = None) -> None:
        self._names = sorted(names)
        self._load = load
        self.folder = folder
        record = self.json(RECORD)
        if not is_record(record) or (folder and not {"status", "started"} <= record.keys()):
            raise _damaged(RECORD)
        self.record: JobRecord = record

    @classmethod
    def at(cls, folder: Path) -> Round:
        def load(name: str) -> bytes:
            with open(f"{folder}/{name}", "rb", buffering=0) as file:
                return file.read()

        return cls(os.listdir(folder), load, folder)

    @classmethod
    def of(cls, files: dict[str, bytes]) -> Round:
        return cls(files, files.__getitem__)

    @property
    def facts(self) -> dict[str, Any]:
        return self.record.get("facts", {})

    @property
    def mount(self) -> Mount:
        """The volume that the job worked on."""
        mount: Mount = self.facts["mount"]
        return mount

    @property
    def failure(self) -> Reason | None:
        """Why the job did not run to its end; None if it did."""
        return None if self.record.get("status") == "done" else reason_in(self.record)

    @property
    def steps(self) -> dict[str, Step]:
        """Each program that ran, by name."""
        return {step["name"]: step for step in self.record.get("steps", [])}

    def valid(self) -> Round:
        """Itself, if the job ran to its end."""
        if why := self.failure:
            raise Unmeasurable.because(why)
        return self

    def names(self, pattern: str = "*") -> list[str]:
        return [name for name in self._names if fnmatch.fnmatchcase(name, pattern)]

    def content(self, name: str) -> bytes:
        """An empty file is not stored, so a missing one reads as empty."""
        return self._load(name) if name in self._names else b""

    def text(self, name: str) -> str:
        return self.content(name).decode(errors="replace")

    def json(self, name: str) -> Any:
        try:
            return json.loads(self.content(name))
        except ValueError, RecursionError:
            raise _damaged(name) from None

    def output(self, step: str) -> str:
        """What a step printed, if it ended with status 0."""
        if step not in self.steps:
            raise Unmeasurable("step_not_run", t"{step} did not run")
        if (status := self.steps[step].get("exit")) != 0:
            ending = how_it_ended(step, status, self.text(f"{step}.stdout"), self.text(f"{step}.stderr"))
            raise Unmeasurable.because(ending)
        return self.text(f"{step}.stdout")

    def beside(self, suffix: str) -> Round:
        """The evidence of a job that served this round, filed as `<round>.<suffix>`."""
        folder = self.folder and self.folder.with_name(f"{self.folder.name}.{suffix}")
        if not folder or not (folder / RECORD).exists():
            raise Unmeasurable("side_evidence_missing", t"the evidence of the {suffix} is missing")
        return Round.at(folder)
