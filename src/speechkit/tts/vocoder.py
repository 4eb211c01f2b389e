"""WORLD analysis and synthesis, with Merlin's mel-cepstra and postfilter as matrix products."""

import importlib.machinery
import importlib.util
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path
from types import ModuleType

import numpy as np

from speechkit.data.audio import conform, wav_bytes
from speechkit.errors import missing_extra
from speechkit.tts.parameters import UNVOICED, Parameters

PCM_GAIN = np.log(32768)
"""Merlin's c0 describes 16-bit sample values."""
WINDOW_F0 = 120.0
"""Merlin's WORLD sizes its windows for this F0 in unvoiced frames and, in D4C, in lower ones too."""


@cache
def world() -> ModuleType:
    """pyworld's extension. Its package only adds a version number, through the defunct pkg_resources."""
    package = importlib.util.find_spec("pyworld")
    folders = package and package.submodule_search_locations
    spec = folders and importlib.machinery.PathFinder.find_spec("pyworld.pyworld", folders)
    if not spec or not spec.loader:
        raise missing_extra("the WORLD vocoder", "tts")
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def _trapezium(points: int) -> np.ndarray:
    """Weights that average an even function, given at `points` frequencies from 0 to pi."""
    return np.r_[0.5, np.ones(points - 2), 0.5] / (points - 1)


@dataclass(frozen=True)
class Vocoder:
    sample_rate: int = 16000
    shift_ms: float = 5.0
    coefficients: int = 60
    alpha: float | None = None
    f0_floor: float = 71.0
    f0_ceil: float = 500.0

    @property
    def widths(self) -> tuple[int, int, int]:
        """Columns of mgc, lf0 and bap, whose bands are 3 kHz apart."""
        return self.coefficients, 1, int(min(15000, self.sample_rate / 2 - 3000) // 3000)

    @property
    def warping(self) -> float:
        """alpha, or else Merlin's value for the rate."""
        usual = np.interp(self.sample_rate, [16000, 22050, 44100, 48000], [0.58, 0.65, 0.76, 0.77])
        return round(float(usual), 2) if self.alpha is None else self.alpha

    @property
    def fft_size(self) -> int:
        return world().get_cheaptrick_fft_size(self.sample_rate, min(self.f0_floor, 71.0))

    def frames(self, seconds: float) -> int:
        """How many frames `analyse` gives."""
        return int(1000 * seconds / self.shift_ms) + 1

    @cached_property
    def _to_spectrum(self) -> np.ndarray:
        """(coefficients, bins): mel-cepstrum to log power."""
        linear = np.linspace(0, np.pi, self.fft_size // 2 + 1)
        warped = linear + 2 * np.arctan(self.warping * np.sin(linear) / (1 - self.warping * np.cos(linear)))
        return 2 * np.cos(np.outer(np.arange(self.coefficients), warped))

    @cached_property
    def _to_cepstrum(self) -> np.ndarray:
        """(bins, coefficients): log power to mel-cepstrum, a cosine transform along the warped axis."""
        linear = np.linspace(0, np.pi, self.fft_size // 2 + 1)
        slope = (1 - self.warping**2) / (1 - 2 * self.warping * np.cos(linear) + self.warping**2)
        matrix = self._to_spectrum.T / 2 * (slope * _trapezium(len(linear)))[:, None]
        matrix[:, 0] /= 2
        return matrix

    def analyse(self, samples: np.ndarray) -> Parameters:
        """Parameters of mono samples in [-1, 1]: DIO and StoneMask, CheapTrick, D4C."""
        signal, rate, pw = np.ascontiguousarray(samples, np.float64), self.sample_rate, world()
        f0, times = pw.dio(signal, rate, self.f0_floor, self.f0_ceil, frame_period=self.shift_ms)
        f0 = pw.stonemask(signal, f0, times, rate)
        power = pw.cheaptrick(signal, np.where(f0 > 0, f0, WINDOW_F0), times, rate, fft_size=self.fft_size)
        floored = np.where(f0 > 0, np.maximum(f0, WINDOW_F0), 0)
        # With no threshold D4C makes no voicing decision of its own.
        aperiodicity = pw.d4c(signal, floored, times, rate, threshold=0.0, fft_size=self.fft_size)
        mgc = np.log(power) @ self._to_cepstrum
        mgc[:, 0] += PCM_GAIN
        lf0 = np.log(f0, out=np.full_like(f0, UNVOICED), where=f0 > 0)
        streams = mgc, lf0[:, None], pw.code_aperiodicity(aperiodicity, rate)
        return Parameters(*(stream.astype(np.float32) for stream in streams))

    def postfilter(self, mgc: np.ndarray, strength: float = 1.4) -> np.ndarray:
        """Sharpen the formants by scaling coefficients 2 and up, and keep each frame's energy."""
        sharper = mgc.astype(np.float64)
        sharper[:, 2:] *= strength
        weights = _trapezium(self._to_spectrum.shape[1])
        before, after = (np.exp(c @ self._to_spectrum) @ weights for c in (mgc, sharper))
        sharper[:, 0] += np.log(before / after) / 2
        return sharper.astype(np.float32)

    def synthesise(self, parameters: Parameters) -> np.ndarray:
        """float32 samples, nominally in [-1, 1]."""
        rate, pw = self.sample_rate, world()
        power = np.exp(parameters.mgc @ self._to_spectrum - 2 * PCM_GAIN)
        bap = np.minimum(parameters.bap, 0).astype(np.float64, order="C")
        aperiodicity = pw.decode_aperiodicity(bap, rate, self.fft_size)
        f0 = np.minimum(parameters.f0, rate / 4)
        return pw.synthesize(f0, power, aperiodicity, rate, self.shift_ms).astype(np.float32)

    def render(self, parameters: Parameters, spoken: np.ndarray, postfilter: float) -> np.ndarray:
        """Samples in [-1, 1], given the parameters of the frames that the mask `spoken` marks."""
        whole = Parameters(*(np.zeros((len(spoken), width), np.float32) for width in self.widths))
        whole.mgc[spoken] = self.postfilter(parameters.mgc, postfilter)
        whole.lf0[spoken], whole.bap[spoken] = parameters.lf0, parameters.bap
        samples = self.synthesise(whole)
        return samples / max(1, np.abs(samples).max())  # quieter rather than clipped


def write_wav(path: Path, samples: np.ndarray, rate: int) -> None:
    path.write_bytes(wav_bytes(conform(samples, rate, rate), rate))
