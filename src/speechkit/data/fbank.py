"""Kaldi's log mel filterbank, batched, for any device."""

from typing import Any

import torch
from torch import Tensor, nn

from speechkit.config.corpus import FeatureConfig
from speechkit.data import mel

BAND = 16
"""Filters in one matrix product. Each is zero nearly everywhere, so a few together need few frequencies."""
CACHED_FRAMES = 512
"""On a CPU, this many frames per thread go through all the steps together, while they are in the cache."""


class Fbank(nn.Module):
    """Povey window, DC removal, pre-emphasis, power spectrum; whole frames only and no dither."""

    window: Tensor
    filters: Tensor

    def __init__(self, config: FeatureConfig) -> None:
        super().__init__()
        self.window_size, self.hop = config.window_size, config.hop
        self.register_buffer("window", torch.from_numpy(mel.window(config)), False)
        self.fft_size, self.bins = len(self.window), config.num_mel_bins
        # Each row twice, for the squares of a frequency's real and imaginary parts.
        filters = torch.from_numpy(mel.filters(config).repeat(2, 0))
        self.register_buffer("filters", filters, False)
        self.bands = []
        for first in range(0, self.bins, BAND):
            used = filters[:, first : first + BAND].any(1).nonzero().flatten().tolist() or [0]
            self.bands.append((slice(used[0], used[-1] + 1), slice(first, first + BAND)))

    def frames(self, samples: Any) -> Any:
        """Frames in so many samples: an int, an array or a tensor."""
        return ((samples - self.window_size) // self.hop + 1) * (samples >= self.window_size)

    def forward(self, wave: Tensor) -> Tensor:
        """(B, N) samples on the 16-bit scale to (B, T, F) float32."""
        batch, count = len(wave), self.frames(wave.shape[1])
        with torch.autocast(wave.device.type, enabled=False):
            if batch * count and (wave.device.type != "cpu" or batch * count < 2 * CACHED_FRAMES):
                return self._features(wave)
            features = wave.new_empty((batch, count, self.bins), dtype=torch.float32)
            if not count:
                return features
            cached = CACHED_FRAMES * torch.get_num_threads()
            rows = max(cached // count, 1)
            parts = max(round(count / cached), 1)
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
        emphasised = (padded[:, 1:] - padded[:, :-1]).add_(padded[:, :-1], alpha=1 - mel.PREEMPHASIS)
        mean = wave.unfold(1, self.window_size, self.hop).sum(2, keepdim=True).div_(self.window_size)
        frames = emphasised.unfold(1, self.fft_size, self.hop) - mean.mul_(1 - mel.PREEMPHASIS)
        spectrum = torch.fft.rfft(frames.mul_(self.window))
        squares = torch.view_as_real(spectrum).square_().view(-1, self.fft_size + 2)
        energies = torch.cat([squares[:, rows] @ self.filters[rows, bins] for rows, bins in self.bands], 1)
        return energies.clamp_(min=mel.FLOOR).log_().view(len(wave), -1, self.bins)
