"""A recogniser as the training loop sees it."""

import itertools
import logging
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from speechkit.asr.model.file import Model
from speechkit.asr.train import augment
from speechkit.asr.train.batches import Take, padded, plan_batches
from speechkit.asr.train.index import Index
from speechkit.asr.train.loss import joint_loss, targets
from speechkit.config.asr import AsrConfig
from speechkit.config.model import EncoderConfig
from speechkit.data.audio import read_audio
from speechkit.data.fbank import Fbank
from speechkit.data.source import AudioError
from speechkit.errors import SpeechkitError
from speechkit.training.task import Planned

log = logging.getLogger(__name__)

LARGEST_DYNAMIC_CHUNK = 25


def draw_chunks(config: EncoderConfig, frames: int, random: np.random.Generator) -> tuple[int, int]:
    """(chunk, left chunks) for a batch of so many encoder frames: half the time, the whole utterance."""
    if not config.dynamic_chunk:
        return config.static_chunk, -1
    size = int(random.integers(1, max(frames, 2)))
    if size > frames // 2:
        return 0, -1
    chunk = size % LARGEST_DYNAMIC_CHUNK + 1
    return chunk, int(random.integers(max((frames - 1) // chunk, 1))) if config.dynamic_left_chunk else -1


class RecognitionTask:
    def __init__(
        self, model: Model, train: Index, dev: Index, config: AsrConfig, device: torch.device
    ) -> None:
        self.recogniser, self.train, self.dev, self.config = model, train, dev, config
        self.model: torch.nn.Module = model.network
        self.heads: Sequence[torch.nn.Module] = model.network.unit_layers()
        self.header = model.header()
        self.epoch_weight = float(train.utterances)
        self.fbank = Fbank(model.features).to(device)
        self.unreadable: set[str] = set()

    def plan(self, epoch: int) -> Iterator[Planned]:
        random = np.random.default_rng([self.config.seed, epoch])
        for takes in plan_batches(self.train, self.config.train, self.config.augment, random):
            yield self._planned(takes, int(random.integers(1 << 62)))

    def plan_dev(self) -> Iterator[Planned]:
        batches = plan_batches(self.dev, self.config.train, None, np.random.default_rng(0))
        return (self._planned(takes, None) for takes in batches)

    def _planned(self, takes: list[Take], seed: int | None) -> Planned:
        seconds = sum(take.utterance.frames for take in takes) * self.recogniser.features.frame_shift / 1000
        longest = padded(takes[0].frames)
        return Planned((takes, seed), len(takes), seconds, len(takes) * longest * (1 + longest / 2000))

    def load(self, items: tuple[list[Take], int | None]) -> dict[str, Any]:
        """A batch without a seed is for validation, and is not augmented."""
        takes, seed = sorted(items[0], key=lambda take: take.speed), items[1]
        model, subsampling = self.recogniser, self.recogniser.network.encoder.subsampling
        waves = [self._read(take) for take in takes]
        sizes = np.array([len(wave) for wave in waves])
        speeds, tempos = np.array([(take.speed, take.tempo) for take in takes]).T
        resampled = (sizes / speeds).astype(np.int64)
        lengths = np.maximum((self.fbank.frames(resampled) / tempos).astype(np.int64), subsampling.context)
        frames = padded(int(lengths.max()))
        least = self.fbank.window_size + (frames - 1) * self.fbank.hop
        wave = np.zeros((len(takes), max(sizes.max(), least)), np.int16)
        for row, samples in zip(wave, waves, strict=True):
            row[: len(samples)] = samples
        transcripts = [take.utterance.units for take in takes]
        encoded = subsampling.frames(torch.from_numpy(lengths)).tolist()
        batch: dict[str, Any] = targets(transcripts, model.tokenizer.sos, model.tokenizer.eos)
        batch |= {
            "wave": torch.from_numpy(wave),
            "lengths": torch.from_numpy(lengths),
            "heard": torch.from_numpy(sizes > 0),
            "ctc_lengths": (encoded, [len(units) for units in transcripts]),
            "chunks": (model.config.encoder.static_chunk, -1),
        }
        if seed is None:
            return batch
        random = np.random.default_rng(seed)
        batch["chunks"] = draw_chunks(model.config.encoder, max(encoded), random)
        batch["speeds"] = [(speed, len(list(rows))) for speed, rows in itertools.groupby(speeds.tolist())]
        batch["samples"] = max(int(resampled.max()), self.fbank.window_size)
        return batch | augment.draw(self.config.augment, lengths, tempos, frames, self.fbank.bins, random)

    def losses(self, batch: dict[str, Any]) -> dict[str, Tensor]:
        with torch.autocast(batch["wave"].device.type, enabled=False):
            if "source" in batch:
                mean = self.recogniser.network.encoder.mean
                features = augment.spectrogram(self.fbank, batch, self.config.augment, mean)
            else:
                features = self.fbank(batch["wave"])
        return joint_loss(self.recogniser, features, batch)

    def _read(self, take: Take) -> np.ndarray:
        """The samples; none if the file has gone bad since it was listed."""
        try:
            return read_audio(take.utterance.audio, self.recogniser.features.sample_rate)
        except AudioError as error:
            if take.utterance.key not in self.unreadable:
                self.unreadable.add(take.utterance.key)
                log.warning(
                    "skipping %s (%d unreadable so far): %s", take.utterance.key, len(self.unreadable), error
                )
            if len(self.unreadable) > max(1, self.config.corpus.max_unreadable * self.train.utterances):
                raise SpeechkitError(
                    f"more than corpus.max_unreadable of the audio is unreadable: {error}"
                ) from None
            return np.zeros(0, np.int16)
