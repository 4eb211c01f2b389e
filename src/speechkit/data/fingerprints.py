"""Quick fingerprints of bulk audio, which survive moving it. Imports no NumPy."""

import hashlib
import os
import re
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from speechkit.data.source import locate
from speechkit.errors import SpeechkitError
from speechkit.files import digest, find_file, read_lines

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
    descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
    try:
        size = os.fstat(descriptor).st_size
        middle = os.pread(descriptor, _SAMPLE, size // 2)
    finally:
        os.close(descriptor)
    return hashlib.sha256(b"%d %b" % (size, middle)).hexdigest()[:12]


def _audio_digest(scp: Path, root: str, mark: Callable[[str], str]) -> str:
    total = hashlib.sha256(str(digest(scp)).encode())
    with suppress(SpeechkitError):  # the step that reads it names the line
        for _, line in read_lines(scp, compose=False):
            try:
                total.update(mark(locate(line.split(None, 1)[-1], root, True, "").path).encode())
            except (OSError, ValueError):
                total.update(b"missing")
    return total.hexdigest()


def _last_change(path: str) -> str:
    status = os.stat(path)
    return f"{status.st_size} {status.st_ctime_ns} "


def scp_fingerprint(path: Path, root: str) -> str | None:
    """Fingerprint <work>/data/<set>/wav.scp by its content and by a spot check of each file that it names.

    The result is noted beside the ledger, so the files are opened again only after one has been touched.
    """
    if not path.exists():
        return None
    note = path.parent.with_name(".ledger") / f"{path.parent.name}.audio"
    changes = _audio_digest(path, root, _last_change)
    with suppress(OSError):
        if known := re.fullmatch(f"{changes} ([0-9a-f]{{64}})", note.read_text("ascii", "replace")):
            return known[1]
    found = _audio_digest(path, root, spot_check)
    with suppress(OSError):  # no step has run yet, or the folder is read-only
        note.write_text(f"{changes} {found}", "ascii")
    return found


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
    root = str(path.absolute().parents[2])
    try:
        for _, line in read_lines(path, compose=False):
            total.update(_shard_fingerprint(find_file(line, root)))
    except SpeechkitError:
        total.update(b"not text")  # the step that reads it names the line
    return total.hexdigest()
