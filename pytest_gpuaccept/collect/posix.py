"""Reaching hosts needs POSIX. Reading and checking a stored run does not."""

import importlib

from ..errors import GpuacceptError


def require_posix() -> None:
    try:
        for name in ("fcntl", "resource"):
            importlib.import_module(name)
    except ImportError:
        raise GpuacceptError("reaching hosts needs Linux or macOS; on Windows, run this in WSL") from None
