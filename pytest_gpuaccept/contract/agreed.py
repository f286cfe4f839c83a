"""`lease.methods.json`: the methods as they were signed, so that a later release's defaults cannot change them."""

import hashlib
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ..errors import Mistake, Mistakes
from ..evidence.files import read_json, write_json
from ..reasons import Reason
from .model import Contract, Methods


def methods_path(contract_path: Path) -> Path:
    return contract_path.with_suffix(".methods.json")


def record_methods(contract: Contract, contract_path: Path) -> Path:
    path = methods_path(contract_path)
    revisions = {measure.name: len(measure.revisions) for measure in contract.measures}
    write_json(
        path, {"format": 1, "contract_sha256": contract.sha256, "methods": contract.methods, "revisions": revisions}
    )
    return path


def agreed_methods(contract_path: Path, content: bytes) -> Methods | None:
    """The methods recorded beside the contract; None if there are none, or the contract was edited since."""
    path = methods_path(contract_path)
    if not path.is_file():
        return None
    try:
        stored = json.loads(path.read_bytes())
        methods: Methods = stored["methods"]
        return methods if stored["contract_sha256"] == hashlib.sha256(content).hexdigest() else None
    except ValueError, LookupError, TypeError:
        raise Mistakes(
            [Mistake(str(path), 0, "is damaged; put back the signed one, or run `gpuaccept annex`")]
        ) from None


def revised_since_annex(contract: Contract) -> list[Reason]:
    """What the contract's measures do otherwise than when its annex was made."""
    path = Path(contract.file.name)
    if agreed_methods(path, contract.file.content) is None:
        return []
    signed = read_json(methods_path(path), {}).get("revisions", {})
    return [
        Reason("method_revised", t"since the annex was made, {measure.name} has changed: {change}")
        for measure in contract.measures
        for change in measure.revisions[signed.get(measure.name, 0) :]
    ]


def method_changes(before: Methods, after: Methods) -> Iterator[tuple[str, str, Any, Any]]:
    """The clause, the key and its two values. A key that only one release knows is no change."""
    before, after = json.loads(json.dumps([before, after]))
    for clause, variants in after.items():
        changes: dict[str, tuple[Any, Any]] = {}
        for old, new in zip(before.get(clause, ()), variants, strict=False):
            for arm in ("baseline", "main"):
                was, now = old.get(arm) or {}, new.get(arm) or {}
                changes |= {key: (was[key], now[key]) for key in now if key in was and was[key] != now[key]}
        yield from ((clause, key, *values) for key, values in changes.items())


def stale_annex(contract_path: Path, content: bytes) -> str:
    """A warning, if the contract has been edited since its annex was made."""
    if methods_path(contract_path).is_file() and agreed_methods(contract_path, content) is None:
        return f"{contract_path} has changed since its annex was made; put it back, or make and sign a new annex"
    return ""
