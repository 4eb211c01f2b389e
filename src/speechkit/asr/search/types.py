"""What the searches take and give."""

from typing import NamedTuple

from torch import Tensor


class Encoded(NamedTuple):
    """A batch after the encoder. Every utterance has at least one frame."""

    frames: Tensor
    """(B, T, D)"""
    lengths: Tensor
    """(B)"""
    log_probs: Tensor
    """(B, T, V) float32, from the CTC head."""


class Hypothesis(NamedTuple):
    units: tuple[int, ...]
    score: float
    """A log-probability, or a weighted sum of several."""
    bonus: float = 0.0
    """The part of `score` that comes from hotwords and fusion, which rescoring does not scale."""
