"""Splitting a large text file into numbered fields, so that Python sees each distinct field only once."""

import gzip
import zlib
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from speechkit.compiled import compiled
from speechkit.errors import SpeechkitError

NEWLINE = 0
BLOCK = 1 << 22
MAX_FIELDS = 1_000_000_000
"""Places in a text are 32-bit, and each line gains two marks."""


def read_blocks(path: Path) -> Iterator[bytes]:
    """The content of a plain or gzipped file, a piece at a time."""
    with open(path, "rb") as raw:
        file = gzip.GzipFile(fileobj=raw) if raw.peek(2).startswith(b"\x1f\x8b") else raw
        try:
            for block in iter(lambda: file.read(BLOCK), b""):
                if len(block) == BLOCK and b"\n" not in block and b"\r" not in block:
                    raise SpeechkitError(
                        f"{path}: a line is over {BLOCK >> 20} MB long; put one sentence on each"
                    )
                yield block
        except (EOFError, zlib.error, gzip.BadGzipFile) as error:
            raise SpeechkitError(f"{path}: the gzip file is damaged or cut short ({error})") from None


def split(content: bytes | bytearray, path: Path) -> tuple[list[str], np.ndarray]:
    """Split at ASCII white space. Returns the distinct fields, and the file as indices into them.

    Every line, the last too, ends with NEWLINE. `path` only names the file in errors.
    """
    if not content.endswith(b"\n"):
        content += b"\n"
    array, ids = _intern(np.frombuffer(content, np.uint8))
    if len(ids) > MAX_FIELDS:
        raise SpeechkitError(f"{path} holds over {MAX_FIELDS:,} words and lines")
    spelled = array.tobytes()
    try:
        if (bad := spelled.find(b"\0")) < 0:
            return spelled.decode().split("\n")[:-1], ids
    except UnicodeDecodeError as error:
        bad = error.start
    line = line_of(ids, int(np.argmax(ids == spelled.count(b"\n", 0, bad))))
    raise SpeechkitError(f"{path}:{line}: not UTF-8 text; save the file as UTF-8")


def line_of(ids: np.ndarray, position: int) -> int:
    """The number of the line that holds the field at `position`."""
    return int(np.count_nonzero(ids[:position] == NEWLINE)) + 1


@compiled
def _intern(data: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    # Pages that are never written cost nothing, so the outputs are sized for the worst case.
    ids = np.empty(len(data), np.int32)
    spelled = np.empty(len(data) + 1, np.uint8)
    starts = np.empty(len(data) // 2 + 3, np.int64)
    spelled[0], starts[0], starts[1] = 10, 0, 1
    table = np.zeros((1 << 12, 2), np.int64)
    at, count, distinct = 0, 0, 1
    while True:
        at, count, distinct = _fill(data, at, ids, count, table, spelled, starts, distinct)
        if at == len(data):
            return spelled[: starts[distinct]], ids[:count]
        old, table = table, np.zeros((4 * len(table), 2), np.int64)
        for row in range(len(old)):
            if old[row, 1]:
                slot = _slot(old[row, 0], len(table))
                while table[slot, 1]:
                    slot = (slot + 1) & (len(table) - 1)
                table[slot, 0], table[slot, 1] = old[row, 0], old[row, 1]


@compiled
def _slot(key: int, size: int) -> int:
    return (((key ^ (key >> 29)) * 0x2545F4914F6CDD1D) >> 32) & (size - 1)


@compiled
def _fill(
    data: np.ndarray,
    at: int,
    ids: np.ndarray,
    count: int,
    table: np.ndarray,
    spelled: np.ndarray,
    starts: np.ndarray,
    distinct: int,
) -> tuple[int, int, int]:
    """Number fields until the hash table, whose rows are (key, length << 32 | id), is half full."""
    while at < len(data) and 2 * distinct < len(table):
        byte = data[at]
        if byte == 32 or 9 <= byte <= 13:
            if byte == 10 or (byte == 13 and data[at + 1] != 10):
                ids[count] = NEWLINE
                count += 1
            at += 1
            continue
        start, key = at, 0
        while byte > 32 or not (byte == 32 or 9 <= byte <= 13):
            key = key * 257 + byte
            at += 1
            byte = data[at]
        length = at - start
        slot = _slot(key, len(table))
        entry = table[slot, 1]
        while entry:
            if table[slot, 0] == key and entry >> 32 == length:
                if length < 8:  # such a key has not overflowed, so it is the field itself
                    break
                known, same = starts[entry & 0xFFFFFFFF], 0
                while same < length and spelled[known + same] == data[start + same]:
                    same += 1
                if same == length:
                    break
            slot = (slot + 1) & (len(table) - 1)
            entry = table[slot, 1]
        if not entry:
            entry = length << 32 | distinct
            table[slot, 0], table[slot, 1] = key, entry
            end = starts[distinct]
            for offset in range(length):
                spelled[end + offset] = data[start + offset]
            spelled[end + length] = 10
            distinct += 1
            starts[distinct] = end + length + 1
        ids[count] = entry & 0xFFFFFFFF
        count += 1
    return at, count, distinct
