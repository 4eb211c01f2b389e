"""Many recordings of any length through an engine, in order and in bounded memory."""

import logging
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from speechkit.asr.engine import BATCH_SECONDS, Engine
from speechkit.asr.pauses import cut, sounding
from speechkit.asr.search.types import Encoded
from speechkit.data.audio import Info, read_blocks
from speechkit.data.source import Audio, AudioError
from speechkit.progress import Progress

log = logging.getLogger(__name__)

T = TypeVar("T")
Source = Audio | np.ndarray
"""An array holds int16 samples at the model's rate."""

POOLED_BATCHES = 32
"""So many batches' worth of audio is read ahead and sorted by length."""
POOLED_RECORDINGS = 10_000


class Piece(NamedTuple, Generic[T]):
    start: float
    end: float
    sound: tuple[float, float]
    """Without the silence at its ends, if that was asked for."""
    result: T


@dataclass
class Recording(Generic[T]):
    key: str
    seconds: float = 0.0
    pieces: list[Piece[T]] = field(default_factory=list)
    error: str | None = None


class _Reader:
    """Reads sources in blocks, saying once which rates are converted, and showing progress in recordings."""

    def __init__(self, rate: int, progress: Progress | None) -> None:
        self.rate, self.progress, self.rates = rate, progress, {rate}

    def blocks(self, source: Source, recording: Recording) -> Iterator[np.ndarray]:
        declared: list[Info] = []
        shown = 0.0
        try:
            for block in (
                read_blocks(source, self.rate, declared.append) if isinstance(source, Audio) else [source]
            ):
                recording.seconds += len(block) / self.rate
                if declared and declared[0].rate not in self.rates:
                    self.rates.add(declared[0].rate)
                    log.info(
                        "resampling %d Hz audio, such as %s, to %d Hz", declared[0].rate, source, self.rate
                    )
                if declared and self.progress:
                    share = min(recording.seconds / max(declared[0].seconds, 1e-3), 1)
                    self.progress.advance(share - shown)
                    shown = share
                yield block
        except AudioError as error:
            recording.error = str(error)
        if self.progress:
            self.progress.advance(1 - shown)


def process(
    engine: Engine,
    sources: Iterable[tuple[str, Source]],
    work: Callable[[Encoded], Sequence[T]],
    progress: Progress | None = None,
    timed: bool = False,
) -> Iterator[Recording[T]]:
    """Yield each recording with what `work` gave for its pieces. An unreadable one has only an error."""
    rate = engine.features.sample_rate
    reader, room = _Reader(rate, progress), POOLED_BATCHES * BATCH_SECONDS[engine.device.type] * rate
    pool: list[tuple[Recording[T], int, np.ndarray]] = []
    read: list[Recording[T]] = []
    pooled = 0

    def flush() -> Iterator[Recording[T]]:
        nonlocal pooled
        for (owner, first, wave), result in zip(pool, engine.map([p[2] for p in pool], work), strict=True):
            if result is not None:
                start, end = first / rate, (first + len(wave)) / rate
                low, high = sounding(wave, rate) if timed else (0, end - start)
                owner.pieces.append(Piece(start, end, (start + low, start + high), result))
        for recording in read:
            yield Recording(recording.key, error=recording.error) if recording.error else recording
        pool.clear()
        read.clear()
        pooled = 0

    for key, source in sources:
        recording = Recording[T](key)
        for first, wave in cut(reader.blocks(source, recording), rate, engine.config.max_seconds):
            pool.append((recording, first, wave))
            if (pooled := pooled + len(wave)) >= room:
                yield from flush()
        read.append(recording)
        if len(read) >= POOLED_RECORDINGS:
            yield from flush()
    yield from flush()
