"""Fills the templates. Whatever is put into one is escaped."""

import contextlib
import re
from datetime import UTC, datetime
from functools import cache
from typing import Any

from jinja2 import Environment, FileSystemBytecodeCache, PackageLoader, StrictUndefined
from jinja2.bccache import Bucket
from markupsafe import Markup, escape

from .. import __version__
from ..language.text import counted


def render(template: str, **values: Any) -> Markup:
    return Markup(_environment().get_template(template).render(**values))


def utc(moment: datetime | float, seconds: bool = False) -> str:
    moment = moment.astimezone(UTC) if isinstance(moment, datetime) else datetime.fromtimestamp(moment, UTC)
    return f"{moment:%Y-%m-%d %H:%M{':%S' if seconds else ''}} UTC"


def _css_string(text: str) -> Markup:
    """HTML's escapes mean nothing inside <style>."""
    return Markup('"' + "".join(each if each.isalnum() else f"\\{ord(each):06x}" for each in text) + '"')


def _with_code(text: str) -> Markup:
    """For the product's own docstrings, which mark a key with backticks."""
    return Markup(re.sub("`([^`]+)`", r"<code>\1</code>", str(escape(text))))


class _Cache(FileSystemBytecodeCache):
    def dump_bytecode(self, bucket: Bucket) -> None:
        with contextlib.suppress(OSError):
            super().dump_bytecode(bucket)


def _compiled_templates() -> _Cache | None:
    """In a private folder of Jinja's own. Compiling takes longer than filling in."""
    try:
        return _Cache(pattern=f"gpuaccept-{__version__}-%s")
    except OSError, RuntimeError:
        return None


@cache
def _environment() -> Environment:
    environment = Environment(
        loader=PackageLoader(__package__),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
        bytecode_cache=_compiled_templates(),
    )
    environment.filters.update(utc=utc, counted=counted, css_string=_css_string, with_code=_with_code)
    environment.globals.update(version=__version__)
    return environment
