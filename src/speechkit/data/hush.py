"""Keeping the MP3 decoder's remarks off the terminal. libsndfile has no switch for them."""

import ctypes
import os
import platform
import threading
from collections.abc import Iterator
from contextlib import contextmanager

_lock, _users = threading.Lock(), 0
_stream = ctypes.c_void_p()
_null = _loud = None
if platform.libc_ver()[0] == "glibc":  # which lets a program assign to stderr
    _libc = ctypes.CDLL(None)
    _libc.fopen.restype = ctypes.c_void_p
    _stream, _null = ctypes.c_void_p.in_dll(_libc, "stderr"), _libc.fopen(os.devnull.encode(), b"we")
    _loud = _stream.value


@contextmanager
def hushed() -> Iterator[None]:
    """Point C's stderr at nothing while any thread is inside. Python's own is not affected."""
    global _users
    with _lock:
        _users += 1
        _stream.value = _null or _loud
    try:
        yield
    finally:
        with _lock:
            if not (_users := _users - 1):
                _stream.value = _loud
