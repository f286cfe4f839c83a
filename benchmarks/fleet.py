"""Twelve quick checks on many lab hosts, pages included, beside pytest-testinfra on four xdist workers. Needs root."""

import statistics
import time

from common import accept, clause, peer, print_table
from lab import Host, Lab

CHECKS = [
    "nproc", "id -u", "getconf PAGESIZE", "getconf LONG_BIT", "ulimit -n", "stat -f -c %b /dev/shm",
    "stat -f -c %c /tmp", "cat /sys/class/net/eth0/mtu", "cat /proc/sys/vm/max_map_count",
    "cat /proc/sys/kernel/pid_max", "grep -c processor /proc/cpuinfo", "awk '/MemTotal/ {print $2}' /proc/meminfo",
]  # fmt: skip
CLAUSES = [clause(str(n), "command", {"run": check}, {"value": "at least 1"}) for n, check in enumerate(CHECKS)]


def testinfra(lab):
    (lab.dir / "test_peer.py").write_text(
        f"import pytest\n@pytest.mark.parametrize('check', {CHECKS!r})\n"
        "def test(host, check):\n    assert int(host.check_output(check)) >= 1\n"
    )
    pytest = peer("testinfra", "pytest-testinfra", "pytest-xdist", "paramiko") / "pytest"
    hosts = ",".join(f"paramiko://{name}" for name in lab.hosts)
    began = time.monotonic()
    lab.run(pytest, "-q", "-n", "4", f"--ssh-config={lab.ssh_config}", f"--hosts={hosts}", "test_peer.py", check=True)
    return time.monotonic() - began


def row(count, tries, with_peer):
    with Lab(*(Host(f"gpu-{n + 1:03}", 0) for n in range(count))) as lab:
        pairs = [(accept(lab, CLAUSES), testinfra(lab) if with_peer else 0) for _ in range(tries)]
    if any(run.verdict != "accepted" for run, _ in pairs):
        raise SystemExit(f"a run on {count} hosts was not accepted")
    ours, theirs = statistics.median(run.seconds for run, _ in pairs), statistics.median(each for _, each in pairs)
    memory = max(run.peak_memory for run, _ in pairs) >> 20
    beside = (f"{theirs:.1f} s", f"{theirs / ours:.1f}x") if with_peer else ("", "")
    return count, f"{ours:.1f} s", f"{1000 * ours / count:.0f} ms", f"{memory} MiB", *beside


if __name__ == "__main__":
    headings = ("hosts", "gpuaccept", "a host", "controller's memory", "testinfra", "ratio")
    print_table(headings, [row(1, 3, False), row(64, 3, True), row(200, 1, False)])
