"""Finds a measure by name: `storage.io` is `MEASURE` in `catalog/storage_io.py`."""

import functools
import importlib
import pkgutil
from typing import Any

from . import catalog
from .base import Measure


def get(name: str) -> Measure[Any] | None:
    """The measure of that name, if there is one. Only its own module is imported."""
    module = name.replace(".", "_")
    return _load(module) if module in _modules() and _load(module).name == name else None


def find(name: str) -> Measure[Any]:
    """As `get`, for a name that is known to exist."""
    if measure := get(name):
        return measure
    raise KeyError(name)


def names() -> list[str]:
    """Every measure's name. This imports them all, so it is only for suggestions and the reference."""
    return sorted(_load(module).name for module in _modules())


@functools.cache
def _modules() -> frozenset[str]:
    return frozenset(module.name for module in pkgutil.iter_modules(catalog.__path__))


def _load(module: str) -> Measure[Any]:
    measure: Measure[Any] = importlib.import_module(f"{catalog.__name__}.{module}").MEASURE
    return measure
