"""Sums of probabilities that are held as logarithms."""

import math

from speechkit.compiled import compiled

NEVER = -1e30
"""The log of zero. Finite, so that differences are never NaN."""


@compiled
def log_add(a: float, b: float) -> float:
    high, gap = max(a, b), abs(a - b)
    return high if gap > 30 or high <= NEVER else high + math.log1p(math.exp(-gap))
