"""The lines of an ARPA file as arrays, a block at a time."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from speechkit.compiled import compiled
from speechkit.data.workers import ahead
from speechkit.errors import SpeechkitError
from speechkit.lm.fields import NEWLINE, Fields, read_blocks

_HEADING = re.compile(rb"\\(?:(\d{1,3})-grams:|end\\)[ \t]*\n")


class Section(NamedTuple):
    """The n-grams of one order, as the file lists them."""

    fields: np.ndarray
    """(n-grams, n) indices of spellings."""
    logprob: np.ndarray
    backoff: np.ndarray
    lines: np.ndarray


def require(path: Path, good: np.ndarray, lines: np.ndarray, problem: str) -> None:
    if not good.all():
        raise SpeechkitError(f"{path}:{lines[np.argmin(good)]}: {problem}")


def _pieces(path: Path, orders: int, headings: dict[int, int]) -> Iterator[tuple[int, int, bytes]]:
    """(order, first line, whole lines) up to the end of `orders`, noting the line of each heading."""
    n, line = 0, 1
    for block in read_blocks(path):
        start = 0
        for heading in _HEADING.finditer(block) if b"\\" in block else ():
            if block[block.rfind(b"\n", 0, heading.start()) + 1 : heading.start()].strip():
                continue  # it only ends a word
            if n:
                yield n, line, block[start : heading.start()].rstrip(b" \t")
            line += block.count(b"\n", start, heading.end())
            if not heading[1] or (n := int(heading[1])) > orders:
                return
            start, headings[n] = heading.end(), line - 1
        if n:
            yield n, line, block[start:]
        line += int(np.count_nonzero(np.frombuffer(block, np.uint8, offset=start) == 10))
    raise SpeechkitError(f"{path}: the file is cut short: it has no line \\end\\")


def read_sections(
    path: Path, counts: Sequence[int], max_order: int | None
) -> tuple[list[str], list[Section]]:
    """The distinct words, and the sections for which the header gave `counts`."""

    def take(piece: tuple[int, int, bytes]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        n, _, text = piece
        data, most = np.frombuffer(bytearray(text), np.uint8), len(text) // 2 + 1
        weights, shapes = np.empty((2, most), np.float32), np.empty((2, most), np.int32)
        size, rows = _take_numbers(data, n, weights, shapes)
        return data[:size], weights[:, :rows].copy(), shapes[:, :rows]

    counts, fields, headings = counts[:max_order], Fields(path), dict[int, int]()
    parts: list[list[Section]] = [[] for _ in counts]
    fault = None
    for (n, line, _), (data, weights, (lines, widths)) in ahead(
        _pieces(path, len(counts), headings), take, 1
    ):
        ids, lines = fields.number(data, line), lines + np.int32(line)
        try:
            fit = (widths == n + 1) | (widths == n + 2)
            require(path, fit, lines, f"expected a number, {n} words and maybe a number")
            require(path, weights.max(0) < np.inf, lines, "expected a number such as -1.25")
            require(path, weights[0] <= 1e-3, lines, "a log probability cannot be positive")
            parts[n - 1].append(Section(ids[ids != NEWLINE].reshape(-1, n), weights[0], weights[1], lines))
        except SpeechkitError as error:
            fault = fault or error  # if the file turns out to be cut short, that is the cause
    if fault:
        raise fault
    sections = []
    for n, count in enumerate(counts, 1):
        if n not in headings:
            raise SpeechkitError(f"{path}: the header declares {n}-grams, but there is no \\{n}-grams: line")
        sections.append(Section(*map(np.concatenate, zip(*parts.pop(0), strict=True))))
        if (found := len(sections[-1].lines)) != count:
            raise SpeechkitError(
                f"{path}:{headings[n]}: {found:,} {n}-grams follow, but the header says {count:,}"
            )
    return fields.spellings, sections


@compiled
def _take_numbers(data: np.ndarray, n: int, weights: np.ndarray, shapes: np.ndarray) -> tuple[int, int]:
    """Move the numbers of each line to a column of `weights`, and close `data` up over them.

    `shapes` gets the line's index and its count of fields. A field that is no number gives NaN.
    Returns the bytes that are left, and the lines that are not blank.
    """
    at = size = row = line = column = 0
    while at < len(data):
        byte = data[at]
        if byte == 32 or 9 <= byte <= 13:
            data[size] = byte
            at, size = at + 1, size + 1
            if byte == 10:
                shapes[0, row], shapes[1, row] = line, column
                row, line, column = row + (column > 0), line + 1, 0
            continue
        if column == 0 or column == n + 1:
            sign = -1.0 if byte == 45 else 1.0
            at += byte == 45 or byte == 43
            value, scale, digits, point = 0.0, 1.0, 0, False
            while 48 <= data[at] <= 57 or (data[at] == 46 and not point):
                if data[at] == 46:
                    point = True
                else:
                    value, scale, digits = (
                        10 * value + (data[at] - 48),
                        scale * (10 if point else 1),
                        digits + 1,
                    )
                at += 1
            if digits and data[at] | 32 == 101:  # an exponent
                step, power = 0.1 if data[at + 1] == 45 else 10.0, 0
                at += 2 if data[at + 1] == 45 or data[at + 1] == 43 else 1
                digits = 0
                while 48 <= data[at] <= 57:
                    power, digits, at = min(10 * power + data[at] - 48, 99), 1, at + 1
                for _ in range(power):
                    value *= step
            elif (
                not digits and data[at] | 32 == 105 and data[at + 1] | 32 == 110 and data[at + 2] | 32 == 102
            ):
                value, digits, at = np.inf, 1, at + 3
            byte = data[at]
            weights[1, row] = 0
            whole = digits and (byte == 32 or 9 <= byte <= 13)
            weights[min(column, 1), row] = sign * value / scale if whole else np.nan
        while byte > 32 or not (byte == 32 or 9 <= byte <= 13):
            data[size] = byte
            at, size = at + 1, size + 1
            byte = data[at]
        column += 1
    return size, row
