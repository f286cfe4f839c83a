"""A real Slurm of two nodes on loopback. Opt in with GPUACCEPT_TEST_SLURM=1, as root, with slurm-wlm installed.

Slurm needs the machine's name to resolve to loopback, and any one address besides.
"""

import contextlib
import os
import socket
import subprocess

import pytest
from loopback_sshd import free_port
from support import clause, command, wait_until

pytestmark = pytest.mark.skipif(not os.environ.get("GPUACCEPT_TEST_SLURM"), reason="set GPUACCEPT_TEST_SLURM=1")

SRUN = ["srun", "--unbuffered", "--overlap", "--nodes=1", "--ntasks=1", "--nodelist={host}"]
CONFIG = """\
ClusterName=test
SlurmctldHost={machine}(127.0.0.1)
SlurmctldPort={ports[0]}
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
AuthInfo=socket={folder}/munge
SlurmUser=root
StateSaveLocation={folder}
SlurmdSpoolDir={folder}/spool-%n
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd-%n.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SelectType=select/cons_tres
NodeName=node1 NodeHostname={machine} NodeAddr=127.0.0.1 Port={ports[1]}
NodeName=node2 NodeHostname={machine} NodeAddr=127.0.0.1 Port={ports[2]}
PartitionName=all Nodes=node[1-2] Default=YES State=UP
"""


def output_of(*argv):
    return subprocess.run(argv, capture_output=True, text=True, timeout=30).stdout


@pytest.fixture
def slurm(lease, monkeypatch):
    folder = lease.folder / "slurm"
    folder.mkdir()
    (folder / "key").write_bytes(os.urandom(64))
    ports = [free_port() for _ in range(3)]
    (folder / "slurm.conf").write_text(CONFIG.format(folder=folder, ports=ports, machine=socket.gethostname()))
    monkeypatch.setenv("SLURM_CONF", str(folder / "slurm.conf"))
    files = (f"--{name}-file={folder}/{name}" for name in ("key", "pid", "seed"))
    with contextlib.ExitStack() as daemons, (folder / "log").open("w") as log:

        def start(*argv):
            daemons.callback(daemons.enter_context(subprocess.Popen(argv, stdout=log, stderr=log)).terminate)

        start("munged", "--foreground", "--force", f"--socket={folder}/munge", *files)
        wait_until((folder / "munge").exists)
        start("slurmctld", "-D")
        for node in ("node1", "node2"):
            start("slurmd", "-D", "-N", node)
        daemons.callback(lambda: print((folder / "log").read_text()))  # shown if the test fails
        wait_until(lambda: output_of("sinfo", "-h", "-o", "%t %D").split() == ["idle", "2"])
        yield


def test_hosts_from_a_node_list_are_reached_through_srun(lease, slurm, monkeypatch):
    monkeypatch.setenv("NODES", output_of("sinfo", "-h", "-o", "%N").strip())
    io = {"path": str(lease.volume), "working_set": "16 MiB", "duration": "1 s", "warmup": "0 s"}
    lease.hosts(entries={"$NODES": {"via": SRUN}}).write(
        command("1", "echo $SLURMD_NODENAME", "node*"), clause("2", "storage.io", io, {"peak_bandwidth": "1 B/s"})
    )
    run = lease.pytest()
    assert run.verdict == "accepted", run.output
    assert [run.case("1", host=node)["value"] for node in ("node1", "node2")] == ["node1", "node2"]
    wait_until(lambda: not output_of("squeue", "-h"))


def test_a_job_that_ends_with_its_step_is_an_error_and_is_not_repeated(lease, slurm):
    starts = lease.folder / "starts"
    lease.hosts(entries={"node1": {"via": SRUN}}).write(command("1", f"echo >> {starts}; sleep 20; echo 1", "1"))
    controller = lease.start()
    wait_until(starts.exists)
    output_of("scancel", *output_of("squeue", "-h", "-o", "%i").split())
    run = lease.finish(controller)
    assert (run.case()["verdict"], starts.read_text()) == ("error", "\n"), run.output
