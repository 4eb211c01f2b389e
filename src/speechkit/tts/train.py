"""The duration and acoustic models as tasks for the training loop."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from speechkit.config.train import LoopConfig
from speechkit.config.tts import AcousticConfig, NetworkConfig
from speechkit.training import checkpoints, loop, ranks
from speechkit.training.hardware import choose_device
from speechkit.training.task import Planned
from speechkit.tts.layout import FeaturePaths
from speechkit.tts.networks import FRAME_MULTIPLE, PHONE_MULTIPLE, build, frame_batch, padded, phone_batch
from speechkit.tts.normalise import Statistics
from speechkit.tts.store import Features

VERSION = 1
FEWEST_BATCHES = 32
"""A small corpus is cut into smaller batches, or it would get too few steps to learn."""
LENGTH_JITTER = 0.05
"""Batches hold utterances of about one length; this much noise mixes them anew in each epoch."""


class VoiceTask:
    """Whole utterances, weighted by their frames for the acoustic model and by their phones otherwise."""

    def __init__(
        self, config: NetworkConfig, features: Features, statistics: Statistics, shift_ms: float, seed: int
    ) -> None:
        self.config, self.features, self.statistics = config, features, statistics
        self.shift_ms, self.seed = shift_ms, seed
        self.acoustic = isinstance(config, AcousticConfig)
        torch.manual_seed(seed)
        self.model: nn.Module = build(config, statistics)
        self.heads: Sequence[nn.Module] = [self.model.get_submodule("output")]
        self.header = {"version": VERSION, "network": config.model_dump(mode="json")}
        self.frames = {key: int(one.durations.sum()) for key, one in features.utterances.items()}
        phones = {key: len(one.answers) for key, one in features.utterances.items()}
        self.lengths = self.frames if self.acoustic else phones
        self.epoch_weight = float(sum(self.lengths[key] for key in features.sets["train"]))

    def _batches(self, keys: Sequence[str], noise: np.ndarray | float, fewest: int = 1) -> list[Planned]:
        order = np.argsort(np.array([self.lengths[key] for key in keys]) * noise, kind="stable")
        batches = []
        for places in np.array_split(
            order, max(-(-len(keys) // self.config.batch_size), min(fewest, len(keys)))
        ):
            chosen = [keys[place] for place in places]
            lengths, frames = [self.lengths[key] for key in chosen], sum(self.frames[key] for key in chosen)
            batches.append(Planned(chosen, sum(lengths), frames * self.shift_ms / 1000, max(lengths)))
        return batches

    def plan(self, epoch: int) -> Iterator[Planned]:
        random, keys = np.random.default_rng([self.seed, epoch]), self.features.sets["train"]
        noise = random.uniform(1 - LENGTH_JITTER, 1 + LENGTH_JITTER, len(keys))
        batches = self._batches(keys, noise, FEWEST_BATCHES)
        return (batches[place] for place in random.permutation(len(batches)))

    def plan_dev(self) -> Iterator[Planned]:
        return iter(self._batches(self.features.sets["valid"], 1.0))

    def load(self, items: Sequence[str]) -> dict[str, Any]:
        utterances, statistics = [self.features.utterances[key] for key in items], self.statistics
        if self.acoustic:
            batch = frame_batch(utterances, statistics, self.features.front["subphone"])
            columns, multiple = statistics.acoustics, FRAME_MULTIPLE
            rows = [self.features.targets(key) for key in items]
        else:
            batch = phone_batch(utterances, statistics)
            columns, multiple = statistics.durations, PHONE_MULTIPLE
            rows = [one.durations for one in utterances]
        targets = padded(list(map(columns.standardise, rows)), multiple)
        return batch | {"targets": targets, "std": torch.from_numpy(columns.std)}

    def losses(self, batch: dict[str, Any]) -> dict[str, Tensor]:
        errors = self.model(batch) - batch["targets"]
        with torch.autocast(errors.device.type, enabled=False):
            if self.config.loss == "mse":
                each = errors.square().mean(2)
            elif self.acoustic:
                each = acoustic_loss(errors, batch["std"], self.features.vocoder.coefficients)
            else:
                each = duration_loss(errors, batch["std"])
        return {"loss": (each * batch["frame_mask" if self.acoustic else "phone_mask"][:, :, 0]).sum()}


def acoustic_loss(errors: Tensor, std: Tensor, coefficients: int) -> Tensor:
    """(batch, frames) from normalised errors: the cepstral distance that MCD averages, plus squared errors.

    Plain squared error gives F0 and voicing 2 parts in 187, and c59 as much as c1.
    """
    lf0 = 3 * coefficients
    weights = torch.zeros(2, len(std), device=std.device)
    weights[0, 1:coefficients] = std[1:coefficients].square()
    weights[1] = 0.3 / len(std)  # every column, so that MLPG can trust the deltas
    for column, weight in {0: 0.1, lf0 + 3: 0.15, lf0 + 4: 0.05}.items():  # c0, vuv, bap
        weights[1, column] += weight
    cepstral, rest = (errors.square() @ weights.T).unbind(2)
    return (cepstral + 1e-6).sqrt() + rest + 0.3 * errors[:, :, lf0].abs()  # F0 tracks have outliers


def duration_loss(errors: Tensor, std: Tensor) -> Tensor:
    """(batch, phones) from normalised errors: the squared error of the states, and that of their sum."""
    return errors.square().mean(2) + (errors @ std / std.norm()).square()


def train_network(
    network: NetworkConfig,
    config: LoopConfig,
    paths: FeaturePaths,
    statistics: Path,
    output: Path,
    *,
    folder: Path,
    shift_ms: float,
    seed: int,
    device: str,
) -> None:
    """Train in `folder`, or resume, and write the epoch with the lowest validation loss to `output`."""
    features = Features(paths, acoustics=isinstance(network, AcousticConfig))
    task = VoiceTask(network, features, Statistics.read(statistics), shift_ms, seed)
    loop.train(task, config, folder, seed, choose_device(device))
    if ranks.rank() == 0:
        checkpoints.save(checkpoints.average(folder, 1, "best"), output)
