"""Finds a measure by name: `storage.io` is `MEASURE` in `catalog/storage_io.py`."""

import functools
import importlib
import pkgutil
from typing import Any

from . import catalog
from .base import Measure

_FAMILIES = ("storage", "network", "gpu")


@functools.cache
def names() -> list[str]:
    """Without importing any, so that a contract pays only for the measures that it uses."""
    modules = (module.name.partition("_") for module in pkgutil.iter_modules(catalog.__path__))
    return sorted(f"{head}.{tail}" if tail and head in _FAMILIES else head + gap + tail for head, gap, tail in modules)


def find(name: str) -> Measure[Any]:
    measure: Measure[Any] = importlib.import_module(f"{catalog.__name__}.{name.replace('.', '_')}").MEASURE
    return measure
