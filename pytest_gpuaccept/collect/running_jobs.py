"""The jobs whose evidence has not been fetched."""

import shutil

from ..run.folder import RunFolder


class RunningJobs:
    """A job that was seen running is noted in the run's folder, for the next session. A quick one ends before that."""

    def __init__(self, run: RunFolder) -> None:
        self._folder = folder = run.path / "running"
        self._held = {path.name for path in folder.glob("?*." + "[0-9a-f]" * 20) if path.name[0] != "."}
        self._expected: set[tuple[str, str]] = set()

    @property
    def hosts(self) -> set[str]:
        return {name.rpartition(".")[0] for name in self._held.copy()}

    def expect(self, host: str, job: str) -> None:
        """Call before asking a host about a job: the request may start it although no reply comes."""
        self._expected.add((host, job))

    def expects_evidence_from(self, host: str) -> bool:
        return host in self.hosts or any(name == host for name, _ in self._expected.copy())

    def has(self, host: str, job: str) -> bool:
        return f"{host}.{job}" in self._held

    def add(self, host: str, job: str) -> None:
        if not self.has(host, job):
            self._held.add(f"{host}.{job}")
            self._folder.mkdir(exist_ok=True)
            (self._folder / f"{host}.{job}").touch()

    def remove(self, host: str, job: str) -> None:
        self._expected.discard((host, job))
        if self.has(host, job):
            (self._folder / f"{host}.{job}").unlink(missing_ok=True)
            self._held.remove(f"{host}.{job}")

    def clear(self) -> None:
        shutil.rmtree(self._folder, ignore_errors=True)
        self._held.clear()
