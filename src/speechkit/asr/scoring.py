"""Word and character error rates, with the counts and the layout of WeNet's compute-wer.py."""

import itertools
import logging
import re
import unicodedata
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from speechkit.asr.scoring_align import GAP, align
from speechkit.data.tables import read_texts
from speechkit.data.text import UNSPACED, normalize
from speechkit.errors import SpeechkitError, summary
from speechkit.files import atomic

if TYPE_CHECKING:
    from speechkit.config.corpus import TextConfig

log = logging.getLogger(__name__)

MAX_CELLS = 400_000_000
"""The most that one utterance's reference length times its hypothesis length may be: a byte each."""
RULE = "=" * 75

_MARKS = "!,?、。！，；？：「」︰『』《》"
_HAN = re.compile("[\u4e00-\u9fff ]*")
_TAG = re.compile("<[^>]*>?")
_CLASSES = {
    "Number": "DIGIT",
    "Mandarin": ("CJK UNIFIED IDEOGRAPH", "CJK COMPATIBILITY IDEOGRAPH"),
    "English": ("LATIN CAPITAL LETTER", "LATIN SMALL LETTER"),
    "Japanese": "HIRAGANA LETTER",
}
_CLASSLESS = "&'@℃=.-_#+;"


class Counts(NamedTuple):
    correct: int
    substituted: int
    deleted: int
    inserted: int

    @property
    def n(self) -> int:
        """Reference tokens."""
        return self.correct + self.substituted + self.deleted

    @property
    def errors(self) -> int:
        return self.substituted + self.deleted + self.inserted

    @property
    def wer(self) -> float:
        """In percent. With no reference tokens at all, each insertion counts 100."""
        return self.errors * 100 / max(self.n, 1)

    def as_dict(self) -> dict[str, float]:
        return {
            "wer": self.wer,
            "n": self.n,
            **dict(zip(("correct", "sub", "del", "ins"), self, strict=True)),
        }


class _Vocabulary(dict[str, int]):
    """Ids of tokens as written. Case and <tags> do not count, and a token that is only a tag is a gap."""

    def __init__(self, case_sensitive: bool) -> None:
        self.case_sensitive = case_sensitive
        self.ids = {"": GAP}

    def __missing__(self, token: str) -> int:
        plain = _TAG.sub("", token if self.case_sensitive else token.upper())
        self[token] = self.ids.setdefault(plain, len(self.ids))
        return self[token]


def _tokens(texts: list[str], char: bool, config: "TextConfig | None") -> list[Sequence[str]]:
    """Words, or with `char` each uncased letter alone and each run of ASCII whole."""
    if not char:
        return [normalize(text, config).split() for text in texts]
    tokens: list[Sequence[str]] = [text.replace(" ", "") for text in texts]
    mixed = {at: normalize(text, config) for at, text in enumerate(texts) if not _HAN.fullmatch(text)}
    kinds = {c: unicodedata.category(c) for c in set("".join(mixed.values()))}
    letters, unassigned = ("".join(c for c in kinds if kinds[c] == kind) for kind in ("Lo", "Cn"))
    token = re.compile(f"[中{letters}]|<[\0-\x1f!-=?-\x7f]*>?|[^ {_MARKS}{unassigned}][\0-\x1f!-\x7f]*")
    for at, text in mixed.items():
        tokens[at] = token.findall(text)
    return tokens


def _class_of(token: str) -> str:
    names = [unicodedata.name(c, "") for c in token if c not in _CLASSLESS]
    alike = (name for name, start in _CLASSES.items() if all(n.startswith(start) for n in names))  # type: ignore[arg-type]
    return next(alike, "Other") if names else "Other"


def _width(token: str) -> int:
    return len(token) + (
        0 if token.isascii() else sum(unicodedata.east_asian_width(c) in "AFW" for c in token)
    )


def _line(correct: int, substituted: int, deleted: int, inserted: int) -> str:
    n = correct + substituted + deleted
    rate = (substituted + deleted + inserted) * 100 / n if n else 0
    return f"{rate:.2f} % N={n} C={correct} S={substituted} D={deleted} I={inserted}"


class Score:
    """Hypotheses aligned with references, both by key. A reference with no hypothesis counts as deletions.

    All alignments lie end to end as columns. For each column, `ref` and `hyp` index `spellings`,
    `utterance` indexes `keys`, and `outcome` is a place in Counts.
    """

    def __init__(
        self,
        references: Mapping[str, str],
        hypotheses: Mapping[str, str],
        char: bool = False,
        text: "TextConfig | None" = None,
        case_sensitive: bool = False,
    ) -> None:
        self.keys = list(references)
        self.missing = [key for key in references if key not in hypotheses]
        self.extra = [key for key in hypotheses if key not in references]
        texts = [
            side for key, reference in references.items() for side in (hypotheses.get(key, ""), reference)
        ]
        tokens, vocabulary = _tokens(texts, char, text), _Vocabulary(case_sensitive)
        ids = np.fromiter(map(vocabulary.__getitem__, itertools.chain.from_iterable(tokens)), np.int32)
        owner = np.repeat(np.arange(len(tokens), dtype=np.int32), list(map(len, tokens)))[ids != GAP]
        ids, lengths = ids[ids != GAP], np.bincount(owner, minlength=len(tokens))
        for at in np.flatnonzero(lengths[::2] * lengths[1::2] > MAX_CELLS)[:1]:
            raise SpeechkitError(
                f"{self.keys[at]}: {lengths[2 * at + 1]:,} by {lengths[2 * at]:,} tokens is over the limit, "
                f"{MAX_CELLS:,} pairs for one alignment; cut the utterance into parts"
            )
        is_ref = (owner & 1).astype(bool)
        self.spellings = list(vocabulary.ids)
        self.ref, self.hyp, self.utterance = align(ids[is_ref], lengths[1::2], ids[~is_ref], lengths[::2])
        self.outcome = (
            (self.ref != self.hyp).astype(np.int8) + (self.hyp == GAP) + (self.ref == GAP) * np.int8(2)
        )
        self.counts = Counts(*np.bincount(self.outcome, minlength=4).tolist())

    def grouped(self, group: np.ndarray, groups: int) -> list[list[int]]:
        """The Counts of each group, given the group of each column."""
        return np.bincount(4 * group + self.outcome, minlength=4 * groups).reshape(-1, 4).tolist()

    def overall(self) -> str:
        return f"Overall -> {self.counts.wer:.2f} %{_line(*self.counts).partition('%')[2]}\n"

    def _rows(self) -> Iterator[list[str]]:
        """The cells of all reference rows, then of all hypothesis rows, padded to line up."""
        cells = np.array([token + " " for token in self.spellings], object)
        widths = np.array(list(map(_width, self.spellings)), np.int32)
        wrong = np.flatnonzero(self.outcome)
        for own, other in (self.ref, self.hyp), (self.hyp, self.ref):
            row = cells[own]
            row[wrong] += np.array(" ", object) * (widths[other[wrong]] - widths[own[wrong]]).astype(object)
            yield row.tolist()

    def report(self) -> Iterator[str]:
        """Every alignment, then the totals overall and for each class of token."""
        (ref, hyp), end, lines = self._rows(), 0, {}
        for key, counts in zip(
            self.keys, map(tuple, self.grouped(self.utterance, len(self.keys))), strict=True
        ):
            start, end = end, end + sum(counts)
            if counts not in lines:
                lines[counts] = _line(*counts)
            rows = (
                f"lab: {''.join(ref[start:end])}\nrec: {''.join(hyp[start:end])}\n\n" if end > start else ""
            )
            yield f"\nutt: {key}\nWER: {lines[counts]}\n{rows}"
        yield f"{RULE}\n\n{self.overall()}"
        names: dict[str, int] = {}
        classes = np.array(
            [0] + [names.setdefault(_class_of(t), len(names)) for t in self.spellings[1:]], np.int32
        )
        totals = self.grouped(classes[np.where(self.ref == GAP, self.hyp, self.ref)], len(names))
        yield from (f"{name} -> {_line(*total)}\n" for name, total in zip(names, totals, strict=True))
        yield f"\n{RULE}\n"


def score_files(
    reference: Path,
    hypothesis: Path,
    output: Path | None = None,
    char: bool = False,
    text: "TextConfig | None" = None,
    case_sensitive: bool = False,
) -> Score:
    """Score two `key words` files, warn of keys that only one has, and write the report to `output`."""
    if not (references := read_texts(reference)):
        raise SpeechkitError(f"{reference} holds no references")
    score = Score(references, read_texts(hypothesis), char, text, case_sensitive)
    if score.missing:
        share = f"{len(score.missing)} of {len(references)} references are missing from {hypothesis}"
        log.warning("%s and count as deletions: %s", share, summary(score.missing))
    if score.extra:
        share = f"{len(score.extra)} hypotheses have no reference in {reference}"
        log.warning("%s and are not scored: %s", share, summary(score.extra))
    if output:
        with atomic(output) as partial, open(partial, "w", encoding="utf-8") as file:
            file.writelines(score.report())
    return score


def mostly_unspaced(texts: Iterable[str]) -> bool:
    """Whether transcripts are in a script, such as Chinese, that is scored by character."""
    sample = "".join(itertools.islice(texts, 1000))[:100_000]
    return len(re.findall(f"[{UNSPACED}]", sample)) * 5 > len(sample)
