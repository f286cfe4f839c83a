import subprocess

import pytest

from pytest_gpuaccept.audit.signatures import sign
from pytest_gpuaccept.audit.verify import verify
from pytest_gpuaccept.errors import GpuacceptError
from pytest_gpuaccept.run.manifest import seal


def test_both_parties_sign_and_each_is_named(genuine, run, keys):
    for party in ("customer", "provider"):
        assert genuine.gpuaccept("sign", run.path, "--key", keys / party).returncode == 0
    done = genuine.gpuaccept("verify", run.path, "--signers", keys / "allowed", "--signed-by", "provider")
    assert done.returncode == 0
    assert "signed by   customer (ED25519 SHA256:" in done.stdout
    assert "signed by   provider (ED25519 SHA256:" in done.stdout


def test_an_unknown_key_or_a_removed_signature_does_not_do(run, keys):
    assert "no signature by a key in" in verify(run, None, keys / "allowed").faults[0]
    sign(run.path, keys / "stranger")
    assert not verify(run).faults
    assert verify(run, None, keys / "allowed").faults
    sign(run.path, keys / "provider")
    assert verify(run, None, keys / "allowed", ["customer"]).faults == ["it bears no signature of customer"]


def test_a_signature_catches_what_derivation_cannot(run, keys):
    signature = sign(run.path, keys / "customer")
    kept = (run.path / "signatures").rename(keys / "kept")
    (run.path / "report.html").write_text("accepted")
    seal(run.path)
    kept.rename(run.path / "signatures")
    assert verify(run).faults == [f"{signature.file} is not a signature on this SHA256SUMS"]


def test_a_key_that_is_allowed_only_for_other_uses_names_nobody(run, keys):
    (keys / "allowed").write_text(f'customer namespaces="git" {(keys / "customer.pub").read_text()}')
    sign(run.path, keys / "customer")
    assert verify(run, None, keys / "allowed").signatures[0].signers == ()


def test_a_signature_made_for_another_use_is_a_fault(run, keys):
    subprocess.run(["ssh-keygen", "-q", "-Y", "sign", "-n", "file", "-f", keys / "customer", run.path / "SHA256SUMS"])
    (run.path / "signatures").mkdir()
    (run.path / "SHA256SUMS.sig").rename(run.path / "signatures/other.sig")
    assert "other.sig is not a signature" in verify(run).faults[0]


def test_a_forged_run_is_not_signed(genuine, run, keys):
    run.edit("results.json", lambda results: results.update(verdict="accepted"))
    done = genuine.gpuaccept("sign", run.path, "--key", keys / "customer")
    assert (done.returncode, (run.path / "signatures").exists()) == (4, False)
    assert "does not verify" in done.stderr


def test_a_file_that_is_no_key_is_named(run, keys):
    with pytest.raises(GpuacceptError, match="could not sign with"):
        sign(run.path, keys / "allowed")


def test_sealing_again_keeps_a_signature_with_the_manifest_that_it_is_on(run, keys):
    signed = (run.path / "SHA256SUMS").read_bytes()
    sign(run.path, keys / "customer")
    seal(run.path)
    assert (verify(run).faults, verify(run).signatures) == ([], [])
    assert (run.path / "superseded-1/SHA256SUMS").read_bytes() == signed
    assert list(run.path.glob("superseded-1/*.sig"))
