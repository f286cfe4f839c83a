"""A throw-away sshd on loopback, for the demo and the tests. It needs no root and accepts only its own fresh key.

Run as a script, it passes its arguments to pytest, with this machine as the host `this-machine`.
"""

import getpass
import json
import os
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

UNPACKED = Path(__file__).resolve().parent.parent / ".venv" / "system"


def new_key(path: Path, kind: str = "ed25519", passphrase: str = "") -> str:
    subprocess.run(["ssh-keygen", "-q", "-t", kind, "-N", passphrase, "-C", "loopback", "-f", path], check=True)
    return Path(f"{path}.pub").read_text()


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])


def _account_is_locked() -> bool:
    """Without PAM, a root sshd refuses even a key for an account that has no password."""
    shadow = Path("/etc/shadow").read_text() if os.geteuid() == 0 else ""
    return any(line.startswith("root:!") for line in shadow.splitlines())


class Sshd:
    def __init__(self, folder: Path, extra_config: str = "") -> None:
        self.folder = folder
        self.port = free_port()
        self.key = folder / "id"
        self.known_hosts = folder / "known_hosts"
        self.ssh_config = folder / "ssh_config"
        self.log = folder / "log"
        self.home = folder / "home"
        self._extra_config = extra_config

    def __enter__(self) -> Sshd:
        self.home.mkdir(parents=True)
        (self.folder / "authorized_keys").write_text(new_key(self.key))
        self.known_hosts.write_text(f"[127.0.0.1]:{self.port} {new_key(self.folder / 'host_key')}")
        self.ssh_config.write_text(self.client_config("*"))
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def client_config(self, pattern: str) -> str:
        return (
            f"Host {pattern}\n HostName 127.0.0.1\n Port {self.port}\n User {getpass.getuser()}\n"
            f' IdentityFile "{self.key}"\n IdentitiesOnly yes\n UserKnownHostsFile "{self.known_hosts}"\n'
        )

    def start(self) -> None:
        sshd = shutil.which("sshd", path=f"{os.environ['PATH']}:/usr/sbin")
        if not sshd:
            raise RuntimeError("there is no sshd; scripts/test and scripts/demo fetch one")
        (self.folder / "sshd_config").write_text(self._extra_config + self._server_config(Path(sshd)))
        with self.log.open("w") as log:
            command = [sshd, "-D", "-e", "-f", self.folder / "sshd_config"]
            self._process = subprocess.Popen(command, stderr=log, stdin=subprocess.DEVNULL, start_new_session=True)
        deadline = time.monotonic() + 20
        while "Server listening" not in self.log.read_text():
            if self._process.poll() is not None or time.monotonic() > deadline:
                raise RuntimeError(f"sshd did not start: {self.log.read_text()}")
            time.sleep(0.01)

    def stop(self) -> None:
        self.drop_connections()
        self._process.terminate()
        self._process.wait()

    def drop_connections(self) -> None:
        """Kill every session's sshd, as a broken link would end it."""
        parents = [self._process.pid]
        for pid in parents:
            for children in Path(f"/proc/{pid}/task").glob("*/children"):
                parents += [int(child) for child in _read(children).split() if _is_sshd(child)]
        for pid in parents[1:]:
            subprocess.run(["sh", "-c", f"kill -9 {pid}"], capture_output=True)

    def _server_config(self, sshd: Path) -> str:
        helpers = {"SshdSessionPath": "sshd-session", "SshdAuthPath": "sshd-auth"}  # since OpenSSH 9.8 and 10.0
        paths = {key: UNPACKED / "usr/lib/openssh" / name for key, name in helpers.items()}
        moved = "".join(
            f'{key} "{path}"\n' for key, path in paths.items() if UNPACKED in sshd.parents and path.exists()
        )
        return (
            f'{moved}ListenAddress 127.0.0.1:{self.port}\nHostKey "{self.folder}/host_key"\n'
            f'AuthorizedKeysFile "{self.folder}/authorized_keys"\nAuthenticationMethods publickey\n'
            f"StrictModes no\nPidFile none\nUsePAM {'yes' if _account_is_locked() else 'no'}\n"
            f'SetEnv "PATH={os.environ["PATH"]}" "HOME={self.home}"\n'
        )


def _read(path: Path) -> str:
    try:
        return path.read_text()
    except OSError:
        return ""


def _is_sshd(pid: str) -> bool:
    return _read(Path(f"/proc/{pid}/comm")).startswith("sshd")


def main() -> int:
    with tempfile.TemporaryDirectory(dir="/var/tmp") as folder, Sshd(Path(folder)) as sshd:
        hosts = Path(folder, "hosts.yaml")
        hosts.write_text(json.dumps({"ssh_config": str(sshd.ssh_config), "hosts": ["this-machine"]}))
        run = subprocess.Popen([sys.executable, "-m", "pytest", "-q", f"--contract-hosts={hosts}", *sys.argv[1:]])
        while True:
            try:
                return run.wait()
            except KeyboardInterrupt:
                continue  # pytest got it too, and needs the sshd in order to clean up


if __name__ == "__main__":
    sys.exit(main())
