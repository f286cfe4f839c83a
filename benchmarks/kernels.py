"""Verdicts on real kernels: md, LVM, NFS, Soft-RoCE and a reboot, on two emulated machines. See machines.py.

    python benchmarks/kernels.py [volumes|shares|reboot ...]

Each row has a known truth, and the verdicts that are right for it. The status is 1 if another verdict was given.
"""

import sys

from common import accept, clause, print_table
from machines import Disk, Machine, Machines

DRIVE, WRITE_RATE = 256 << 20, 3_000_000
UNPROVEN = "fail inconclusive error"


def format_and_mount(lab, device, path):
    sparing = "-m 0 -E nodiscard,assume_storage_prezeroed=1"  # or its own tables would fill a thin pool
    lab.as_root("gpu-01", f"mkfs.ext4 -qF {sparing} {device}; mkdir -p {path}; mount {device} {path}")
    lab.as_root("gpu-01", f"chown tenant {path}")


def judged(lab, truths, *options, **site):
    """`truths` are what is really there, the right verdicts, and a clause's measure, method, limits and other keys."""
    clauses = [clause(str(id), *keys[:3], **dict(*keys[3:])) for id, (_, _, *keys) in enumerate(truths)]
    cases = accept(lab, clauses, *options, **site).cases
    return [(*truths[int(case["clause"])][:2], case) for case in cases]


def volumes(lab):
    array = "mdadm -C /dev/md/{} -R --assume-clean -e 1.2 -l {} -n {} {}".format
    lab.as_root(
        "gpu-01",
        f"{array('whole', 1, 2, '/dev/nvme1n1 /dev/nvme2n1')};"
        " for n in 1 2 3; do addpart /dev/nvme3n1 $n $((n * 131072 - 129024)) 131072; done; udevadm settle;"
        f" {array('halves', 1, 2, '/dev/nvme3n1p1 /dev/nvme3n1p2')};"
        " vgcreate thin /dev/nvme4n1; lvcreate -L 100M -n thinpool thin; lvcreate -L 64M -T thin/pool -V 2G -n data",
    )
    devices = {
        "mirror": "md/whole",
        "halves": "md/halves",
        "part": "nvme3n1p3",
        "thick": "thin/thinpool",
        "thin": "thin/data",
    }
    for name, device in devices.items():
        format_and_mount(lab, f"/dev/{device}", f"/mnt/{name}")
    lab.as_root("gpu-01", "mkdir /mnt/gone; chown tenant /mnt/gone; echo /dev/sdz /mnt/gone xfs nofail >> /etc/fstab")

    def capacity(name, **require):
        return "storage.capacity", {"path": f"/mnt/{name}"}, require

    def reads(name):
        return "storage.io", {"path": f"/mnt/{name}", "duration": "5 s"}, {"bandwidth": "100 kB/s"}

    truths = [
        ("a mirror of two drives", "pass", *capacity("mirror", raid_level="raid1")),
        ("a mirror with both halves on one drive", UNPROVEN, *capacity("halves", raid_level="raid1")),
        ("a partition of 64 MiB, promised as 256", "fail inconclusive", *capacity("part", raw="256 MiB")),
        ("a thick volume named thinpool", "pass", *capacity("thick", usable="70 MB")),
        ("2 GiB on a pool of 64 MiB, promised as 1 GB", "fail inconclusive", *capacity("thin", usable="1 GB")),
        ("a default read test, too large for that pool", "error", *reads("thin")),
        ("a volume in fstab that is not mounted", UNPROVEN, *reads("gone")),
    ]
    rows = judged(lab, truths, hosts=["gpu-01"])
    lab.ssh("gpu-01", "dd if=/dev/urandom of=/mnt/thin/mine bs=1M count=4 conv=fsync")  # raises if the pool was filled
    return rows


def shares(lab):
    format_and_mount(lab, "/dev/nvme0n1", "/srv/export")
    lab.as_root(
        "gpu-01",
        "echo '/srv/export *(rw,sync,no_subtree_check)' > /etc/exports;"
        " printf '[nfsd]\\ngrace-time=10\\nlease-time=10\\n' > /etc/nfs.conf; systemctl start nfs-server",
    )
    for host, server in (("gpu-01", "gpu-01"), ("gpu-02", lab.address("gpu-01"))):
        lab.as_root(host, f"mkdir -p /mnt/data; mount -t nfs {server}:/srv/export /mnt/data")
        lab.as_root(host, "modprobe -a rdma_rxe ib_uverbs; rdma link add rxe0 type rxe netdev eth0; udevadm settle")
    load = {"path": "/mnt/data", "pattern": "write", "block_size": "256 KiB", "queue_depth": 8, "jobs": 1}
    load |= {"working_set": "64 MiB", "duration": "15 s", "warmup": "0 s"}
    rdma = {"device": "rxe0", "duration": "10 s"}
    truths = [
        ("one NFS server under two names, at 3 MB/s", "pass", "storage.io", load, {"bandwidth": "2 MB/s"}),
        ("its export's size", "inconclusive", "storage.capacity", {"path": "/mnt/data"}, {"usable": "100 MB"}),
        ("Soft-RoCE, promised as 100 Gbit/s", "fail inconclusive", "network.rdma", rdma, {"bandwidth": "100 Gbit/s"}),
    ]
    return judged(lab, truths)


def reboot(lab):
    method = {"event": "cut", "path": "/home/tenant", "size": "16 MiB"}
    truths = [
        ("flushed data across a power cut", "pass", "recovery", method, {"data": "kept"}),
        ("a boot that takes far over 3 s", "fail", "recovery", method, {"reachable_time": "at most 3 s"}),
    ]
    return judged(lab, truths, "--contract-disrupt", hosts=["gpu-02"], events={"cut": {"run": lab.power_cut_command()}})


if __name__ == "__main__":
    trials = [each for each in (volumes, shares, reboot) if each.__name__ in sys.argv[1:] or not sys.argv[1:]]
    server = Machine("gpu-01", (Disk(DRIVE, write_bytes_s=WRITE_RATE), *[Disk(DRIVE)] * 4))
    with Machines(server, Machine("gpu-02")) as machines:
        rows = [row for trial in trials for row in trial(machines)]
    wrong = [case for _, right, case in rows if case["verdict"] not in right.split()]
    table = [(truth, case["host"], case["verdict"], "no" if case in wrong else "yes") for truth, _, case in rows]
    print_table(("truth", "host", "verdict", "right"), table)
    for _, _, case in rows:
        print(case["id"], case["reason"], file=sys.stderr)
    sys.exit(bool(wrong))
