"""A back-off n-gram model held in arrays, and its perplexity."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from speechkit.lm.text import BOS, SPECIAL, UNK, Text

NEVER = -99.0
"""ARPA's log probability of something impossible."""


@dataclass(frozen=True)
class Order:
    """The n-grams of one length, sorted by context and then by word."""

    context: np.ndarray
    """Index of the first n-1 words in the order below; 0 for unigrams."""
    word: np.ndarray
    logprob: np.ndarray
    """Base 10, as is `backoff`."""
    backoff: np.ndarray

    def __len__(self) -> int:
        return len(self.word)

    @cached_property
    def _keys(self) -> np.ndarray:
        return np.append(self.context.astype(np.int64) << 32 | self.word, np.iinfo(np.int64).max)

    def find(self, context: np.ndarray, word: np.ndarray) -> np.ndarray:
        """The index of each n-gram, or -1 where it is absent or its context is -1."""
        keys = context.astype(np.int64) << 32 | word
        at = np.searchsorted(self._keys, keys)
        return np.where(self._keys[at] == keys, at, -1)


@dataclass(frozen=True)
class Perplexity:
    sentences: int
    words: int
    unknown: int
    """Running words that the model lacks."""
    perplexity: float
    """Over the known words and the sentence ends, as SRILM reports it."""
    perplexity_with_unknown: float | None
    """With unknown words scored as <unk>, as KenLM reports it. None if the model has no <unk>."""

    def __str__(self) -> str:
        text = f"perplexity {self.perplexity:.2f} on {self.sentences:,} sentences, {self.words:,} words"
        if self.unknown:
            text += f", leaving out {self.unknown:,} unknown words ({self.unknown / self.words:.2%})"
            if self.perplexity_with_unknown:
                text += f"; {self.perplexity_with_unknown:.2f} with them"
        return text


@dataclass(frozen=True)
class Ngrams:
    """A language model. Unigram i is word i."""

    words: list[str]
    """Starts with text.SPECIAL."""
    orders: list[Order]

    def vocabulary(self) -> dict[str, float]:
        """The unigram probability of each ordinary word."""
        probabilities = 10 ** self.orders[0].logprob.astype(np.float64)
        return dict(zip(self.words[len(SPECIAL) :], probabilities[len(SPECIAL) :].tolist(), strict=True))

    def score(self, ids: np.ndarray) -> np.ndarray:
        """log10 P of each word of whole sentences (see `Text.ids`) given those before it; 0 for BOS."""
        found = ids
        logprob = self.orders[0].logprob[ids].astype(np.float64)
        for lower, order in zip(self.orders, self.orders[1:], strict=False):
            context = np.where(ids == BOS, -1, np.roll(found, 1))
            found = order.find(context, ids)
            logprob[context >= 0] += lower.backoff[context[context >= 0]]
            logprob[found >= 0] = order.logprob[found[found >= 0]]
        return np.where(ids == BOS, 0, logprob)

    def perplexity(self, text: Text) -> Perplexity:
        """Judge the model on at least one sentence."""
        ids = text.ids_in(self.words)
        logprob, unknown = self.score(ids)[ids != BOS], ids[ids != BOS] == UNK
        is_open = self.orders[0].logprob[UNK] > NEVER
        return Perplexity(
            text.sentences,
            text.length,
            int(unknown.sum()),
            float(10 ** -logprob[~unknown].mean()),
            float(10 ** -logprob.mean()) if is_open else None,
        )

    def __str__(self) -> str:
        return ", ".join(f"{len(order):,} {n}-grams" for n, order in enumerate(self.orders, 1))
