"""Global feature statistics, and WeNet's and Kaldi's files of them."""

import json
from pathlib import Path
from typing import NamedTuple

import numpy as np

from speechkit.errors import SpeechkitError

MAX_BYTES = 10_000_000


class Stats(NamedTuple):
    """Sums over frames of the features and of their squares, in float64."""

    sums: np.ndarray
    squares: np.ndarray
    frames: int

    def merge(self, other: "Stats") -> "Stats":
        return Stats(self.sums + other.sums, self.squares + other.squares, self.frames + other.frames)

    def moments(self, name: object) -> tuple[np.ndarray, np.ndarray]:
        """Mean and inverse standard deviation in float32. `name` is for the error."""
        if self.frames <= 0:
            raise SpeechkitError(f"{name}: the statistics cover no frames")
        mean = self.sums / self.frames
        variance = self.squares / self.frames - mean**2
        if bad := np.flatnonzero(~(np.isfinite(variance) & (variance > 1e-9))).tolist():
            raise SpeechkitError(
                f"{name}: the variance of mel bins {bad[:8]} is not positive. The audio is silent, "
                "features.num_mel_bins is too high for the window, or the sums overflowed in another tool"
            )
        return mean.astype(np.float32), (variance**-0.5).astype(np.float32)

    def to_json(self) -> str:
        sums = {"mean_stat": self.sums.tolist(), "var_stat": self.squares.tolist()}
        return json.dumps({**sums, "frame_num": self.frames, "version": 1}) + "\n"


def read_stats(path: Path) -> Stats:
    """Read WeNet's JSON or Kaldi's text."""
    with open(path, encoding="utf-8-sig", errors="replace") as file:
        text = file.read(MAX_BYTES).strip()
    try:
        if text.startswith("{"):
            fields = json.loads(text)
            sums, squares = np.array([fields["mean_stat"], fields["var_stat"]], np.float64)
            stats = Stats(sums, squares, int(fields["frame_num"]))
        else:
            rows = np.array(text[text.index("[") + 1 : text.index("]")].split(), np.float64).reshape(2, -1)
            stats = Stats(rows[0, :-1], rows[1, :-1], int(rows[0, -1]))
        if stats.sums.ndim != 1 or not stats.sums.size:
            raise ValueError
    except (ValueError, KeyError, TypeError, IndexError, OverflowError, RecursionError):
        raise SpeechkitError(
            f"{path}: not CMVN statistics. Expected JSON with mean_stat, var_stat and frame_num, "
            "or Kaldi's text form (copy-matrix --binary=false)"
        ) from None
    return stats


def read_cmvn(path: Path) -> tuple[np.ndarray, np.ndarray]:
    """A file's mean and inverse standard deviation."""
    return read_stats(path).moments(path)
