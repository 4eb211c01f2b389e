"""Where a recogniser goes wrong: by speaker, by word and by utterance."""

from collections.abc import Mapping
from functools import cached_property
from typing import NamedTuple

import numpy as np

from speechkit.asr.scoring import Counts, Score

OUTCOMES = "correct", "sub", "del", "ins"
MOST_COLUMNS = 120


class Column(NamedTuple):
    outcome: str
    reference: str
    hypothesis: str


class Errors(Score):
    """A score that can be taken apart."""

    @cached_property
    def table(self) -> np.ndarray:
        """(utterances, 4): the Counts of each."""
        return np.array(self._grouped(self._pair, len(self.keys)))

    @property
    def errors(self) -> np.ndarray:
        return self.table[:, 1:].sum(1)

    @property
    def tokens(self) -> np.ndarray:
        return self.table[:, :3].sum(1)

    def by_speaker(self, speakers: Mapping[str, str]) -> dict[str, Counts]:
        ids: dict[str, int] = {}
        group = np.array([ids.setdefault(speakers.get(key, "(unknown)"), len(ids)) for key in self.keys])
        return dict(zip(ids, map(Counts._make, self._grouped(group[self._pair], len(ids))), strict=True))

    def confusions(self, outcome: str, most: int) -> list[tuple[int, Column]]:
        """The commonest errors of one kind, with their counts."""
        at, size = self._outcome == OUTCOMES.index(outcome), len(self._tokens)
        pairs, counts = np.unique(self._ref[at].astype(np.int64) * size + self._hyp[at], return_counts=True)
        return [
            (int(counts[i]), Column(outcome, self._tokens[pairs[i] // size], self._tokens[pairs[i] % size]))
            for i in np.argsort(-counts, kind="stable")[:most]
        ]

    def worst(self, most: int) -> list[int]:
        """The utterances with the most errors, the shorter first among equals."""
        errors = self.errors
        return [int(at) for at in np.lexsort((self.tokens, -errors))[:most] if errors[at]]

    def alignment(self, utterance: int) -> list[Column]:
        """At most MOST_COLUMNS. A longer alignment starts shortly before its first error."""
        at = np.flatnonzero(self._pair == utterance)
        first = int(np.argmax(self._outcome[at] > 0))
        start = max(min(first - 5, len(at) - MOST_COLUMNS), 0)
        return [
            Column(OUTCOMES[self._outcome[i]], self._tokens[self._ref[i]], self._tokens[self._hyp[i]])
            for i in at[start : start + MOST_COLUMNS]
        ]
