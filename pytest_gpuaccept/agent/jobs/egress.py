"""Downloads from a URL, or posts random data to it, within an allowance."""

from __future__ import annotations

import http.client
import os
import socket
import ssl
import threading
import time
import urllib.parse

from .. import network
from ..basics import Failure, Refusal, write_json
from ..job import Job
from ..meter import Meter, Over

CONNECT_SECONDS = 10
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
    tls = ssl.create_default_context() if url.scheme == "https" else None
    together = job.together()
    meter = Meter(args["allowance"], args["streams"], args["duration"], args["direction"] == "send")
    job.facts.update(start=time.time() - together, small_buffers=bool(meter.buffer))
    streams = [Stream(url, route["address"], tls, meter, args["direction"] == "send") for _ in range(args["streams"])]
    log, cpu = [], time.process_time()
    try:
        for stream in streams:
            stream.start()
        while (left := meter.began + args["duration"] - time.monotonic()) > 0 and not meter.over.is_set():
            meter.over.wait(min(args["step"], left))
            log.append((meter.totals()[0], time.monotonic() - meter.began))
    finally:
        meter.end()
        deadline = time.monotonic() + 2
        for stream in filter(threading.Thread.is_alive, streams):
            stream.join(max(deadline - time.monotonic(), 0))
        job.facts.update(traffic=meter.totals()[1], held=meter.held / len(streams), cpu=time.process_time() - cpu)
    write_json(os.path.join(job.folder, "received.json"), log)
    job.facts.update(idle=sum(each.idle for each in streams) / len(streams), requests=sum(s.accepted for s in streams))
    if failure := next((stream.failure for stream in streams if stream.failure), None):
        raise Refusal("egress_failed", "{site}: {failure}", site=url.hostname, failure=failure)
    if not all(stream.accepted for stream in streams):
        raise Refusal(
            "egress_streams_unanswered", "{site} did not answer every stream within `duration`", site=url.hostname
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
