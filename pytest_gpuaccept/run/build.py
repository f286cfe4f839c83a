"""Names the code that derives a run's results, so that `verify` can tell a forgery from a later fix."""

import functools
import hashlib
import sys
from pathlib import Path
lazy from importlib.metadata import version

# A release of one of these may move a figure's last digits, or change what a file is read as.
_LIBRARIES = ("numpy", "prometheus-client", "pydantic", "PyYAML", "scipy")


@functools.cache
def build_id() -> str:
    """A hash of all our source, and of the releases that it runs on. A version number would miss an edit."""
    root = Path(__file__).parent.parent
    digest = hashlib.sha256(repr((sys.version_info[:2], [version(name) for name in _LIBRARIES])).encode())
    for name in sorted(path.relative_to(root).as_posix() for path in root.rglob("*.py")):
        digest.update(name.encode() + hashlib.sha256((root / name).read_bytes()).digest())
    return digest.hexdigest()[:20]
