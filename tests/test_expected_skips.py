import os
import subprocess
import sys

import pytest
from support import ROOT

SKIPS = """
import pytest

@pytest.mark.skip(reason="mounting needs root")
def test_expected(): ...

@pytest.mark.skip(reason="fio is absent")
def test_marked(): ...

def test_called(): pytest.skip("ping is absent")
"""


@pytest.mark.parametrize("workers", ["0", "1"])
def test_an_unexpected_skip_fails(tmp_path, workers):
    (tmp_path / "test_skips.py").write_text(SKIPS)
    (tmp_path / "test_whole_file.py").write_text("import pytest\npytest.importorskip('no_such_module')\n")
    options = ["-p", "expected_skips", "--only-expected-skips", "--continue-on-collection-errors", "-rs", "-n", workers]
    environment = os.environ | {"PYTHONPATH": str(ROOT / "tests")}
    run = subprocess.run(
        [sys.executable, "-m", "pytest", *options], cwd=tmp_path, env=environment, capture_output=True, text=True
    )
    assert run.returncode == 1, run.stdout + run.stderr
    assert "1 failed, 1 skipped, 2 errors" in run.stdout
    for reason in ("mounting needs root", "fio is absent", "ping is absent", "no_such_module"):
        assert reason in run.stdout
