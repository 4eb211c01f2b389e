"""Splitting a large text file into numbered fields, so that Python sees each distinct field only once."""

import gzip
import zlib
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from speechkit.compiled import compiled
from speechkit.errors import SpeechkitError

NEWLINE = 0
BLOCK, LONGEST_LINE = 1 << 20, 1 << 22
MAX_FIELDS = 1_000_000_000
"""Places in a text are 32-bit, and each line gains two marks."""


def read_blocks(path: Path) -> Iterator[bytes]:
    """The content of a plain or gzipped file, many whole lines at a time, each ending with a line feed."""
    with open(path, "rb") as raw:
        file = gzip.GzipFile(fileobj=raw) if raw.peek(2).startswith(b"\x1f\x8b") else raw
        try:
            rest = b""
            while block := file.read(BLOCK):
                # A carriage return at the very end may yet be followed by its line feed.
                if end := max(block.rfind(b"\n"), block.rfind(b"\r", 0, -1)) + 1:
                    yield _with_line_feeds(b"".join([rest, memoryview(block)[:end]]))
                    rest = b""
                if len(rest := rest + block[end:]) > LONGEST_LINE:
                    raise SpeechkitError(f"{path}: a line is over 4 MB long; put one sentence on each")
            if rest:
                yield _with_line_feeds(rest + b"\n")
        except (EOFError, zlib.error, gzip.BadGzipFile) as error:
            raise SpeechkitError(f"{path}: the gzip file is damaged or cut short ({error})") from None


def _with_line_feeds(lines: bytes) -> bytes:
    return lines.replace(b"\r\n", b"\n").replace(b"\r", b"\n") if b"\r" in lines else lines


class Fields:
    """The distinct fields of one file, which `path` names in errors."""

    def __init__(self, path: Path) -> None:
        self.path, self.spellings = path, [""]
        self._table = np.zeros((1 << 12, 2), np.int64)
        self._spelled, self._starts = np.zeros(0, np.uint8), np.zeros(2, np.int64)

    def number(self, data: np.ndarray, first_line: int) -> np.ndarray:
        """Split whole lines at ASCII white space, into indices of `spellings`. A line ends with NEWLINE."""
        known = distinct = len(self.spellings)
        self._spelled = _with_room(self._spelled, self._starts[known], len(data))
        self._starts = _with_room(self._starts, known + 1, len(data) // 2)
        ids, at, count = np.empty(len(data), np.int32), 0, 0
        while True:
            at, count, distinct = _fill(
                data, at, ids, count, self._table, self._spelled, self._starts, distinct
            )
            if at == len(data):
                break
            self._table = np.zeros((4 * len(self._table), 2), np.int64)
            again = self._spelled[: self._starts[distinct]].copy()
            _fill(again, 0, np.empty(len(again), np.int32), 0, self._table, self._spelled, self._starts, 1)
        new = self._spelled[self._starts[known] : self._starts[distinct]].tobytes()
        try:
            if (bad := new.find(b"\0")) < 0:
                self.spellings += new.decode().split("\n")[:-1]
                return ids[:count].copy()
        except UnicodeDecodeError as error:
            bad = error.start
        before = ids[: np.argmax(ids[:count] == known + new.count(b"\n", 0, bad))]
        line = first_line + np.count_nonzero(before == NEWLINE)
        raise SpeechkitError(f"{self.path}:{line}: not UTF-8 text; save the file as UTF-8")


def _with_room(array: np.ndarray, used: int, more: int) -> np.ndarray:
    if used + more <= len(array):
        return array
    larger = np.empty(2 * (used + more), array.dtype)  # pages that are never written cost nothing
    larger[:used] = array[:used]
    return larger


def split(path: Path) -> tuple[list[str], np.ndarray]:
    """A file's distinct fields, and the file as indices into them."""
    fields, parts, line, count = Fields(path), [np.zeros(0, np.int32)], 1, 0
    for block in read_blocks(path):
        parts.append(ids := fields.number(np.frombuffer(bytearray(block), np.uint8), line))
        line += int(np.count_nonzero(ids == NEWLINE))
        if (count := count + len(ids)) > MAX_FIELDS:
            raise SpeechkitError(f"{path} holds over {MAX_FIELDS:,} words and lines")
    return fields.spellings, np.concatenate(parts)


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
            if byte == 10:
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
        slot = (((key ^ (key >> 29)) * 0x2545F4914F6CDD1D) >> 32) & (len(table) - 1)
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
