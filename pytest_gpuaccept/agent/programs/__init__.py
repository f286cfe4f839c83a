"""Loads of our own that need a process to themselves. Each is one file, which imports nothing of the agent's."""

from __future__ import annotations

import importlib.util
import os
from typing import Any


def place(name: str, folder: str) -> str:
    """Writes a program into a round's folder, where it is evidence too."""
    spec: Any = importlib.util.find_spec(f"{__name__}.{name}")
    path = os.path.join(folder, f"{name}.py")
    with open(path, "w", encoding="utf-8") as file:
        file.write(spec.loader.get_source(spec.name))
    return path
