"""Where given units lie in CTC log-probabilities, and how sure the model is of a span of them."""

import math

import numpy as np

from speechkit.asr.search.logspace import NEVER, log_add
from speechkit.compiled import compiled

SQUEEZE = -1000.0
"""The price of repeating a unit with no blank between, which only a lack of frames makes worth paying."""


@compiled
def best_path(log_probs: np.ndarray, units: np.ndarray, blank: int) -> np.ndarray:
    """(U, 2) first and last frame of each unit on the best path through (T, V); needs U <= T.

    State 2u + 1 is unit u, and the even states are the blanks around them. Takes T * (2U + 1) bytes.
    """
    frames, states = len(log_probs), 2 * len(units) + 1
    steps = np.zeros((frames, states), np.uint8)
    scores = np.full(states, NEVER)
    scores[0] = 0
    for t in range(frames):
        for state in range(min(2 * t + 2, states) - 1, max(states - 2 * (frames - t), 0) - 1, -1):
            best, step = scores[state], 0
            if state and scores[state - 1] > best:
                best, step = scores[state - 1], 1
            if state % 2 and state > 1:
                skip = scores[state - 2] + (SQUEEZE if units[state // 2] == units[state // 2 - 1] else 0.0)
                if skip > best:
                    best, step = skip, 2
            scores[state] = best + log_probs[t, units[state // 2] if state % 2 else blank]
            steps[t, state] = step
    state = states - 2 if states > 1 and scores[-2] > scores[-1] else states - 1
    spans = np.zeros((len(units), 2), np.int64)
    for t in range(frames - 1, -1, -1):
        if state % 2:
            spans[state // 2, 0], spans[state // 2, 1] = t, max(spans[state // 2, 1], t)
        state -= steps[t, state]
    return spans


@compiled
def posterior(
    log_probs: np.ndarray, units: np.ndarray, spans: np.ndarray, before: int, after: int, blank: int
) -> float:
    """The probability, over all paths, that the frames between two units hold just the units between them.

    `before` may be -1 and `after` len(units), for the ends. Those two units may spill into the frames.
    """
    first = spans[before, 1] + 1 if before >= 0 else 0
    end = spans[after, 0] if after < len(units) else len(log_probs)
    low, high = max(2 * before + 1, 0), min(2 * after + 1, 2 * len(units))
    scores = np.full(high - low + 1, NEVER)
    scores[0] = 0
    for t in range(first, end):
        for state in range(high, low - 1, -1):
            total = scores[state - low]
            if state > low:
                total = log_add(total, scores[state - low - 1])
            if state % 2 and state > low + 1 and units[state // 2] != units[state // 2 - 1]:
                total = log_add(total, scores[state - low - 2])
            scores[state - low] = total + log_probs[t, units[state // 2] if state % 2 else blank]
    total = NEVER
    for state in range(2 * after - 1, high + 1):
        total = log_add(total, scores[state - low])
    return min(math.exp(total), 1.0)
