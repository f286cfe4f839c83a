"""A streaming completions server on loopback that knows its own timing. `GET /truth` tells what really happened.

    python timed_server.py TTFT_SECONDS SECONDS_A_TOKEN JUDGED_OUTPUT_TOKENS CLIENT_CPU [PORT]

It prints its port. Requests of another length, such as a client's warm-up, are served and left out of the truth.
"""

import asyncio
import gc
import json
import os
import sys
import time
from collections import defaultdict
from pathlib import Path

TICK = 0.001
STREAM_HEAD = b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nTransfer-Encoding: chunked\r\n\r\n"


def chunk(event):
    line = b"data: %s\n\n" % (event if isinstance(event, bytes) else json.dumps(event).encode())
    return b"%x\r\n%s\r\n" % (len(line), line)


def completion(finish_reason):
    choice = {"index": 0, "text": " the", "logprobs": None, "finish_reason": finish_reason}
    return chunk({"id": "cmpl-0", "object": "text_completion", "created": 0, "model": "timed", "choices": [choice]})


TOKEN, LAST_TOKEN = completion(None), completion("length")


class Server:
    def __init__(self, ttft, per_token, judged_tokens, client_cpu):
        self.ttft, self.per_token, self.judged_tokens, self.client_cpu = ttft, per_token, judged_tokens, client_cpu
        self.ttfts, self.streams, self.most_streams = [], 0, 0
        self.busy_before = self.busy_after = None
        self.due = defaultdict(list)
        self.tick = int(time.monotonic() / TICK)

    def client_busy(self):
        """Seconds, from any origin, in which the client's core was not idle: all its threads and the kernel's work."""
        line = next(x for x in Path("/proc/stat").read_text().splitlines() if x.startswith(f"cpu{self.client_cpu} "))
        _, _, _, _, idle, waiting, _, _, stolen, *_ = line.split()
        return time.monotonic() - (int(idle) + int(waiting) + int(stolen)) / os.sysconf("SC_CLK_TCK")

    def schedule(self, stream):
        self.due[max(int(stream.due / TICK), self.tick) + 1].append(stream)

    async def run(self):
        """One timer for all streams. It goes back to reading after each tick, even when behind."""
        while True:
            self.tick += 1
            await asyncio.sleep(self.tick * TICK - time.monotonic())
            for stream in self.due.pop(self.tick, ()):
                stream.emit()

    def truth(self):
        busy = self.busy_after - self.busy_before
        return {"ttfts": self.ttfts, "most_streams": self.most_streams, "client_cpu_seconds": busy}


class Stream(asyncio.BufferedProtocol):
    scratch = bytearray(1 << 16)

    def __init__(self, server):
        self.server, self.unread = server, b""

    def connection_made(self, transport):
        self.transport = transport

    def get_buffer(self, _):
        return self.scratch

    def buffer_updated(self, size):
        self.arrival = time.monotonic()
        self.unread += self.scratch[:size]
        head, found, body = self.unread.partition(b"\r\n\r\n")
        length = head.lower().partition(b"content-length:")[2].split(b"\r\n")[0]
        if not found or len(body) < int(length or 0):
            return
        self.unread, path = b"", head.split()[1]
        if path == b"/v1/completions":
            self.begin(json.loads(body))
        elif path == b"/v1/models":
            self.answer(b"200 OK", {"data": [{"id": "timed"}]})
        elif path == b"/truth":
            self.answer(b"200 OK", self.server.truth())
        else:
            self.answer(b"404 Not Found", {})

    def answer(self, status, document):
        body = json.dumps(document).encode()
        self.transport.write(b"HTTP/1.1 %s\r\nContent-Length: %d\r\n\r\n%s" % (status, len(body), body))

    def begin(self, request):
        server, prompt = self.server, request["prompt"]
        self.left = self.tokens = request["max_tokens"]
        self.prompt_tokens = len(prompt.split() if isinstance(prompt, str) else prompt)
        self.judged, self.due = self.tokens == server.judged_tokens, self.arrival + server.ttft
        if self.judged:
            server.streams += 1
            server.most_streams = max(server.most_streams, server.streams)
            server.busy_before = server.busy_before or server.client_busy()
        self.transport.write(STREAM_HEAD)
        server.schedule(self)

    def emit(self):
        server = self.server
        if self.judged and self.left == self.tokens:
            server.ttfts.append(time.monotonic() - self.arrival)
        self.left -= 1
        if self.left:
            self.transport.write(TOKEN)
            self.due += server.per_token
            server.schedule(self)
            return
        usage = {"prompt_tokens": self.prompt_tokens, "completion_tokens": self.tokens}
        self.transport.write(LAST_TOKEN + chunk({"choices": [], "usage": usage}) + chunk(b"[DONE]") + b"0\r\n\r\n")
        server.streams -= self.judged
        if self.judged and not server.streams:
            server.busy_after = server.client_busy()


async def main():
    server = Server(float(sys.argv[1]), float(sys.argv[2]), int(sys.argv[3]), int(sys.argv[4]))
    port = int(sys.argv[5]) if sys.argv[5:] else 0
    listener = await asyncio.get_running_loop().create_server(lambda: Stream(server), "127.0.0.1", port, backlog=4096)
    print(listener.sockets[0].getsockname()[1], flush=True)
    await server.run()


if __name__ == "__main__":
    gc.disable()
    asyncio.run(main())
