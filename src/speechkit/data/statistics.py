"""Stage 1: feature statistics over a training set."""

from collections.abc import Iterator, Sequence

import numpy as np

from speechkit.config.corpus import FeatureConfig
from speechkit.data.audio import read_blocks
from speechkit.data.cmvn import Stats
from speechkit.data.mel_kernel import MelKernel
from speechkit.data.source import AudioError
from speechkit.data.survey import leave_out
from speechkit.data.tables import Problems, Utterance
from speechkit.data.workers import in_chunks

CHUNK = 64
"""Utterances summed together. The order of all sums is fixed, so any number of jobs gives the same bits."""


def _features(kernel: MelKernel, utterance: Utterance, rate: int) -> Iterator[np.ndarray]:
    rest = np.zeros(0, np.int16)
    for block in read_blocks(utterance.audio, rate):
        samples = np.concatenate([rest, block]) if len(rest) else block
        features = kernel(samples)
        rest = samples[features.shape[1] * kernel.hop :]
        yield features


def accumulate(
    utterances: Sequence[Utterance],
    config: FeatureConfig,
    max_unreadable: float,
    jobs: int | None,
    problems: Problems,
) -> Stats:
    """Sum the undithered features, leaving out audio that is unreadable or shorter than one frame."""
    nothing = Stats(np.zeros(config.num_mel_bins), np.zeros(config.num_mel_bins), 0)

    def work(chunk: Sequence[Utterance]) -> tuple[Stats, list[tuple[str, str]], list[Utterance]]:
        kernel = MelKernel(config)
        total, faults, short = nothing, [], []
        for utterance in chunk:
            own = nothing
            try:
                for features in _features(kernel, utterance, config.sample_rate):
                    wide = features.astype(np.float64)
                    own = own.merge(Stats(wide.sum(1), np.einsum("ft,ft->f", wide, wide), wide.shape[1]))
            except AudioError as error:
                faults.append((utterance.key, str(error)))
                continue
            short += [utterance] * (not own.frames)
            total = total.merge(own)
        return total, faults, short

    total, faults = nothing, []
    for stats, unreadable, short in in_chunks("cmvn", work, utterances, CHUNK, jobs):
        total = total.merge(stats)
        faults += unreadable
        problems.dropped += [("audio shorter than one frame", u.key, str(u.audio)) for u in short]
    leave_out("train", faults, len(utterances), max_unreadable, problems)
    return total
