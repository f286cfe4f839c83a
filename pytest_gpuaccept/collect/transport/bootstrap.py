"""Starts the agent over a pipe to `sh`, with nothing written to the host's disk."""

import functools
import json
import shlex
import zlib
from pathlib import Path

from ... import agent

READY = b"gpuaccept:ready\n"
NO_PYTHON = b"gpuaccept:no-python\n"
PACKAGE = "gpuaccept_agent"

_PYTHONS = (
    "python3 /usr/bin/python3 /usr/local/bin/python3 /opt/conda/bin/python3 python3.15 python3.14 python3.13 "
    'python3.12 python3.11 python3.10 python3.9 python3.8 python "$HOME"/miniconda3/bin/python3 '
    '"$HOME"/miniforge3/bin/python3 "$HOME"/anaconda3/bin/python3 /opt/venv/bin/python3 /usr/libexec/platform-python'
)
# An old Python must be able to parse this, so that it can decline.
_LOADER = f"""
import sys
if sys.version_info < (3, 8): sys.exit(3)
import json, zlib
from importlib.machinery import ModuleSpec
sys.stdout.write("gpuaccept:" + "ready\\n"); sys.stdout.flush()
modules = json.loads(zlib.decompress(sys.stdin.buffer.read(int(sys.stdin.buffer.readline()))))
class Importer:
    def find_spec(self, name, path=None, target=None):
        package = name + ".__init__" in modules
        if package or name in modules: return ModuleSpec(name, self, is_package=package)
    def create_module(self, spec): pass
    def get_source(self, name): return modules.get(name) or modules[name + ".__init__"]
    def exec_module(self, module):
        exec(compile(self.get_source(module.__name__), module.__name__, "exec"), module.__dict__)
sys.meta_path.insert(0, Importer())
from {PACKAGE}.serve import main
main()
"""


def script(python: str | None) -> bytes:
    """One compound command, so that the shell has read all of it before Python takes over the pipe."""
    candidates = (f'"$HOME"{shlex.quote(python[1:])}' if python[0] == "~" else shlex.quote(python)) if python else ""
    return (
        f'{{ for python in {candidates or _PYTHONS}; do command -v "$python" >/dev/null 2>&1 || continue; '
        f'"$python" -I -S -X utf8 -c {shlex.quote(_LOADER)}; case $? in 1|2|3|126|127) ;; *) exit;; esac; done; '
        "printf 'gpuaccept:%s\\n' no-python; exit; }\n"
    ).encode()


@functools.cache
def bundle() -> bytes:
    """The agent's source, which the loader reads after it has printed READY."""
    root = Path(agent.__file__).parent
    modules = {
        ".".join((PACKAGE, *path.relative_to(root).with_suffix("").parts)): path.read_text(encoding="utf-8")
        for path in sorted(root.rglob("*.py"))
    }
    packed = zlib.compress(json.dumps(modules).encode())
    return b"%d\n" % len(packed) + packed
