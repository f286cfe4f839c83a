"""Warms a model server up, brings its cache into the stated state, and times a load on it."""

from __future__ import annotations

import contextlib
import json
import os
import re
import resource
import time
from typing import Any, Iterable

from ..basics import Failure, Refusal, read_text
from ..job import Job
from ..llm.client import Client, Exchange
from ..llm.pacing import Load
from ..llm.prompts import Workload, fresh_salt, words
from ..llm.reply import count_in
from ..llm.server import Server

COLUMNS = (
    "row,outcome,due,began,first_byte,first_token,last_token,end,send_slack,byte_slack,token_slack,end_slack,"
    "asked_prompt_tokens,asked_output_tokens,prompt_tokens,output_tokens,cached_tokens"
)
UNTIMED_STREAMS = 8  # for warm-up and priming, where the load has no concurrency
WARMUP_OUTPUT_TOKENS = 32
EVICT_SECONDS = 3600
DRIVER_FILES = {
    "NVIDIA": "/proc/driver/nvidia/version",
    "amdgpu": "/sys/module/amdgpu/version",
    "Ascend": "/usr/local/Ascend/driver/version.info",
}


def run(job: Job) -> None:
    args = job.args
    _allow_connections(args["concurrency"] or 0)
    server = Server(args, job.input("key").decode())
    model, weights = server.model(args["model"])
    job.facts.update(model=weights, server_version=server.version(), on_this_host=server.on_this_host)
    job.facts["driver"] = _driver() if server.on_this_host else ""
    with contextlib.closing(Client(server.connect, args["timeout"])) as client:
        trial = _Trial(job, server, client, model)
        trial.probe()
        trial.warm_up()
        if args["primed_share"]:
            trial.prime()
        if args["evict"]:
            trial.evict()
        _save_counters(job, server, "before")
        job.facts["together"] = job.together()
        trial.measure()
    _save_counters(job, server, "after")


class _Trial:
    def __init__(self, job: Job, server: Server, client: Client, model: str) -> None:
        self._job, self._server, self._client, self._args = job, server, client, job.args
        self._workload = Workload(job.input, job.args["block_tokens"])
        self._streams: int = job.args["concurrency"] or UNTIMED_STREAMS
        self._cold_salt, self._warm_salt = fresh_salt(), fresh_salt()
        self._head = server.head(job.args["api"])
        self._fields: dict[str, Any] = {
            "model": model, "stream": True, "stream_options": {"include_usage": True}, "temperature": 0,
            "ignore_eos": True, **json.loads(job.args["request_fields"] or "{}"),
        }  # fmt: skip

    def probe(self) -> None:
        """A server that takes no request at all was not measured. Two in turn show whether it keeps connections."""
        failure = self._tried()
        if failure and failure.reply.status in (400, 422):
            del self._fields["ignore_eos"]  # an extension, which gateways reject
            failure = self._tried()
        if failure:
            raise Refusal(
                "llm_takes_no_request",
                "{endpoint} takes no request: {why}",
                endpoint=self._server.endpoint,
                why=self._explained(failure),
            )

    def warm_up(self) -> None:
        workload = self._workload
        rows = (number % len(workload) for number in range(self._args["warmup_requests"]))
        self._untimed(
            self._request(workload.text(row, fresh_salt()), min(workload.output_tokens[row], WARMUP_OUTPUT_TOKENS))
            for row in rows
        )

    def prime(self) -> None:
        rows = filter(self._is_warm, range(len(self._workload)))
        failed = self._untimed(self._request(self._workload.text(row, self._warm_salt), 1) for row in rows)
        self._job.facts["unprimed"] = failed
        time.sleep(self._args["rest"])

    def evict(self) -> None:
        if self._args["evict"] == "reset":
            call, confirmed = self._server.reset_gpu_cache()
            self._job.facts.update(reset_by=call, reset_confirmed=confirmed)
        elif self._args["evict"] == "command":
            self._job.prepare("evict", self._args["evict_command"], EVICT_SECONDS)
        else:
            length = sum(self._workload.prompt_tokens) // len(self._workload)
            count = -(-self._args["evict_tokens"] // length)
            if failed := self._untimed(self._request(words(fresh_salt(), length), 1) for _ in range(count)):
                raise Refusal(
                    "llm_eviction_failed",
                    "{failed:,} of the {count:,} requests that were to evict the cache failed",
                    failed=failed,
                    count=count,
                )

    def measure(self) -> None:
        load = Load(self._client, map(self._timed_request, range(len(self._workload))), self._args["concurrency"])
        with open(os.path.join(self._job.folder, "requests.csv"), "w", buffering=1 << 20) as log:
            log.write(COLUMNS + "\n")
            cpu, clock_gap = time.process_time(), time.time() - time.monotonic()
            load.run(lambda exchange: self._log(exchange, load.began, log))
        self._job.facts.update(
            began=load.began + clock_gap,
            abandoned=load.abandoned,
            kernel_stamps=self._client.kernel_stamps,
            client_cpu_seconds=time.process_time() - cpu,
            client_memory=resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024,
        )

    def _is_warm(self, row: int) -> bool:
        """Warm rows are spread evenly."""
        share = self._args["primed_share"]
        return int((row + 1) * share + 1e-9) > int(row * share + 1e-9)

    def _timed_request(self, row: int) -> Exchange:
        workload = self._workload
        text = workload.text(row, self._warm_salt if self._is_warm(row) else self._cold_salt)
        exchange = self._request(text, workload.output_tokens[row])
        exchange.row, exchange.due = row, 0.0 if self._args["concurrency"] else workload.arrivals[row]
        return exchange

    def _request(self, text: bytes | bytearray, output_tokens: int) -> Exchange:
        prompt = b'"messages":[{"role":"user","content":"%s"}]' if self._args["api"] == "chat" else b'"prompt":"%s"'
        fields = json.dumps({**self._fields, "max_tokens": output_tokens}).encode()
        body = b"%s,%s}" % (fields[:-1], prompt % text)
        return Exchange(b"%s%d\r\n\r\n%s" % (self._head, len(body), body), output_tokens)

    def _log(self, exchange: Exchange, origin: float, log: Any) -> None:
        reply, row = exchange.reply, exchange.row
        moments = (exchange.due, exchange.began, reply.first_byte, reply.first_token, reply.last_token, reply.end)
        times = [moment - origin if moment else float("nan") for moment in moments]
        slacks = (exchange.send_slack, exchange.byte_slack, exchange.token_slack, exchange.end_slack)
        counts = (
            self._workload.prompt_tokens[row],
            self._workload.output_tokens[row],
            count_in(reply.usage, "prompt_tokens"),
            count_in(reply.usage, "completion_tokens"),
            count_in(reply.usage.get("prompt_tokens_details"), "cached_tokens"),
        )
        log.write(("%d,%s" + ",%.6f" * 10 + ",%d" * 5 + "\n") % (row, exchange.outcome, *times, *slacks, *counts))

    def _untimed(self, requests: Iterable[Exchange]) -> int:
        """How many failed."""
        failures = []
        load = Load(self._client, requests, self._streams)
        load.run(lambda exchange: None if exchange.outcome in ("ok", "empty") else failures.append(exchange.outcome))
        if load.abandoned:
            raise Refusal(
                "llm_stopped_answering",
                "{endpoint} stopped answering before the timed load began",
                endpoint=self._server.endpoint,
            )
        return len(failures)

    def _tried(self) -> Exchange | None:
        """The last failure, if no request of a few succeeds."""
        ended: list[Exchange] = []
        for _ in range(3):
            Load(self._client, (self._request(words(fresh_salt(), 8), 2) for _ in range(2)), 1).run(ended.append)
            if any(exchange.outcome in ("ok", "empty") for exchange in ended):
                return None
            if ended[-1].outcome == "timeout":
                break
        return ended[-1]

    def _explained(self, failure: Exchange) -> Failure | str:
        status = failure.reply.status
        if status in (401, 403):  # such an answer may quote part of the key
            wording = "it answers HTTP {status}; name the variable that holds a valid key in `api_key_env`"
            return Failure("llm_key_refused", wording, status=status)
        if failure.outcome == "timeout":
            return Failure("llm_no_reply", "there was no reply in {seconds:g} s", seconds=self._args["timeout"])
        # Only generated text has been sent so far, so the server's words hold no prompt of the tenant's.
        said = self._server.censored(failure.reply.complaint.decode(errors="replace")) or failure.trouble
        if not status:
            return said or Failure("llm_not_http", "it does not speak HTTP")
        if status != 200:
            return Failure("llm_http_status", "it answers HTTP {status}: {said}", status=status, said=said)
        return said or Failure(
            "llm_no_events", "its reply is not a stream of OpenAI events; check `endpoint` and `api`"
        )


def _allow_connections(streams: int) -> None:
    most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    if 0 < most < streams + 64:
        raise Refusal(
            "few_open_files",
            "the host allows only {most:,} open files; raise `ulimit -Hn`, or lower `concurrency`",
            most=most,
        )


def _save_counters(job: Job, server: Server, moment: str) -> None:
    with open(os.path.join(job.folder, f"metrics-{moment}.txt"), "wb") as file:
        file.write(server.counters())


def _driver() -> str:
    found = ((vendor, re.search(r"\d+\.[\w.]+", read_text(path))) for vendor, path in DRIVER_FILES.items())
    return next((f"{vendor} {version[0]}" for vendor, version in found if version), "")
