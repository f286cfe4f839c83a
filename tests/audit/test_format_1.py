"""Users keep their runs for years. If this fails, mend the product, and leave the folder as it is."""

from datetime import date
from pathlib import Path

import pytest

from pytest_gpuaccept.audit import verify
from pytest_gpuaccept.audit.bundle import write_bundle
from pytest_gpuaccept.lease.history import History
from pytest_gpuaccept.lease.timeline import Timeline
from pytest_gpuaccept.run.folder import RunFolder

KEPT = Path(__file__).parent / "format-1"
RUN = RunFolder(KEPT / "run")


def test_it_verifies_with_its_signature():
    found = verify.verify(RUN, None, KEPT / "allowed_signers", ["tenant"])
    assert found.faults == []
    # A fix may move a figure or a sentence, which is a doubt. Every verdict of this run is sound.
    assert [case.verdict for case in found.results.cases] == [case.verdict for case in RUN.results().cases]
    verdicts = {case.clause: case.verdict for case in found.results.cases}
    assert [verdicts[clause] for clause in ("servers", "3", "5", "6", "7")] == ["pass", "pass", "pass", "fail", "error"]


def test_it_has_a_history_and_can_be_bundled(tmp_path):
    (claim,) = History(Timeline.read(KEPT), date.min).claims
    assert (claim.clause, claim.amount) == ("6", pytest.approx(100))
    assert write_bundle(RUN, tmp_path / "run.zip", []).scripts == 1
