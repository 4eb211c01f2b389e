"""What defines Kaldi's filterbank: its constants, window and filters. Imports no torch."""

import numpy as np

from speechkit.config.corpus import FeatureConfig

LOW_HZ = 20.0
PREEMPHASIS = 0.97
FLOOR = float(np.finfo(np.float32).eps)


def window(config: FeatureConfig) -> np.ndarray:
    """Povey's window, padded with zeros to the size of the FFT."""
    size = config.window_size
    return np.pad(np.hanning(size) ** 0.85, (0, (1 << (size - 1).bit_length()) - size)).astype(np.float32)


def filters(config: FeatureConfig) -> np.ndarray:
    """Triangles that are evenly spaced in mel, as (frequencies, bins)."""
    hertz = np.fft.rfftfreq(len(window(config)), 1 / config.sample_rate)
    mel, low = np.log1p(hertz / 700), np.log1p(LOW_HZ / 700)
    position = (mel - low) / (mel[-1] - low) * (config.num_mel_bins + 1)
    return np.maximum(1 - abs(position[:, None] - np.arange(1, config.num_mel_bins + 1)), 0).astype(
        np.float32
    )
