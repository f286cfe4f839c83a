"""Where one host's evidence for one measurement is kept: `evidence/<measurement>/<host>/<round>/`."""

import itertools
import os
import re
import shutil
import time
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from ..agent.basics import utc
from ..errors import Unmeasurable
from ..reasons import Reason
from .files import UNFINISHED, read_json, write_json, write_whole
from .record import as_failure, reason_in
from .round import RECORD, Round

LARGEST_DELIVERY = 1 << 30
MOST_FILES = 10_000
_FILE_NAME = re.compile(r"\w[\w.+=-]{0,150}", re.ASCII)


class EvidenceDir:
    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def has(self, names: Iterable[str]) -> bool:
        return all(os.path.exists(f"{self.folder}/{name}/{RECORD}") for name in names)

    def round(self, name: str) -> Round:
        return Round.at(self.folder / name)

    def put(self, name: str, record: dict[str, Any], files: Mapping[str, bytes] | None = None) -> None:
        """A round that the controller itself witnessed. Its record is written last, and makes it count."""
        for file, content in (files or {}).items():
            write_whole(self.folder / name / file, content)
        now = time.time()
        write_json(self.folder / name / RECORD, {"status": "done", "started": now, "utc": utc(now), **record})

    def put_failure(self, name: str, why: Reason) -> None:
        self.put(name, {"status": "error", **as_failure(why)})

    def set_aside(self) -> None:
        """Moves every round that ran on a host to where it is not judged."""
        stored = [path.parent for path in self.folder.glob(f"*/{RECORD}")]
        if ran := [folder for folder in stored if read_json(folder / RECORD, {}).get("kind") != "controller"]:
            place = self.new_place_aside()
            for folder in ran:
                folder.rename(place / folder.name)

    def new_place_aside(self) -> Path:
        places = (self.folder / f"stopped-{number}" for number in itertools.count(1))
        place = next(place for place in places if not place.exists())
        place.mkdir()
        return place

    @property
    def trouble(self) -> Reason | None:
        """Why the latest try brought no evidence at all. A resumed run tries again."""
        tries = read_json(self.folder / "trouble.json", [])
        return reason_in(tries[-1]) if tries else None

    def note_trouble(self, why: Reason) -> None:
        path = self.folder / "trouble.json"
        write_json(path, [*read_json(path, []), {"utc": utc(time.time()), **as_failure(why)}])


class Delivery:
    """Files arriving from a host. They reach the directory only once all have come."""

    def __init__(self, directory: EvidenceDir, rounds: list[str]) -> None:
        self._directory = directory
        self._rounds = rounds
        self._start_again()

    def receive(self, name: str, piece: bytes) -> None:
        """Add a piece to a file. An empty name means that the link dropped, and the files will come again."""
        if not name:
            self._start_again()
            return
        round_name, _, file = name.partition("/")
        self._size += len(piece)
        self._names.add(name)
        if round_name not in self._rounds or not _FILE_NAME.fullmatch(file):
            raise Unmeasurable("unexpected_file", t"the host sent a file that no job writes")
        if self._size > LARGEST_DELIVERY or len(self._names) > MOST_FILES:
            limit = LARGEST_DELIVERY >> 30
            raise Unmeasurable("too_much_evidence", t"the host sent more evidence than the limit of {limit} GiB")
        with open(f"{self._staging_folder(round_name)}/{file}", "ab") as stored:
            stored.write(piece)

    def store(self, why_missing: Reason, flushed: bool = False) -> None:
        for name in self._rounds:
            if self._directory.has([name]):
                continue
            staging = self._staging_folder(name)
            if f"{name}/{RECORD}" not in self._names:
                self._directory.put_failure(name + UNFINISHED, why_missing)
            if flushed:
                for file in os.listdir(staging):
                    with open(f"{staging}/{file}", "rb") as stored:
                        os.fsync(stored.fileno())
            os.rename(staging, f"{self._directory.folder}/{name}")

    def set_aside(self) -> None:
        """An attempt that was stopped stays in the evidence, but is not judged."""
        if self._staged:
            place = self._directory.new_place_aside()
            for name, staging in self._staged.items():
                os.rename(staging, place / name)
        self._start_again()

    def _start_again(self) -> None:
        self._size = 0
        self._names: set[str] = set()
        self._staged: dict[str, str] = {}

    def _staging_folder(self, round_name: str) -> str:
        """The folder where a round's files gather; emptied of any earlier delivery's."""
        if round_name not in self._staged:
            staging = self._staged[round_name] = f"{self._directory.folder}/{round_name}{UNFINISHED}"
            try:
                os.makedirs(staging)
            except FileExistsError:
                shutil.rmtree(staging)
                os.mkdir(staging)
        return self._staged[round_name]
