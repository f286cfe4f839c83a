"""The wire format, for both ends: two lengths, a JSON object, then raw bytes."""

from __future__ import annotations

import json
import struct
from typing import IO, Any, Callable

LARGEST_HEADER = 16 << 20
LARGEST_PAYLOAD = 512 << 20
_LENGTHS = struct.Struct("!II")


class BadFrame(Exception):
    pass


def encode(header: dict[str, Any], payload: bytes = b"") -> bytes:
    text = json.dumps(header, separators=(",", ":")).encode()
    return _LENGTHS.pack(len(text), len(payload)) + text + payload


def reader_of(stream: IO[bytes]) -> Callable[[int], bytes]:
    def read(size: int) -> bytes:
        data = stream.read(size)
        if len(data) < size:
            raise EOFError
        return data

    return read


def decode(read: Callable[[int], bytes], largest_payload: int = LARGEST_PAYLOAD) -> tuple[dict[str, Any], bytes]:
    """`read` gives exactly that many bytes, or raises."""
    header_size, payload_size = _LENGTHS.unpack(read(_LENGTHS.size))
    if header_size > LARGEST_HEADER or payload_size > largest_payload:
        raise BadFrame("a frame is larger than any that is sent")
    try:
        header = json.loads(read(header_size))
    except (ValueError, RecursionError):
        raise BadFrame("a frame's header is not JSON") from None
    if not isinstance(header, dict):
        raise BadFrame("a frame's header is not an object")
    return header, read(payload_size)
