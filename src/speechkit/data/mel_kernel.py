"""The filterbank of `mel` as one compiled loop, for a pass over a corpus.

Importing torch takes about as long as this needs for ten hours of audio. The innermost loops all run over
neighbouring frames, so each step of the FFT is done for many frames by one vector instruction.
"""

import numpy as np

from speechkit.compiled import compiled
from speechkit.config.corpus import FeatureConfig
from speechkit.data import mel

LANES = 64
"""Frames that go through the steps together."""


@compiled
def _energies(
    samples: np.ndarray,
    window: np.ndarray,
    size: int,
    hop: int,
    turns: np.ndarray,
    taps: np.ndarray,
    weights: np.ndarray,
    scratch: np.ndarray,
    columns: np.ndarray,
    out: np.ndarray,
) -> None:
    """Add the mel energies to `out`, (F, T)."""
    half, leak = len(window) // 2, np.float32(1 - mel.PREEMPHASIS)
    for first in range(0, out.shape[1], LANES):
        lanes = min(LANES, out.shape[1] - first)
        re, im, next_re, next_im, mean = scratch[0], scratch[1], scratch[2], scratch[3], scratch[4]
        # With one hop in each column, sample n of all the frames is a run of row n % hop.
        for column in range(lanes + (size - 1) // hop):
            run = samples[(first + column) * hop : (first + column + 1) * hop]
            for row in range(len(run)):
                columns[row, column] = run[row]
        for lane in range(lanes):
            run, total = samples[(first + lane) * hop :], 0
            for n in range(size):
                total += run[n]
            mean[lane] = total / size
        # Even samples are the real parts and odd ones the imaginary parts, for an FFT of half the size.
        for n in range(2 * half):
            packed, weight = scratch[n % 2, n // 2 * lanes :], window[n]
            at = max(min(n, size - 1), 1)  # the window is zero where this differs from n
            now, before = columns[at % hop, at // hop :], columns[(at - 1) % hop, (at - 1) // hop :]
            for lane in range(lanes):
                packed[lane] = (now[lane] - before[lane] + leak * (before[lane] - mean[lane])) * weight
        groups, span = half // 2, lanes
        while groups:  # Stockham's radix-2 FFT
            for group in range(groups):
                cos, sin = turns[0, group * half // groups], turns[1, group * half // groups]
                a, b, c = group * span, (group + groups) * span, 2 * group * span
                a_re, a_im, b_re, b_im = re[a:], im[a:], re[b:], im[b:]
                c_re, c_im, d_re, d_im = next_re[c:], next_im[c:], next_re[c + span :], next_im[c + span :]
                for at in range(span):  # as one loop, these three are not vectorised
                    c_re[at] = a_re[at] + b_re[at]
                for at in range(span):
                    c_im[at] = a_im[at] + b_im[at]
                for at in range(span):
                    x, y = a_re[at] - b_re[at], a_im[at] - b_im[at]
                    d_re[at], d_im[at] = x * cos - y * sin, x * sin + y * cos
            re, im, next_re, next_im = next_re, next_im, re, im
            groups, span = groups // 2, span * 2
        for k in range(1, half):  # unpack twice the spectrum of the real signal, and square it
            cos, sin, a, b = turns[0, k], turns[1, k], k * lanes, (half - k) * lanes
            a_re, a_im, b_re, b_im, power = re[a:], im[a:], re[b:], im[b:], next_re[a:]
            for lane in range(lanes):
                p, q, r, s = a_re[lane], a_im[lane], b_re[lane], b_im[lane]
                x, y = p + r + (q + s) * cos + (p - r) * sin, q - s + (q + s) * sin - (p - r) * cos
                power[lane] = x * x + y * y
        for tap in range(len(weights)):
            power, energy, weight = next_re[taps[tap, 0] * lanes :], out[taps[tap, 1], first:], weights[tap]
            for lane in range(lanes):
                energy[lane] += weight * power[lane]


class MelKernel:
    """Gives the features of `Fbank` for one signal. One instance serves one thread."""

    def __init__(self, config: FeatureConfig) -> None:
        self.size, self.hop, self.bins = config.window_size, config.hop, config.num_mel_bins
        self.window, filters = mel.window(config), mel.filters(config)
        half = len(self.window) // 2
        turns = np.exp(-1j * np.pi * np.arange(half) / half)
        self.turns = np.array([turns.real, turns.imag], np.float32)
        self.taps, self.weights = np.argwhere(filters).copy(), filters[filters > 0] / 4
        self.scratch = np.zeros((5, half * LANES + 80), np.float32)
        self.columns = np.zeros((self.hop, LANES + self.size // self.hop), np.float32)

    def __call__(self, samples: np.ndarray) -> np.ndarray:
        """(N,) int16 samples to (F, T) float32."""
        out = np.zeros((self.bins, max((len(samples) - self.size) // self.hop + 1, 0)), np.float32)
        tables = self.window, self.size, self.hop, self.turns, self.taps, self.weights
        _energies(samples, *tables, self.scratch, self.columns, out)
        return np.log(np.maximum(out, mel.FLOOR, out=out), out=out)
