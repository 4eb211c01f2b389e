"""A model made ready for inference on one device, and the four searches over its encoder pass."""

import copy
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TypeVar

import numpy as np
import torch
from torch import Tensor, nn

from speechkit.asr.model.file import Model
from speechkit.asr.search.attention import attention_search
from speechkit.asr.search.greedy import greedy_search
from speechkit.asr.search.prefix import prefix_search
from speechkit.asr.search.rescoring import decoder_scores, rerank
from speechkit.asr.search.types import Encoded, Hypothesis
from speechkit.config.decode import DecodeConfig, Mode
from speechkit.data.fbank import Fbank
from speechkit.training.hardware import choose_dtype, keep_freed_memory

T = TypeVar("T")

BATCH_SECONDS = {"cpu": 60, "cuda": 600}
"""Most audio in a batch, padding included."""


class Engine:
    def __init__(self, model: Model, config: DecodeConfig, device: torch.device) -> None:
        self.model, self.config, self.device = model, config, device
        self.tokenizer, self.features = model.tokenizer, model.features
        self.dtype = choose_dtype(config.precision, device)
        if self.dtype == torch.float16:
            self.dtype = torch.float32
        self.fbank = Fbank(model.features).to(device)
        self.network = copy.deepcopy(model.network).eval().requires_grad_(False).to(device)
        for module in self.network.modules():
            if isinstance(module, nn.Linear | nn.Conv2d):
                module.to(self.dtype)
        self.chunk = model.config.encoder.static_chunk if config.chunk_size is None else config.chunk_size
        keep_freed_memory()

    @contextmanager
    def running(self) -> Iterator[None]:
        """No gradients, and the chosen precision."""
        with (
            torch.inference_mode(),
            torch.autocast(self.device.type, self.dtype, self.dtype != torch.float32),
        ):
            yield

    def map(self, waves: Sequence[np.ndarray], work: Callable[[Encoded], Sequence[T]]) -> list[T | None]:
        """Encode int16 waves in batches of like length, and return what `work` gives for each, in order.

        A wave too short for one encoder frame gives None.
        """
        results: list[T | None] = [None] * len(waves)
        with self.running():
            for batch in self._batches([len(wave) for wave in waves]):
                for index, result in zip(batch, work(self.encode([waves[i] for i in batch])), strict=True):
                    results[index] = result
        return results

    def _batches(self, lengths: Sequence[int]) -> Iterator[list[int]]:
        context = self.network.encoder.subsampling.context
        usable = [index for index, length in enumerate(lengths) if self.fbank.frames(length) >= context]
        usable.sort(key=lambda index: -lengths[index])
        budget, first = BATCH_SECONDS[self.device.type] * self.features.sample_rate, 0
        while first < len(usable):
            size = min(max(budget // lengths[usable[first]], 1), self.config.batch_size)
            yield usable[first : first + size]
            first += size

    def encode(self, waves: Sequence[np.ndarray]) -> Encoded:
        lengths = np.array([len(wave) for wave in waves])
        padded = np.zeros((len(waves), lengths.max()), np.int16)
        for row, wave in zip(padded, waves, strict=True):
            row[: len(wave)] = wave
        features = self.fbank(torch.from_numpy(padded).to(self.device))
        counts = torch.from_numpy(self.fbank.frames(lengths)).to(self.device)
        frames, counts = self.network.encoder(features, counts, self.chunk, self.config.left_chunks)
        return Encoded(frames, counts, self.log_probs(frames))

    def log_probs(self, frames: Tensor) -> Tensor:
        logits = self.network.ctc(frames).float()
        logits[..., self.tokenizer.blank] -= self.config.blank_penalty
        return logits.log_softmax(-1)

    def search(
        self, encoded: Encoded, modes: Sequence[Mode], nbest: int = 1
    ) -> list[dict[Mode, list[Hypothesis]]]:
        """For each utterance and mode, up to `nbest` hypotheses, best first."""
        config, found = self.config, dict[Mode, list[list[Hypothesis]]]()
        if "ctc_greedy_search" in modes:
            found["ctc_greedy_search"] = greedy_search(encoded, self.tokenizer.blank)
        if "ctc_prefix_beam_search" in modes or "attention_rescoring" in modes:
            found["ctc_prefix_beam_search"] = prefix_search(encoded, config.beam, self.tokenizer.blank)
        if "attention_rescoring" in modes:
            found["attention_rescoring"] = self.rescore(encoded, found["ctc_prefix_beam_search"])
        if "attention" in modes:
            found["attention"] = attention_search(
                self.network.decoder,
                encoded,
                self.tokenizer,
                config.beam,
                config.ctc_guidance,
                config.length_penalty,
                nbest,
            )
        return [{mode: found[mode][row][:nbest] for mode in modes} for row in range(len(encoded.lengths))]

    def rescore(self, encoded: Encoded, beams: Sequence[Sequence[Hypothesis]]) -> list[list[Hypothesis]]:
        """Rank each utterance's hypotheses (at least one) again with the decoders."""
        ends = self.tokenizer.sos, self.tokenizer.eos
        sequences = [[hypothesis.units for hypothesis in beam] for beam in beams]
        scores = decoder_scores(self.network.decoder, encoded, sequences, *ends)
        reverse, share = self.network.reverse_decoder, self.config.reverse_weight
        if reverse and share and self.model.loss.reverse_weight:
            backwards = [[units[::-1] for units in group] for group in sequences]
            scores = (1 - share) * scores + share * decoder_scores(reverse, encoded, backwards, *ends)
        return [rerank(beam, row, self.config.ctc_weight) for beam, row in zip(beams, scores, strict=True)]
