"""Stage 1: feature statistics over a training set."""

from collections.abc import Iterator, Sequence

import numpy as np
import torch

from speechkit.config.corpus import FeatureConfig
from speechkit.data.audio import AudioError, read_blocks
from speechkit.data.cmvn import Stats
from speechkit.data.fbank import Fbank
from speechkit.data.survey import leave_out
from speechkit.data.tables import Problems, Utterance
from speechkit.data.workers import in_chunks

CHUNK = 32
"""Utterances summed together. The order of all sums is fixed, so any number of jobs gives the same bits."""


def _features(fbank: Fbank, utterance: Utterance, rate: int) -> Iterator[torch.Tensor]:
    rest = np.zeros(0, np.int16)
    for block in read_blocks(utterance.audio, rate):
        samples = np.concatenate([rest, block]) if len(rest) else block
        features = fbank(torch.from_numpy(samples)[None])[0]
        rest = samples[len(features) * fbank.hop :]
        yield features


def accumulate(
    utterances: Sequence[Utterance],
    config: FeatureConfig,
    max_unreadable: float,
    jobs: int | None,
    problems: Problems,
) -> Stats:
    """Sum the undithered features, leaving out audio that is unreadable or shorter than one frame."""
    fbank = Fbank(config)
    nothing = Stats(np.zeros(fbank.bins), np.zeros(fbank.bins), 0)

    @torch.inference_mode()
    def work(chunk: Sequence[Utterance]) -> tuple[Stats, list[tuple[str, str]], list[Utterance]]:
        torch.set_num_threads(1)
        total, faults, short = nothing, [], []
        for utterance in chunk:
            own = nothing
            try:
                for features in _features(fbank, utterance, config.sample_rate):
                    wide = features.double()
                    own = own.merge(Stats(wide.sum(0).numpy(), wide.square_().sum(0).numpy(), len(wide)))
            except AudioError as error:
                faults.append((utterance.key, str(error)))
                continue
            short += [utterance] * (not own.frames)
            total = total.merge(own)
        return total, faults, short

    total, faults, threads = nothing, [], torch.get_num_threads()
    try:
        for stats, unreadable, short in in_chunks("cmvn", work, utterances, CHUNK, jobs):
            total = total.merge(stats)
            faults += unreadable
            problems.dropped += [("audio shorter than one frame", u.key, str(u.audio)) for u in short]
    finally:
        torch.set_num_threads(threads)
    leave_out("train", faults, len(utterances), max_unreadable, problems)
    return total
