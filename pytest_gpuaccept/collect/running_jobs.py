"""A note of each job that a host has taken on and whose evidence has not come, kept for the next session."""

import shutil

from ..run.folder import RunFolder


class RunningJobs:
    """Quick jobs end before they get one."""

    def __init__(self, run: RunFolder) -> None:
        self._folder = folder = run.path / "running"
        self._held = {path.name for path in folder.glob("?*." + "[0-9a-f]" * 20) if path.name[0] != "."}

    @property
    def hosts(self) -> set[str]:
        return {name.rpartition(".")[0] for name in self._held.copy()}

    def has(self, host: str, job: str) -> bool:
        return f"{host}.{job}" in self._held

    def add(self, host: str, job: str) -> None:
        if not self.has(host, job):
            self._held.add(f"{host}.{job}")
            self._folder.mkdir(exist_ok=True)
            (self._folder / f"{host}.{job}").touch()

    def remove(self, host: str, job: str) -> None:
        if self.has(host, job):
            (self._folder / f"{host}.{job}").unlink(missing_ok=True)
            self._held.remove(f"{host}.{job}")

    def clear(self) -> None:
        shutil.rmtree(self._folder, ignore_errors=True)
        self._held.clear()
