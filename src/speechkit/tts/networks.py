"""Building the two networks for a corpus's statistics, and their batches."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from speechkit.config.tts import AcousticConfig, NetworkConfig
from speechkit.tts.model import AcousticNetwork, DurationNetwork
from speechkit.tts.normalise import Statistics
from speechkit.tts.store import Utterance

PHONE_MULTIPLE, FRAME_MULTIPLE = 8, 32
"""Lengths are rounded up to these, because the CPU's kernels are prepared afresh for each shape."""


def build(config: NetworkConfig, statistics: Statistics) -> AcousticNetwork | DurationNetwork:
    centre = torch.from_numpy(statistics.answers.min_max(statistics.answers.mean))
    _, frame_inputs, states, outputs = (len(columns.mean) for columns in statistics)
    if isinstance(config, AcousticConfig):
        return AcousticNetwork(config, centre, states, frame_inputs, outputs)
    return DurationNetwork(config, centre, states)


def padded(arrays: Sequence[np.ndarray], multiple: int) -> Tensor:
    """Stack (length, ...) arrays, with zeros after each."""
    length = -(-max(map(len, arrays)) // multiple) * multiple
    stacked = np.zeros((len(arrays), length, *arrays[0].shape[1:]), arrays[0].dtype)
    for row, array in zip(stacked, arrays, strict=True):
        row[: len(array)] = array
    return torch.from_numpy(stacked)


def phone_batch(utterances: Sequence[Utterance], statistics: Statistics) -> dict[str, Tensor]:
    """What the duration network reads."""
    return {
        "answers": padded([statistics.answers.min_max(one.answers) for one in utterances], PHONE_MULTIPLE),
        "phone_mask": padded([np.ones((len(one.answers), 1), bool) for one in utterances], PHONE_MULTIPLE),
    }


def frame_batch(utterances: Sequence[Utterance], statistics: Statistics, subphone: str) -> dict[str, Tensor]:
    """What the acoustic network reads."""
    logs = [
        np.log((one.durations + 1) / (statistics.durations.mean + 1), dtype=np.float32) for one in utterances
    ]
    phones = [np.repeat(np.arange(len(one.answers)), one.durations.sum(1)) for one in utterances]
    frames = [statistics.frames.min_max(one.frame_inputs(subphone)) for one in utterances]
    return phone_batch(utterances, statistics) | {
        "log_durations": padded(logs, PHONE_MULTIPLE),
        "phone_of_frame": padded(phones, FRAME_MULTIPLE),
        "frames": padded(frames, FRAME_MULTIPLE),
        "frame_mask": padded([np.ones((len(rows), 1), bool) for rows in phones], FRAME_MULTIPLE),
    }
