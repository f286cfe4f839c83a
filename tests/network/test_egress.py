import contextlib
import http.server
import json
import shutil
import signal
import ssl
import subprocess
import threading
import time

import pytest
from support import clause, wait_until

from pytest_gpuaccept.errors import Mistakes
from pytest_gpuaccept.evidence.round import Round
from pytest_gpuaccept.measures.catalog.network_egress import MEASURE, EgressMethod

PIECE = bytes(50_000)


class Link:
    def __init__(self):
        self.lock, self.free = threading.Lock(), 0.0

    def carry(self, size):
        with self.lock:
            due = self.free = max(self.free, time.monotonic() - 0.1) + size / 4e6
        time.sleep(max(due - time.monotonic(), 0))


LINK = Link()


class Handler(http.server.BaseHTTPRequestHandler):
    """/paced gives each connection 2 MB/s, /link all connections 4 MB/s together, and /fast all that it can."""

    protocol_version = "HTTP/1.1"

    def answer(self, status, length=0):
        self.send_response(status)
        self.send_header("Content-Length", str(length))
        self.send_header("Location", "/elsewhere?signature=secret")
        self.end_headers()

    def move(self, size, piece):
        began = time.monotonic()
        for done in range(0, size, len(PIECE)):
            if self.path == "/paced":
                time.sleep(max(began + done / 2e6 - time.monotonic(), 0))
            if self.path == "/link":
                LINK.carry(len(PIECE))
            moved = piece(min(len(PIECE), size - done))
            self.server.moved.append(moved)
            if not moved:
                return

    def do_GET(self):
        if self.path[1:].isdigit():
            return self.answer(int(self.path[1:]))
        self.answer(200, 10**8)
        self.close_connection = self.path == "/short"
        return self.move(100 if self.path == "/short" else 10**8, lambda size: self.wfile.write(PIECE[:size]))

    def do_POST(self):
        self.move(int(self.headers["Content-Length"]), lambda size: len(self.rfile.read(size)))
        self.answer(int(self.path[1:]) if self.path[1:].isdigit() else 200)

    def handle(self):
        with contextlib.suppress(OSError):
            super().handle()

    def log_message(self, *_):
        pass


@contextlib.contextmanager
def serving(tls=None, address="127.0.0.1"):
    with http.server.ThreadingHTTPServer((address, 0), Handler) as server:
        server.socket = tls.wrap_socket(server.socket, server_side=True) if tls else server.socket
        server.moved, server.url = [], f"http{'s' if tls else ''}://{address}:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


@pytest.fixture
def server():
    with serving() as started:
        yield started


def egress(url, method=None, limit="at least 900 Gbit/s", **rest):
    method = {"url": url, "duration": "1 s", "warmup": "0 s", "streams": 2, **(method or {})}
    return clause("1", "network.egress", method, {"bandwidth": limit}, **rest)


def traffic(outcome):
    records = (json.loads(path.read_text()) for path in outcome.folder.glob("evidence/*/*/*/job.json"))
    return sum(record["facts"].get("traffic", 0) for record in records)


def test_a_total_of_downloads(lease, server):
    lease.hosts("gpu-01", "gpu-02")
    case = lease.measure(egress(server.url + "/paced", {"duration": "2 s"}, scope="total")).case()
    assert (case["verdict"], case["value"]) == ("inconclusive", pytest.approx(8e6, rel=0.2))
    assert "`control_url`" in case["reason"]


@pytest.mark.parametrize(
    ("first", "second", "verdict", "said"),
    [
        ("/link", "/link", "fail", "measured for 2"),
        ("/link", "/paced", "inconclusive", "127.0.0.1 was the limit"),
        ("/paced", "/404", "inconclusive", "`control_url` failed: 127.0.0.2: HTTP 404"),
    ],
)
def test_a_miss_counts_only_if_a_second_server_shows_the_link_to_be_full(lease, server, first, second, verdict, said):
    with serving(address="127.0.0.2") as other:
        method = {"duration": "2 s", "control_url": other.url + second}
        case = lease.measure(egress(server.url + first, method, "at least 200 Mbit/s")).case()
    assert (case["verdict"], said in case["reason"]) == (verdict, True), case["reason"]


def test_the_cap_holds_over_all_hosts_clauses_repeats_and_arms(lease, server):
    lease.hosts("gpu-01", "gpu-02")
    fast, arm = server.url + "/fast", {"url": server.url + "/fast?other"}
    upload = egress(
        fast, {"direction": "send", "repeats": 2}, "at least 5% above baseline", baseline=arm, scope="total"
    )
    outcome = lease.measure(egress(fast), upload | {"id": "2"}, traffic_cap="200 MB")
    assert 50e6 < traffic(outcome) <= 200e6
    assert 50e6 < sum(server.moved) <= 200e6
    for case in outcome.results["cases"]:  # the cap is ours, and so cannot fail the provider
        assert case["verdict"] == "inconclusive"
        assert "traffic_cap" in case["reason"]


def test_an_interrupted_test_does_not_spend_its_share_twice(lease, server):
    process = lease.write(egress(server.url + "/fast", {"duration": "60 s"}), traffic_cap="100 MB").start()
    wait_until(lambda: server.moved)
    process.send_signal(signal.SIGINT)
    assert lease.finish(process).status == 2
    case = lease.pytest("--contract-resume").case()
    assert case["verdict"] == "error"
    assert "interrupted attempt" in case["reason"]


@pytest.mark.parametrize(
    ("path", "method", "cap", "said"),
    [
        ("/404", {}, "1 GB", "HTTP 404"),
        ("/302", {}, "1 GB", "redirects to /elsewhere, so"),
        ("/403", {"direction": "send"}, "1 GB", "HTTP 403"),
        ("/short", {}, "1 GB", "hung up"),
        ("/fast", {}, "100 kB", "too small"),
    ],
)
def test_a_failure_is_no_reading(lease, server, path, method, cap, said):
    case = lease.measure(egress(server.url + path, {"duration": "20 s", **method}), traffic_cap=cap).case()
    assert case["verdict"] == "error"
    assert said in case["reason"]


@pytest.mark.skipif(not shutil.which("openssl"), reason="openssl is not installed")
def test_https_needs_a_trusted_certificate(lease, monkeypatch):
    key, certificate = lease.folder / "key", lease.folder / "certificate"
    request = "openssl req -x509 -newkey ed25519 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    subprocess.run([*request.split(), "-keyout", key, "-out", certificate], check=True, capture_output=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, key)
    with serving(tls) as server:
        assert "CERTIFICATE_VERIFY_FAILED" in lease.measure(egress(server.url + "/paced")).case()["reason"]
        monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
        assert lease.measure().case()["value"] == pytest.approx(4e6, rel=0.4)


@pytest.mark.parametrize(
    ("url", "said"), [("files.example/big", "full URL"), ("ftp://a/b", "full URL"), ("https://me:pw@a/", "no secrets")]
)
def test_mistakes(lease, url, said):
    with pytest.raises(Mistakes, match=said):
        lease.measure(egress(url))


@pytest.mark.parametrize(
    ("url", "local", "doubt"),
    [
        ("http://bucket.example/", False, "private address"),
        ("http://10.0.0.9/", False, ""),
        ("http://a/", True, "itself"),
    ],
)
def test_a_private_way_to_a_public_name_is_not_public_bandwidth(url, local, doubt):
    facts = {
        "route": {"address": "10.0.0.9", "local": local},
        "traffic": 1,
        "held": 0,
        "small_buffers": False,
        "cpu": 0,
        "idle": 0,
    }
    files = {"job.json": {"facts": facts, "args": {"streams": 1}}, "received.json": [[6e10, 60]]}
    evidence = Round.of({name: json.dumps(content).encode() for name, content in files.items()})
    reading = MEASURE.read_round(EgressMethod(url=url), evidence)["bandwidth"]
    assert (reading.low > 0) == (not doubt)
    assert doubt in str(reading.doubt or "")
