"""Whether a failed login shows that the host is away. Most failures could as well be ours, and show nothing."""

import re

from ...errors import HostError, Unreachable

# As the system, paramiko, ssh, kubectl, docker and srun word it.
_AWAY = re.compile(
    "refused|no route to host|host is down|timed out|timeout|connection (to .* )?(closed|reset|lost)|broken pipe"
    "|connect failed|open channel|channel closed|protocol banner|no existing session|session not active|booting up"
    "|going down|(pods?|container) .*not (found|running)|no such container|is restarting|completed pod|host assigned"
    "|node not available|exit code 137",
    re.IGNORECASE,
)
# A control plane stands between us and the host, as a jump host does. OpenSSH calls a host behind a proxy UNKNOWN.
_OUR_SIDE = re.compile(
    "jump host|network is unreachable|name resolution|no such host|could not resolve|connect(ion)? to the server"
    r"|slurm controller|docker daemon|must be logged in to the server|from server \(forbidden\)|credentials|expired"
    r"|permission denied \(|authentication fail|\A(?!(?s:.*)connect failed)(?s:.*)UNKNOWN port 65535",
    re.IGNORECASE,
)


def shows_absence(error: HostError) -> bool:
    """A login that fails without a word counts: a host that is switched off says nothing."""
    if not isinstance(error, Unreachable) or any(map(error.why.has, ("jump_host", "login_slow", "link_garbled"))):
        return False
    said = error.complaints.strip()
    return not said or bool(_AWAY.search(said) and not _OUR_SIDE.search(said))
