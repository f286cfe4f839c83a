"""SHA256SUMS: the hash of every file in a run folder, in the form that `sha256sum -c` reads."""

import hashlib
import os
import shutil
from pathlib import Path

from ..evidence.files import UNFINISHED, write_whole

MANIFEST = "SHA256SUMS"
SIGNATURES = "signatures"


def hashes(folder: Path) -> dict[str, str]:
    """Of all but the manifest and the signatures on it."""
    found = {}
    for parent, folders, files in os.walk(folder):
        if parent == str(folder):
            folders[:] = [name for name in folders if name != SIGNATURES]
            files = [name for name in files if name != MANIFEST]
        for name in files:
            path = os.path.join(parent, name)
            with open(path, "rb") as file:
                found[path[len(str(folder)) + 1 :]] = _sha256(file.fileno())
    return dict(sorted(found.items()))


def seal(folder: Path, last: dict[str, bytes] | None = None) -> None:
    """The files in `last` are written after the manifest that lists them, so they never stand without it."""
    for draft in (*folder.glob(f"*{UNFINISHED}"), *folder.glob(f"evidence/*/*/*{UNFINISHED}")):
        shutil.rmtree(draft) if draft.is_dir() else draft.unlink()
    listed = hashes(folder) | {name: hashlib.sha256(content).hexdigest() for name, content in (last or {}).items()}
    write_whole(folder / MANIFEST, "".join(f"{digest}  {name}\n" for name, digest in listed.items()))
    for name, content in (last or {}).items():
        write_whole(folder / name, content)


def _sha256(handle: int) -> str:
    digest = hashlib.sha256()
    while piece := os.read(handle, 1 << 16):
        digest.update(piece)
    return digest.hexdigest()
