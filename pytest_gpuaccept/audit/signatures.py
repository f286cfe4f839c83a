"""SSH signatures on a run's SHA256SUMS, made and checked by `ssh-keygen -Y`."""

import hashlib
import os
import re
import shutil
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

from ..errors import GpuacceptError
from ..evidence.files import write_whole
from ..language.text import one_line
from ..run.manifest import SIGNATURES, names_in, read_manifest

NAMESPACE = "gpuaccept"  # so that a signature made for anything else, such as a commit, never counts
MOST_SIGNATURES = 100
LARGEST_SIGNATURE = 1 << 16
_KEY = re.compile(r"with (\S+) key (SHA256:\S+)")


@dataclass(frozen=True)
class Signature:
    file: str
    key: str  # its type and fingerprint; empty where the signature does not hold
    signers: tuple[str, ...] = ()  # whose key it is, by the allowed-signers file


def sign(folder: Path, key: Path) -> Signature:
    """One file for each key, so that the parties can sign their own copies and exchange the files."""
    if not key.is_file():
        raise GpuacceptError(f"{key}: there is no such key; name an SSH private key, or the public one of an agent's")
    manifest = read_manifest(folder)
    made = _ssh_keygen(manifest, "sign", "-n", NAMESPACE, "-f", str(key), timeout=None)  # it may ask for a passphrase
    if made.returncode:
        said = one_line(made.stderr.decode(errors="replace").replace("Signing data on standard input", ""))
        raise GpuacceptError(f"ssh-keygen could not sign with {key}: {said}")
    with tempfile.NamedTemporaryFile() as draft:
        Path(draft.name).write_bytes(made.stdout)
        signer = _key_of(Path(draft.name), manifest)
    if not signer:
        raise GpuacceptError(f"the signature that ssh-keygen made with {key} does not hold")
    name = f"{SIGNATURES}/{hashlib.sha256(signer.encode()).hexdigest()[:16]}.sig"
    write_whole(folder / name, made.stdout)
    return Signature(name, signer)


def signatures_on(folder: Path, allowed: Path | None = None) -> list[Signature]:
    """Any file in `signatures/` counts as one, since the manifest does not cover that folder."""
    place = folder / SIGNATURES
    names = sorted(names_in(place)) if place.is_dir() else []
    if len(names) > MOST_SIGNATURES:
        raise GpuacceptError(f"{place} holds more than the limit of {MOST_SIGNATURES} files")
    manifest, found = read_manifest(folder), []
    for name in names:
        key = _key_of(place / name, manifest)
        signers = _signers(place / name, manifest, allowed) if key and allowed else ()
        found.append(Signature(f"{SIGNATURES}/{name}", key, signers))
    return found


def _key_of(signature: Path, manifest: bytes) -> str:
    if signature.stat().st_size > LARGEST_SIGNATURE:
        return ""
    checked = _ssh_keygen(manifest, "check-novalidate", "-n", NAMESPACE, "-s", str(signature))
    key = _KEY.search(checked.stdout.decode(errors="replace"))
    return f"{key[1]} {key[2]}" if key and not checked.returncode else ""


def _signers(signature: Path, manifest: bytes, allowed: Path) -> tuple[str, ...]:
    """Finding a key in the file is not enough: the file may limit it to other uses or dates."""
    files = ("-f", str(allowed), "-s", str(signature))
    names = _ssh_keygen(b"", "find-principals", *files).stdout.decode(errors="replace").splitlines()
    return tuple(
        name for name in names if not _ssh_keygen(manifest, "verify", "-n", NAMESPACE, "-I", name, *files).returncode
    )


def _ssh_keygen(message: bytes, *arguments: str, timeout: float | None = 60) -> subprocess.CompletedProcess[bytes]:
    if not (program := shutil.which("ssh-keygen")):
        raise GpuacceptError("signatures need ssh-keygen from OpenSSH 8.2 or later; install openssh-client")
    # With the message on its standard input and a display at hand, it would not ask for a passphrase on the terminal.
    hidden = ("DISPLAY", "WAYLAND_DISPLAY") if os.isatty(0) else ()
    env = {name: value for name, value in os.environ.items() if name not in hidden}
    try:
        return subprocess.run([program, "-Y", *arguments], input=message, capture_output=True, timeout=timeout, env=env)
    except subprocess.TimeoutExpired:
        raise GpuacceptError(f"ssh-keygen did not answer within {timeout:g} s") from None
