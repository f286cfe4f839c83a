"""`lease.methods.json`: the methods as they were signed, so that a later release's defaults cannot change them."""

import hashlib
import json
from pathlib import Path

from ..errors import Mistake, Mistakes
from ..evidence.files import write_json
from .model import Contract, Methods


def methods_path(contract_path: Path) -> Path:
    return contract_path.with_suffix(".methods.json")


def record_methods(contract: Contract, contract_path: Path) -> Path:
    path = methods_path(contract_path)
    write_json(path, {"format": 1, "contract_sha256": contract.sha256, "methods": contract.methods})
    return path


def agreed_methods(contract_path: Path, content: bytes) -> Methods | None:
    """None unless they were recorded for this very contract: an edited one has not been signed."""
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


def stale_annex(contract_path: Path, content: bytes) -> str:
    """A warning, if the contract has been edited since its annex was made."""
    if methods_path(contract_path).is_file() and agreed_methods(contract_path, content) is None:
        return f"{contract_path} has changed since its annex was made; put it back, or make and sign a new annex"
    return ""
