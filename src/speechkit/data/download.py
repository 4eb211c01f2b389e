"""Stage -1: fetching an archive, with resumption and checks."""

import hashlib
import http.client
import logging
import os
import re
import ssl
import time
import urllib.error
import urllib.request
from pathlib import Path
from typing import NamedTuple

from speechkit.errors import SpeechkitError
from speechkit.files import sync
from speechkit.progress import Progress

log = logging.getLogger(__name__)

TRIES = 6
"""Attempts in a row that may bring nothing new."""
FIRST_WAIT = 0.5
TIMEOUT = 60
MAX_BYTES = 2**40
"""For an archive of unknown size."""


class Expected(NamedTuple):
    """What a part's archive must be."""

    part: str
    size: int | None
    checksum: tuple[str, str] | None
    """Algorithm and hexadecimal digest."""

    def wrong_size(self, name: object, size: int) -> SpeechkitError:
        return SpeechkitError(
            f"{name} has {size:,} bytes, but {self.part} should have {self.size:,}. "
            f"If it is a mirror's own packing, add --set corpus.sizes.{self.part}={size}"
        )

    def verify(self, path: Path, name: object) -> None:
        size = path.stat().st_size
        if self.size not in (None, size):
            raise self.wrong_size(name, size)
        if self.checksum:
            algorithm, wanted = self.checksum
            with open(path, "rb") as file:
                found = hashlib.file_digest(
                    file, lambda: hashlib.new(algorithm, usedforsecurity=False)
                ).hexdigest()
            if found != wanted.lower():
                own = f". If it is a mirror's own packing, add --set corpus.sizes.{self.part}={size}"
                raise SpeechkitError(
                    f"{name} has the {algorithm} {found}, not {wanted}{own * (algorithm == 'md5')}"
                )


def _attempt(url: str, partial: Path, expected: Expected) -> None:
    """Add to the partial file what the server will give. Returns only if the file is whole."""
    have = partial.stat().st_size
    request = urllib.request.Request(url, headers={"Range": f"bytes={have}-"} if have else {})
    with urllib.request.urlopen(request, timeout=TIMEOUT) as response:
        length = response.headers.get("Content-Length", "")
        start, total = 0, int(length) if length.isdecimal() else None  # a server may ignore the range
        if response.status == 206:
            given = re.fullmatch(r"bytes (\d+)-\d+/(\d+|\*)", response.headers.get("Content-Range", ""))
            if not given or int(given[1]) > have:
                os.truncate(partial, 0)
                raise http.client.HTTPException("the server sent a range that was not asked for")
            start, total = int(given[1]), None if given[2] == "*" else int(given[2])
        if total is not None and expected.size not in (None, total):
            raise expected.wrong_size(url, total)
        total = total or expected.size
        with open(partial, "r+b") as file, Progress(expected.part, total or MAX_BYTES, start) as progress:
            file.truncate(start)
            file.seek(start)
            while block := response.read1(2**20):
                file.write(block)
                progress.advance(len(block))
                if file.tell() > (total or MAX_BYTES):
                    file.truncate(0)
                    raise SpeechkitError(f"{url} sends more than {total or MAX_BYTES:,} bytes")
            if total and file.tell() < total:
                raise http.client.HTTPException(
                    f"the connection closed at {file.tell():,} of {total:,} bytes"
                )


def _download(url: str, partial: Path, expected: Expected) -> None:
    failures, most = 0, partial.stat().st_size
    while partial.stat().st_size != expected.size:
        try:
            return _attempt(url, partial, expected)
        except urllib.error.HTTPError as error:
            why = f"HTTP {error.code} {error.reason}"
            if error.code == 416:  # the partial file is whole, or too long
                if error.headers.get("Content-Range") == f"bytes */{partial.stat().st_size}":
                    return
                os.truncate(partial, 0)
            elif error.code < 500 and error.code not in (408, 429):
                raise SpeechkitError(f"{url}: {why}; check corpus.url") from None
        except urllib.error.URLError as error:
            why = str(error.reason)
            if isinstance(error.reason, ssl.SSLCertVerificationError):
                raise SpeechkitError(f"{url}: {why}") from None
        except (http.client.InvalidURL, ValueError) as error:
            raise SpeechkitError(f"{url}: {error}; check corpus.url") from None
        except (http.client.HTTPException, ConnectionError, TimeoutError, ssl.SSLError) as error:
            why = str(error) or type(error).__name__
        size = partial.stat().st_size
        failures, most = (0, size) if size > most else (failures + 1, most)
        if failures >= TRIES:
            raise SpeechkitError(f"{url}: {why}. Gave up after {TRIES} tries; the next run resumes")
        log.warning("%s: %s; trying again", url, why)
        time.sleep(FIRST_WAIT * 2**failures if failures else 0)


def fetch(url: str, archive: Path, expected: Expected) -> None:
    """Make `archive` a checked copy of `url`. One that is already there is checked and used."""
    if archive.exists():
        try:
            expected.verify(archive, archive)
        except SpeechkitError as error:
            raise SpeechkitError(f"{error}. Otherwise delete it, and it is downloaded again") from None
        log.info("using %s", archive)
        return
    partial = archive.with_name(f".partial.{archive.name}")
    partial.touch()
    log.info("downloading %s", url)
    _download(url, partial, expected)
    try:
        expected.verify(partial, url)
    except SpeechkitError:
        partial.unlink()
        raise
    sync(partial)
    os.replace(partial, archive)
