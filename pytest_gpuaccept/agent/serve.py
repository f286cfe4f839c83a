"""Answers the controller's requests, one at a time, until the pipe closes."""

from __future__ import annotations

import contextlib
import importlib
import os
import stat
import sys
import time
from typing import Any

from . import frames, spool
from .basics import Failure, Refusal, identity, list_folder, write_json
from .rounds import explain
from .site import Site
from .turn import Reservation
from .worker import Worker

PIECE_BYTES = 1 << 20
LARGEST_RUN_OF_PIECES = 1 << 16  # small files travel together


class Agent:
    def __init__(self, site: Site) -> None:
        self.site = site
        self._workers: dict[str, Worker] = {}
        self._spare: Worker | None = None
        self._swept = False
        self._ending = False
        self._reservation = Reservation(site)
        self._outgoing = bytearray()

    def send(self, header: dict[str, Any], payload: bytes = b"", more: bool = False) -> None:
        self._outgoing += frames.encode(header, payload)
        if not more or len(self._outgoing) > LARGEST_RUN_OF_PIECES:
            sys.stdout.buffer.write(self._outgoing)
            sys.stdout.buffer.flush()
            self._outgoing.clear()

    def on_clock(self, request: dict[str, Any], payload: bytes) -> dict[str, Any]:
        return {"time": time.time()}

    def on_ask(self, request: dict[str, Any], payload: bytes) -> dict[str, Any]:
        """A question that changes nothing, answered by a module's `ask`."""
        module = importlib.import_module(f"{__package__}.{request['module']}")
        return {"answer": module.ask(self.site, request["args"])}

    def on_tools(self, request: dict[str, Any], payload: bytes) -> dict[str, Any]:
        from . import toolbox

        folder = os.path.join(self.site.run_folder(), "tools-" + request["sha256"][:16])
        if payload:
            toolbox.receive(folder, request["offset"], payload)
        if request.get("complete"):
            toolbox.unpack(folder, request["sha256"])
        self.site.handed_tools = folder if os.path.isdir(folder) else ""
        return {"present": bool(self.site.handed_tools)}

    def on_reserve(self, request: dict[str, Any], payload: bytes) -> dict[str, Any]:
        busy = self._reservation.take()
        return busy.as_record("busy") if busy else {}

    def on_unreserve(self, request: dict[str, Any], payload: bytes) -> dict[str, Any]:
        self._reservation.give_up()
        return {}

    def on_job(self, request: dict[str, Any], payload: bytes) -> dict[str, Any]:
        """Start the job unless it exists, wait a little, and send its output if it has ended. Safe to repeat."""
        if self._ending and "start" in request:  # it was overtaken by the stop, and nobody would stop it now
            raise Refusal("run_is_ending", "the run is ending, so no job starts")
        folder = self._folder(request)
        if not (folder.started or folder.alive):
            if "start" not in request:
                return {"state": "absent"}
            self._start(folder, request["start"], payload)
        if "answer" in request:
            write_json(folder.answer_path(request["answer"]["number"]), request["answer"]["value"])
        deadline = time.monotonic() + request["wait"]
        while folder.alive:
            if request.get("stop"):
                folder.stop()
            elif not folder.stopped_by_us and (question := folder.open_question()):
                return {"state": "asking", "question": question}
            if time.monotonic() >= deadline:
                return {"state": "running", "stopping": folder.stopped_by_us}
            worker = self._workers.get(folder.path)
            if worker and not worker.idle:
                worker.wait(0.03)
            else:
                time.sleep(0.03)
        return self._finish(folder)

    def on_forget(self, request: dict[str, Any], payload: bytes) -> dict[str, Any]:
        folder = self._folder(request)
        if not folder.alive:
            spool.remove_tree(folder.path)
        return {}

    def on_stop(self, request: dict[str, Any], payload: bytes) -> dict[str, Any]:
        """Stop this run's jobs, and say how many are still cleaning up. Their output stays."""
        self._ending = request.get("last", False)
        run_folder = self.site.run_folder(create=False)
        jobs = spool.jobs_in(run_folder) if run_folder else []
        deadline = time.monotonic() + request["wait"]
        while (alive := [job for job in jobs if job.alive]) and time.monotonic() < deadline:
            for job in alive:
                job.stop()
            time.sleep(0.03)
        return {"alive": len(alive), "left": [folder for job in jobs if not alive for folder in job.clean_up()]}

    def on_release(self, request: dict[str, Any], payload: bytes) -> dict[str, Any]:
        """As `on_stop`, and then leave nothing of the run, unless a later one must finish cleaning up."""
        reply, run_folder = self.on_stop(request, payload), self.site.run_folder(create=False)
        if run_folder and not reply["alive"] and not reply["left"]:
            spool.remove_tree(run_folder)
        return reply

    def _folder(self, request: dict[str, Any]) -> spool.JobFolder:
        return spool.JobFolder(os.path.join(self.site.run_folder(), "job-" + request["job"]))

    def _start(self, folder: spool.JobFolder, start: dict[str, Any], payload: bytes) -> None:
        if not self._swept:
            self._swept = True
            spool.sweep(self.site.root())
        # A load gets a fresh process, so that nothing an earlier job did to it can matter.
        worker, self._spare = self._spare, None
        if worker and (start.get("loads") or not worker.start(folder, start, payload)):
            worker.dismiss()
            worker = None
        if worker is None:
            worker = Worker(self.site)
            if not worker.start(folder, start, payload):
                worker.dismiss()
                raise Refusal(
                    "job_cannot_start",
                    "no job can start in {folder}; is it full? Set `workdir` in the hosts file",
                    folder=self.site.root(),
                )
        self._workers[folder.path] = worker

    def _finish(self, folder: spool.JobFolder) -> dict[str, Any]:
        if worker := self._workers.pop(folder.path, None):
            worker.wait(1)
            if self._spare:
                self._spare.dismiss()
            self._spare = worker
        if (ending := folder.ending) is None:
            died = Failure("job_died", "the job died on the host: it was killed, or the host restarted")
            ending = {**died.as_record(), "died": True, "stopped": folder.stopped_by_us}
            folder.clean_up()
        for round_name in folder.rounds():
            for name in list_folder(f"{folder.path}/{round_name}"):
                self._send_file(f"{folder.path}/{round_name}/{name}", f"{round_name}/{name}")
        return {"state": "ended", **ending}

    def _send_file(self, path: str, name: str) -> None:
        info = os.lstat(path)
        if stat.S_ISREG(info.st_mode) and info.st_size:
            with open(path, "rb", buffering=0) as file:
                for piece in iter(lambda: file.read(min(info.st_size, PIECE_BYTES)), b""):
                    self.send({"file": name}, piece, more=True)


def main() -> None:
    os.chdir("/")
    os.dup2(os.open(os.devnull, os.O_WRONLY), 2)  # nobody drains it, and a full pipe would block us
    read = frames.reader_of(sys.stdin.buffer)
    with contextlib.suppress(EOFError, BrokenPipeError, ConnectionError):
        agent = Agent(Site(frames.decode(read)[0]))
        agent.send({**identity(), "python": sys.version.split()[0], "uid": os.getuid(), "time": time.time()})
        while True:
            request, payload = frames.decode(read)
            try:
                reply = getattr(agent, "on_" + request["op"])(request, payload)
            except Exception as error:
                reply = explain(error).as_record("refused")
            agent.send(reply)
    os._exit(0)
