"""Downloads from a URL, or posts random data to it, within an allowance."""

from __future__ import annotations

import http.client
import os
import socket
import ssl
import threading
import time
import urllib.parse
from typing import Any

from .. import network
from ..basics import Failure, Refusal, write_json
from ..job import Job
from ..meter import Meter, Over

CONNECT_SECONDS = 10
NOTICEABLE, CPU_BOUND = 0.02, 0.8  # shares of the time
FIRST_UPLOAD, LARGEST_UPLOAD = 1 << 16, 1 << 26


def run(job: Job) -> None:
    args = job.args
    if not args["allowance"]:
        raise Refusal(
            "egress_share_used",
            "an interrupted attempt may have used this test's share of `traffic_cap`; start a new run",
        )
    url = urllib.parse.urlsplit(args["url"])
    route = job.facts["route"] = network.route_to(url.hostname or "")
    control = args["control_seconds"]
    a_second = args["allowance"] / (args["duration"] + 2 * control)
    together = job.together()
    load = Load(args, url, route["address"], a_second * args["duration"], args["duration"])
    job.facts.update(start=time.time() - together, small_buffers=bool(load.meter.buffer))
    cpu = time.process_time()
    try:
        _run([load], args["duration"], args["step"])
    finally:
        job.facts.update(traffic=load.meter.totals()[1], held=load.held, cpu=time.process_time() - cpu)
    write_json(os.path.join(job.folder, "received.json"), load.log)
    streams = load.streams
    job.facts.update(idle=sum(each.idle for each in streams) / len(streams), requests=sum(s.accepted for s in streams))
    load.check()
    if control:
        try:
            job.facts["control"] = {"alone": load.rate_over(control), **_with_control(job, a_second * control)}
        except Refusal as failure:  # the test itself still stands
            job.facts["control"] = failure.as_record()


def _with_control(job: Job, allowance: float) -> dict[str, Any]:
    """Load both servers at once."""
    args, seconds = job.args, job.args["control_seconds"]
    first, second = (urllib.parse.urlsplit(args[key]) for key in ("url", "control_url"))
    address, other = job.facts["route"]["address"], network.route_to(second.hostname or "")["address"]
    if other == address:
        raise Refusal("egress_same_server", "it is on the same server as `url`")
    loads = [Load(args, first, address, allowance, seconds), Load(args, second, other, allowance, seconds)]
    cpu = time.process_time()
    try:
        _run(loads, seconds, min(args["step"], seconds / 10))
    finally:
        job.facts["traffic"] += sum(load.meter.totals()[1] for load in loads)
    for load in sorted(loads, key=lambda load: not any(stream.failure for stream in load.streams)):
        load.check()  # a failure first, as it cuts the other load short
    held = any(load.meter.buffer or load.held > NOTICEABLE * seconds for load in loads)
    return {
        "rates": [load.rate_over(seconds * 2 / 3) for load in loads],  # after TCP's slow start
        "held_back": held or time.process_time() - cpu > CPU_BOUND * seconds,
    }


def _run(loads: list[Load], seconds: float, step: float) -> None:
    streams, end = [stream for load in loads for stream in load.streams], loads[0].meter.began + seconds
    try:
        for stream in streams:
            stream.start()
        while (left := end - time.monotonic()) > 0 and not any(load.meter.over.is_set() for load in loads):
            loads[0].meter.over.wait(min(step, left))
            for load in loads:
                load.log.append((load.meter.totals()[0], time.monotonic() - load.meter.began))
    finally:
        for load in loads:
            load.meter.end()
        deadline = time.monotonic() + 2
        for stream in filter(threading.Thread.is_alive, streams):
            stream.join(max(deadline - time.monotonic(), 0))


class Load:
    """The streams to one server."""

    def __init__(
        self, args: dict[str, Any], url: urllib.parse.SplitResult, address: str, allowance: float, seconds: float
    ) -> None:
        self._site, sending = url.hostname, args["direction"] == "send"
        tls = ssl.create_default_context() if url.scheme == "https" else None
        self.meter = Meter(allowance, args["streams"], seconds, sending)
        self.streams = [Stream(url, address, tls, self.meter, sending) for _ in range(args["streams"])]
        self.log: list[tuple[int, float]] = []  # the bytes so far, and the time

    @property
    def held(self) -> float:
        return self.meter.held / len(self.streams)

    def rate_over(self, seconds: float) -> float:
        """The bytes a second in about this much time before the end."""
        log = [(0, 0.0), *self.log]
        total, end = log[-1]
        before, start = min(log[:-1] or log, key=lambda row: abs(end - seconds - row[1]))
        return (total - before) / max(end - start, 1e-9)

    def check(self) -> None:
        if failure := next((stream.failure for stream in self.streams if stream.failure), None):
            raise Refusal("egress_failed", "{site}: {failure}", site=self._site, failure=failure)
        if not all(stream.accepted for stream in self.streams):
            raise Refusal(
                "egress_streams_unanswered", "{site} did not answer every stream within `duration`", site=self._site
            )


class Stream(threading.Thread):
    """One connection at a time, with request after request. Any failure ends the whole test."""

    def __init__(
        self, url: urllib.parse.SplitResult, address: str, tls: ssl.SSLContext | None, meter: Meter, sending: bool
    ) -> None:
        super().__init__(daemon=True)
        self._url, self._address, self._tls, self._meter, self._sending = url, address, tls, meter, sending
        self._piece = bytearray(os.urandom(meter.piece))
        self._upload = FIRST_UPLOAD  # small, so that a refusal shows at once
        self.failure: Failure | None = None
        self.accepted = 0
        self.idle = 0.0  # seconds spent waiting for a connection or an answer

    def run(self) -> None:
        try:
            while True:
                self._meter.pace()
                self._one_connection()
        except Over:
            pass
        except Exception as error:
            if not self._meter.over.is_set():
                said = Failure("egress_error", "{said}", said=str(error)[:300] or type(error).__name__)
                self.failure = error if isinstance(error, Refusal) else said
                self._meter.over.set()

    def _one_connection(self) -> None:
        url, began = self._url, time.monotonic()
        client = http.client.HTTPConnection(url.hostname or "")
        channel = socket.socket(network.family_of(self._address))
        channel.settimeout(CONNECT_SECONDS)
        handle = self._meter.watch(channel)
        try:
            channel.connect((self._address, url.port or (443 if self._tls else 80)))
            channel = self._tls.wrap_socket(channel, server_hostname=url.hostname) if self._tls else channel
            channel.settimeout(None)  # a stall is a reading, and the meter ends it
            client.sock = channel
            self.idle += time.monotonic() - began
            while client.sock:
                self._request(client)
        finally:
            client.close()
            channel.close()
            self._meter.close(handle)

    def _request(self, client: http.client.HTTPConnection) -> None:
        self._meter.pace()
        target = urllib.parse.urlunsplit(("", "", self._url.path or "/", self._url.query, ""))
        client.putrequest("POST" if self._sending else "GET", target, skip_host=True)
        client.putheader("Host", self._url.netloc)
        client.putheader("User-Agent", "gpuaccept")
        if self._sending:
            self._send_body(client)
        else:
            client.endheaders()
        began = time.monotonic()
        with client.getresponse() as response:
            self.idle += time.monotonic() - began
            if not 200 <= response.status < 300:
                why = Refusal("http_status", "HTTP {status}", status=response.status)
                if url := response.getheader("Location", "").partition("?")[0][:250]:
                    raise Refusal("http_redirect", "{why}; it redirects to {url}, so name that", why=why, url=url)
                raise why
            self.accepted += 1
            # An upload's answer is not part of the test, and nothing holds a long one back.
            if self._sending and (response.length is None or response.length > FIRST_UPLOAD // 4):
                client.close()
                return
            while response.readinto(self._piece):
                self._meter.pace()
            if response.length:
                raise Refusal("egress_hung_up", "the server hung up in the middle of its answer")

    def _send_body(self, client: http.client.HTTPConnection) -> None:
        client.putheader("Content-Type", "application/octet-stream")
        client.putheader("Content-Length", str(self._upload))
        client.endheaders()
        for sent in range(0, self._upload, len(self._piece)):
            self._meter.pace()
            client.send(memoryview(self._piece)[: self._upload - sent])
        self._upload = LARGEST_UPLOAD
