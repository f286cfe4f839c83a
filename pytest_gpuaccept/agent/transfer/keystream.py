"""Data that is a function of a key and a position, so that any host can check it without a list of hashes.

It is a cipher's output. No array can compress or deduplicate it, not even one that looks for similar blocks, as it
could a random buffer that is stamped and written again.
"""

from __future__ import annotations

import contextlib
import ctypes
import functools
import hashlib
import os
from ctypes import c_char_p, c_int, c_void_p
from typing import Any

from ..basics import Refusal
from .buffers import Buffer, libc

AES, SHAKE = "aes-128-ctr", "shake-128"


def new_recipe() -> dict[str, str]:
    """SHAKE is in every Python, but is some twenty times slower."""
    return {"cipher": AES if _libcrypto() else SHAKE, "key": os.urandom(16).hex()}


class Keystream:
    """For one thread. Its buffer must be checked in the pieces in which it was filled."""

    def __init__(self, recipe: dict[str, str], size: int) -> None:
        self.buffer = Buffer(size)
        self._key = bytes.fromhex(recipe["key"])
        self._context = None
        if recipe["cipher"] == AES:
            self._crypto = _libcrypto()
            if not self._crypto:
                raise Refusal("no_libcrypto", "this host has no libcrypto to check the data with; install OpenSSL")
            self._zeros = _zeros(size)
            self._written = ctypes.byref(c_int())
            self._context = self._crypto.EVP_CIPHER_CTX_new()
            _must(self._crypto.EVP_EncryptInit_ex(self._context, self._crypto.EVP_aes_128_ctr(), None, self._key, None))

    def __del__(self) -> None:
        if self._context:
            self._crypto.EVP_CIPHER_CTX_free(self._context)

    def fill(self, stream: int, offset: int, length: int) -> None:
        if self._context:
            self._encrypt(self._zeros, stream, offset, length)
        else:
            self.buffer.view[:length] = self._shaken(stream, offset, length)

    def matches(self, stream: int, offset: int, length: int) -> bool:
        """Whether the buffer holds what `fill` put there. Its contents are lost."""
        if not self._context:
            return self.buffer.view[:length].tobytes() == self._shaken(stream, offset, length)
        self._encrypt(self.buffer, stream, offset, length)
        return not libc.memcmp(self.buffer.address, self._zeros.address, length)

    def _encrypt(self, source: Buffer, stream: int, offset: int, length: int) -> None:
        # ctypes lets go of the interpreter's lock, so all threads do this at once.
        _must(self._crypto.EVP_EncryptInit_ex(self._context, None, None, None, _counter(stream, offset)))
        _must(self._crypto.EVP_EncryptUpdate(self._context, self.buffer.address, self._written, source.address, length))

    def _shaken(self, stream: int, offset: int, length: int) -> bytes:
        return hashlib.shake_128(self._key + _counter(stream, offset)).digest(length)


def _counter(stream: int, offset: int) -> bytes:
    return (stream << 64 | offset // 16).to_bytes(16, "big")


def _must(status: int) -> None:
    if status != 1:
        raise Refusal("libcrypto_failed", "this host's libcrypto failed to make the test's data")


@functools.lru_cache(maxsize=None)
def _zeros(size: int) -> Buffer:
    return Buffer(size, resident=False)


@functools.lru_cache(maxsize=None)
def _libcrypto() -> Any:
    """By choice the one that this Python was built with."""
    own = getattr(getattr(hashlib, "_hashlib", None), "__file__", None)
    for name in (own, "libcrypto.so.3", "libcrypto.so.1.1"):
        with contextlib.suppress(OSError, AttributeError):
            crypto = ctypes.CDLL(name)
            crypto.EVP_CIPHER_CTX_new.restype = crypto.EVP_aes_128_ctr.restype = c_void_p
            crypto.EVP_CIPHER_CTX_free.argtypes = (c_void_p,)
            crypto.EVP_EncryptInit_ex.argtypes = (c_void_p, c_void_p, c_void_p, c_char_p, c_char_p)
            crypto.EVP_EncryptUpdate.argtypes = (c_void_p, c_void_p, c_void_p, c_void_p, c_int)
            return crypto
    return None
