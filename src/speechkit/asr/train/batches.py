"""Choosing which utterances share a batch."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from speechkit.asr.train.index import Index, Utterance
from speechkit.config.asr import TrainConfig
from speechkit.config.model import AugmentConfig

WINDOW_RUNS = 256
"""Runs that are mixed, sorted and batched together. This, not the corpus, bounds the memory."""
SPEEDS = (0.9, 1.0, 1.1)


class Take(NamedTuple):
    """An utterance as one epoch hears it."""

    utterance: Utterance
    speed: float
    tempo: float

    @property
    def frames(self) -> int:
        return int(self.utterance.frames / (self.speed * self.tempo))


def padded(frames: int) -> int:
    """Round a length up to one of few sizes: kernels are tuned for each new shape, and memory is reused."""
    step = max(16, 1 << max(frames.bit_length() - 5, 0))
    return -(-frames // step) * step


def plan_batches(
    index: Index, config: TrainConfig, augment: AugmentConfig | None, random: np.random.Generator
) -> Iterator[list[Take]]:
    """Every utterance once, in shuffled batches of similar length that fit the budget when padded."""
    order = random.permutation(len(index.offsets))
    for runs in np.array_split(order, -(-len(order) // WINDOW_RUNS)):
        utterances = index.read(np.sort(runs))
        takes = [_take(utterances[number], augment, random) for number in random.permutation(len(utterances))]
        takes.sort(key=lambda take: -padded(take.frames))
        batches, start = [], 0
        while start < len(takes):
            size = min(
                max(config.batch_frames // padded(takes[start].frames), 1), config.batch_size or len(takes)
            )
            batches.append(takes[start : start + size])
            start += size
        yield from (batches[number] for number in random.permutation(len(batches)))


def _take(utterance: Utterance, augment: AugmentConfig | None, random: np.random.Generator) -> Take:
    if augment:
        speed = SPEEDS[int(random.random() * len(SPEEDS))] if augment.speed_perturb else 1.0
        take = Take(utterance, speed, 1 + augment.tempo * (2 * random.random() - 1))
        if take.frames > utterance.least_frames:  # else it would be too fast for its transcript
            return take
    return Take(utterance, 1.0, 1.0)
