"""Vocoder parameters as network targets, and back: deltas, composition and MLPG."""

from typing import NamedTuple

import numpy as np

from speechkit.compiled import compiled

UNVOICED = -1e10
MIN_F0 = 20.0


class Parameters(NamedTuple):
    """Merlin's three streams, as float32."""

    mgc: np.ndarray
    """(frames, coefficients) mel-cepstra."""
    lf0: np.ndarray
    """(frames, 1) ln Hz, or UNVOICED."""
    bap: np.ndarray
    """(frames, bands) aperiodicity in dB."""

    @property
    def f0(self) -> np.ndarray:
        """(frames,) in Hz, 0 where unvoiced."""
        return np.where(self.lf0[:, 0] > 0, np.exp(self.lf0[:, 0].astype(np.float64)), 0)

    def select(self, frames: np.ndarray | slice) -> "Parameters":
        return Parameters(*(stream[frames] for stream in self))


def with_deltas(static: np.ndarray) -> np.ndarray:
    """(frames, d) -> (frames, 3d): statics, deltas and accelerations, the edge frames being repeated."""
    padded = np.concatenate([static[:1], static, static[-1:]]).astype(np.float64)
    before, after = padded[:-2], padded[2:]
    return np.hstack([static, (after - before) / 2, before - 2 * static + after], dtype=np.float32)


def compose(parameters: Parameters) -> np.ndarray:
    """(frames, columns): mgc, interpolated lf0, vuv, bap. All but vuv have deltas; 187 at 16 kHz.

    An utterance with no voiced frame has lf0 0.
    """
    mgc, lf0, bap = parameters
    voiced = np.flatnonzero(lf0[:, 0] > 0)
    filled = np.interp(np.arange(len(lf0)), voiced, lf0[voiced, 0]) if voiced.size else np.zeros(len(lf0))
    streams = with_deltas(mgc), with_deltas(filled[:, None]), lf0 > 0, with_deltas(bap)
    return np.hstack(streams, dtype=np.float32)


def generate(means: np.ndarray, variances: np.ndarray, coefficients: int) -> Parameters:
    """The most likely parameters, given composed `means` (frames, columns) and `variances` (columns,)."""
    vuv = 3 * coefficients + 3
    mgc, lf0, bap = (
        mlpg(means[:, columns], variances[columns])
        for columns in (slice(vuv - 3), slice(vuv - 3, vuv), slice(vuv + 1, None))
    )
    lf0[(means[:, vuv] < 0.5) | (lf0[:, 0] < np.log(MIN_F0))] = UNVOICED
    return Parameters(mgc, lf0, bap)


def mlpg(means: np.ndarray, variances: np.ndarray) -> np.ndarray:
    """(frames, 3d) means and (3d,) variances -> the (frames, d) statics that fit all three windows best."""
    precisions = 1 / variances.astype(np.float64).reshape(3, -1)
    return _solve(means.reshape(len(means), 3, -1) * precisions, precisions).astype(np.float32)


@compiled
def _solve(weighted: np.ndarray, precisions: np.ndarray) -> np.ndarray:
    """Solve (W'PW) c = W'Pm for every dimension at once, by elimination on the five-diagonal matrix."""
    frames, _, width = weighted.shape
    # Row t holds the entries (t, t), (t, t + 1) and (t, t + 2). Two spare rows save the bounds checks.
    band, c = np.zeros((frames + 2, 3, width)), np.zeros((frames + 2, width))
    for t in range(frames):
        for d in range(width):
            band[t, 0, d] += precisions[0, d]
            c[t, d] += weighted[t, 0, d]
            if 0 < t < frames - 1:  # the first and last frames' deltas say nothing
                delta, acceleration = precisions[1, d] / 4, precisions[2, d]
                band[t - 1, 0, d] += delta + acceleration
                band[t, 0, d] += 4 * acceleration
                band[t + 1, 0, d] += delta + acceleration
                band[t - 1, 1, d] -= 2 * acceleration
                band[t, 1, d] -= 2 * acceleration
                band[t - 1, 2, d] += acceleration - delta
                c[t - 1, d] += weighted[t, 2, d] - weighted[t, 1, d] / 2
                c[t, d] -= 2 * weighted[t, 2, d]
                c[t + 1, d] += weighted[t, 2, d] + weighted[t, 1, d] / 2
    for t in range(frames):
        for d in range(width):
            near, far = band[t, 1, d] / band[t, 0, d], band[t, 2, d] / band[t, 0, d]
            band[t + 1, 0, d] -= near * band[t, 1, d]
            band[t + 1, 1, d] -= near * band[t, 2, d]
            band[t + 2, 0, d] -= far * band[t, 2, d]
            c[t + 1, d] -= near * c[t, d]
            c[t + 2, d] -= far * c[t, d]
    for t in range(frames - 1, -1, -1):
        for d in range(width):
            c[t, d] = (c[t, d] - band[t, 1, d] * c[t + 1, d] - band[t, 2, d] * c[t + 2, d]) / band[t, 0, d]
    return c[:frames]
