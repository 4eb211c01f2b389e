"""Augmentation. The host draws the random choices, and the device applies them to the whole batch."""

import functools
import math
from fractions import Fraction
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from speechkit.config.model import AugmentConfig
from speechkit.data.fbank import Fbank

SINC_REACH = 24
"""Input samples on each side of an output sample."""


@functools.cache
def _resampler(speed: float, device: torch.device) -> Tensor:
    """A windowed-sinc matrix from a block of input, with its margins, to a block of output."""
    ratio = Fraction(speed).limit_denominator(100)
    repeats = -(-64 // ratio.denominator)
    inputs = torch.arange(-SINC_REACH, ratio.numerator * repeats + SINC_REACH, dtype=torch.float64)
    distance = inputs.unsqueeze(1) - torch.arange(ratio.denominator * repeats, dtype=torch.float64) * float(
        ratio
    )
    cutoff = 0.97 * min(1, 1 / speed)
    window = torch.cos(distance.clamp(-SINC_REACH, SINC_REACH) * (math.pi / 2 / SINC_REACH)) ** 2
    return (cutoff * torch.sinc(cutoff * distance) * window).float().to(device)


def change_speed(wave: Tensor, speed: float, samples: int) -> Tensor:
    """The first `samples` samples of each row of (B, N) played `speed` times as fast, padded with silence."""
    if speed == 1:
        return F.pad(wave, (0, samples - wave.size(1)))
    matrix = _resampler(speed, wave.device)
    hop, blocks = len(matrix) - 2 * SINC_REACH, -(-samples // matrix.size(1))
    wave = F.pad(wave, (SINC_REACH, blocks * hop + SINC_REACH - wave.size(1)))
    return (wave.unfold(1, len(matrix), hop).contiguous() @ matrix).flatten(1)[:, :samples]


def _spans(
    sizes: np.ndarray, widest: Any, count: int, random: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """(count, B, 1) starts and ends of random spans in rows of the given sizes."""
    starts = random.integers(0, sizes, (count, len(sizes)))
    return starts[..., None], (starts + random.integers(1, widest + 1, starts.shape))[..., None]


def _masked(
    sizes: np.ndarray, widest: Any, count: int, total: int, random: np.random.Generator
) -> np.ndarray:
    starts, ends = _spans(sizes, widest, count, random)
    return np.logical_or.reduce((starts <= np.arange(total)) & (np.arange(total) < ends))


def draw(
    config: AugmentConfig,
    lengths: np.ndarray,
    tempos: np.ndarray,
    frames: int,
    bins: int,
    random: np.random.Generator,
) -> dict[str, Tensor]:
    """The choices for a batch of `lengths` frames, padded to `frames`, as `spectrogram` takes them."""
    rows = len(lengths)
    widest = np.clip((lengths * config.time_mask_share).astype(int), 1, config.time_mask_frames)
    time_mask = _masked(lengths, widest, config.time_masks, frames, random)
    source = steps = np.broadcast_to(np.arange(frames), (rows, frames))
    for start, end in zip(
        *_spans(lengths, config.substitution_frames, config.substitutions, random), strict=True
    ):
        source = np.where((start <= steps) & (steps < end), steps - random.integers(0, start + 1), source)
    choices = {
        "source": (source * tempos[:, None]).astype(np.int64),
        "time_mask": np.take_along_axis(time_mask, source, 1),
        "bin_mask": _masked(
            np.full(rows, bins), config.frequency_mask_bins, config.frequency_masks, bins, random
        ),
    }
    if config.gain_db:
        choices["gain"] = (random.uniform(-1, 1, (rows, 1, 1)) * config.gain_db * math.log(10) / 10).astype(
            np.float32
        )
    if config.frequency_warp:
        # Both ends of the mel axis stay put, and a random point between them moves.
        axis = np.linspace(0, 1, bins)
        shift = random.uniform(-1, 1, (rows, 1)) * config.frequency_warp
        knee = random.uniform(0.3, 0.7, (rows, 1))
        warped = axis + shift * np.minimum(axis, knee * (1 - axis) / (1 - knee))
        choices["warp"] = (np.clip(warped, 0, 1) * (bins - 1)).astype(np.float32)
    return {name: torch.from_numpy(value) for name, value in choices.items()}


def spectrogram(fbank: Fbank, batch: dict[str, Any], config: AugmentConfig, mean: Tensor) -> Tensor:
    """(B, T, bins) augmented features of a training batch, whose rows are grouped by speed."""
    speeds, counts = zip(*batch["speeds"], strict=True)
    groups = zip(batch["wave"].float().split(counts), speeds, strict=True)
    wave = torch.cat([change_speed(rows, speed, batch["samples"]) for rows, speed in groups])
    if config.dither:
        wave.add_(torch.randn_like(wave), alpha=config.dither)
    features = fbank(wave)
    source = batch["source"].clamp(max=features.size(1) - 1)
    features = features.gather(1, source.unsqueeze(2).expand(-1, -1, features.size(2)))
    if "warp" in batch:
        bins = torch.arange(features.size(2), device=features.device).unsqueeze(1)
        features = features @ (1 - (batch["warp"].unsqueeze(1) - bins).abs()).clamp(min=0)
    if "gain" in batch:
        features += batch["gain"]
    masked = batch["time_mask"].unsqueeze(2) | batch["bin_mask"].unsqueeze(1)
    return torch.where(masked, mean if config.mask_value == "mean" else 0.0, features)
