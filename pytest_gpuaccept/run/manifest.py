"""SHA256SUMS: the hash of every file in a run folder, in the form that `sha256sum -c` reads."""

import hashlib
import os
import re
import shutil
from collections.abc import Iterator
from pathlib import Path

from ..errors import GpuacceptError
from ..evidence.files import UNFINISHED, write_whole
from ..language.text import quoted

MANIFEST = "SHA256SUMS"
SIGNATURES = "signatures"
LARGEST_MANIFEST = 1 << 28
_LITTER = (".DS_Store", "Thumbs.db", "desktop.ini")  # left by merely opening a folder
_LINE = re.compile(r"([0-9a-f]{64})  (.+)")


def names_in(folder: Path) -> Iterator[str]:
    """Every file, as a path within the folder. A link could lead anywhere, and a pipe would never end."""
    waiting = [""]
    while waiting:
        parent = waiting.pop()
        with os.scandir(folder / parent) as entries:
            for entry in entries:
                if entry.is_dir(follow_symlinks=False):
                    waiting.append(f"{parent}{entry.name}/")
                elif not entry.is_file(follow_symlinks=False):
                    raise GpuacceptError(f"{quoted(parent + entry.name)} is not a plain file, which no run writes")
                elif entry.name not in _LITTER:
                    yield parent + entry.name


def hashes(folder: Path) -> dict[str, str]:
    """Of all but the manifest and the signatures on it."""
    names = (name for name in names_in(folder) if name != MANIFEST and not name.startswith(f"{SIGNATURES}/"))
    return {name: _sha256(f"{folder}/{name}") for name in sorted(names)}


def seal(folder: Path, last: dict[str, bytes] | None = None) -> None:
    """The files in `last` are written after the manifest that lists them, so they never stand without it."""
    for draft in (*folder.glob(f"*{UNFINISHED}"), *folder.glob(f"evidence/*/*/*{UNFINISHED}")):
        shutil.rmtree(draft) if draft.is_dir() else draft.unlink()
    _set_signatures_aside(folder)
    listed = hashes(folder) | {name: hashlib.sha256(content).hexdigest() for name, content in (last or {}).items()}
    write_whole(folder / MANIFEST, "".join(f"{digest}  {name}\n" for name, digest in listed.items()))
    for name, content in (last or {}).items():
        write_whole(folder / name, content)


def read_manifest(folder: Path) -> bytes:
    path = folder / MANIFEST
    if path.is_symlink() or not path.is_file():
        raise GpuacceptError(f"{MANIFEST} is missing: it was removed, or the run has not ended (see --contract-resume)")
    if path.stat().st_size > LARGEST_MANIFEST:
        raise GpuacceptError(f"{MANIFEST} is over the limit of {LARGEST_MANIFEST >> 20} MiB")
    return path.read_bytes()


def parse_manifest(content: bytes) -> dict[str, str]:
    listed: dict[str, str] = {}
    for number, line in enumerate(content.decode(errors="replace").removesuffix("\n").split("\n"), 1):
        if line.endswith("\r"):
            raise GpuacceptError(f"{MANIFEST}: its line ends were converted; copy the run as binary, or as a bundle")
        if not (match := _LINE.fullmatch(line)) or match[2] in listed:
            raise GpuacceptError(f"{MANIFEST}:{number}: this line is damaged or repeated")
        listed[match[2]] = match[1]
    return listed


def differences(folder: Path) -> list[str]:
    """A sentence for each file that is not as it was sealed."""
    try:
        listed, found = parse_manifest(read_manifest(folder)), hashes(folder)
    except GpuacceptError as error:
        return [str(error)]
    return [
        f"{name} {'is missing' if name not in found else 'was added' if name not in listed else 'has changed'}"
        for name in sorted(listed.keys() | found.keys())
        if listed.get(name) != found.get(name)
    ]


def _set_signatures_aside(folder: Path) -> None:
    """A resumed run is no longer what was signed. The signatures are kept, with the manifest that they are on."""
    if (folder / SIGNATURES).is_dir() and (folder / MANIFEST).is_file():
        place = folder / f"superseded-{len(list(folder.glob('superseded-*'))) + 1}"
        (folder / SIGNATURES).rename(place)
        shutil.copyfile(folder / MANIFEST, place / MANIFEST)


def _sha256(path: str) -> str:
    digest = hashlib.sha256()
    with open(path, "rb", buffering=0) as file:
        while piece := file.read(1 << 16):
            digest.update(piece)
    return digest.hexdigest()
