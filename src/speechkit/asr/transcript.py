"""What a recogniser returns. Times are seconds on the recording's clock."""

import re
from dataclasses import dataclass
from typing import NamedTuple

from speechkit.data.text import UNSPACED

_BETWEEN_UNSPACED = re.compile(f"(?<=[{UNSPACED}])\n(?=[{UNSPACED}])")


def joined(texts: list[str]) -> str:
    """With a space between texts, except between Chinese characters."""
    return _BETWEEN_UNSPACED.sub("", "\n".join(filter(None, texts))).replace("\n", " ")


class Word(NamedTuple):
    """A Chinese character is a word."""

    text: str
    start: float
    end: float
    confidence: float


class Alternative(NamedTuple):
    text: str
    score: float


@dataclass(frozen=True, slots=True)
class Segment:
    """A stretch of audio that was decoded in one piece."""

    text: str
    start: float
    end: float
    words: tuple[Word, ...] = ()
    nbest: tuple[Alternative, ...] = ()
    """Distinct texts, best first."""
    final: bool = True
    """False for a stream's partial result, which a later one replaces."""

    def placed(self, start: float, end: float) -> "Segment":
        """Moved from a clock that starts with it to that of its recording."""
        words = (
            Word(w.text, round(w.start + start, 3), round(w.end + start, 3), w.confidence) for w in self.words
        )
        return Segment(self.text, round(start, 3), round(end, 3), tuple(words), self.nbest, self.final)


@dataclass(frozen=True)
class Transcript:
    key: str
    duration: float
    segments: tuple[Segment, ...]
    error: str | None = None
    """Why the audio could not be read. There are no segments then."""

    @property
    def text(self) -> str:
        return joined([segment.text for segment in self.segments])

    @property
    def words(self) -> list[Word]:
        return [word for segment in self.segments for word in segment.words]

    def __str__(self) -> str:
        return self.text
