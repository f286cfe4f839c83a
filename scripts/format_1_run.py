"""Makes tests/audit/format-1, the run that every later release must open and verify.

Once format 1 is released, that folder stays as it is: if its test fails, mend the product. A new format gets a new
folder beside it.
"""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from pytest_gpuaccept.audit.signatures import sign
from pytest_gpuaccept.report.signoff import write_signoff
from pytest_gpuaccept.run.assessment import Assessment
from pytest_gpuaccept.run.folder import RunFolder, runs_in

TARGET = Path(__file__).resolve().parent.parent / "tests" / "audit" / "format-1"
CONTRACT = """\
contract: Format 1
parties: {customer: The tenant, provider: The provider}
servers: 1
fee: 1,000 USD/month
gates: [{id: G1}, {id: G2}]
clauses:
  - {id: 1, gate: G1, measure: host, require: {cpus: at least 1, architecture: "*"}}
  - {id: 2, gate: G1, measure: storage.capacity, method: {path: /var/tmp}, require: {filesystem: "*"}}
  - {id: 3, gate: G1, measure: attestation, method: {document: statement.txt}, require: {attested: yes}}
  - id: 4
    gate: G2
    measure: storage.io
    method: {path: /var/tmp, queue_depth: 1, working_set: 16 MiB, duration: 2 s}
    require: {sustained_bandwidth: at least 1 MB/s, latency_p50: at most 1 s}
  - id: 5
    gate: G2
    measure: command
    method: {run: echo 7.53, unit: s}
    baseline: {run: echo 10.17}
    require: {value: at least 25% below baseline}
  - id: 6
    gate: G2
    measure: command
    method: {run: echo 4.1, unit: GB/s}
    require: {value: at least 5.23 GB/s}
    remedy: {claim_within: 30 days, credits: [{shortfall: 5%, credit: 10%}]}
  - {id: 7, gate: G2, measure: command, method: {run: exit 3}, require: {value: 1}}
"""


def measure(folder: Path) -> RunFolder:
    (folder / "lease.yaml").write_text(CONTRACT)
    (folder / "hosts.yaml").write_text("hosts: {gpu-01: {local: true}}\n")
    (folder / "statement.txt").write_text("The servers are for the tenant alone.\n")
    command = [sys.executable, "-m", "pytest", "--contract=lease.yaml", "-q"]
    subprocess.run(command, cwd=folder, env={"PATH": os.defpath, "HOME": str(folder)})
    return next(runs_in(folder / "acceptance"))


def make_anonymous(run: RunFolder) -> None:
    """The machine's name and boot id are replaced, and the results derived again."""
    (run.path / "report.html").unlink()  # pytest-html's own format
    names = {os.uname().nodename: "gpu-01", Path("/proc/sys/kernel/random/boot_id").read_text().strip(): "a-boot-id"}
    for path in run.evidence.rglob("*.json"):
        text = path.read_text()
        for name, stand_in in names.items():
            text = text.replace(json.dumps(name), json.dumps(stand_in))
        path.write_text(text)
    assessment = Assessment.of(run)
    run.write(assessment.results())
    write_signoff(assessment, assessment.results())
    run.seal(assessment.record)


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        run = measure(folder)
        make_anonymous(run)
        for path in (path for path in run.path.rglob("*") if path.is_file()):
            for own in (scratch, sys.prefix, str(TARGET.parents[2]), f"{Path.home()}/"):
                if own.encode() in path.read_bytes():
                    sys.exit(f"{path.relative_to(run.path)} holds {own}, a path of this machine")
        subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-C", "", "-f", folder / "key"], check=True)
        sign(run.path, folder / "key")
        shutil.rmtree(TARGET, ignore_errors=True)
        shutil.copytree(run.path, TARGET / "run")
        (TARGET / "allowed_signers").write_text(f"tenant {(folder / 'key.pub').read_text().strip()}\n")
        (TARGET / ".gitattributes").write_text("* -text -diff\n")
    print(f"Wrote {TARGET}")


if __name__ == "__main__":
    main()
