"""The server under test: how to reach it, what it says about itself, and its cache's reset."""

from __future__ import annotations

import http.client
import json
import re
import socket
import time
from typing import Any
from urllib.parse import urlsplit

from ..basics import Refusal
from .link import Link

LARGEST_ANSWER = 8 << 20
CALL_SECONDS = 30
RESET_SECONDS = 30


class Server:
    """No call follows a redirect or goes through a proxy, and the key goes only to the endpoint's own address."""

    def __init__(self, args: dict[str, Any], key: str) -> None:
        self.endpoint: str = args["endpoint"]
        self._url = urlsplit(self.endpoint)
        self._key, self._ca_file = key, args["ca_file"]
        self._api = re.sub("(/chat)?/completions$", "", self._url.path.rstrip("/")) or "/v1"
        self._origin = f"{self._url.scheme}://{self._url.netloc}"
        self._root = self._origin + re.sub("/v1$", "", self._api)
        self._metrics_url: str = args["metrics_url"] or self._root + "/metrics"
        self._tls = self._tls_context() if self._url.scheme == "https" else None
        port = self._url.port or (443 if self._tls else 80)
        try:
            with socket.create_connection((self._url.hostname, port), CALL_SECONDS) as first:
                self._family, self._address = first.family, first.getpeername()
                self.on_this_host = self._address[0] == first.getsockname()[0] or self._address[0].startswith("127.")
        except OSError as error:
            raise Refusal(
                "llm_unreachable",
                "{endpoint} cannot be reached from the host ({said}); is the server running?",
                endpoint=self.endpoint,
                said=error.strerror or error,
            ) from None

    def connect(self) -> Link:
        return Link(self._family, self._address, self._tls, self._url.hostname or "")

    def head(self, api: str) -> bytes:
        """A timed request's head, up to its length."""
        path = self._api + ("/chat/completions" if api == "chat" else "/completions")
        fields = {"Host": self._url.netloc, "Content-Type": "application/json", "Accept": "text/event-stream"}
        lines = "".join(f"{name}: {value}\r\n" for name, value in {**fields, **self._fields(self._root)}.items())
        return f"POST {path} HTTP/1.1\r\n{lines}Content-Length: ".encode()

    def model(self, wanted: str | None) -> tuple[str, str]:
        """The name to ask for, and the weights behind it where the server tells."""
        listed = self._document(f"{self._origin}{self._api}/models").get("data")
        entries = [each for each in listed if isinstance(each, dict)] if isinstance(listed, list) else []
        models = {str(each.get("id")): str(each.get("root") or "") for each in entries}
        if not wanted and not models:
            raise Refusal("llm_no_model", "{url} lists no model, or needs a key; state `model`", url=self.endpoint)
        if not wanted and len(models) > 1:
            names = self.censored(", ".join(models))
            raise Refusal("llm_several_models", "{url} lists {names}; state `model`", url=self.endpoint, names=names)
        name = wanted or next(iter(models))
        # llama-server answers to any name with its one model.
        served = name if name in models or len(models) != 1 else next(iter(models))
        root = models.get(served)
        return name, self.censored(f"{served} ({root})" if root and root != served else served)

    def version(self) -> str:
        """Only this one field is kept: SGLang's answer holds its API key too."""
        for product, path, field in (
            ("vLLM", "/version", "version"),
            ("SGLang", "/server_info", "version"),
            ("SGLang", "/get_server_info", "version"),  # older servers have only this
            ("llama-server", "/props", "build_info"),
        ):
            version = self._document(self._root + path).get(field)
            if isinstance(version, str):
                return self.censored(version if product == "vLLM" else f"{product} {version}")
        return ""

    def counters(self) -> bytes:
        status, body = self._call("GET", self._metrics_url)
        return (body.replace(self._key.encode(), b"***") if self._key else body) if status == 200 else b""

    def reset_gpu_cache(self) -> tuple[str, bool]:
        """Returns the call that did it, and whether its reply says that it worked. A storage tier is left as it is."""
        for path in ("/reset_prefix_cache", "/flush_cache"):
            if (answer := self._reset(path)) is not None:
                return path, answer.get("success") is True
        slots = _parsed(self._call("GET", self._root + "/slots")[1])
        count = len(slots) if isinstance(slots, list) else 0
        answers = [self._reset(f"/slots/{slot}?action=erase") for slot in range(count)]
        if answers and None not in answers:
            return "/slots/*?action=erase", all(answer and "n_erased" in answer for answer in answers)
        raise Refusal(
            "llm_no_reset_call",
            "the server has no call that resets its cache: vLLM needs VLLM_SERVER_DEV_MODE=1 and llama-server "
            "--slot-save-path; or use `evict_command` or `evict_tokens`",
        )

    def censored(self, text: str) -> str:
        return (text.replace(self._key, "***") if self._key else text)[:300]

    def _reset(self, path: str) -> dict[str, Any] | None:
        """The reply's fields; None if there is no such call."""
        deadline = time.monotonic() + RESET_SECONDS
        while True:
            status, body = self._call("POST", self._root + path)
            answer = _parsed(body)
            # While blocks are still held, vLLM says so inside a 200, and SGLang with a 400.
            if status == 200 and not (isinstance(answer, dict) and answer.get("success") is False):
                return answer if isinstance(answer, dict) else {}
            if status in (401, 403):
                raise Refusal(
                    "llm_reset_forbidden",
                    "this key may not call {path} ({status}); use `evict_command` or `evict_tokens`",
                    path=path,
                    status=status,
                )
            if status not in (200, 400):
                return None
            if time.monotonic() > deadline:
                raise Refusal(
                    "llm_reset_timeout",
                    "the server would not reset its cache in {seconds} s; are others using it?",
                    seconds=RESET_SECONDS,
                )
            time.sleep(0.25)

    def _document(self, url: str) -> dict[str, Any]:
        status, body = self._call("GET", url)
        document = _parsed(body) if status == 200 else None
        return document if isinstance(document, dict) else {}

    def _call(self, verb: str, url: str) -> tuple[int, bytes]:
        """Status 0 where there was no answer."""
        parts = urlsplit(url)
        connection = (
            http.client.HTTPSConnection(parts.netloc, timeout=CALL_SECONDS, context=self._tls or self._tls_context())
            if parts.scheme == "https"
            else http.client.HTTPConnection(parts.netloc, timeout=CALL_SECONDS)
        )
        try:
            connection.request(verb, parts._replace(scheme="", netloc="").geturl(), headers=self._fields(url))
            answer = connection.getresponse()
            return answer.status, answer.read(LARGEST_ANSWER)
        except (OSError, http.client.HTTPException) as error:
            if hasattr(error, "verify_message"):
                wording = "the certificate of {site} is not trusted ({said}); see `ca_file`"
                raise Refusal("certificate_untrusted", wording, site=parts.netloc, said=error.verify_message) from None
            return 0, b""
        finally:
            connection.close()

    def _fields(self, url: str) -> dict[str, str]:
        own = self._key and (url + "/").startswith(self._origin + "/")
        return {"User-Agent": "gpuaccept", **({"Authorization": f"Bearer {self._key}"} if own else {})}

    def _tls_context(self) -> Any:
        import os.path
        import ssl

        try:
            return ssl.create_default_context(cafile=self._ca_file and os.path.expanduser(self._ca_file))
        except OSError as error:
            raise Refusal(
                "ca_file_unusable",
                "`ca_file` {path} cannot be used: {said}",
                path=self._ca_file,
                said=error.strerror or error,
            ) from None


def _parsed(body: bytes) -> Any:
    try:
        return json.loads(body)
    except (ValueError, RecursionError):
        return None
