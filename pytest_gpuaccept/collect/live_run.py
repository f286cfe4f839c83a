"""Runs a contract, from opening its files to sealing the run's folder."""

import contextlib
import shutil
from pathlib import Path
from typing import Self

from ..errors import GpuacceptError
from ..hosts.inventory import Inventory
from ..run.folder import RunFolder
from ..run.plan import Case, Plan, open_plan
from ..run.record import Results, RunRecord
from .interrupts import Interrupts
from .oversight import stoppable
from .posix import require_posix
from .resume import unfinished_run
from .session import Session, new_record
lazy from ..report.signoff import write_signoff


class LiveRun:
    """`measure` is a whole run. pytest takes the same steps one by one, so as to report each case as it ends."""

    def __init__(self, plan: Plan, inventory: Inventory, folder: RunFolder, resumed: RunRecord | None = None) -> None:
        self.plan, self.folder, self.resumed = plan, folder, resumed
        self.session: Session | None = None
        self.results: Results | None = None
        self._inventory = inventory
        self._undo = contextlib.ExitStack()

    @classmethod
    def open(cls, contract: Path, hosts: Path | None, out: Path, resume: bool = False) -> Self:
        """Reads the files, and writes nothing."""
        plan, inventory = open_plan(contract, hosts)
        if not resume:
            return cls(plan, inventory, RunFolder.new_in(out))
        folder, record = unfinished_run(out, plan.contract)
        if plan.roster.hosts != record.roster.hosts:
            raise GpuacceptError("the hosts file no longer lists the hosts that the unfinished run began with")
        return cls(*open_plan(contract, hosts, record.methods), folder, record)

    def measure(self, cases: list[Case], disrupt: bool = False) -> Results:
        """If it is interrupted or breaks off, the hosts' jobs are stopped."""
        with contextlib.closing(self):
            self.lock()
            measured = False
            try:
                session = self.begin(cases, disrupt)
                for case in cases:
                    session.result_of(case)
                measured = True
            finally:
                self.end(stop_hosts=not measured)
            self.seal()
        assert self.results
        return self.results

    def lock(self) -> None:
        """Makes the run's folder, and keeps other controllers out of it until `close`."""
        require_posix()
        self.folder.path.mkdir(parents=True, exist_ok=True)
        if not self.folder.lock():
            raise GpuacceptError(f"the run in {self.folder.path} is still going on; see `gpuaccept status`")
        self._undo.callback(self._unlock)

    def begin(self, cases: list[Case], disrupt: bool = False, periodic: bool = False) -> Session:
        record = self.resumed or new_record(self.folder, self.plan, cases, periodic)
        session = Session(self.folder, record, self.plan, self._inventory, cases, disrupt)
        interrupts = Interrupts(session.stopping)
        try:
            self._undo.enter_context(stoppable(self.folder))
            self._undo.enter_context(interrupts.handled())
        finally:
            self._undo.callback(session.close)  # undone first: no signal may cut the hosts' clean-up short
        self.session = session
        session.begin()
        interrupts.allow()
        return session

    def end(self, stop_hosts: bool) -> None:
        """Writes the results, if the run has begun."""
        if self.session:
            self.results = self.session.end(stop_hosts)

    def seal(self) -> None:
        """Writes the sign-off page and seals the folder, if there are results."""
        if self.session and self.results:
            write_signoff(self.session.assessment, self.results)
            self.folder.seal(self.session.record)

    def close(self) -> None:
        """Waits for the hosts to clean up, and leaves this process as it was found."""
        self._undo.close()

    def _unlock(self) -> None:
        self.folder.unlock()
        if not self.session and not self.resumed:
            shutil.rmtree(self.folder.path, ignore_errors=True)
