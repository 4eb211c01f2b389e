"""Line charts, as the coordinates that the page draws in SVG."""

import json
import math
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from speechkit.files import read_lines

WIDTH, HEIGHT = 440, 150
MOST_POINTS = 300

Ticks = list[tuple[float, str]]


@dataclass(frozen=True)
class Chart:
    title: str
    paths: dict[str, str]
    x_ticks: Ticks
    y_ticks: Ticks


def _round_values(low: float, high: float, log: bool) -> list[float]:
    """A few round numbers from `low` to `high`."""
    if log and high > 10 * low:
        powers = range(math.floor(math.log10(low)), math.ceil(math.log10(high)) + 1)
        values = [m * 10.0**power for power in powers for m in (1, 3) if m == 1 or len(powers) < 5]
        return [value for value in values if low <= value <= high][:: 1 + len(powers) // 10]
    unit = 10 ** math.floor(math.log10((high - low) / 6))
    step = next(m * unit for m in (1, 2, 5, 10) if m * unit * 6 >= high - low)
    return [at * step for at in range(math.ceil(low / step), math.floor(high / step) + 1)]


def _axis(values: np.ndarray, size: int, log: bool = False) -> tuple[np.ndarray, Ticks]:
    """The place of each value along an axis, and its ticks."""
    low, high = float(np.nanmin(values)), float(np.nanmax(values))
    if low == high:
        low, high = low - (abs(low) / 2 or 1), high + (abs(high) / 2 or 1)
    ticks = _round_values(low, high, log)
    scaled = np.r_[low, high, ticks, values]
    scaled = np.log(scaled) if log else scaled
    places = (scaled[2:] - scaled[0]) / (scaled[1] - scaled[0]) * size
    return places[len(ticks) :], [(round(float(places[at]), 1), f"{t:g}") for at, t in enumerate(ticks)]


def chart(title: str, lines: Mapping[str, np.ndarray], log: bool = False) -> Chart | None:
    """Draw (points, 2) lines of x and y. A y of NaN breaks the line. None if there is nothing to draw."""
    points = np.concatenate([np.zeros((0, 2)), *lines.values()])
    if np.isnan(points[:, 1]).all():
        return None
    log = log and bool(np.nanmin(points[:, 1]) > 0)
    (xs, x_ticks), (ys, y_ticks) = _axis(points[:, 0], WIDTH), _axis(points[:, 1], HEIGHT, log)
    paths, end = {}, 0
    for name, line in lines.items():
        start, end = end, end + len(line)
        moves = (
            f"L{xs[at]:.1f} {HEIGHT - ys[at]:.1f}"
            if at > start and not np.isnan(ys[at - 1])
            else f"M{xs[at]:.1f} {HEIGHT - ys[at]:.1f}h0"  # h0 shows a lone point
            for at in range(start, end)
            if not np.isnan(ys[at])
        )
        paths[name] = "".join(moves)
    return Chart(title + " (log scale)" * log, paths, x_ticks, [(HEIGHT - y, text) for y, text in y_ticks])


def loss_charts(metrics: Path, prefix: str = "") -> list[Chart]:
    """A chart for each loss in a metrics.jsonl. A line that a kill cut short is passed over."""
    curves: dict[str, dict[str, list[tuple[float, float]]]] = {"loss": {}, "ctc": {}, "attention": {}}
    for _, line in read_lines(metrics, on_error=lambda _: None) if metrics.exists() else ():
        try:
            row = json.loads(line)
            for name in curves.keys() & row.keys():
                point = float(row["epoch"]), math.nan if row[name] is None else float(row[name])
                curves[name].setdefault(row["split"], []).append(point)
        except (ValueError, KeyError, TypeError, AttributeError):
            continue
    charts = (
        chart(
            f"{prefix}{name.replace('ctc', 'CTC').removesuffix('loss')} loss by epoch".strip(),
            {split: _thinned(np.array(points)) for split, points in splits.items()},
            log=True,
        )
        for name, splits in curves.items()
    )
    return [one for one in charts if one]


def _thinned(points: np.ndarray) -> np.ndarray:
    return np.array([part.mean(0) for part in np.array_split(points, min(len(points), MOST_POINTS))])
