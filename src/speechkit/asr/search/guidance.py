"""CTC prefix scores, which keep the attention search in step with the audio (Watanabe et al., 2017)."""

import math

import numpy as np
import torch
from torch import Tensor

from speechkit.asr.search.logspace import NEVER, log_add
from speechkit.asr.search.types import Encoded
from speechkit.compiled import compiled

FAINT = -40.0
"""Log-probabilities are cut off here, so that no product of two is a slow subnormal number."""


class Guide:
    """For N prefixes of B utterances, the CTC probability of all that starts with one and one more unit."""

    def __init__(self, encoded: Encoded, beam: int, blank: int, eos: int) -> None:
        self.blank, self.eos = blank, eos
        self.log_probs, self.lengths = encoded.log_probs.cpu().numpy(), encoded.lengths.cpu().numpy()
        self.probs = encoded.log_probs.clamp(min=FAINT).exp_()
        self.rows = np.arange(len(self.lengths))
        batch, frames, _ = self.log_probs.shape
        # After t frames: the log-probability of the prefix's paths that end in a blank, and of all its paths.
        self.paths = np.zeros((batch, beam, frames + 1, 2))
        self.paths[:, :, 1:] = self.log_probs[:, None, :, blank, None].cumsum(2, np.float64)
        self.last = np.full((batch, beam), blank)

    def scores(self) -> Tensor:
        """(B, N, V) log prefix probabilities; at <eos>, the probability of exactly the prefix."""
        weights, extras, first, end = _starts(self.paths, self.last, self.log_probs, self.rows, self.lengths)
        device = self.probs.device
        peak, repeat, whole = torch.from_numpy(extras).to(device)
        sums = torch.from_numpy(weights[:, :, first:end]).to(device)
        scores = (sums @ self.probs[:, first:end]).log_().add_(peak.unsqueeze(2)).clamp_(min=NEVER)
        scores.scatter_(2, torch.from_numpy(self.last).to(device).unsqueeze(2), repeat.unsqueeze(2))
        scores[:, :, self.eos] = whole
        return scores

    def extend(self, parents: np.ndarray, units: np.ndarray) -> None:
        """The new (B, N) prefixes are these old ones with one more unit."""
        self.paths = _extend(
            self.paths, self.last, parents, units, self.log_probs, self.rows, self.lengths, self.blank
        )
        self.last = units

    def keep(self, kept: np.ndarray) -> None:
        """Go on with only these utterances."""
        self.paths, self.last, self.rows = self.paths[kept], self.last[kept], self.rows[kept]
        self.probs = self.probs[torch.from_numpy(kept).to(self.probs.device)]


@compiled
def _starts(
    paths: np.ndarray, last: np.ndarray, log_probs: np.ndarray, rows: np.ndarray, lengths: np.ndarray
) -> tuple[np.ndarray, np.ndarray, int, int]:
    """How likely a next unit is to start at each frame, relative to the peak, and the frames where any is."""
    batch, beam = last.shape
    weights = np.zeros((batch, beam, log_probs.shape[1]), np.float32)
    extras = np.empty((3, batch, beam), np.float32)
    first, end = log_probs.shape[1], 0
    for b in range(batch):
        length = lengths[rows[b]]
        for n in range(beam):
            peak, repeat = NEVER, NEVER
            for t in range(length):
                peak = max(peak, paths[b, n, t, 1])
            for t in range(length):
                if peak > NEVER / 2 and paths[b, n, t, 1] - peak > FAINT:
                    weights[b, n, t] = math.exp(paths[b, n, t, 1] - peak)
                    repeat = log_add(repeat, paths[b, n, t, 0] + log_probs[rows[b], t, last[b, n]])
                    first, end = min(first, t), max(end, t + 1)
            extras[0, b, n], extras[1, b, n], extras[2, b, n] = peak, repeat, paths[b, n, length, 1]
    return weights, extras, first, end


@compiled
def _extend(
    paths: np.ndarray,
    last: np.ndarray,
    parents: np.ndarray,
    units: np.ndarray,
    log_probs: np.ndarray,
    rows: np.ndarray,
    lengths: np.ndarray,
    blank: int,
) -> np.ndarray:
    extended = np.empty_like(paths)
    for b in range(len(rows)):
        frames = log_probs[rows[b]]
        for n in range(units.shape[1]):
            unit, parent = units[b, n], parents[b, n]
            kind = 0 if unit == last[b, parent] else 1  # a repeated unit needs a blank before it
            voiced = total = extended[b, n, 0, 0] = extended[b, n, 0, 1] = NEVER
            for t in range(lengths[rows[b]]):
                silent = total + frames[t, blank]
                voiced = log_add(voiced, paths[b, parent, t, kind]) + frames[t, unit]
                total = log_add(silent, voiced)
                extended[b, n, t + 1, 0], extended[b, n, t + 1, 1] = silent, total
    return extended
