"""Rented servers on one Linux machine, with limits that the kernel enforces.

Each host has its own network, mount and process namespaces, a real sshd with an
unprivileged user, and an XFS volume behind a block-I/O throttle. The controller runs in
a namespace with no route out, so nothing started through `Lab.run` can leave the lab.

Needs root, cgroup v1 blkio, and Debian's openssh-server, xfsprogs, iproute2, fio, iperf3.
"""

from __future__ import annotations

import contextlib
import os
import shutil
import signal
import subprocess
import tempfile
import threading
import time
import uuid
from dataclasses import dataclass, field
from pathlib import Path

BLKIO = Path("/sys/fs/cgroup/blkio")
TENANT_UID = 4242

BOOT = """set -e
mount -t tmpfs tmpfs /run; mkdir /run/sshd /run/host; mount --bind {dir} /run/host
mount -t tmpfs tmpfs /mnt; mkdir /mnt/data /mnt/scratch
H=/run/host
[ -z "{loop}" ] || {{ mount {loop} /mnt/data; chown {uid} /mnt/data; }}
mount --bind $H/scratch /mnt/scratch
mount --bind $H/passwd /etc/passwd
mount --bind $H/boot_id /proc/sys/kernel/random/boot_id
mount --bind $H/home /home
mount --bind $H/bin /usr/local/bin
mount --bind $H/tmp /tmp
mount --bind $H/tmp /var/tmp
hostname {name}
{extra}
sleep {delay}
/usr/sbin/sshd -D -e -f $H/sshd_config &
while :; do sleep 3600 & wait; done
"""

SSHD_CONFIG = """HostKey /run/host/host_key
AuthorizedKeysFile /run/host/authorized_keys
PasswordAuthentication no
StrictModes no
UsePAM no
PidFile none
"""


@dataclass
class Host:
    """What one server really delivers. A limit of 0 means none."""

    name: str
    volume_bytes: int = 2 << 30  # mounted at /mnt/data; 0 for no volume
    read_bytes_s: int = 0
    write_bytes_s: int = 0
    read_iops: int = 0
    send_bits_s: int = 0
    tools: dict[str, str] = field(default_factory=dict)  # scripts put on its PATH
    bashrc: str = ""
    sshd_config: str = "Subsystem sftp internal-sftp\n"
    at_boot: str = ""  # shell, run as root inside the host


def sh(*argv: object) -> str:
    done = subprocess.run([str(a) for a in argv], text=True, capture_output=True)
    if done.returncode:
        raise RuntimeError(f"{' '.join(map(str, argv))}: {done.stderr.strip()}")
    return done.stdout.strip()


def new_key(path: Path) -> str:
    for old in (path, path.with_suffix(".pub")):
        old.unlink(missing_ok=True)
    sh("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-C", "lab", "-f", path)
    return path.with_suffix(".pub").read_text()


def empty_folder(path: Path, mode: int = 0o755) -> None:
    shutil.rmtree(path, ignore_errors=True)
    path.mkdir(parents=True)
    path.chmod(mode)
    os.chown(path, TENANT_UID, TENANT_UID)


class Lab:
    """`with Lab(Host("gpu-01", read_bytes_s=10**8)) as lab: lab.run("ssh", ...)`."""

    def __init__(self, *hosts: Host) -> None:
        self.dir = Path(tempfile.mkdtemp(prefix="lab-"))
        self.hosts = {host.name: host for host in hosts}
        self.ssh_config = self.dir / "ssh_config"
        self._closing = threading.Event()

    def __enter__(self) -> Lab:
        try:
            self._build()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self._closing.set()
        for name in self.hosts:
            self.power_off(name)
        for name in self.hosts:
            with contextlib.suppress(OSError):
                self._cgroup(name).rmdir()
            if loop := self._loop(name):
                subprocess.run(["losetup", "-d", loop], capture_output=True)
        for space in (*map(self._netns, self.hosts), self.dir.name):
            subprocess.run(["ip", "netns", "del", space], capture_output=True)
        shutil.rmtree(self.dir, ignore_errors=True)

    # Running things

    def address(self, name: str) -> str:
        return f"10.213.0.{10 + list(self.hosts).index(name)}"

    def inside(self, *argv: object) -> list[str]:
        """The command line that runs `argv` on the controller."""
        return ["nsenter", f"--net=/run/netns/{self.dir.name}", *map(str, argv)]

    def run(self, *argv: object, **options: object) -> subprocess.CompletedProcess[str]:
        return subprocess.run(self.inside(*argv), cwd=self.dir, text=True, capture_output=True, **options)

    def ssh(self, name: str, command: str) -> str:
        return sh(*self.inside("ssh", "-F", self.ssh_config, name, command))

    def as_root(self, name: str, command: str) -> str:
        return sh("nsenter", "-t", self._init_pid(name), "-m", "-n", "-p", "sh", "-c", command)

    # What a provider can do to a tenant

    def throttle(self, name: str, **limits: int) -> None:
        """Set any of read_bps, write_bps, read_iops."""
        device = os.stat(self._loop(name)).st_rdev
        for kind, value in limits.items():
            rule = f"{os.major(device)}:{os.minor(device)} {int(value)}"
            (self._cgroup(name) / f"blkio.throttle.{kind}_device").write_text(rule)

    def device_bytes(self, name: str, direction: str = "Read") -> int:
        """A running count of bytes that reached the device: a cache hit or a hole adds none."""
        sectors = Path("/sys/block", Path(self._loop(name)).name, "stat").read_text().split()
        return 512 * int(sectors[2 if direction == "Read" else 6])

    def read_burst(self, name: str, bytes_s: int, seconds: float) -> None:
        """Grant burst credit: reads run at `bytes_s` until `seconds` of it are spent."""
        spent_at = self.device_bytes(name) + bytes_s * seconds
        self.throttle(name, read_bps=bytes_s)

        def watch() -> None:
            while not self._closing.wait(0.02):
                if self.device_bytes(name) >= spent_at:
                    self.throttle(name, read_bps=self.hosts[name].read_bytes_s)
                    return

        threading.Thread(target=watch, daemon=True).start()

    def shape(self, name: str, bits_s: int, burst_bits_s: int = 0, burst_seconds: float = 0) -> None:
        """Limit what the host sends; TCP's payload is about 95.6% of these rates."""
        bucket = ["burst", "256kb"]
        if burst_bits_s:
            credit = int((burst_bits_s - bits_s) * burst_seconds / 8)
            bucket = ["burst", credit, "peakrate", burst_bits_s, "mtu", "128kb"]
        sh(
            "tc",
            "-n",
            self._netns(name),
            "qdisc",
            "replace",
            "dev",
            "eth0",
            "root",
            "tbf",
            "rate",
            bits_s,
            *bucket,
            "limit",
            "1mb",
        )

    def drop_connections(self, name: str) -> None:
        """Reset every SSH session; what the host runs detached goes on."""
        self.as_root(
            name,
            "for p in /proc/[0-9]*; do grep -qa '^sshd: tenant' $p/cmdline 2>/dev/null"
            " && kill -9 ${p#/proc/}; done; true",
        )

    def power_off(self, name: str) -> None:
        """Cut the power: what was never flushed to the volume is lost."""
        if not (pid := self._init_pid(name)):
            return
        if self._loop(name):
            self.throttle(name, read_bps=0, write_bps=0, read_iops=0)
            with contextlib.suppress(RuntimeError):
                self.as_root(name, "xfs_io -x -c shutdown /mnt/data")
        os.kill(pid, signal.SIGKILL)
        deadline = time.monotonic() + 20
        while (self._cgroup(name) / "cgroup.procs").read_text() and time.monotonic() < deadline:
            time.sleep(0.01)

    def reboot(self, name: str, delay: float = 0) -> None:
        """Cut the power and start the same system again."""
        self.power_off(name)
        self._boot(name, delay)

    # Construction

    def _build(self) -> None:
        if os.geteuid() or not BLKIO.is_dir():
            raise SystemExit("the lab needs root and the cgroup v1 blkio controller")
        hub = self.dir.name
        sh("ip", "netns", "add", hub)
        sh("ip", "-n", hub, "link", "add", "br0", "type", "bridge")
        sh("ip", "-n", hub, "addr", "add", "10.213.0.1/24", "dev", "br0")
        for link in ("lo", "br0"):
            sh("ip", "-n", hub, "link", "set", link, "up")
        login_key = new_key(self.dir / "id")
        known_hosts, config = "", ""
        for index, host in enumerate(self.hosts.values()):
            self._wire(host, f"port{index}")
            known_hosts += f"{self.address(host.name)} {self._install(host, login_key)}"
            config += f"Host {host.name}\n  HostName {self.address(host.name)}\n"
            self._boot(host.name)
        (self.dir / "known_hosts").write_text(known_hosts)
        self.ssh_config.write_text(
            f"{config}Host *\n  User tenant\n  IdentityFile {self.dir}/id\n  IdentitiesOnly yes\n"
            f"  UserKnownHostsFile {self.dir}/known_hosts\n"
        )
        for name in self.hosts:
            self._await_sshd(name)

    def _wire(self, host: Host, port: str) -> None:
        hub, space = self.dir.name, self._netns(host.name)
        sh("ip", "netns", "add", space)
        sh("ip", "-n", hub, "link", "add", port, "type", "veth", "peer", "name", "eth0", "netns", space)
        sh("ip", "-n", hub, "link", "set", port, "master", "br0", "up")
        sh("ip", "-n", space, "addr", "add", f"{self.address(host.name)}/24", "dev", "eth0")
        for link in ("lo", "eth0"):
            sh("ip", "-n", space, "link", "set", link, "up")
        if host.send_bits_s:
            self.shape(host.name, host.send_bits_s)

    def _install(self, host: Host, login_key: str) -> str:
        folder = self.dir / host.name
        (folder / "bin").mkdir(parents=True)
        self._cgroup(host.name).mkdir()
        for tool, script in host.tools.items():
            (folder / "bin" / tool).write_text(script)
            (folder / "bin" / tool).chmod(0o755)
        (folder / "authorized_keys").write_text(login_key)
        (folder / "sshd_config").write_text(host.sshd_config + SSHD_CONFIG)
        (folder / "passwd").write_text(
            "root:*:0:0::/root:/bin/sh\nsshd:*:101:65534::/run/sshd:/usr/sbin/nologin\n"
            f"tenant:*:{TENANT_UID}:{TENANT_UID}::/home/tenant:/bin/bash\n"
        )
        if host.volume_bytes:
            sh("truncate", "-s", host.volume_bytes, folder / "volume")
            loop = sh("losetup", "--find", "--show", "--direct-io=on", folder / "volume")
            (folder / "loop").write_text(loop)
            sh("mkfs.xfs", "-q", loop)
        return self._fresh_system(host.name)

    def _fresh_system(self, name: str) -> str:
        folder = self.dir / name
        empty_folder(folder / "home" / "tenant")
        empty_folder(folder / "tmp", 0o1777)
        empty_folder(folder / "scratch")
        (folder / "home" / "tenant" / ".bashrc").write_text(self.hosts[name].bashrc)
        return new_key(folder / "host_key")

    def _boot(self, name: str, delay: float = 0) -> None:
        host, folder = self.hosts[name], self.dir / name
        (folder / "boot_id").write_text(f"{uuid.uuid4()}\n")
        script = BOOT.format(
            dir=folder, loop=self._loop(name), uid=TENANT_UID, name=name, delay=delay, extra=host.at_boot
        )
        if host.volume_bytes:
            self.throttle(name, read_bps=host.read_bytes_s, write_bps=host.write_bytes_s, read_iops=host.read_iops)
        enter = f'echo $$ > {self._cgroup(name)}/cgroup.procs; exec "$@"'
        with open(folder / "log", "a") as log:
            started = subprocess.Popen(
                [
                    "sh",
                    "-c",
                    enter,
                    "sh",
                    "ip",
                    "netns",
                    "exec",
                    self._netns(name),
                    "unshare",
                    "--mount",
                    "--uts",
                    "--pid",
                    "--fork",
                    "--mount-proc",
                    "--kill-child",
                    "sh",
                    "-c",
                    script,
                ],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                cwd="/",
                start_new_session=True,
                env={"PATH": "/usr/sbin:/usr/bin:/sbin:/bin"},
            )
        (folder / "pid").write_text(str(started.pid))

    def _await_sshd(self, name: str) -> None:
        log, deadline = self.dir / name / "log", time.monotonic() + 30
        while "Server listening" not in log.read_text():
            if time.monotonic() > deadline:
                raise RuntimeError(f"{name} did not boot: {log.read_text()}")
            time.sleep(0.02)

    def _netns(self, name: str) -> str:
        return f"{self.dir.name}-{name}"

    def _cgroup(self, name: str) -> Path:
        return BLKIO / self._netns(name)

    def _loop(self, name: str) -> str:
        record = self.dir / name / "loop"
        return record.read_text() if record.exists() else ""

    def _init_pid(self, name: str) -> int:
        """The host's process 1, or 0 when it is off."""
        try:
            parent = (self.dir / name / "pid").read_text()
            if parent not in (self._cgroup(name) / "cgroup.procs").read_text().split():
                return 0
            return int(Path(f"/proc/{parent}/task/{parent}/children").read_text().split()[0])
        except OSError, IndexError:
            return 0
