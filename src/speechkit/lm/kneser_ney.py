"""Interpolated modified Kneser-Ney estimation (Chen and Goodman, 1998)."""

import logging
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from speechkit.compiled import compiled
from speechkit.config.lm import thresholds
from speechkit.lm.ngram import NEVER, Ngrams, Order
from speechkit.lm.text import BOS, EOS, Text

log = logging.getLogger(__name__)

FIXED_DISCOUNTS = (0.0, 0.5, 1.0, 1.5)


class _Counts(NamedTuple):
    context: np.ndarray
    word: np.ndarray
    suffix: np.ndarray
    """Index of the last n-1 words in the order below."""
    first: np.ndarray
    seen: np.ndarray


def estimate(text: Text, order: int = 3, prune: Sequence[int] = ()) -> Ngrams:
    """Train on at least one sentence. Every word of `text.words` gets a probability, seen or not.

    N-grams seen at most `prune[n-1]` times are left out, and their mass goes to the back-off.
    Words that rare become <unk>.
    """
    limits = thresholds(prune, order)
    if limits[0]:
        seen = np.bincount(text.ids, minlength=len(text.words))
        text = text.with_vocabulary(w for w, count in zip(text.words, seen, strict=True) if count > limits[0])
    counts = _count(text, order)
    orders: list[Order] = []
    fixed = []
    lower = np.array([1 / (len(text.words) - 1)])  # below the unigrams: uniform over all but <s>
    lower_kept = np.ones(1, bool)
    for n, (context, word, suffix, _, seen) in enumerate(counts, 1):
        # Lower orders count distinct left neighbours. What starts with <s> has none and keeps its count.
        adjusted = seen if n == len(counts) else _neighbours(counts[n].suffix, seen)
        if n == 1:
            adjusted[BOS] = 0
        if (discounts := _discounts(adjusted)) is None:
            discounts = np.array(FIXED_DISCOUNTS)
            fixed.append(str(n))
        kept = seen > (limits[n - 1] if n > 1 else -1)
        lower, backoff = _interpolate(context, suffix, adjusted, kept, discounts, lower)
        if orders:
            np.log10(backoff[lower_kept], out=orders[-1].backoff)
        logprob = np.log10(lower.astype(np.float32))
        if n > 1 and limits[n - 1]:
            context = (np.cumsum(lower_kept, dtype=np.int32) - 1)[context[kept]]
            word, logprob = word[kept], logprob[kept]
        orders.append(Order(context, word, logprob, np.zeros(len(word), np.float32)))
        lower_kept = kept
    orders[0].logprob[BOS] = NEVER
    if fixed:
        log.info(
            "the text is too small or too regular to estimate discounts for order %s; using 0.5, 1 and 1.5",
            ", ".join(fixed),
        )
    return Ngrams(text.words, [order for order in orders if len(order)])


def _count(text: Text, order: int) -> list[_Counts]:
    """The distinct n-grams of each length, in sorted order."""
    words, zeros = np.arange(len(text.words), dtype=np.int32), np.zeros(len(text.words), np.int32)
    frequency = np.bincount(text.ids, minlength=len(words)).astype(np.int32)
    counts = [_Counts(zeros, words, zeros, words, frequency)]
    starts = np.cumsum(frequency) - frequency
    places = _places(text.ids, starts.copy())
    while len(counts) < order:
        lower = counts[-1]
        places, first, suffix, seen = _extend(text.ids, places, lower.seen, starts, starts.copy())
        if not len(seen):
            break
        context = _merge(first, lower.context[suffix], lower.first, lower.suffix)
        counts.append(_Counts(context, lower.word[suffix], suffix, first, seen))
    return counts


@compiled
def _places(ids: np.ndarray, free: np.ndarray) -> np.ndarray:
    """The positions in the text, grouped by word. `free` has the start of each word's group."""
    places = np.empty(len(ids), np.int32)
    for place, word in enumerate(ids):
        places[free[word]] = place
        free[word] += 1
    return places


@compiled
def _extend(
    ids: np.ndarray, places: np.ndarray, lower_seen: np.ndarray, starts: np.ndarray, free: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Lengthen every (n-1)-gram by the word on its left.

    `places` has the start of each occurrence, grouped by (n-1)-gram. One stable counting sort by the new
    word therefore leaves the n-grams sorted. Returns their places, first words, suffixes and counts.
    """
    left = np.empty(len(places), np.int32)
    for at, place in enumerate(places):  # a loop of its own lets the cache misses overlap
        left[at] = ids[place - 1]
    moved = np.empty((len(ids), 2), np.int32)
    at = 0
    for gram, count in enumerate(lower_seen):
        for _ in range(count):
            word = left[at]
            if word != EOS:  # or the n-gram would span two sentences
                moved[free[word], 0], moved[free[word], 1] = places[at] - 1, gram
                free[word] += 1
            at += 1
    first, suffix, seen = left, np.empty(len(places), np.int32), np.zeros(len(places), np.int32)
    gram, at = -1, 0
    for word in range(len(starts)):
        before = -1
        for row in range(starts[word], free[word]):
            gram += moved[row, 1] != before
            before = moved[row, 1]
            first[gram], suffix[gram], places[at] = word, before, moved[row, 0]
            seen[gram] += 1
            at += 1
    return places[:at], first[: gram + 1], suffix[: gram + 1], seen[: gram + 1]


@compiled
def _merge(first: np.ndarray, rest: np.ndarray, all_first: np.ndarray, all_rest: np.ndarray) -> np.ndarray:
    """The index of each sorted pair (first, rest) among all the sorted pairs."""
    found = np.empty(len(first), np.int32)
    at = 0
    for row in range(len(first)):
        while all_first[at] != first[row] or all_rest[at] != rest[row]:
            at += 1
        found[row] = at
    return found


def _neighbours(suffix: np.ndarray, seen: np.ndarray) -> np.ndarray:
    distinct = np.bincount(suffix, minlength=len(seen)).astype(np.int32)
    return np.where(distinct > 0, distinct, seen)


def _discounts(adjusted: np.ndarray) -> np.ndarray | None:
    """What is taken from a count of 0, 1, 2 and more, or None if the counts of counts give nonsense."""
    n = np.array([np.count_nonzero(adjusted == count) for count in (1, 2, 3, 4)])
    if not n[:3].all():
        return None
    count = np.arange(1, 4)
    discounts = count - (count + 1) * n[0] / (n[0] + 2 * n[1]) * n[1:] / n[:3]
    return np.append(0.0, discounts) if (discounts > 0).all() else None


@compiled
def _interpolate(
    context: np.ndarray,
    suffix: np.ndarray,
    adjusted: np.ndarray,
    kept: np.ndarray,
    discounts: np.ndarray,
    lower: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """The probability of each n-gram, and the weight that each context gives to the order below."""
    probability, backoff = np.empty(len(context)), np.ones(len(lower))
    for row in range(len(context)):
        probability[row] = lower[suffix[row]]
    start = 0
    while start < len(context):
        end, total, freed = start, 0, 0.0
        while end < len(context) and context[end] == context[start]:
            total += adjusted[end]
            freed += discounts[min(adjusted[end], 3)] if kept[end] else adjusted[end]
            end += 1
        backoff[context[start]] = freed / total
        for row in range(start, end):
            own = adjusted[row] - discounts[min(adjusted[row], 3)]
            probability[row] = (own + freed * probability[row]) / total
        start = end
    return probability, backoff
