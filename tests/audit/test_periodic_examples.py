import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import yaml
from support import ROOT, command

EXAMPLES = ROOT / "examples" / "periodic"


def shell(script, lease, **variables):
    path = os.pathsep.join([str(Path(sys.executable).parent), str(EXAMPLES), os.environ["PATH"]])
    environment = {"PATH": path, "HOME": str(lease.folder), **variables}
    return subprocess.run(["sh", "-ec", script], cwd=lease.folder, env=environment, capture_output=True, text=True)


def test_the_cronjobs_command_keeps_the_history_and_the_status_of_a_breach(lease):
    lease.write(command("1", "echo 80", "at least 100", retest="yes"))
    _, cronjob = yaml.safe_load_all((EXAMPLES / "cronjob.yaml").read_text())
    (container,) = cronjob["spec"]["jobTemplate"]["spec"]["template"]["spec"]["containers"]
    done = shell(" ".join([*container["command"], "--prometheus", "lease.prom"]), lease, GPUACCEPT_RUNS="runs")
    assert (done.returncode, done.stdout.count("BREACH: of 1")) == (1, 1), done.stdout + done.stderr
    assert (lease.folder / "runs/history.html").exists()
    metrics = (lease.folder / "lease.prom").read_text()
    assert all(
        f"# HELP {name} " in metrics for name in re.findall(r"gpuaccept_\w+", (EXAMPLES / "alerts.yml").read_text())
    )


def test_the_workflow_pushes_a_run_that_verifies(lease, keys):
    lease.write(command("1", "echo 1", "1", retest="yes"))
    shutil.copy(EXAMPLES / "retest", lease.folder)
    (lease.folder / "known_hosts").touch()
    steps = yaml.safe_load((EXAMPLES / "github-actions.yml").read_text())["jobs"]["retest"]["steps"]
    assert not shell("git init -q --bare origin && git init -q && git remote add origin origin", lease).returncode
    shell("git config push.default current && git config core.autocrlf true", lease)
    for step in steps[-2:]:
        done = shell(step["run"], lease, SSH_KEY=(keys / "customer").read_text())
        assert done.returncode == 0, done.stdout + done.stderr
    done = shell("git -c core.autocrlf=true clone -q origin copy && gpuaccept verify copy/acceptance/2*", lease)
    assert "VERIFIED: results.json follows" in done.stdout, done.stdout + done.stderr
