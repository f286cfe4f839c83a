"""An OpenAI-compatible server on loopback with a two-tier prefix cache, vLLM's counters, and faults on request."""

import json
import ssl
import threading
import time
from collections import Counter
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

BLOCK = 16  # words; a word is a token


@dataclass
class ModelServer:
    ttft: float = 0.02
    per_token: float = 0.001
    gpu_hit_ttft: float | None = None  # for a prompt that is mostly in that tier
    tier_hit_ttft: float | None = None  # without it there is no second tier
    model: str = "tiny"
    version: str = "0.1.0"
    key: str | None = None
    certificate: tuple | None = None
    context: int = 10**6
    most_tokens: int = 10**6
    usage: bool = True
    tells_hits: bool = True  # in the usage, as well as in the counters
    counters: bool = True
    resets: str | None = "/reset_prefix_cache"
    reset_reply: str = '{"success": true}'
    lmcache_hits: float | None = None  # the share of tokens that LMCache counts, in place of vLLM
    hangs_up: bool = False
    strict: bool = False  # refuses fields that OpenAI does not have
    hits_everything: bool = False
    other_users_tokens: int = 0  # counted beside each request
    fault: object = None  # given the request's number and body, it may return error, drop, hang or an HTTP status

    requests: list = field(default_factory=list)
    prompts: list = field(default_factory=list)
    arrivals: list = field(default_factory=list)
    keys_seen: list = field(default_factory=list)
    most_at_once: int = 0

    def __enter__(self):
        self.lock, self.closing, self.counts, self.at_once = threading.Lock(), threading.Event(), Counter(), 0
        self.gpu, self.tier = set(), set()
        self._http = _Listener(("127.0.0.1", 0), _Handler)
        self._http.model = self
        if self.certificate:
            tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            tls.load_cert_chain(*self.certificate)
            self._http.socket = tls.wrap_socket(self._http.socket, server_side=True, do_handshake_on_connect=False)
        self.root = f"http{'s' if self.certificate else ''}://127.0.0.1:{self._http.server_port}"
        self.endpoint = self.root + "/v1"
        threading.Thread(target=self._http.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.closing.set()
        self._http.shutdown()
        self._http.server_close()

    def look_up(self, words):
        """The wait for the first token, and the tokens found in a cache."""
        prefixes = [hash(tuple(words[:end])) for end in range(BLOCK, len(words) + 1, BLOCK)]
        with self.lock:
            on_gpu = BLOCK * sum(self.hits_everything or prefix in self.gpu for prefix in prefixes)
            in_tier = max(BLOCK * sum(prefix in self.tier for prefix in prefixes) - on_gpu, 0)
            self.gpu.update(prefixes)
            self.tier.update(prefixes if self.tier_hit_ttft is not None else ())
            self.counts.update(
                prompt_tokens=len(words) + self.other_users_tokens,
                prefix_cache_queries=len(words),
                prefix_cache_hits=on_gpu,
                external_prefix_cache_hits=in_tier,
            )
        wait = self.gpu_hit_ttft if on_gpu > len(words) / 2 else self.tier_hit_ttft if in_tier else None
        return self.ttft if wait is None else wait, on_gpu + in_tier


class _Listener(ThreadingHTTPServer):
    request_queue_size = 256

    def handle_error(self, *_):
        """A client that hangs up is expected."""


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def do_GET(self):
        server = self.server.model
        server.keys_seen.append(self.headers["Authorization"])
        if self.path == "/metrics" and server.counters:
            names = ("prompt_tokens", "prefix_cache_queries", "prefix_cache_hits", "external_prefix_cache_hits")
            page = "".join(f'vllm:{x}_total{{engine="0"}} {server.counts[x]}\n' for x in names)
            if server.lmcache_hits is not None:
                page = page.replace("external_", "absent_")
                page += f"lmcache:num_hit_tokens_total {server.lmcache_hits * server.counts['prompt_tokens']}\n"
            return self.answer(200, page)
        pages = {"/v1/models": {"data": [{"id": server.model}]}, "/version": {"version": server.version}}
        return self.answer(200 if self.path in pages else 404, json.dumps(pages.get(self.path)))

    def do_POST(self):
        server, body = self.server.model, self.rfile.read(int(self.headers["Content-Length"] or 0))
        if server.key and self.headers["Authorization"] != f"Bearer {server.key}":
            return self.answer(401, f"wrong key: {self.headers['Authorization']}")
        if self.path == server.resets:
            server.gpu.clear()
            return self.answer(200, server.reset_reply)
        if self.path not in ("/v1/completions", "/v1/chat/completions"):
            return self.answer(404, "not found")
        request = json.loads(body)
        prompt = request["messages"][0]["content"] if "chat" in self.path else request["prompt"]
        with server.lock:
            server.requests.append(request)
            server.prompts.append(prompt)
            server.arrivals.append(time.monotonic())
            fault = server.fault and server.fault(len(server.requests), request)
        if server.strict and "ignore_eos" in request:
            return self.answer(400, "unknown field ignore_eos")
        if len(prompt.split()) > server.context:
            return self.answer(400, f"over the maximum context length: {prompt}")
        if isinstance(fault, int):
            return self.answer(fault, f"could not serve: {prompt}")
        return self.stream(request, prompt.split(), fault)

    def stream(self, request, words, fault):
        server, chat = self.server.model, "chat" in self.path
        self.close_connection = server.hangs_up or fault in ("drop", "hang")
        if fault == "drop":
            return
        self.wfile.write(b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n")
        if chat:
            self.event({"choices": [{"delta": {"role": "assistant", "content": ""}}]})
        if fault == "hang":
            server.closing.wait()
            return
        if fault == "error":
            self.event({"error": {"message": f"overloaded by {' '.join(words)}"}})
        else:
            self.generate(words, min(request["max_tokens"], server.most_tokens), chat)
        self.event("[DONE]")
        self.wfile.write(b"0\r\n\r\n")

    def generate(self, words, tokens, chat):
        server = self.server.model
        wait, cached = server.look_up(words)
        with server.lock:
            server.at_once += 1
            server.most_at_once = max(server.most_at_once, server.at_once)
        for number in range(1, tokens + 1):
            time.sleep(server.per_token if number > 1 else wait)
            piece = {"delta": {"content": " reply-text"}} if chat else {"text": " reply-text"}
            self.event({"choices": [{**piece, "finish_reason": "length" if number == tokens else None}]})
        with server.lock:
            server.at_once -= 1
        details = {"prompt_tokens_details": {"cached_tokens": cached}} if server.tells_hits else {}
        if server.usage:
            self.event({"choices": [], "usage": {"prompt_tokens": len(words), "completion_tokens": tokens, **details}})

    def event(self, value):
        line = f"data: {value if isinstance(value, str) else json.dumps(value)}\n\n".encode()
        self.wfile.write(b"%x\r\n%s\r\n" % (len(line), line))

    def answer(self, status, text):
        self.send_response(status)
        self.send_header("Content-Length", str(len(text.encode())))
        self.end_headers()
        self.wfile.write(text.encode())
