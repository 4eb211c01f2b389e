"""The ARPA text format of back-off n-gram models."""

import logging
import re
import unicodedata
from functools import partial
from pathlib import Path

import numpy as np

from speechkit.compiled import compiled
from speechkit.data.workers import ahead, cores
from speechkit.errors import SpeechkitError
from speechkit.lm import fields
from speechkit.lm.arpa_sections import read_sections, require
from speechkit.lm.ngram import NEVER, Ngrams, Order
from speechkit.lm.text import BOS, EOS, SPECIAL

log = logging.getLogger(__name__)

LINES_AT_ONCE = 1 << 15


def write(model: Ngrams, path: Path) -> None:
    """Write the model, with six decimals. The result is the same for any number of threads."""
    spelled = np.frombuffer(("\n".join(model.words) + "\n").encode(), np.uint8)
    starts = np.append(0, np.flatnonzero(spelled == 10) + 1)

    def lines(n: int, start: int) -> np.ndarray:
        order, rows = model.orders[n], slice(start, start + LINES_AT_ONCE)
        words, context = [order.word[rows]], order.context[rows]
        for lower in reversed(model.orders[:n]):
            words.insert(0, lower.word[context])
            context = lower.context[context]
        return _format(np.stack(words, 1), order.logprob[rows], order.backoff[rows], spelled, starts)

    with open(path, "wb") as file:
        file.write(b"\\data\\\n")
        file.writelines(b"ngram %d=%d\n" % (n, len(order)) for n, order in enumerate(model.orders, 1))
        for n, order in enumerate(model.orders):
            file.write(b"\n\\%d-grams:\n" % (n + 1))
            blocks = ahead(range(0, len(order), LINES_AT_ONCE), partial(lines, n), min(cores(), 4))
            file.writelines(block.data for _, block in blocks)
        file.write(b"\n\\end\\\n")


@compiled
def _format(
    words: np.ndarray, logprob: np.ndarray, backoff: np.ndarray, spelled: np.ndarray, starts: np.ndarray
) -> np.ndarray:
    size = 24 * len(words)
    for word in words.ravel():
        size += starts[word + 1] - starts[word]
    out = np.empty(size, np.uint8)
    at = 0
    for row in range(len(words)):
        at = _put_number(out, at, logprob[row])
        for column in range(words.shape[1]):
            word = words[row, column]
            for source in range(starts[word], starts[word + 1]):
                out[at] = spelled[source]
                at += 1
            out[at - 1] = 32
        if backoff[row]:
            out[at - 1] = 9
            at = _put_number(out, at, backoff[row])
        out[at - 1] = 10
    return out[:at]


@compiled
def _put_number(out: np.ndarray, at: int, value: float) -> int:
    """Write a value of at most two whole digits, then a tab."""
    digits = np.uint64(min(abs(value), -NEVER) * 1e6 + 0.5)
    if value < 0:
        out[at] = 45
        at += 1
    point = at + (2 if digits >= 10_000_000 else 1)
    for place in range(point + 6, at - 1, -1):
        if place != point:
            out[place] = 48 + digits % np.uint64(10)
            digits //= np.uint64(10)
    out[point], out[point + 7] = 46, 9
    return point + 8


def read_counts(path: Path) -> list[int]:
    """The number of n-grams of each order, from the header alone."""
    if path.is_fifo():
        raise SpeechkitError(
            f"{path} is a pipe, but a model is read twice; name its file, which may be gzipped"
        )
    head = next(fields.read_blocks(path), b"").partition(b"\\data\\")[2].partition(b"\\1-grams:")[0]
    declared = [(int(n), int(count)) for n, count in re.findall(rb"ngram\s+(\d+)\s*=\s*(\d{1,18})", head)]
    if not declared or [n for n, _ in declared] != list(range(1, len(declared) + 1)):
        raise SpeechkitError(
            f"{path}: not an ARPA file: expected \\data\\, then lines such as 'ngram 1=5000'"
        )
    return [count for _, count in declared]


def read(path: Path, max_order: int | None = None) -> Ngrams:
    """Read a plain or gzipped model, or only its orders up to `max_order`."""
    counts = read_counts(path)
    spellings, sections = read_sections(path, counts, max_order)
    words, word_of_field = _vocabulary(spellings, sections[0].fields[:, 0])
    orders = list[Order]()
    for n in range(1, len(sections) + 1):
        grams, logprob, backoff, lines = sections.pop(0)
        context = np.zeros(len(lines), np.int32)
        for column in range(1, n + 1):
            word = word_of_field[grams[:, column - 1]]
            require(path, word >= 0, lines, "a word here is not among the 1-grams")
            if column < n:
                context = word if column == 1 else orders[column - 1].find(context, word)
        if n == 1:  # closed-vocabulary models have no <unk>
            absent = np.setdiff1d(np.arange(len(SPECIAL), dtype=np.int32), word)
            if BOS in absent or EOS in absent:
                raise SpeechkitError(f"{path}: the 1-grams must include <s> and </s>")
            word, context, lines, backoff = (np.append(a, absent) for a in (word, context, lines, backoff))
            logprob = np.append(logprob, absent + NEVER)
        if orphans := np.count_nonzero(context < 0):
            log.warning("%s: left out %d %d-grams whose first words are no %d-gram", path, orphans, n, n - 1)
        keys = context.astype(np.int64) << 32 | word
        rows: slice | np.ndarray = slice(None)
        if orphans or (keys[1:] <= keys[:-1]).any():
            rows = np.argsort(keys)[orphans:]
            require(path, np.diff(keys[rows]) != 0, lines[rows[1:]], f"this {n}-gram is listed twice")
        if n == len(counts[:max_order]):
            backoff[:] = 0
        weights = (np.maximum(weight[rows], NEVER).astype(np.float32) for weight in (logprob, backoff))
        orders.append(Order(context[rows].astype(np.int32), word[rows], *weights))
    return Ngrams(words, orders)


def _vocabulary(spellings: list[str], unigrams: np.ndarray) -> tuple[list[str], np.ndarray]:
    """The word list, and each field's index in it or -1."""
    composed = unicodedata.normalize("NFC", "\n".join(spellings)).split("\n")
    if "<unk>" not in composed:
        composed = ["<unk>" if word == "<UNK>" else word for word in composed]
    words = list(dict.fromkeys([*SPECIAL, *map(composed.__getitem__, unigrams.tolist())]))
    index = dict(zip(words, range(len(words)), strict=True))
    return words, np.array([index.get(word, -1) for word in composed], np.int32)
