import os
import subprocess
import zipfile
from concurrent.futures import ThreadPoolExecutor

import pytest
from support import clause, command, wait_until

from pytest_gpuaccept.audit.bundle import write_bundle
from pytest_gpuaccept.audit.leaks import Detector
from pytest_gpuaccept.audit.repeat import scripts_for
from pytest_gpuaccept.audit.signatures import sign
from pytest_gpuaccept.audit.verify import verify
from pytest_gpuaccept.errors import GpuacceptError
from pytest_gpuaccept.run.assessment import Assessment
from pytest_gpuaccept.run.folder import RunFolder


def unpacked(folder, into):
    write_bundle(RunFolder(folder), into / "bundle.zip", [])
    with zipfile.ZipFile(into / "bundle.zip") as archive:
        archive.extractall(into / "unpacked")
    return into / "unpacked"


def pasted(text, tools, home):
    environment = {"PATH": f"{tools}:{os.environ['PATH']}", "TMPDIR": str(home), "HOME": str(home)}
    return subprocess.run(["sh"], input=text, env=environment, capture_output=True, text=True, cwd=home)


def test_the_other_party_checks_a_bundle_as_its_readme_says(genuine, run, keys):
    sign(run.path, keys / "customer")
    theirs = unpacked(run.path, keys)
    assert verify(RunFolder(theirs / run.path.name), None, keys / "allowed", ["customer"]).faults == []
    readme = (theirs / "README.txt").read_text()
    assert "Clause 1, value on gpu-02: 80 is 20.0% below" in readme
    commands = [line for line in readme.splitlines() if line.startswith(("  (cd", "  ssh-keygen"))]
    assert [subprocess.run(line, shell=True, cwd=theirs).returncode for line in commands] == [0, 0]
    repeat = (theirs / "repeat/01-clause-1-gpu-02.sh").read_text()
    assert pasted(repeat, genuine.folder / "bin/gpu-02", keys).stdout.endswith("\n80\n")


def test_a_script_repeats_fio_and_leaves_the_volume_clean(genuine, run, tmp_path):
    assessment = Assessment.of(run)
    done = pasted(
        scripts_for(assessment, assessment.plan.cases[-1], assessment.results().cases[-1:], "gpu-01")["main-1"],
        tmp_path,
        tmp_path,
    )
    assert (done.returncode, done.stderr) == (0, "")
    assert '"jobname" : "timed"' in done.stdout
    assert [list(each.iterdir()) for each in genuine.volume.iterdir()] == [[]]


def test_what_a_host_printed_stays_text_in_a_script(lease, tmp_path):
    lease.tool("label", "#!/bin/sh\nprintf 'x\\ntouch hit; $(touch hit)\\n'\n")
    outcome = lease.measure(command("a (b)", "label", "plain", title="\ntouch hit"))
    (repeat,) = (unpacked(outcome.folder, tmp_path) / "repeat").iterdir()
    assert pasted(repeat.read_text(), lease.folder / "bin/gpu-01", tmp_path).returncode == 0
    assert not list(tmp_path.rglob("hit"))


def test_a_secret_stops_the_bundle_and_is_not_shown(lease):
    outcome = lease.measure(command("1", "API_TOKEN=made-up-for-this-test true; echo 1", "1"))
    done = lease.gpuaccept("bundle", outcome.folder)
    assert done.returncode == 4
    assert "contract.yaml:" in done.stderr
    assert "made-up" not in done.stderr
    assert not list(lease.folder.glob("*.zip*"))
    assert lease.gpuaccept("bundle", outcome.folder, "--harmless", "*").returncode == 0
    assert (lease.folder / f"{outcome.folder.name}.zip").exists()


@pytest.mark.parametrize(
    ("text", "found"),
    [
        ("-----BEGIN OPENSSH " + "PRIVATE KEY-----", True),
        ("hf_" + "a" * 34, True),
        ("curl -H 'Authorization: Bearer abcdefgh1234'", True),
        ("https://user:hunter2@example.com/x", True),
        ("https://example.com/x?X-Amz-Signature=" + "0" * 64, True),
        ("serve --api-key abcdefgh", True),
        ("MINIO_SECRET_KEY=abcdefgh", True),
        ("export TOKEN='Zq8!made.up'", True),
        ('{"password": "made-up-1"}', True),
        ("curl -H 'X-API-Key: abcdefgh'", True),
        ("ipmitool -U admin -P x1 sel", True),
        ("curl -s -u me:x1 localhost", True),
        ("sshpass -p x1 ssh", True),
        ('curl -u "me:$PASS"; sshpass -p "$PASS"; time to first token: 0.12345678', False),
        ('{"api_key_env": "INFERENCE_KEY", "bytes_per_token": 131072000}', False),
        ("api_key=['abcdefghij']", True),
        ('ms/token: 12.345678 {"eos_token": "endoftext"} /etc/passwd: Permission; curl x && run -u 1:1', False),
        ("printed our-own-made-up-value", True),
        ('curl -H "Authorization: Bearer $KEY" https://example.com:8000/a@b', False),
        ("HF_TOKEN=$(cat ~/.token) bytes_per_token=131072000 /dev/disk-by-path-with-a-long-name", False),
    ],
)
def test_shapes_of_secrets(text, found, monkeypatch):
    monkeypatch.setenv("SOME_TOKEN", "our-own-made-up-value")
    assert (Detector().first_in(b"\n" + text.encode()) or (0,))[0] == (2 if found else 0)


def test_a_bundle_is_never_made_of_a_changed_run(run, tmp_path):
    (run.path / "id_ed25519").touch()
    with pytest.raises(GpuacceptError, match="id_ed25519 was added"):
        write_bundle(run, tmp_path / "b.zip", [])


def test_a_network_clause_gets_a_script_for_each_end(lease, tmp_path):
    lease.hosts("gpu-01", "store", entries={"store": {"address": "127.0.0.1"}})
    method = {"peer": "store", "duration": "1.2 s", "streams": 1}
    outcome = lease.measure(clause("1", "network.throughput", method, {"bandwidth": "1 PB/s"}, hosts="gpu-01"))
    assessment = Assessment.of(RunFolder(outcome.folder))
    assert not verify(assessment.folder).faults
    ends = scripts_for(assessment, assessment.plan.cases[0], assessment.results().cases, "gpu-01")
    with ThreadPoolExecutor() as pool:
        served = pool.submit(pasted, ends["main-1.server"].replace("iperf3 --", "timeout 30 iperf3 --"), "", tmp_path)
        wait_until(lambda: '"sum_received"' in pasted(ends["main-1"], "", tmp_path).stdout)
        assert served.result().returncode == 0
