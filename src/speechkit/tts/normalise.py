"""Merlin's two normalisers, and their statistics over the training set."""

from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

import numpy as np

from speechkit.errors import SpeechkitError
from speechkit.tts.layout import FeaturePaths
from speechkit.tts.store import Features, load_arrays, save_arrays

LOW, HIGH = 0.01, 0.99


class Columns(NamedTuple):
    """Statistics of each column. A constant column has the range and the deviation 1."""

    low: np.ndarray
    high: np.ndarray
    mean: np.ndarray
    std: np.ndarray

    @staticmethod
    def of(blocks: Iterable[np.ndarray]) -> "Columns":
        """From (rows, columns) blocks, with float64 sums about the first row."""
        origin, count, parts = None, 0, []
        for block in filter(len, blocks):
            origin = block[0].astype(np.float64) if origin is None else origin
            shifted, count = block - origin, count + len(block)
            parts.append(
                [block.min(0), block.max(0), shifted.sum(0), np.einsum("ij,ij->j", shifted, shifted)]
            )
        lows, highs, sums, squares = np.swapaxes(parts, 0, 1)
        low, high, offset = lows.min(0), highs.max(0), sums.sum(0) / count
        std = np.where(high > low, np.sqrt(squares.sum(0) / count - offset**2), 1)
        return Columns(*np.array([low, high, origin + offset, std], np.float32))

    def min_max(self, x: np.ndarray) -> np.ndarray:
        """Map the training range to 0.01 to 0.99, without clipping."""
        span = np.where(self.high > self.low, (self.high - self.low) / (HIGH - LOW), 1)
        return (x - self.low) / span + LOW

    def standardise(self, x: np.ndarray) -> np.ndarray:
        return (x.astype(np.float32, copy=False) - self.mean) / self.std

    def restore(self, z: np.ndarray) -> np.ndarray:
        """Undo `standardise`. A constant column gets its constant, whatever a network says."""
        return z * np.where(self.high > self.low, self.std, 0) + self.mean


class Statistics(NamedTuple):
    answers: Columns
    frames: Columns
    durations: Columns
    acoustics: Columns

    @staticmethod
    def read(path: Path) -> "Statistics":
        return Statistics(**{name: Columns(*rows) for name, rows in load_arrays(path)[1].items()})


def write_statistics(paths: FeaturePaths, tolerance: int, output: Path) -> None:
    """Measure the training set, silence left out."""
    features = Features(paths)
    features.check_lengths(tolerance)
    keys = features.sets["train"]
    if mute := [key for key in keys if not features.recorded(key).f0.any()]:
        raise SpeechkitError(
            f"no F0 was found in {', '.join(mute)}. Check the audio and vocoder.f0_floor and f0_ceil, "
            "or leave these out with corpus.ids."
        )
    utterances = [features.utterances[key] for key in keys]
    statistics = Statistics(
        Columns.of(one.answers for one in utterances),
        Columns.of(one.frame_inputs(features.front["subphone"]) for one in utterances),
        Columns.of(one.durations for one in utterances),
        Columns.of(map(features.targets, keys)),
    )
    save_arrays(output, {}, statistics._asdict())
