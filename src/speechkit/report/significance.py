"""How far an error rate can be trusted, from (utterances,) counts. Every result is seeded."""

import numpy as np

RESAMPLES = 2000
BLOCKS = 1000
"""Larger sets are dealt at random into this many blocks, which keeps the variance and bounds the work."""


def _blocks(rng: np.random.Generator, *counts: np.ndarray) -> list[np.ndarray]:
    block = rng.permutation(len(counts[0])) % BLOCKS
    return [np.bincount(block, column) for column in counts]


def interval(errors: np.ndarray, tokens: np.ndarray) -> tuple[float, float]:
    """The 95% percentile bootstrap interval of errors per 100 tokens. `errors` may be paired differences."""
    rng = np.random.default_rng(0)
    errors, tokens = _blocks(rng, errors, tokens)
    drawn = rng.integers(len(errors), size=(RESAMPLES, len(errors)))
    low, high = np.percentile(100 * errors[drawn].sum(1) / tokens[drawn].sum(1).clip(min=1), [2.5, 97.5])
    return float(low), float(high)


def p_value(differences: np.ndarray) -> float:
    """The two-sided paired permutation test. Unlike the bootstrap, it holds when few utterances differ."""
    rng = np.random.default_rng(0)
    (sums,) = _blocks(rng, differences[differences != 0])
    flipped = (2 * rng.integers(2, size=(RESAMPLES, len(sums))) - 1.0) @ sums
    return (1 + int(np.sum(np.abs(flipped) >= abs(sums.sum())))) / (1 + RESAMPLES)
