"""Where things are on this host: the spool, the tools and their environment."""

from __future__ import annotations

import itertools
import os
import stat
from typing import Any

from .basics import Names, Refusal

# A shell that is not interactive often has none of these on its PATH.
USUAL_PLACES = (
    "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin:~/.local/bin:~/bin:/usr/local/cuda/bin"
    ":/usr/local/cuda/gds/tools:/usr/local/nvidia/bin:/usr/lib/wsl/lib:/opt/rocm/bin:/usr/local/Ascend/driver/tools"
    ":/opt/conda/bin:/snap/bin"
)
SMALLEST_SPOOL = 100e6  # bytes
FEWEST_INODES = 100


class Site:
    def __init__(self, settings: dict[str, Any]) -> None:
        self.run: str = settings["run"]
        self._folder_name = f"{settings['run']}@{settings['host']}"
        workdir = settings.get("workdir")
        # /var/tmp outlives a reboot, and unlike a home folder it is not shared between hosts.
        self.bases = [workdir] if workdir else ["/var/tmp", "/tmp", os.environ.get("TMPDIR", "~"), "/dev/shm"]
        self._inherited = {name: value for name, value in os.environ.items() if name != "BASH_ENV"}
        places = [*settings.get("path", []), *os.environ.get("PATH", "").split(":"), *USUAL_PLACES.split(":")]
        self._places = [place for place in dict.fromkeys(map(os.path.expanduser, places)) if os.path.isabs(place)]
        self._root = ""
        self.handed_tools = ""

    def root(self, create: bool = True) -> str:
        """The folder that holds every run's jobs for this user; empty if there is none and `create` is off."""
        if self._root and os.path.isdir(self._root):
            return self._root
        roots = [os.path.join(os.path.expanduser(base), f"gpuaccept-{os.getuid()}") for base in self.bases]
        # A run stays where it began, however full that has become.
        begun = (root for root in roots if _is_private(root) and os.path.isdir(os.path.join(root, self._folder_name)))
        self._root = next(begun, "")
        if self._root:
            return self._root
        is_usable = _make_private if create else _is_private
        roomy = (root for root in roots if has_room(os.path.dirname(root)))
        usable = next(filter(is_usable, itertools.chain(roomy, roots)), "")
        if create and not usable:
            raise self.unwritable()
        self._root = usable if create else ""
        return usable

    def unwritable(self) -> Refusal:
        wording = "cannot write in {folders: or }; set `workdir` in the hosts file"
        return Refusal("workdir_unwritable", wording, folders=Names(self.bases))

    def run_folder(self, create: bool = True) -> str:
        root = self.root(create)
        folder = os.path.join(root, self._folder_name) if root else ""
        if create:
            os.makedirs(folder, exist_ok=True)
        return folder

    def search_path(self) -> list[str]:
        handed = [os.path.join(self.handed_tools, "bin"), self.handed_tools] if self.handed_tools else []
        return [*handed, *self._places]

    def environment(self) -> dict[str, str]:
        return {**self._inherited, "PATH": ":".join(self.search_path()), "LC_ALL": "C"}

    def find(self, tool: str) -> str | None:
        candidates = [tool] if "/" in tool else (os.path.join(place, tool) for place in self.search_path())
        return next((path for path in candidates if os.path.isfile(path) and os.access(path, os.X_OK)), None)

    def require(self, tool: str) -> str:
        path = self.find(tool)
        if path is None:
            raise Refusal(
                "tool_missing",
                "{tool} is not on this host; install it, name its folder under `path` in the hosts file, or put it in "
                "a folder on the controller and name that under `tools`, which needs no root or internet",
                tool=tool,
            )
        return path


def has_room(folder: str) -> bool:
    try:
        space = os.statvfs(folder)
    except OSError:
        return False
    full = space.f_blocks and space.f_bavail * space.f_frsize < SMALLEST_SPOOL
    return not full and not (space.f_files and space.f_favail < FEWEST_INODES)


def _is_private(folder: str) -> bool:
    """Another user could have planted the folder, or a link in its place."""
    try:
        info = os.lstat(folder)
    except OSError:
        return False
    ours = stat.S_ISDIR(info.st_mode) and info.st_uid == os.getuid() and not info.st_mode & 0o022
    return ours and os.access(folder, os.W_OK)


def _make_private(folder: str) -> bool:
    try:
        os.makedirs(folder, 0o700, exist_ok=True)
    except OSError:
        return False
    return _is_private(folder)
