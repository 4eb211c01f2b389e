"""HTS label files: contexts, their states and their lengths in frames."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from speechkit.errors import SpeechkitError
from speechkit.files import read_lines

UNITS_PER_MS = 10_000
MAX_FRAMES = 100_000
MAX_PHONES = 20_000
MAX_CONTEXT = 2_000
MAX_SECONDS = 10_000
"""Times with a decimal point are seconds up to here, and 100 ns units beyond."""

_STATE = re.compile(r"\[\d\]")


@dataclass(frozen=True)
class Labels:
    """One utterance."""

    contexts: Sequence[str]
    """One per phone, without a state number."""
    states: int = 1
    """Lines per phone: 1 if phone-aligned, usually 5 if state-aligned."""
    durations: np.ndarray | None = None
    """(phones, states) in frames. None if the labels are untimed."""
    start: int = 0
    """The frame at which the first phone starts."""
    source: str = "labels"
    """What to call the utterance in messages."""

    def timed(self) -> np.ndarray:
        """The durations, which must be there."""
        if self.durations is None:
            raise SpeechkitError(f"{self.source} has no times; each line must be `start end context`")
        return self.durations

    def with_durations(self, frames: np.ndarray) -> "Labels":
        """Replace the durations by one value per line, each rounded to whole frames."""
        lines = len(self.contexts) * self.states
        if frames.size != lines:
            raise SpeechkitError(f"{self.source} has {lines} lines, but {frames.size} durations were given")
        if not (np.all(frames >= 0) and 0 < np.rint(frames).sum() <= MAX_FRAMES):
            raise SpeechkitError(
                f"the durations for {self.source} must be frame counts that add up to 1 to {MAX_FRAMES:,}"
            )
        return replace(self, durations=np.rint(frames).astype(np.int64).reshape(-1, self.states))

    def silent(self, patterns: Sequence[str]) -> np.ndarray:
        """(phones,) whether each context contains one of the patterns, less its outer stars."""
        parts = [pattern.strip("*") for pattern in patterns]
        return np.array([any(part in context for part in parts) for context in self.contexts])


def read_labels(path: Path, shift_ms: float = 5.0) -> Labels:
    """Read state- or phone-aligned labels, timed or not.

    A time t lies in frame floor(t / shift), and a line lasts until the frame of the next one.
    """
    numbers: list[int] = []
    rows: list[list[str]] = []
    for number, line in read_lines(path):
        if len(rows) >= 8 * MAX_PHONES or len(line) > 2 * MAX_CONTEXT:  # a phone has at most eight states
            raise _too_large(path)
        numbers.append(number)
        rows.append(line.split())
    if not rows:
        raise SpeechkitError(f"{path} holds no labels")
    timed = len(rows[0]) > 1
    for number, row in zip(numbers, rows, strict=True):
        if len(row) < 3 if timed else len(row) > 1:  # HTK may add a score and other names
            expected = "`start end context`" if timed else "a context alone, as on the first line"
            raise SpeechkitError(f"{path}:{number}: expected {expected}")
    contexts, states = _phones([row[2 if timed else 0] for row in rows], numbers, path)
    if not timed:
        return Labels(contexts, states, source=str(path))
    edges = _edges(rows, numbers, path, round(shift_ms * UNITS_PER_MS))
    return Labels(contexts, states, np.diff(edges).reshape(-1, states), int(edges[0]), str(path))


def _too_large(path: Path) -> SpeechkitError:
    return SpeechkitError(
        f"{path}: the limits are {MAX_PHONES:,} phones and {MAX_CONTEXT:,} characters a context"
    )


def _phones(lines: list[str], numbers: list[int], path: Path) -> tuple[list[str], int]:
    """The context of each phone, and the number of lines that each has."""
    marks = [line[-3:] for line in lines]
    states = 1
    if _STATE.fullmatch(marks[0]):
        states = marks.index("[2]", 1) if "[2]" in marks[1:] else len(marks)
        cycle = [f"[{state + 2}]" for state in range(states)] * -(-len(marks) // states)
        if marks != cycle:
            at = next((i for i, mark in enumerate(marks) if mark != cycle[i]), len(marks))
            raise SpeechkitError(
                f"{path}:{numbers[min(at, len(marks) - 1)]}: state {cycle[at]} is missing; "
                "every phone needs the same states, in order from [2]"
            )
        lines = [line[:-3] for line in lines[::states]]
    elif "[2]" in marks:
        raise SpeechkitError(
            f"{path}:{numbers[marks.index('[2]')]}: has a state number, unlike the first line"
        )
    if len(lines) > MAX_PHONES or max(map(len, lines)) > MAX_CONTEXT:
        raise _too_large(path)
    return lines, states


def _edges(rows: list[list[str]], numbers: list[int], path: Path, shift: int) -> np.ndarray:
    """The first frame of each line, then the frame after the last."""
    fields = [field for row in rows for field in row[:2]]
    try:
        times = np.array(list(map(float, fields))).reshape(-1, 2)
    except ValueError:
        times = np.array([float(f) if re.fullmatch(r"\d+\.?\d*", f) else -1 for f in fields]).reshape(-1, 2)
    if times.max() < MAX_SECONDS and any("." in field for field in fields):
        times = np.rint(times * 1000 * UNITS_PER_MS)
    starts, ends = times.T
    if (bad := ~((starts >= 0) & (starts <= ends) & (ends < 2**53))).any():
        at = int(bad.argmax())
        raise SpeechkitError(
            f"{path}:{numbers[at]}: expected a start and a later end, in 100 ns units or in seconds "
            f"with a decimal point, not `{rows[at][0]} {rows[at][1]}`"
        )
    if (bad := (np.abs(starts[1:] - ends[:-1]) >= shift) | (starts[1:] < starts[:-1])).any():
        at = int(bad.argmax()) + 1
        raise SpeechkitError(
            f"{path}:{numbers[at]}: starts at {rows[at][0]}, but the line before ends at {rows[at - 1][1]}; "
            "lines must follow each other, with any gap labelled as silence"
        )
    edges = np.append(starts, ends[-1]).astype(np.int64) // shift
    if not 0 < edges[-1] - edges[0] <= MAX_FRAMES:
        raise SpeechkitError(
            f"{path} spans {edges[-1] - edges[0]:,} frames, outside 1 to {MAX_FRAMES:,}; "
            "times must be in 100 ns units, or in seconds with a decimal point"
        )
    return edges


def read_floats(path: Path, width: int) -> np.ndarray:
    """(rows, width) from one of Merlin's headerless float32 files."""
    if (size := path.stat().st_size) % (4 * width) or not size:
        raise SpeechkitError(
            f"{path}: {size:,} bytes is not a whole number of rows of {width} float32 values"
        )
    values = np.fromfile(path, np.float32).reshape(-1, width)
    if not np.isfinite(values).all():
        raise SpeechkitError(f"{path} holds values that are not finite numbers")
    return values
