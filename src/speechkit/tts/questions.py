"""HTS question files, and their answers for full-context labels.

The literal beginnings of all patterns form one trie, which is walked from each character of a context.
The little that remains of a pattern is matched on the spot, without backtracking.
"""

import re
from collections.abc import Callable, Iterable, Sequence
from functools import cache
from pathlib import Path

import numpy as np

from speechkit.errors import SpeechkitError
from speechkit.files import read_lines

MAX_CHARACTERS = 500_000
MAX_INTERPRETED = 30_000
EDGE = "\n"
"""Surrounds each context, so that tying a pattern to an end is matching one more character."""
ANY, STAR, DIGITS, DECIMAL, SIGNED, SIGNED_DECIMAL = -1, -2, -3, -4, -5, -6
CAPTURES = {
    r"(\d+)": DIGITS,
    r"([\d\.]+)": DECIMAL,
    r"([\d.]+)": DECIMAL,
    r"([-\d]+)": SIGNED,
    r"(-?\d+)": SIGNED,
    r"([-\d\.]+)": SIGNED_DECIMAL,
    r"([-\d.]+)": SIGNED_DECIMAL,
}
NO_MATCH, NO_SIGNED_MATCH = -1.0, -50.0

_LINE = re.compile(r"""(C?QS)\s+(?:"([^"]*)"|'([^']*)'|([^\s{]+))\s*\{(.*)\}\s*(?:#.*)?""")
_TOKEN = re.compile("|".join(map(re.escape, CAPTURES)) + "|.", re.DOTALL)
_SPECIAL = {"?": ANY, "*": STAR, **CAPTURES}


class Questions:
    """The columns of a question file: every QS in file order, then every CQS."""

    def __init__(self, lines: Iterable[tuple[int, str]], source: str = "questions") -> None:
        self.lines: list[str] = []
        parsed, size = [], 0
        for number, line in lines:
            if (size := size + len(line)) > MAX_CHARACTERS:
                raise SpeechkitError(f"{source} is over {MAX_CHARACTERS:,} characters long")
            if not line.startswith(("#", "//")):
                parsed.append(_parse(line, f"{source}:{number}"))
                self.lines.append(line)
        if not parsed:
            raise SpeechkitError(f"{source} holds no QS or CQS lines")
        parsed.sort(key=lambda question: question[0])
        self.names = [name for _, name, _ in parsed]
        self.unmatched = np.array(
            [
                (NO_SIGNED_MATCH if min(patterns[0]) <= SIGNED else NO_MATCH) if numeric else 0
                for numeric, _, patterns in parsed
            ],
            np.float32,
        )
        """(questions,) the answer where no pattern matches."""
        self._tables = _index([patterns for _, _, patterns in parsed])
        self._used = False

    @classmethod
    def read(cls, path: Path) -> "Questions":
        return cls(read_lines(path), str(path))

    def answer(self, contexts: Sequence[str]) -> np.ndarray:
        """(contexts, questions) float32: 0 or 1 for a QS, the number found for a CQS."""
        text = "".join(f"{EDGE}{context}{EDGE}" for context in contexts)
        ends = np.cumsum([len(context) + 2 for context in contexts])
        answers = np.tile(self.unmatched, (len(contexts), 1))
        # Loading Numba takes longer than interpreting one sentence, which may be all that is ever asked.
        walk = _compiled() if self._used or len(text) > MAX_INTERPRETED else _answer
        self._used = True
        walk(np.frombuffer(text.encode("utf-32-le"), np.int32), ends, answers, *self._tables)
        return answers

    def never_matched(self, answers: np.ndarray) -> np.ndarray:
        """(questions,) whether a question matched none of the contexts that gave `answers`."""
        return (answers == self.unmatched).all(0)


def _parse(line: str, where: str) -> tuple[bool, str, list[list[int]]]:
    """(whether it is numeric, name, patterns as tokens)."""
    if not (match := _LINE.fullmatch(line)):
        raise SpeechkitError(f'{where}: expected QS "name" {{pattern,...}} or CQS "name" {{pattern}}')
    numeric, name = match[1] == "CQS", match[2] or match[3] or match[4] or ""
    texts = [text for part in match[5].split(",") if (text := part.strip().strip('"'))]
    if not texts or any(len(text.split()) > 1 for text in texts):
        raise SpeechkitError(f"{where}: {name} needs patterns with commas between them and no blanks inside")
    patterns = [_tokens(text, name) for text in texts]
    captures = sum(token <= DIGITS for pattern in patterns for token in pattern)
    if numeric and (len(patterns), captures) != (1, 1):
        raise SpeechkitError(f"{where}: {name} needs one pattern with one of {', '.join(CAPTURES)}")
    if captures and not numeric:
        raise SpeechkitError(f"{where}: {name} captures a number, so it must be a CQS")
    return numeric, name, patterns


def _tokens(pattern: str, name: str) -> list[int]:
    """A pattern as code points and special tokens, to be searched for anywhere in a context."""
    if "*" in pattern:  # HTK's glob
        head, tail = pattern[0] != "*", pattern[-1] != "*"
    else:  # Merlin's short form
        head, tail = bool(re.search(r"(?<![A-Za-z])LL-", name)), pattern.endswith(r"(\d+)")
    if pattern.endswith(r")\$"):  # how question sets spell "the last field"
        pattern, tail = pattern[:-2], True
    text = EDGE * head + re.sub(r"\*+", "*", pattern).strip("*") + EDGE * tail
    return [_SPECIAL.get(token) or ord(token) for token in _TOKEN.findall(text or EDGE)]


def _index(questions: list[list[list[int]]]) -> tuple[np.ndarray, ...]:
    """Build the trie (node, ASCII code) -> node, and list the patterns that each node completes or begins."""
    edges: dict[tuple[int, int], int] = {}
    entries = []
    rest: list[int] = []
    for column, patterns in enumerate(questions):
        for pattern in patterns:
            node = used = 0
            while used < min(len(pattern), 12) and 0 <= pattern[used] < 128:
                node = edges.setdefault((node, pattern[used]), len(edges) + 1)
                used += 1
            entries.append((node, column, len(rest), len(rest) + len(pattern) - used))
            rest += pattern[used:]
    trie = np.zeros((len(edges) + 1, 128), np.int32)
    for (node, code), child in edges.items():
        trie[node, code] = child
    table = np.array(sorted(entries), np.int64)
    return trie, np.searchsorted(table[:, 0], np.arange(len(trie) + 1)), table, np.array(rest, np.int32)


def _number(text: np.ndarray, at: int, end: int, kind: int) -> tuple[int, float]:
    """(position after it, value) of the number that starts at `at`. The position is -1 if there is none."""
    sign, value, scale, digits, point = 1.0, 0.0, 1.0, 0, False
    if kind <= SIGNED and text[at] == 45:
        sign, at = -1.0, at + 1
    while at < end:
        if 48 <= text[at] <= 57:
            value, digits = 10 * value + (text[at] - 48), digits + 1
            scale *= 10 if point else 1
        elif text[at] == 46 and not point and kind in (DECIMAL, SIGNED_DECIMAL):
            point = True
        else:
            break
        at += 1
    return at if digits else -1, sign * value / scale


def _piece(text: np.ndarray, at: int, end: int, rest: np.ndarray, first: int, last: int) -> tuple[int, float]:
    """Match the starless rest[first:last] at `at`: (position after it or -1, captured number or NaN)."""
    value = np.nan
    for index in range(first, last):
        token = rest[index]
        if at >= end:
            return -1, value
        if token <= DIGITS:
            if index == first and 48 <= text[at - 1] <= 57 and index and rest[index - 1] == STAR:
                return -1, value  # a star does not eat the number's first digits
            at, value = _number(text, at, end, token)
            if at < 0:
                return -1, value
        elif token == text[at] or (token == ANY and text[at] != 10):
            at += 1
        else:
            return -1, value
    return at, value


def _match(text: np.ndarray, at: int, end: int, rest: np.ndarray, first: int, last: int) -> float:
    """The answer of rest[first:last] at `at`, or NaN. Stars are greedy, so later pieces go far right."""
    answer = 1.0
    for star in range(last - 1, first - 1, -1):
        if rest[star] == STAR:
            for start in range(end - 1, at - 1, -1):
                after, value = _piece(text, start, end, rest, star + 1, last)
                if after >= 0:
                    answer, end, last = answer if np.isnan(value) else value, start, star
                    break
            else:
                return np.nan
    after, value = _piece(text, at, end, rest, first, last)
    return np.nan if after < 0 else answer if np.isnan(value) else value


def _answer(
    text: np.ndarray,
    ends: np.ndarray,
    answers: np.ndarray,
    trie: np.ndarray,
    offsets: np.ndarray,
    entries: np.ndarray,
    rest: np.ndarray,
) -> None:
    answered = np.full(answers.shape[1], -1)
    for row, end in enumerate(ends):
        for start in range(ends[row - 1] if row else 0, end):
            node, at = 0, start
            while True:
                for entry in range(offsets[node], offsets[node + 1]):
                    column, first, last = entries[entry, 1], entries[entry, 2], entries[entry, 3]
                    if answered[column] != row:
                        value = _match(text, at, end, rest, first, last) if first < last else 1.0
                        if not np.isnan(value):
                            answers[row, column], answered[column] = value, row
                if at == end or text[at] >= 128 or not trie[node, text[at]]:
                    break
                node, at = trie[node, text[at]], at + 1


@cache
def _compiled() -> Callable[..., None]:
    from numba.extending import register_jitable

    from speechkit.compiled import compiled

    for helper in (_number, _piece, _match):
        register_jitable(_nrt=False, forceinline=True)(helper)  # counting references triples the time
    return compiled(_answer)
