"""A package imports only from those above it in docs/architecture.md, so there are no cycles."""

import ast
import re
import sys

import pytest
from support import ROOT

SOURCE = ROOT / "pytest_gpuaccept"
LAYERS = re.findall(r"^\| `(\w+)` \|", (ROOT / "docs" / "architecture.md").read_text(), re.MULTILINE)


def imported_by(path):
    package = path.relative_to(ROOT).parts[:-1]
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (tuple(each.name.split(".")) for each in node.names)
        elif isinstance(node, ast.ImportFrom):
            base = package[: len(package) - node.level + 1] if node.level else ()
            yield from ((*base, *filter(None, (node.module or "").split(".")), each.name) for each in node.names)


def test_the_table_lists_every_package():
    assert sorted(LAYERS) == sorted(path.parent.name for path in SOURCE.glob("*/__init__.py"))


@pytest.mark.parametrize("layer", LAYERS)
def test_a_package_imports_only_from_those_above_it(layer):
    allowed = {"errors", "reasons", "streams", "__version__", *LAYERS[: LAYERS.index(layer) + 1]}
    for path in (SOURCE / layer).rglob("*.py"):
        assert {name[1] for name in imported_by(path) if name[0] == SOURCE.name} <= allowed, path


def test_the_agent_needs_only_itself_and_the_standard_library():
    for path in (SOURCE / "agent").rglob("*.py"):
        for name in imported_by(path):
            assert name[0] in sys.stdlib_module_names or name[:2] == (SOURCE.name, "agent"), path


def test_only_collect_reaches_a_host():
    ways_out = {"paramiko", "asyncssh", "fabric", "httpx", "requests", "socket", "ssl", "http"}
    for path in SOURCE.rglob("*.py"):
        # The webhook is the user's own service, and no rented host.
        if path.relative_to(SOURCE).parts[0] not in ("collect", "agent") and path.name != "webhook.py":
            for name in imported_by(path):
                assert name[0] not in ways_out, path
                assert name[:2] != ("urllib", "request"), path
                assert name[:3] != (SOURCE.name, "collect", "transport"), path


@pytest.mark.parametrize("layer", ["run", "audit", "lease", "report"])
def test_what_works_from_stored_runs_imports_nothing_of_collect(layer):
    for path in (SOURCE / layer).rglob("*.py"):
        assert (SOURCE.name, "collect") not in {name[:2] for name in imported_by(path)}, path
