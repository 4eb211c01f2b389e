"""Audio and spectrograms as data: addresses, which keep the page in one file."""

import base64
import io

import numpy as np
import soundfile

from speechkit.data.audio import read_blocks
from speechkit.data.source import Audio

MOST_SECONDS = 15
RANGE_DB = 70


def opening(audio: Audio, rate: int) -> np.ndarray:
    """The int16 samples of the first MOST_SECONDS. The rest is never read."""
    samples = np.zeros(0, np.int16)
    for block in read_blocks(audio, rate):
        samples = np.concatenate([samples, block])
        if len(samples) >= MOST_SECONDS * rate:
            break
    return samples[: MOST_SECONDS * rate]


def _address(kind: str, file: io.BytesIO) -> str:
    return f"data:{kind};base64,{base64.b64encode(file.getvalue()).decode()}"


def playable(samples: np.ndarray, rate: int) -> str:
    """Lossless, so that what is heard is what the model heard or made."""
    soundfile.write(file := io.BytesIO(), samples, rate, format="FLAC")
    return _address("audio/flac", file)


def spectrogram(samples: np.ndarray, rate: int) -> str:
    """A picture from 0 Hz to half the rate, with a column every 5 ms. The loudest point is black."""
    from PIL import Image

    size = rate // 40
    frames = np.lib.stride_tricks.sliding_window_view(np.pad(samples, size // 2 + 1), size)[:: rate // 200]
    level = 20 * np.log10(np.abs(np.fft.rfft(frames * np.hanning(size))) + 1)
    shade = ((max(level.max(), RANGE_DB) - level) / RANGE_DB).clip(0, 1)
    Image.fromarray((255 * shade.T[::-1]).astype(np.uint8)).save(file := io.BytesIO(), "JPEG", quality=80)
    return _address("image/jpeg", file)
