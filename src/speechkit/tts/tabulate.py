"""One label file as a matrix with named columns, as Merlin's front end writes it."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from speechkit.errors import ConfigError, SpeechkitError
from speechkit.tts.labels import Labels, read_floats
from speechkit.tts.linguistic import SUBPHONE_COLUMNS, choose_subphone, duration_targets, label_features
from speechkit.tts.questions import Questions

log = logging.getLogger(__name__)


class Table(NamedTuple):
    labels: Labels
    matrix: np.ndarray
    names: list[str]
    by_frame: bool
    """Otherwise every phone has the same number of rows."""

    def with_extra(self, path: Path) -> "Table":
        """Add the per-frame values of a float32 file."""
        if not self.by_frame:
            raise ConfigError("--extra needs frame features")
        values, frames = read_floats(path, 1), len(self.matrix)
        if len(values) % frames:
            raise SpeechkitError(f"{path} holds {len(values)} values, which {frames} frames cannot share")
        names = [*self.names, *(f"extra_{i}" for i in range(len(values) // frames))]
        return self._replace(matrix=np.hstack([self.matrix, values.reshape(frames, -1)]), names=names)

    def without(self, silence: Sequence[str]) -> "Table":
        """Drop the rows of the phones that match a pattern."""
        labels = self.labels
        rows = labels.timed().sum(1) if self.by_frame else len(self.matrix) // len(labels.contexts)
        if not len(matrix := self.matrix[np.repeat(~labels.silent(silence), rows)]):
            raise SpeechkitError(f"{labels.source} is all silence")
        return self._replace(matrix=matrix)


def of_features(labels: Labels, question_file: Path, subphone: str, by_frame: bool) -> Table:
    kind, questions = choose_subphone(subphone, labels.states, by_frame), Questions.read(question_file)
    matrix = label_features(labels, questions, kind, frames=by_frame)
    if questions.never_matched(matrix[:, : len(questions.names)]).all():
        log.warning("no question in %s matches %s", question_file, labels.source)
    return Table(labels, matrix, [*questions.names, *SUBPHONE_COLUMNS[kind]], by_frame)


def of_durations(labels: Labels, unit: str) -> Table:
    """The lengths of each phone's states or, if `unit` is phone, of the whole."""
    matrix = duration_targets(labels, per_phone=unit == "phone")
    return Table(labels, matrix, [f"{unit}_frames_{i + 1}" for i in range(matrix.shape[1])], False)
