import tempfile
from pathlib import Path

import pytest
from loopback_sshd import Sshd
from support import Lease

from pytest_gpuaccept.measures import arms


@pytest.fixture
def lease():
    # /tmp may be in memory, which the storage measures refuse.
    with tempfile.TemporaryDirectory(dir="/var/tmp", prefix="gpuaccept-test-") as folder:
        yield Lease(Path(folder))


@pytest.fixture(scope="session")
def sshd(tmp_path_factory):
    with Sshd(tmp_path_factory.mktemp("sshd")) as server:
        yield server


@pytest.fixture
def distinct_machines(monkeypatch):
    """All local hosts are this one machine, which a total would count once."""
    monkeypatch.setattr(arms, "_counting_twins_once", lambda terms, method, by_host, of_all: of_all)
