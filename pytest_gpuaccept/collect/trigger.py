"""Sets off a lifecycle event from the controller. What the provider's tools print may hold secrets, so none is kept."""

import os
import re
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

lazy import httpx

from ..hosts.events import Event, HttpCall
from ..language.text import one_line
from ..reasons import Reason

LOCATE_SECONDS = 60
_VARIABLE = re.compile(r"\$\{(\w+)\}")


@dataclass(frozen=True)
class Failure:
    summary: Reason  # fit for the evidence
    detail: str = ""  # for the terminal alone


def missing_variables(event: Event) -> list[str]:
    call = event.http
    texts = [call.url, call.body or "", *call.headers.values()] if call else []
    return [name for text in texts for name in _VARIABLE.findall(text) if name not in os.environ]


def trigger(event: Event, host: str, folder: Path, timeout: float) -> Failure | None:
    if event.http:
        return _call(event.http, host, timeout)
    status, _, said = _shell(event.run or "", host, folder, timeout)
    if status is None:
        return Failure(Reason("trigger_timeout", t"it did not end in time"), said)
    return Failure(Reason("trigger_status", t"status {status}"), said) if status else None


def locate(event: Event, host: str, folder: Path) -> str | None:
    """The host's new SSH destination, once the provider names one."""
    status, printed, _ = _shell(event.locate or "", host, folder, LOCATE_SECONDS)
    return printed if status == 0 and re.fullmatch(r"[\w\[][\w.@:\[\]-]{0,300}", printed) else None


def _shell(command: str, host: str, folder: Path, timeout: float) -> tuple[int | None, str, str]:
    # Files, since something that it leaves running would hold a pipe open. Its own session, since Ctrl-C must not
    # leave the provider half-way through. A host's name holds nothing that a shell would act on.
    with tempfile.TemporaryFile() as stdout, tempfile.TemporaryFile() as stderr:
        script = command.replace("{host}", host)
        process = subprocess.Popen(
            ["sh", "-c", script],
            cwd=folder,
            stdin=subprocess.DEVNULL,
            stdout=stdout,
            stderr=stderr,
            start_new_session=True,
        )
        try:
            status: int | None = process.wait(timeout)
        except subprocess.TimeoutExpired:
            status = None
        printed, said = (os.pread(file.fileno(), 4096, 0).decode(errors="replace") for file in (stdout, stderr))
        return status, printed.strip(), one_line(said)


def _call(call: HttpCall, host: str, timeout: float) -> Failure | None:
    def filled(text: str) -> str:
        return _VARIABLE.sub(lambda name: os.environ[name[1]], text.replace("{host}", host))

    try:
        headers = {name: filled(value) for name, value in call.headers.items()}
        content = filled(call.body) if call.body else None
        with httpx.stream(call.method, filled(call.url), headers=headers, content=content, timeout=timeout) as response:
            status = response.status_code
            return None if response.is_success else Failure(Reason("trigger_http_status", t"HTTP {status}"))
    except (httpx.HTTPError, httpx.InvalidURL, UnicodeError) as error:
        kind = type(error).__name__  # its text may quote a header
        return Failure(Reason("trigger_http_error", t"{kind}"))
