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
        return np.array(self.grouped(self.utterance, len(self.keys)))

    @property
    def errors(self) -> np.ndarray:
        return self.table[:, 1:].sum(1)

    @property
    def tokens(self) -> np.ndarray:
        return self.table[:, :3].sum(1)

    def by_speaker(self, speakers: Mapping[str, str]) -> dict[str, Counts]:
        ids: dict[str, int] = {}
        group = np.array([ids.setdefault(speakers.get(key, "(unknown)"), len(ids)) for key in self.keys])
        return dict(zip(ids, map(Counts._make, self.grouped(group[self.utterance], len(ids))), strict=True))

    def confusions(self, outcome: str, most: int) -> list[tuple[int, Column]]:
        """The commonest errors of one kind, with their counts."""
        at, size = self.outcome == OUTCOMES.index(outcome), len(self.spellings)
        pairs, counts = np.unique(self.ref[at].astype(np.int64) * size + self.hyp[at], return_counts=True)
        return [
            (
                int(counts[i]),
                Column(outcome, self.spellings[pairs[i] // size], self.spellings[pairs[i] % size]),
            )
            for i in np.argsort(-counts, kind="stable")[:most]
        ]

    def worst(self, most: int) -> list[int]:
        """The utterances with the most errors, the shorter first among equals."""
        errors = self.errors
        return [int(at) for at in np.lexsort((self.tokens, -errors))[:most] if errors[at]]

    def alignment(self, utterance: int) -> list[Column]:
        """At most MOST_COLUMNS. A longer alignment starts shortly before its first error."""
        at = np.flatnonzero(self.utterance == utterance)
        first = int(np.argmax(self.outcome[at] > 0))
        start = max(min(first - 5, len(at) - MOST_COLUMNS), 0)
        return [
            Column(OUTCOMES[self.outcome[i]], self.spellings[self.ref[i]], self.spellings[self.hyp[i]])
            for i in at[start : start + MOST_COLUMNS]
        ]
