"""The smallest KV-cache tier: a proxy before a one-slot llama-server that keeps each prompt's cache on disk.

The restore happens inside the request, and from the disk rather than the page cache, so the client's clock covers it.
"""

import hashlib
import json
import os
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx


class DiskTier(ThreadingHTTPServer):
    def __init__(self, server_url, slot_folder):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.upstream = httpx.Client(base_url=server_url, timeout=600, trust_env=False, headers={"Connection": "close"})
        self.slot_folder = slot_folder
        self.slot = threading.Lock()

    def restore(self, name):
        self.upstream.post("/slots/0?action=restore", json={"filename": name}).raise_for_status()

    def save(self, name):
        self.upstream.post("/slots/0?action=save", json={"filename": name}).raise_for_status()
        with (self.slot_folder / name).open("rb") as file:
            os.fsync(file.fileno())
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


class _Handler(BaseHTTPRequestHandler):
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def do_GET(self):
        self.relay(b"")

    def do_POST(self):
        tier, body = self.server, self.rfile.read(int(self.headers["Content-Length"] or 0))
        with tier.slot:
            if not self.path.endswith("/completions"):
                self.relay(body)
                return
            request = json.loads(body)
            name = hashlib.sha256(json.dumps([request.get("prompt"), request.get("messages")]).encode()).hexdigest()
            stored = (tier.slot_folder / name).exists()
            if stored:
                tier.restore(name)
            self.relay(body)
            if not stored:
                tier.save(name)

    def relay(self, body):
        with self.server.upstream.stream(self.command, self.path, content=body) as answer:
            self.send_response(answer.status_code)
            self.end_headers()
            for piece in answer.iter_bytes():
                self.wfile.write(piece)
