"""Sentences as arrays of word numbers."""

import unicodedata
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

import numpy as np

from speechkit.compiled import compiled
from speechkit.lm import fields

SPECIAL = ("<unk>", "<s>", "</s>")
UNK, BOS, EOS = range(3)


@dataclass(frozen=True)
class Text:
    """Word-segmented sentences."""

    words: list[str]
    """SPECIAL, then the vocabulary."""
    ids: np.ndarray
    """Indices into `words`. Each sentence is BOS, at least one word, EOS."""

    @classmethod
    def read(cls, path: Path, normalise: Callable[[str], str] | None = None) -> "Text":
        """Read a plain or gzipped file of one sentence per line."""
        distinct, ids = fields.split(path)
        distinct = unicodedata.normalize("NFC", "\n".join(distinct).replace("\ufeff", "")).split("\n")
        if normalise:
            distinct = [field if field.lower() in SPECIAL else normalise(field) for field in distinct]
        return cls._expand(distinct, ids)

    @classmethod
    def of(cls, sentences: Iterable[str]) -> "Text":
        lines = ["", *sentences]
        ids = np.full(2 * len(lines), fields.NEWLINE, np.int32)
        ids[::2] = np.arange(len(lines))
        return cls._expand(lines, ids)

    @classmethod
    def _expand(cls, phrases: list[str], ids: np.ndarray) -> "Text":
        """Replace each id by the words of its phrase, of which there may be any number."""
        parts = " \0 ".join([*phrases, ""]).split()
        fixed = {"\0": -1, "<UNK>": UNK, "<S>": BOS, "</S>": EOS} | {w: i for i, w in enumerate(SPECIAL)}
        words = [*SPECIAL, *(word for word in dict.fromkeys(parts) if word not in fixed)]
        index = dict(zip(words, range(len(words)), strict=True)) | fixed
        flat = np.fromiter(map(index.__getitem__, parts), np.int32, len(parts))
        flat = flat[(flat != BOS) & (flat != EOS)]  # some texts come with their sentences already marked
        starts = np.concatenate([[0], np.flatnonzero(flat < 0) + 1]).astype(np.int32)
        return cls(words, _sentences(ids, starts, flat))

    @classmethod
    def join(cls, texts: Sequence["Text"]) -> "Text":
        words = list(dict.fromkeys(chain.from_iterable(text.words for text in texts)))
        return cls(words, np.concatenate([text.ids_in(words) for text in texts]))

    @property
    def sentences(self) -> int:
        return int(np.count_nonzero(self.ids == EOS))

    @property
    def length(self) -> int:
        """The number of running words."""
        return len(self.ids) - 2 * self.sentences

    @property
    def unknown(self) -> int:
        """The running words outside the vocabulary."""
        return int(np.count_nonzero(self.ids == UNK))

    def __str__(self) -> str:
        return (
            f"{self.sentences:,} sentences, {self.length:,} words, "
            f"a vocabulary of {len(self.words) - len(SPECIAL):,}, {self.unknown:,} words outside it"
        )

    def ids_in(self, words: Sequence[str]) -> np.ndarray:
        """The text as indices into another word list, with UNK for the words that it lacks."""
        index = dict(zip(words, range(len(words)), strict=True))
        return np.array([index.get(word, UNK) for word in self.words], np.int32)[self.ids]

    def with_vocabulary(self, vocabulary: Iterable[str]) -> "Text":
        """The same sentences over exactly these words."""
        words = list(dict.fromkeys(chain(SPECIAL, vocabulary)))
        return Text(words, self.ids_in(words))


@compiled
def _sentences(ids: np.ndarray, starts: np.ndarray, flat: np.ndarray) -> np.ndarray:
    size = 1
    for field in ids:
        size += 2 if field == fields.NEWLINE else starts[field + 1] - starts[field] - 1
    out = np.empty(size, np.int32)
    out[0], count = BOS, 1
    for field in ids:
        if field == fields.NEWLINE and out[count - 1] != BOS:
            out[count], out[count + 1] = EOS, BOS
            count += 2
        for at in range(starts[field], starts[field + 1] - 1):
            out[count] = flat[at]
            count += 1
    return out[: count - 1]
