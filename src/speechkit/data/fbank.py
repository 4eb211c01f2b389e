"""Kaldi's log mel filterbank, batched, for any device."""

from typing import Any

import torch
from torch import Tensor, nn

from speechkit.config.corpus import FeatureConfig

LOW_HZ = 20.0
PREEMPHASIS = 0.97
FLOOR = torch.finfo(torch.float32).eps
CACHED_FRAMES = 512
"""On a CPU, this many frames go through all the steps together, while they are in the cache."""


def mel_filters(bins: int, fft_size: int, rate: int) -> Tensor:
    """Triangles that are evenly spaced in mel, as (fft_size // 2 + 1, bins)."""

    def mel(hertz: Tensor) -> Tensor:
        return 1127 * torch.log1p(hertz.double() / 700)

    low, high = mel(torch.tensor([LOW_HZ, rate / 2], device="cpu"))
    centres = mel(torch.arange(fft_size // 2 + 1, device="cpu").double() * rate / fft_size)
    position = (centres - low) / (high - low) * (bins + 1)
    return (1 - (position[:, None] - torch.arange(1, bins + 1, device="cpu")).abs()).clamp(min=0).float()


class Fbank(nn.Module):
    """Povey window, DC removal, pre-emphasis, power spectrum; whole frames only and no dither."""

    window: Tensor
    filters: Tensor

    def __init__(self, config: FeatureConfig) -> None:
        super().__init__()
        self.window_size, self.hop = config.window_size, config.hop
        self.fft_size = 1 << (self.window_size - 1).bit_length()
        self.bins = config.num_mel_bins
        window = (
            torch.hann_window(self.window_size, periodic=False, dtype=torch.float64, device="cpu") ** 0.85
        )
        self.register_buffer(
            "window", nn.functional.pad(window.float(), (0, self.fft_size - self.window_size)), False
        )
        self.register_buffer("filters", mel_filters(self.bins, self.fft_size, config.sample_rate), False)

    def frames(self, samples: Any) -> Any:
        """Frames in so many samples: an int, an array or a tensor."""
        return ((samples - self.window_size) // self.hop + 1) * (samples >= self.window_size)

    def forward(self, wave: Tensor) -> Tensor:
        """(B, N) samples on the 16-bit scale to (B, T, F) float32."""
        batch, count = len(wave), self.frames(wave.shape[1])
        features = wave.new_empty((batch, count, self.bins), dtype=torch.float32)
        if not features.numel():
            return features
        with torch.autocast(wave.device.type, enabled=False):
            if wave.device.type != "cpu":
                return self._features(wave)
            rows = max(CACHED_FRAMES // count, 1)
            parts = max(round(count / CACHED_FRAMES), 1)
            step = -(-count // parts)
            for row in range(0, batch, rows):
                for first in range(0, count, step):
                    span = slice(first * self.hop, (first + step - 1) * self.hop + self.window_size)
                    features[row : row + rows, first : first + step] = self._features(
                        wave[row : row + rows, span]
                    )
        return features

    def _features(self, wave: Tensor) -> Tensor:
        wave = wave.float()
        # Pre-emphasis is linear, so it is done once and not in each of the overlapping frames. Only a frame's
        # first sample would differ, and the window is zero there.
        padded = nn.functional.pad(wave, (1, self.fft_size - self.window_size))
        emphasised = (padded[:, 1:] - padded[:, :-1]).add_(padded[:, :-1], alpha=1 - PREEMPHASIS)
        mean = wave.unfold(1, self.window_size, self.hop).sum(2, keepdim=True).div_(self.window_size)
        frames = emphasised.unfold(1, self.fft_size, self.hop) - mean.mul_(1 - PREEMPHASIS)
        spectrum = torch.fft.rfft(frames.mul_(self.window))
        squares = torch.view_as_real(spectrum).square_()
        return ((squares[..., 0] + squares[..., 1]) @ self.filters).clamp_(min=FLOOR).log_()
