"""The evidence of one round on one host: job.json, and each tool's unmodified output."""

import fnmatch
import json
import os
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from ..agent.basics import how_it_ended
from ..errors import Unmeasurable
from ..language.text import one_line

RECORD = "job.json"


class Round:
    def __init__(self, names: Iterable[str], load: Callable[[str], bytes], folder: Path | None = None) -> None:
        self._names = sorted(names)
        self._load = load
        self.folder = folder
        self.record: dict[str, Any] = self.json(RECORD)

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
        facts: dict[str, Any] = self.record.get("facts", {})
        return facts

    @property
    def steps(self) -> dict[str, dict[str, Any]]:
        """Each program that ran, by name: its `argv`, `exit`, `started`, `seconds` and resource use."""
        return {step["name"]: step for step in self.record.get("steps", [])}

    def valid(self) -> Round:
        """Itself, if the job ran to its end."""
        if self.record["status"] != "done":
            raise Unmeasurable(one_line(self.record.get("error", "the job did not finish"), 600))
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
        except ValueError:
            raise Unmeasurable(f"the evidence file {name} is missing or damaged") from None

    def output(self, step: str) -> str:
        """What a step printed, if it ended with status 0."""
        if step not in self.steps:
            raise Unmeasurable(f"{step} did not run")
        if (status := self.steps[step].get("exit")) != 0:
            ending = how_it_ended(step, status, self.text(f"{step}.stdout"), self.text(f"{step}.stderr"))
            raise Unmeasurable(one_line(ending, 400))
        return self.text(f"{step}.stdout")

    def beside(self, suffix: str) -> Round:
        """The evidence of a job that served this round, filed as `<round>.<suffix>`."""
        folder = self.folder and self.folder.with_name(f"{self.folder.name}.{suffix}")
        if not folder or not (folder / RECORD).exists():
            raise Unmeasurable(f"the evidence of the {suffix} is missing")
        return Round.at(folder)
