"""What a recogniser returns. Times are seconds on the recording's clock."""

from dataclasses import dataclass
from typing import NamedTuple

from speechkit.data.text import close_up


def joined(texts: list[str]) -> str:
    """With a space between texts, except between Chinese characters."""
    return close_up(" ".join(filter(None, texts)))


class Word(NamedTuple):
    """A Chinese character is a word."""

    text: str
    start: float
    end: float
    confidence: float


def confined(words: list[Word], low: float, high: float) -> tuple[Word, ...]:
    """The words between two times. CTC may place a first or last word out in the silence."""
    least, moved = min(0.04, (high - low) / max(len(words), 1)), []
    for number, word in enumerate(words):
        latest = high - least * (len(words) - number)
        start = min(max(word.start, low), latest)
        low = min(max(word.end, start + least), latest + least)
        moved.append(Word(word.text, round(start, 3), round(low, 3), word.confidence))
    return tuple(moved)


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

    def placed(self, start: float, end: float, sound: tuple[float, float]) -> "Segment":
        """Moved from a clock that starts with it to that of its recording, on which `sound` is given."""
        words = (Word(w.text, w.start + start, w.end + start, w.confidence) for w in self.words)
        return Segment(self.text, round(start, 3), round(end, 3), confined(list(words), *sound), self.nbest)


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
