"""Quick fingerprints of bulk audio, which survive moving it. Imports no NumPy."""

import hashlib
import os
import re
from pathlib import Path

from speechkit.errors import SpeechkitError
from speechkit.files import read_lines

INDEX_SUFFIX = ".index"
"""Beside each of our shards: a line with its size and digest, then a line with its members."""

_FOLDER = re.compile(rb'"wav": ?"((?:[^"\\]|\\.)*/)?')
_SAMPLE = 4096


def file_size(path: str) -> int:
    """Bytes, or -1 if there is no such file."""
    try:
        return os.stat(path).st_size
    except (OSError, ValueError):
        return -1


def spot_check(path: str) -> str:
    """A short digest of a file's size and of the bytes at its middle."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        size = os.fstat(descriptor).st_size
        middle = os.pread(descriptor, _SAMPLE, size // 2)
    finally:
        os.close(descriptor)
    return hashlib.sha256(b"%d %b" % (size, middle)).hexdigest()[:12]


def _shard_fingerprint(path: str) -> bytes:
    try:
        with open(path + INDEX_SUFFIX, "rb") as index:
            return b"%d %b" % (file_size(path), index.readline(1000))
    except OSError:
        return spot_check(path).encode() if os.path.isfile(path) else b"missing"


def list_fingerprint(path: Path) -> str | None:
    """Fingerprint <work>/data/<set>/data.list by what it says of the audio, not by where the audio is."""
    if not path.is_file():
        return None
    total = hashlib.sha256()
    folders: dict[bytes | None, int] = {}
    with open(path, "rb") as file:
        if file.read(1000).lstrip(b"\xef\xbb\xbf \t\r\n").startswith(b"{"):
            file.seek(0)
            while lines := b"".join(file.readlines(2**20)):
                total.update(
                    _FOLDER.sub(lambda found: b"%d/" % folders.setdefault(found[1], len(folders)), lines)
                )
            return total.hexdigest()
    root = path.absolute().parent.parent.parent
    try:
        for _, line in read_lines(path, compose=False):
            total.update(_shard_fingerprint(os.path.join(root, line)))
    except SpeechkitError:
        total.update(b"not text")  # the step that reads it names the line
    return total.hexdigest()
