"""`attestation` and `servers`, which measure no performance."""

import pytest
from support import clause, command


@pytest.mark.parametrize(
    ("document", "method", "verdict"),
    [
        ("Traffic is NOT metered.", {"contains": "not metered"}, "pass"),
        ("Traffic is metered.", {"contains": "not metered"}, "inconclusive"),
        ("Another letter", {"sha256": "0" * 64}, "error"),
        ("", {}, "error"),
        (None, {}, "error"),
    ],
)
def test_attestation(lease, document, method, verdict):
    if document is not None:
        (lease.folder / "letter.txt").write_text(document)
    run = lease.measure(clause("1", "attestation", {"document": "letter.txt", **method}, {"attested": "yes"}))
    assert run.case(host="contract")["verdict"] == verdict
    if verdict == "pass":
        assert (run.folder / "evidence/1/contract/main-1/document").read_text() == document


def test_two_names_for_one_machine_are_one_server(lease):
    lease.hosts("a", "b")
    run = lease.measure(command("1", "echo 1", "1"), servers="2")
    assert (run.verdict, run.case("servers")["value"]) == ("incomplete", 1)
    assert "a, b are one machine" in run.case("servers")["reason"]
    assert lease.measure(command("1", "echo 1", "1"), servers="1").verdict == "accepted"
