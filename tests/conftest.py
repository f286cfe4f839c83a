import tempfile
from pathlib import Path

import pytest
from loopback_sshd import Sshd
from support import Lease


@pytest.fixture
def lease():
    # /tmp may be in memory, which the storage measures refuse.
    with tempfile.TemporaryDirectory(dir="/var/tmp", prefix="gpuaccept-test-") as folder:
        yield Lease(Path(folder))


@pytest.fixture(scope="session")
def sshd(tmp_path_factory):
    with Sshd(tmp_path_factory.mktemp("sshd")) as server:
        yield server
