"""Logins against a real sshd."""

import contextlib
import getpass
import shutil
import socket
import subprocess

import pytest
from cryptography.hazmat.primitives import serialization
from loopback_sshd import Sshd, free_port, new_key
from support import command, wait_until


def reason_with(lease, sshd, config, **top):
    """Empty for a pass. `config` comes first, so it wins over the server's own settings."""
    (lease.folder / "ssh_config").write_text(config)
    lease.hosts("gpu-01", sshd=sshd, ssh_config="ssh_config", **top)
    case = lease.measure(command("1", "echo 1", "1")).case()
    assert case["verdict"] in ("pass", "error")
    return "" if case["verdict"] == "pass" else case["reason"]


def with_known_hosts(lease, sshd, text):
    (lease.folder / "known").write_text(text)
    return reason_with(lease, sshd, f"UserKnownHostsFile {lease.folder}/known\n" + sshd.client_config("*"))


def without_key(sshd):
    return "".join(line for line in sshd.client_config("*").splitlines(keepends=True) if "Identit" not in line)


def test_include_and_match_are_followed(lease, sshd):
    (lease.folder / "included").write_text(sshd.client_config("gpu-01"))
    assert reason_with(lease, sshd, f"Include {lease.folder}/included\nMatch host other\n Port 1\n") == ""


def test_a_plain_configuration_needs_no_openssh_client(lease, sshd, monkeypatch):
    monkeypatch.setattr(shutil, "which", lambda _: None)
    assert reason_with(lease, sshd, sshd.client_config("*")) == ""
    assert "install its client" in reason_with(lease, sshd, "Include other\n")


def test_host_keys_are_strict(lease, sshd):
    name, key = sshd.known_hosts.read_text().split(" ", 1)
    other = new_key(lease.folder / "other")
    assert "is unknown" in with_known_hosts(lease, sshd, "")
    assert "ssh-keygen -R" in with_known_hosts(lease, sshd, f"{name} {other}")
    assert "revoked" in with_known_hosts(lease, sshd, f"{name} {key}@revoked * {key}")
    assert "via: [ssh" in with_known_hosts(lease, sshd, f"@cert-authority * {other}")
    assert with_known_hosts(lease, sshd, f"@cert-authority * {other}junk\n[127.0.0.?]:* {key}") == ""
    assert "is unknown" in with_known_hosts(lease, sshd, f"*,!{name} {key}")
    assert "a real file" in reason_with(lease, sshd, "UserKnownHostsFile /dev/null\n" + sshd.client_config("*"))


def test_hashed_known_hosts(lease, sshd):
    hashed = shutil.copy(sshd.known_hosts, lease.folder / "hashed")
    subprocess.run(["ssh-keygen", "-H", "-f", hashed], check=True, capture_output=True)
    assert with_known_hosts(lease, sshd, hashed.read_text()) == ""


def test_a_key_in_the_agent_and_one_that_is_locked(lease, sshd, monkeypatch):
    locked = shutil.copy(sshd.key, lease.folder / "locked")
    subprocess.run(["ssh-keygen", "-qp", "-P", "", "-N", "a phrase", "-f", locked], check=True, capture_output=True)
    config = without_key(sshd) + f" IdentityFile {locked}\n"
    with own_agent(lease, monkeypatch):
        assert "with ssh-add" in reason_with(lease, sshd, config)
        subprocess.run(["ssh-add", "-q", sshd.key], check=True)
        assert reason_with(lease, sshd, config + " ForwardAgent yes\n") == ""
        assert lease.measure(command("1", "echo ${SSH_AUTH_SOCK:-none}", "none")).verdict == "accepted"


@pytest.mark.parametrize("kind", ["ed25519", "rsa", "ecdsa"])
def test_a_user_certificate(lease, kind):
    authority, key = lease.folder / "authority", lease.folder / "user"
    new_key(authority)
    new_key(key, kind)
    user = subprocess.run(["id", "-un"], capture_output=True, text=True).stdout.strip()
    with Sshd(lease.folder / "sshd", f"TrustedUserCAKeys {authority}.pub\n") as server:
        config = without_key(server) + f" IdentityFile {key}\n IdentitiesOnly yes\n"
        assert "no key was accepted" in reason_with(lease, server, config)
        subprocess.run(["ssh-keygen", "-q", "-s", authority, "-I", "test", "-n", user, f"{key}.pub"], check=True)
        assert reason_with(lease, server, config) == ""


@pytest.mark.parametrize("kind", ["ed25519", "rsa", "ecdsa"])
def test_a_key_in_each_format(lease, kind):
    key, public = lease.folder / "user", new_key(lease.folder / "user", kind)
    private, formats = serialization.load_ssh_private_key(key.read_bytes(), None), serialization.PrivateFormat
    with Sshd(lease.folder / "sshd") as server:
        (server.folder / "authorized_keys").write_text(public)
        for form in [formats.PKCS8] if kind == "ed25519" else [formats.PKCS8, formats.TraditionalOpenSSL]:
            key.write_bytes(private.private_bytes(serialization.Encoding.PEM, form, serialization.NoEncryption()))
            assert reason_with(lease, server, without_key(server) + f" IdentityFile {key}\n IdentitiesOnly yes\n") == ""


@contextlib.contextmanager
def own_agent(lease, monkeypatch):
    monkeypatch.setenv("SSH_AUTH_SOCK", str(lease.folder / "agent"))
    with subprocess.Popen(["ssh-agent", "-D", "-a", lease.folder / "agent"], stdout=subprocess.DEVNULL) as agent:
        try:
            wait_until((lease.folder / "agent").exists)
            yield
        finally:
            agent.terminate()


@pytest.mark.parametrize("kind", ["ed25519", "rsa", "ecdsa"])
def test_a_certificate_and_its_key_in_the_agent(lease, monkeypatch, kind):
    authority, key, certificate = (lease.folder / name for name in ("authority", "user", "user-cert.pub"))
    new_key(authority)
    new_key(key, kind)
    subprocess.run(["ssh-keygen", "-qs", authority, "-I", "test", "-n", getpass.getuser(), f"{key}.pub"], check=True)
    with Sshd(lease.folder / "sshd", f"TrustedUserCAKeys {authority}.pub\n") as server, own_agent(lease, monkeypatch):
        config = without_key(server) + f" IdentityFile {lease.folder}/absent\n"
        subprocess.run(["ssh-add", "-q", key], check=True)
        assert reason_with(lease, server, config) == ""
        subprocess.run(["ssh-add", "-qdk", key], check=True)  # leaves the certificate alone in the agent
        assert reason_with(lease, server, config) == ""
        subprocess.run(["ssh-add", "-qD"], check=True)
        assert "no key was accepted" in reason_with(lease, server, config)
        subprocess.run(["ssh-add", "-qk", key], check=True)
        assert reason_with(lease, server, config + f" CertificateFile {certificate}\n") == ""


def test_identities_only_finds_the_agents_key_by_either_half(lease, sshd, monkeypatch):
    named = shutil.copy(sshd.key, lease.folder / "named")
    subprocess.run(["ssh-keygen", "-qp", "-P", "", "-N", "a phrase", "-f", named], check=True, capture_output=True)
    config = without_key(sshd) + f" IdentityFile {named}\n IdentitiesOnly yes\n"
    with own_agent(lease, monkeypatch):
        subprocess.run(["ssh-add", "-q", sshd.key], check=True)
        assert reason_with(lease, sshd, config) == ""
        named.unlink()
        assert "no key was accepted" in reason_with(lease, sshd, config)
        shutil.copy(f"{sshd.key}.pub", f"{named}.pub")
        assert reason_with(lease, sshd, config) == ""


def test_many_hosts_share_one_login_to_their_bastion(lease, sshd):
    with Sshd(lease.folder / "bastion") as bastion:
        config = bastion.client_config("bastion") + sshd.client_config("gpu-*") + " ProxyJump bastion\n"
        (lease.folder / "ssh_config").write_text(config)
        lease.hosts("gpu-[01-24]", sshd=sshd, ssh_config="ssh_config")
        assert list(lease.measure(command("1", "echo 1", "1")).verdicts.values()) == ["pass"] * 24
        assert bastion.log.read_text().count("Accepted publickey") == 1
        bastion.known_hosts.write_text("")
        assert "jump host: the host key of bastion is unknown" in reason_with(lease, sshd, config)


def test_a_proxy_command_and_via(lease, sshd):
    ssh = ["ssh", "-F", str(sshd.ssh_config)]
    assert reason_with(lease, sshd, f"ProxyCommand {' '.join(ssh)} -W %h:%p hop\n" + sshd.client_config("*")) == ""
    lease.hosts(entries={"pod": {"via": [*ssh, "{host}"]}})
    assert lease.measure(command("1", "echo 1", "1")).verdict == "accepted"


def test_dead_hosts_cost_one_line_each_and_the_rest_go_on(lease, sshd):
    with socket.create_server(("127.0.0.1", 0)) as mute:
        entries = {
            "refusing": {"ssh": f"127.0.0.1:{free_port()}"},
            "mute": {"ssh": f"127.0.0.1:{mute.getsockname()[1]}", "timeout": "0.5 s"},
        }
        lease.hosts("gpu-01", sshd=sshd, entries=entries).write(
            *(command(str(n), f"echo {n}", "at least 0") for n in range(5))
        )
        run = lease.pytest()
    assert run.status == 10
    assert [run.case("4", host=host)["verdict"] for host in ("gpu-01", "refusing", "mute")] == [
        "pass",
        "error",
        "error",
    ]
    assert run.output.count("cannot reach") == 2
    assert "Traceback" not in run.output


def test_a_proxy_that_ignores_the_command_is_not_a_pass(lease):
    with Sshd(lease.folder / "proxy", "ForceCommand echo Welcome\n") as proxy:
        assert "without running our command (Welcome)" in reason_with(lease, proxy, proxy.client_config("*"))
