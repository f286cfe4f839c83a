"""Status 1 means a breach, so no failure of ours may end with it."""

import os
import subprocess
import sys

import pytest
from support import command

from pytest_gpuaccept.audit.verify import verify
from pytest_gpuaccept.run.folder import runs_in

PYTEST = [sys.executable, "-m", "pytest", "--contract=lease.yaml"]
GPUACCEPT = [sys.executable, "-c", "from pytest_gpuaccept.cli.app import main; main()"]


@pytest.fixture(params=["full disk", "closed pipe"])
def nowhere(request):
    if request.param == "full disk":
        handle = os.open("/dev/full", os.O_WRONLY)
    else:
        reader, handle = os.pipe()
        os.close(reader)
    yield handle
    os.close(handle)


def status(lease, argv, output=subprocess.DEVNULL):
    return subprocess.run(argv, cwd=lease.folder, stdout=output, stderr=output).returncode


def assert_sealed_and_accepted(lease):
    (folder,) = runs_in(lease.out)
    assert (folder.record().finished, folder.results().verdict, verify(folder).faults) == (True, "accepted", [])


def test_output_that_cannot_be_written(lease, nowhere):
    assert status(lease.write(command("1", "echo 1", "1")), PYTEST, nowhere) == 2
    assert_sealed_and_accepted(lease)
    assert status(lease, [*GPUACCEPT, "verify", next(lease.out.iterdir())], nowhere) == 4


def test_a_mistake_that_cannot_be_told(lease):
    with open("/dev/full", "w") as full:
        assert status(lease, PYTEST, full) == 4


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ("--junitxml=/dev/full --log-file=/dev/full --log-file-level=DEBUG", 2),
        ("-o cache_dir=lease.yaml/cache -W error", 3),
    ],
)
def test_another_plugins_file_that_cannot_be_written(lease, options, expected):
    assert status(lease.write(command("1", "echo 1", "1")), [*PYTEST, *options.split()]) == expected
    assert_sealed_and_accepted(lease)


def test_a_command_that_crashes(lease):
    program = "from pytest_gpuaccept.cli import app; app.build = lambda: 1 / 0; app.main()"
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert (done.returncode, "ZeroDivisionError" in done.stderr) == (3, True)
