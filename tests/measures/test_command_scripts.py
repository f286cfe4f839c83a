"""Scripts and outputs as people write them, on a sound and on a broken stand-in, in each shell that hosts have."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest
from support import printing

from pytest_gpuaccept.agent.process import Process
from pytest_gpuaccept.agent.statuses import Statuses
from pytest_gpuaccept.errors import Unmeasurable
from pytest_gpuaccept.evidence.round import Round
from pytest_gpuaccept.language.limits import parse_limit
from pytest_gpuaccept.measures.catalog.command import MEASURE, CommandMethod
from pytest_gpuaccept.verdict.rule import judge

SHELLS = {"bash": ["bash", "--norc", "-o", "pipefail"], "dash": ["dash"], "busybox": ["busybox", "sh"]}
HOSTS = {
    "sound": {
        "gpu-smi": "#!/bin/sh\necho 'GPU 0: Pending No'",
        "sudo": '#!/bin/sh\n[ "$1" = -n ] && shift\nexec "$@"',
        "journalctl": "#!/bin/sh\necho 'kernel: Linux'",
        "systemctl": "#!/bin/sh\necho inactive; exit 3",
    },
    "broken": {
        "gpu-smi": printing("GPU-SMI has failed", 9),
        "sudo": "#!/bin/sh\necho 'a password is required' >&2; exit 1",
        "journalctl": "#!/bin/sh\nexit 0",
    },
    "bare": {"sudo": "#!/bin/sh\nexit 1", "journalctl": "#!/bin/sh\nexit 1"},
}
NEED_THE_TOOL = [
    ("gpu-smi > report\ngrep -c Yes report", "0"),
    ('report=$(gpu-smi); echo "$report" | grep -c "Pending.*Yes"', "0"),
    ("echo `gpu-smi | grep -c Yes`", "0"),
    ("if gpu-smi 2>/dev/null | grep -q Yes; then echo dirty; else echo clean; fi", "clean"),
    ('if [ -z "$(gpu-smi 2>&1 | grep Yes)" ]; then echo 1; else echo 0; fi', "1"),
    ("gpu-smi 2>&- | grep -q Yes && echo dirty || echo clean", "clean"),
    ("if ! gpu-smi | grep -q Yes; then printf 'clean\\n'; fi", "clean"),
    ("gpu-smi | grep -c Yes || true", "0"),
    ("gpu-smi | wc -l || true", "at most 4"),
    ("gpu-smi | wc -l || echo 0", "at most 4"),
    ("{ gpu-smi || true; } 2>&1 | wc -l", "at least 1"),
    ("gpu-smi >report 2>&1 || :; grep -c Yes report", "0"),
    ("gpu-smi >report && grep -c Yes report || echo 0", "0"),
    ("gpu-smi 2>/dev/null |\n  grep Yes | # those that wait\n  wc -l", "0"),
    ("n=0; for i in 0 1; do gpu-smi -i $i | grep -q Yes && n=$((n + 1)); done; echo $n", "0"),
    ("for i in 0 1; do gpu-smi -i $i >r$i 2>&1 & done; wait; cat r0 r1 | grep -c Yes", "0"),
    ("gpu-smi | while read -r line; do case $line in *Yes|*yes) echo;; (*) ;; esac; done | wc -l", "0"),
    ('count() { gpu-smi | grep -c "$1"; }\ncount Yes', "0"),
    ("(cd . && gpu-smi) 2>/dev/null | awk '/Yes/ {n++} END {print n+0}'", "0"),
    ("echo 0 1 | xargs -n1 gpu-smi -i 2>/dev/null | grep -c Yes", "0"),
    ("echo 0 | xargs -I{} sh -c 'gpu-smi -i {} 2>/dev/null | grep -c Yes'", "0"),
    ('i=0; sudo sh -c "gpu-smi -i $i 2>/dev/null | grep Yes | wc -l"', "0"),
    ("sudo grep Yes /dev/null 2>/dev/null | wc -l", "0"),
    ("A=1 timeout 5 gpu-smi 2>/dev/null | grep -c Yes", "0"),
    ('tool="${TOOL:-gpu-smi}"; "$tool" 2>/dev/null | grep -c Yes', "0"),
    ("grep -c Yes <<END\nit's $(gpu-smi 2>/dev/null) | ;\nEND", "0"),
    ("set -eu\nn=$(gpu-smi | grep -c Yes || true)\necho $n", "0"),
    ("gpu-smi >/dev/null; echo $?", "0"),
    ("journalctl -kq | grep -c Xid", "0"),
    ('x=$(eval gpu-smi); echo "$x" | grep -c Yes', "0"),
    ("set -e; . /dev/null; gpu-smi | grep -c Yes", "0"),
    ('gpu-smi >r & wait; printf "%5d" $(grep -c Yes r)', "0"),
    ("sh -e -c 'gpu-smi | sed -n /Yes/p | wc -l'", "0"),
    ("""sh -c "gpu-smi | awk '/Yes/ {print \\$2}' | wc -l\"""", "0"),
]
IN_BASH = [
    ("grep -c Yes <(gpu-smi 2>/dev/null)", "0"),
    ("n=0; while read -r l; do [[ $l =~ (Yes|yes) ]] && ((n++)); done < <(gpu-smi 2>&1); echo $n", "0"),
    ("a=($(gpu-smi |& grep Yes)); for ((i = 0; i < 1; i++)); do echo ${#a[@]}; done", "0"),
    ('function f { local x=$(gpu-smi); grep -c Yes <<<"$x"; }; f', "0"),
]
STATUS_IS_AN_ANSWER = [
    ("test -e /no/such && echo 1 || echo 0", "0"),
    ("if command -v no-such >/dev/null; then echo yes; else echo no; fi", "no"),
    ("systemctl is-active irqbalance", "inactive"),
    ("echo a >a; cmp -s a /dev/null && echo same || echo other", "other"),
    ("pgrep -c no-such-miner", "0"),
    ("yes 1 | head -1", "1"),
    ("if yes Xid | grep -q Xid; then echo dirty; else echo clean; fi", "dirty"),
    ('x=$(seq 30000); if echo "$x" | grep -q 1; then echo dirty; else echo clean; fi', "dirty"),
    ("cat /no/such 2>/dev/null || echo 123", "at least 100"),
    ("(no-such -L || gpu-smi) 2>/dev/null | wc -l", "1"),
    ("x=$(cat /no/such 2>/dev/null || true); echo ${x:-5}", "5"),
    ("a() { no-such; }; a 2>/dev/null || gpu-smi | wc -l", "1"),
    ("if no-such 2>/dev/null; then echo 9; else gpu-smi | wc -l; fi", "1"),
    ("touch /no/such/x 2>/dev/null && echo writable || echo read-only", "read-only"),
    ("for f in /no/a /no/b; do [ -e $f ] && echo $f; done | wc -l", "0"),
    ("echo /dev/null | xargs grep Xid | wc -l", "0"),
    ("sudo grep -c Xid /dev/null", "0"),
    ("rm /no/such 2>/dev/null; echo 0", "0"),
    ("until ls up >/dev/null 2>&1; do touch up; done; rm up; echo 0", "0"),
    ("sh -c 'sh -c \"echo 1 | cat\" | cat'", "1"),
    ("echo 1 | xargs -I e sh -c 'printf e | cat'", "1"),
    ("sh -c 'grep -c Xid /dev/null'", "0"),
    ("for i in 1 2; do ls up >/dev/null 2>&1 && break; touch up; done; rm up; gpu-smi | wc -l", "1"),
    ("sleep 9 & kill $!; echo 0", "0"),
    ("cat <<'END'\n$(no-such)\nEND", "$(no-such)"),
]


@pytest.fixture(scope="module")
def hosts(tmp_path_factory):
    folder = tmp_path_factory.mktemp("hosts")
    for host, tools in HOSTS.items():
        (folder / host).mkdir()
        for name, text in tools.items():
            (folder / host / name).write_text(text)
            (folder / host / name).chmod(0o755)
    return folder


def judged(evidence, run, limit, unit=None):
    """The verdict and its reason."""
    method = CommandMethod(run=run, unit=unit).stating(frozenset({"unit"} if unit else ()))
    metric = MEASURE.metric("value", method, limit)
    parsed = parse_limit(limit, metric)
    try:
        found = MEASURE.read_round(MEASURE.complete(method, {"value": parsed}), evidence)
    except Unmeasurable as error:
        return "error", str(error)
    judgement = judge(found["value"], parsed, metric)
    return judgement.verdict, judgement.reason


def round_of(step, stdout, stderr=""):
    record = json.dumps({"steps": [{"name": "command", **step}]})
    return Round.of({"job.json": record.encode(), "command.stdout": stdout.encode(), "command.stderr": stderr.encode()})


def run_on(host: Path, shell, script, limit):
    if not shutil.which(shell):
        pytest.skip(f"{shell} is not installed")
    statuses = Statuses(script, shell == "bash", str(host / "statuses"))
    assert statuses.followed, script
    environment = {"PATH": f"{host}:{os.environ['PATH']}"}
    argv = [*SHELLS[shell], "-c", statuses.script]
    process = Process(str(host / "command"), argv, environment, str(host), 30, statuses).wait()
    return judged(round_of(process.step, process.stdout, process.stderr), script, limit)


@pytest.mark.parametrize("shell", SHELLS)
@pytest.mark.parametrize("host", HOSTS)
def test_a_script_passes_only_where_its_tool_works(hosts, host, shell):
    table = NEED_THE_TOOL + IN_BASH * (shell == "bash")
    found = {script: run_on(hosts / host, shell, script, limit) for script, limit in table}
    assert {script: each for script, each in found.items() if (each[0] == "pass") != (host == "sound")} == {}
    assert {script for script, each in found.items() if each[0] == "fail"} <= {"gpu-smi >/dev/null; echo $?"}


@pytest.mark.parametrize("shell", SHELLS)
def test_a_status_that_is_an_answer_is_no_failure(hosts, shell):
    found = {script: run_on(hosts / "sound", shell, script, limit) for script, limit in STATUS_IS_AN_ANSWER}
    assert {script: each for script, each in found.items() if each[0] != "pass"} == {}


SAME_EFFECT = [
    "echo 'f() { cd /no/such; touch wrong; }' >lib; . ./lib; set -e; f; echo on",
    "echo 'f() { cd /no/such; touch wrong; }' >lib; . ./lib; set -e; f | cat; echo on",
    "f() { cd /no/such; touch wrong; }; set -e; g=f; $g; echo on",
    "set -e; eval 'cd /no/such; touch wrong'; echo on",
    "set -e; cat <(cd /no/such; touch wrong); echo on",
    "f() { cd /no/such; touch wrong; }; export -f f; bash -ec 'f; echo on'",
    "f() { ls /no/such || echo $?; }; export -f f; echo f >s; bash s",
    'f() { ls /no/such || echo $?; }; bash -c "$(declare -f f); f"',
    "f() { echo clean; exit 3; }; trap f EXIT; echo done",
    'mkdir a; mkdir a; cd "$_"; touch x',
    "cat <<E\n\tE\necho text\\\nE\nE\necho on",
    "echo a | xargs -rI_ sh -c 'echo _'",
    "(while :; do echo y; done | head -1) || :",
    'n=0; for i in a b; do echo "$((n += 1))"; done | cat',
    "for i in 1 2; do printf -v name gpu%d $i; echo $name; done | cat",
    f"cd .; pgrep -fc no-such-server-{os.getpid()}",
]


@pytest.mark.parametrize("shell", ["bash", "dash"])
def test_a_watched_script_does_what_it_did(tmp_path, shell):
    def effect(script):
        shutil.rmtree(folder := tmp_path / "home", ignore_errors=True)
        folder.mkdir()
        ended = subprocess.run([*SHELLS[shell], "-c", script], cwd=folder, capture_output=True, timeout=10, check=False)
        return ended.returncode, ended.stdout, sorted(folder.rglob("*"))

    for script in SAME_EFFECT:
        assert effect(Statuses(script, shell == "bash", str(tmp_path / "log")).script) == effect(script), script


NVCC = "nvcc: Cuda compiler\nCopyright (c) 2005-2022 NVIDIA\nCuda compilation tools, release 11.8, V11.8.89\n"
MODULE = "NVRM version: NVIDIA UNIX x86_64 Kernel Module  550.54.15  Tue Mar  5 22:23:56 UTC 2024\n"


@pytest.mark.parametrize(
    ("run", "printed", "unit", "limit", "verdict", "said"),
    [
        ("a", "400\n\n400\n", None, "400", "pass", ""),
        ("a", "400 100 100", None, "at least 400", "fail", "number 2"),
        ("a", "400,100,100", None, "at least 400", "error", "one number or several"),
        ("a", "400\nN/A", None, "at least 400", "error", "not a number"),
        ("a", "56,100,100", None, "at least 400", "error", "one number or several"),
        ("a", "Active\nDown\nActive", None, "Active*", "fail", "line 2"),
        ("a", "Active\nActive", None, "Active", "pass", ""),
        ("a", "550.54.15\n535.1.2", "version", "at least 550", "fail", "line 2"),
        ("a", "550.54.15\n[Unknown Error]", "version", "at least 550", "error", "no clear version"),
        ("a", "GPU 0: 550.1\nGPU 1: N/A", "version", "at least 550", "error", "no clear version"),
        ("a", "GPU 0: 550.1\nGPU 1: 535.1", "version", "at least 550", "fail", "line 2"),
        ("a", NVCC, "version", "at least 12.4", "fail", "11.8.89"),
        ("a", MODULE, "version", "at least 535", "pass", "550.54.15"),
        ("a", MODULE + "GCC version:  gcc version 12.3.0", "version", "at least 535", "error", "pick one with `regex`"),
        ("a", "Copyright 2024 x86_64", "version", "at least 12", "error", "no clear version"),
        ("a", "5.15.0-91-generic", "version", "5.15.0-*", "pass", ""),
        ("a", "12.10", "version", "12.1", "fail", ""),
        ("a", "12.10", None, "12.1", "error", "unit: version"),
        ("a", "12.4", None, "at least 12.10", "error", "unit: version"),
        ("tool --version", "3.9", None, "at least 3.12", "error", "unit: version"),
        ("a", "550.54.15", None, "at least 535", "error", "unit: version"),
        ("a", "550.100.1", None, "at least 550.54.15", "pass", ""),
        ("a", "12.10", "number", "at most 12.4", "pass", ""),
        ("a", "1.25", None, "at most 1.5", "pass", ""),
        ("awk '/MemTotal/ {print $2}' /proc/meminfo", "1048576", "kB", "at least 1 GiB", "pass", ""),
        ("cut -d: -f2 /proc/meminfo", "1048576 kB", "GiB", "at least 1 GiB", "pass", ""),
        ("a", "1048576 kB", "GiB", "at least 1 GiB", "fail", ""),
    ],
)
def test_what_an_output_means(run, printed, unit, limit, verdict, said):
    found = judged(round_of({"exit": 0, "failures": []}, printed), run, limit, unit=unit)
    assert found[0] == verdict
    assert said in found[1]


@pytest.mark.parametrize(("stages", "verdict"), [("0 213", "pass"), ("9 213", "error")])
def test_evidence_of_earlier_releases_is_read(stages, verdict):
    evidence = round_of({"exit": 213, "argv": ["/bin/bash"]}, "0\n", f"pipeline statuses: {stages}\n")
    assert judged(evidence, "tool | grep -c Xid", "0")[0] == verdict
