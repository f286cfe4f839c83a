"""Output of network tools, written for these tests, and stand-ins for those whose hardware is absent."""

import json
import shutil
import sys

import pytest

IPERF3 = shutil.which("iperf3")
needs_iperf3 = pytest.mark.skipif(not IPERF3, reason="iperf3 is not installed")


def paced_iperf3(megabits, slow_to=None):
    """The real iperf3, held to a rate for each stream, and to a fifth of it towards one address."""
    return f"""#!/bin/sh
case "$*" in
*--server*) exec {IPERF3} "$@";;
*--client={slow_to}\\ *) exec {IPERF3} "$@" -l 8K -b {megabits / 5}M;;
*) exec {IPERF3} "$@" -l 8K -b {megabits}M;;
esac
"""


def iperf3_report(amounts, step=1.0, reverse=1, cpu=5, peer_cpu=5, **more):
    seconds = len(amounts) * step
    total = {"end": seconds, "bytes": sum(amounts)}
    test = {"protocol": "TCP", "num_streams": 1, "blksize": 1024, "duration": int(seconds), "reverse": reverse}
    report = {
        "start": {"version": "iperf 3.9", "test_start": test},
        "intervals": [{"sum": {"end": step * (n + 1), "bytes": amount}} for n, amount in enumerate(amounts)],
        "end": {
            "sum_sent": {**total, "retransmits": 3},
            "sum_received": total,
            "cpu_utilization_percent": {"host_total": cpu, "remote_total": peer_cpu},
        },
    }
    return json.dumps(report | more, indent=1)


def ibstat(*ports):
    """Each port is (state, gigabits, link layer)."""
    return "".join(
        f"CA 'mlx5_{number}'\n\tCA type: MT4129\n\tNumber of ports: 1\n\tPort 1:\n\t\tState: {state}\n"
        f"\t\tPhysical state: {'Polling' if state == 'Down' else 'LinkUp'}\n\t\tRate: {rate}\n\t\tLink layer: {layer}\n"
        for number, (state, rate, layer) in enumerate(ports)
    )


WRITE_BW = """ #bytes     #iterations    BW peak[Gb/sec]    BW average[Gb/sec]   MsgRate[Mpps]
 1048576    93000            0.00               {:.2f} \t\t   0.046
"""
WRITE_LAT = (
    " #bytes #iterations    t_min[usec]    t_max[usec]  t_typical[usec]    t_avg[usec]    t_stdev[usec]   "
    "99% percentile[usec]   99.9% percentile[usec]\n"
    "Conflicting CPU frequency values detected: 800.000000 != 3100.000000. CPU Frequency is not max.\n"
    " 2       20000          1.40           9.10         1.75     \t       1.81   \t0.09   \t\t2.10    \t\t4.00\n"
)


def perftest(output):
    """Like perftest, it serves one client on its port, or is that client."""
    return f"""#!{sys.executable} -IS
import socket, sys
port = int(next(word for word in sys.argv if word.startswith("--port="))[7:])
if sys.argv[-1].startswith("-"):
    socket.create_server(("127.0.0.1", port)).accept()
else:
    socket.create_connection((sys.argv[-1], port))
print({output!r})
"""


def nccl_table(hosts, size=1 << 30, busbw=412.5, wrong="0", footer="0 OK"):
    """`hosts` has the host of each rank."""
    ranks = (
        f"#  Rank {n:2} Group  0 Pid  70{n} on {host} device  {n} [0000:1b:00] GPU" for n, host in enumerate(hosts)
    )
    return "\n".join([
        "# Using devices", *ranks,
        "#       size    count   type   redop    root     time   algbw   busbw #wrong     time   algbw   busbw #wrong",
        f"  {size}  {size // 4}  float  sum  -1   4555.1  235.72  {busbw:.2f}  {wrong}   4000.0  268.44  469.76  0",
        f"# Out of bounds values : {footer}",
        "# Avg bus bandwidth    : 441.13",
    ])  # fmt: skip


PING = """PING 127.0.0.1 (127.0.0.1) 56(84) bytes of data.
64 bytes from 127.0.0.1: icmp_seq=1 ttl=64 time=0.412 ms
64 bytes from 127.0.0.1: icmp_seq=1 ttl=64 time=0.500 ms (DUP!)
64 bytes from 127.0.0.1: icmp_seq=3 ttl=64 time=112 ms

--- 127.0.0.1 ping statistics ---
3 packets transmitted, 2 received, +1 duplicates, 33.3333% packet loss, time 2003ms
"""
