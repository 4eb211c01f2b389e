"""Cutting long recordings at their pauses, in bounded memory."""

from collections.abc import Iterable, Iterator

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

# Lengths are in steps of 10 ms.
PAUSE = 30
"""The shortest pause that ends a piece."""
MARGIN = 30
"""How much of a pause stays with the speech on each side."""
SMOOTHING = 2
"""A step's level is the mean over this distance."""
NEARBY = 200
"""The noise and the speech within this distance set the level that counts as quiet."""
QUIET_SHARE, QUIET_DB = 0.2, 4.0
"""Quiet is this share of the way from the noise up to the speech, and at least this far."""
STEADY, STEADY_DB = 15, 2.0
"""A level that varies by less than this within that distance is noise."""


def cut(blocks: Iterable[np.ndarray], rate: int, max_seconds: float) -> Iterator[tuple[int, np.ndarray]]:
    """Yield (first sample, samples) pieces of at most `max_seconds`. Audio within that stays whole."""
    step, longest = rate // 100, int(max_seconds * rate)
    window = 4 * longest + 4 * NEARBY * step
    held, origin = np.zeros(0, np.int16), 0
    for block in blocks:
        for at in range(0, len(block), window):
            held = np.concatenate([held, block[at : at + window]]) if len(held) else block[at : at + window]
            while len(held) >= window:
                settled, done = window - NEARBY * step, 0
                for first, end in _pieces(held[:window], step, longest // step):
                    if end > settled:
                        settled = min(first, settled)
                        break
                    yield origin + first, held[first:end].copy()
                    done = end
                keep_from = max(settled, done)
                held, origin = held[keep_from:], origin + keep_from
    if not origin and len(held) <= longest:
        yield 0, held
    else:
        yield from (
            (origin + first, held[first:end].copy()) for first, end in _pieces(held, step, longest // step)
        )


def first_sound(samples: np.ndarray, rate: int) -> int | None:
    """The sample at which `cut` would start its first piece; None if there is only noise."""
    return next((first for first, _ in _pieces(samples, rate // 100, len(samples))), None)


def sounding(samples: np.ndarray, rate: int) -> tuple[float, float]:
    """The seconds at which sound starts and stops; all of the audio if it is only noise."""
    step = rate // 100
    loud = _listen(samples, step)[0]
    if len(loud) < PAUSE // 2:
        return 0.0, len(samples) / rate
    return int(loud[SMOOTHING + 1]) * step / rate, int(loud[-SMOOTHING - 1]) * step / rate


def _listen(samples: np.ndarray, step: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The numbers of the loud steps, and for every step its level and whether it is digital silence."""
    if len(samples) < step:
        return np.zeros(0), np.zeros(0), np.zeros(0)
    # Differences, so that hum and an offset do not count as sound.
    changes = np.diff(samples[: len(samples) // step * step].reshape(-1, step).astype(np.float32))
    energy = np.einsum("ij,ij->i", changes, changes)
    dead = energy == 0  # unlike anything in training, and no guide to the noise
    level = 10 * np.log10(_around(energy, SMOOTHING).mean(1) + 1)
    noise = _around(np.where(_around(dead, SMOOTHING + 1).any(1), 200, level), NEARBY).min(1)
    speech = _around(level, NEARBY).max(1)
    quiet = dead | (level <= noise + np.maximum(QUIET_DB, QUIET_SHARE * (speech - noise)))
    # The noise can change, as between joined recordings. Speech does not hold a level for this long.
    nearby = _around(level, STEADY)
    steady = (nearby.max(1) - nearby.min(1) < STEADY_DB) & (level < speech - QUIET_DB)
    return np.flatnonzero(~(quiet | _around(steady, STEADY + SMOOTHING).any(1))), level, dead


def _pieces(samples: np.ndarray, step: int, longest: int) -> Iterator[tuple[int, int]]:
    """The first and end sample of each stretch of sound."""
    loud, level, dead = _listen(samples, step)
    if not len(loud):
        return
    gaps = np.flatnonzero(np.diff(loud) > PAUSE)
    firsts, ends = loud[[0, *gaps + 1]], loud[[*gaps, -1]] + 1
    middles = (ends[:-1] + firsts[1:]) // 2
    firsts, ends = (
        np.maximum(firsts - MARGIN, [0, *middles]),
        np.minimum(ends + MARGIN, [*middles, len(level)]),
    )
    lull = _around(level, 10).mean(1)
    for first, end in zip(firsts.tolist(), ends.tolist(), strict=True):
        alive = np.flatnonzero(~dead[first:end])
        first, end = first + int(alive[0]), first + int(alive[-1]) + 1
        while end - first > longest:  # no pause: take the quietest place that leaves no sliver
            low, high = first + longest // 3, min(first + longest, end - longest // 3)
            middle = low + int(lull[low:high].argmin())
            yield first * step, middle * step
            first = middle
        yield first * step, end * step


def _around(values: np.ndarray, reach: int) -> np.ndarray:
    """(N) to a view (N, 2 * reach + 1) of each value's neighbourhood."""
    return sliding_window_view(np.pad(values, reach, "edge"), 2 * reach + 1)
