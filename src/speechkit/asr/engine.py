"""The four searches over one encoder pass, in batches of like length."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from typing import TypeVar

import numpy as np
import torch
from torch import Tensor

from speechkit.asr.inference import inference_dtype, inferring, prepared, side_by_side
from speechkit.asr.model.file import Model
from speechkit.asr.search.attention import attention_search
from speechkit.asr.search.greedy import greedy_search
from speechkit.asr.search.hotwords import build_automaton, read_hotwords
from speechkit.asr.search.prefix import Fusion, PrefixSearch, best_units
from speechkit.asr.search.rescoring import decoder_scores, rerank
from speechkit.asr.search.types import Encoded, Hypothesis
from speechkit.config.decode import DecodeConfig, Mode, trained_modes
from speechkit.data.fbank import Fbank
from speechkit.errors import ConfigError
from speechkit.training.hardware import keep_freed_memory

T = TypeVar("T")

BATCH_SECONDS = {"cpu": 40, "cuda": 600}
"""Most audio in a batch, padding included."""
PREFIX_MODES: tuple[Mode, ...] = ("ctc_prefix_beam_search", "attention_rescoring")


class Engine:
    """`fusion` adds a language model to the prefix beam search; `first_pass` takes that search's place."""

    def __init__(
        self,
        model: Model,
        config: DecodeConfig,
        device: torch.device,
        hotwords: Sequence[str] = (),
        fusion: Fusion | None = None,
        first_pass: Callable[[Encoded], list[list[Hypothesis]]] | None = None,
    ) -> None:
        self.config, self.device, self.fusion, self.first_pass = config, device, fusion, first_pass
        self.tokenizer, self.features, self.loss = model.tokenizer, model.features, model.loss
        self.can_stream, trained_chunk = model.config.encoder.can_stream, model.config.encoder.static_chunk
        self.chunk = trained_chunk if config.chunk_size is None else max(config.chunk_size, 0)
        if self.chunk not in (0, trained_chunk):
            self.check_streams()
        if refused := [mode for mode in config.modes if mode not in trained_modes(model.loss)]:
            raise ConfigError(
                f"{refused[0]} needs a head that loss.ctc_weight={self.loss.ctc_weight} left untrained"
            )
        phrases = [*hotwords, *(read_hotwords(config.hotwords) if config.hotwords else ())]
        if (phrases or fusion or first_pass) and not set(config.modes) & set(PREFIX_MODES):
            raise ConfigError(f"hotwords and language models need the mode {' or '.join(PREFIX_MODES)}")
        if first_pass and (phrases or fusion):
            raise ConfigError("a graph search takes neither hotwords nor a second language model")
        self.hotwords = build_automaton(phrases, self.tokenizer, config.hotword_boost) if phrases else None
        self.dtype = inference_dtype(config, model.config, device)
        self.fbank, self.network = (
            Fbank(model.features).to(device),
            prepared(model.network, device, self.dtype),
        )
        self.subsampling = self.network.encoder.subsampling
        keep_freed_memory()

    def check_streams(self) -> None:
        if not self.can_stream:
            raise ConfigError(
                "this model cannot stream or decode in chunks: that takes training with "
                "model.encoder.dynamic_chunk (or static_chunk) and, for a conformer, model.encoder.causal"
            )

    @property
    def frame_seconds(self) -> float:
        """The length of an encoder frame."""
        return self.subsampling.rate * self.features.hop / self.features.sample_rate

    def running(self) -> AbstractContextManager[None]:
        return inferring(self.device)

    def map(self, waves: Sequence[np.ndarray], work: Callable[[Encoded], Sequence[T]]) -> list[T | None]:
        """Encode int16 waves and return what `work` gives for each, in order. It may run in several threads.

        A wave too short for one encoder frame gives None.
        """
        results: list[T | None] = [None] * len(waves)

        def run(batch: list[int]) -> None:
            with self.running():
                for index, result in zip(batch, work(self.encode([waves[i] for i in batch])), strict=True):
                    results[index] = result

        side_by_side(run, list(self._batches([len(wave) for wave in waves])), self.device)
        return results

    def _batches(self, lengths: Sequence[int]) -> Iterator[list[int]]:
        usable = [
            i for i, length in enumerate(lengths) if self.fbank.frames(length) >= self.subsampling.context
        ]
        usable.sort(key=lambda index: -lengths[index])
        budget = BATCH_SECONDS[self.device.type] * self.features.sample_rate
        batch: list[int] = []
        padding = 0
        for index in usable:
            longest = lengths[batch[0] if batch else index]
            padding += longest - lengths[index]
            # A batch of its own costs about as much as this much padding.
            wasteful = padding > budget * (0.05 if self.device.type == "cpu" else 0.5)
            if batch and (
                wasteful or len(batch) == self.config.batch_size or (len(batch) + 1) * longest > budget
            ):
                yield batch
                batch, padding = [], 0
            batch.append(index)
        if batch:
            yield batch

    def encode(self, waves: Sequence[np.ndarray]) -> Encoded:
        lengths, device = np.array([len(wave) for wave in waves]), self.device
        padded = np.zeros((len(waves), lengths.max()), np.int16)
        for row, wave in zip(padded, waves, strict=True):
            row[: len(wave)] = wave
        features = self.fbank(torch.from_numpy(padded).to(device))
        counts = torch.from_numpy(self.fbank.frames(lengths)).to(device)
        frames, counts = self.network.encoder(features, counts, self.chunk, self.config.left_chunks)
        return Encoded(frames, counts, self.log_probs(frames))

    def log_probs(self, frames: Tensor) -> Tensor:
        logits = self.network.ctc(frames)
        logits[..., self.tokenizer.blank] -= self.config.blank_penalty
        return logits.log_softmax(-1)

    def search(self, encoded: Encoded, nbest: int = 1) -> list[dict[Mode, list[Hypothesis]]]:
        """For each utterance and each of the config's modes, up to `nbest` hypotheses, best first."""
        config, modes, found = self.config, self.config.modes, dict[Mode, list[list[Hypothesis]]]()
        if "ctc_greedy_search" in modes:
            found["ctc_greedy_search"] = greedy_search(encoded, self.tokenizer.blank)
        if set(modes) & set(PREFIX_MODES):
            found["ctc_prefix_beam_search"] = (self.first_pass or self._prefix_search)(encoded)
        if "attention_rescoring" in modes:
            found["attention_rescoring"] = self.rescore(encoded, found["ctc_prefix_beam_search"])
        if "attention" in modes:
            guidance = config.ctc_guidance if self.loss.ctc_weight else 0
            found["attention"] = attention_search(
                self.network.decoder,
                encoded,
                self.tokenizer,
                config.beam,
                guidance,
                config.length_penalty,
                nbest,
            )
        return [{mode: found[mode][row][:nbest] for mode in modes} for row in range(len(encoded.lengths))]

    def new_prefix_search(self) -> PrefixSearch:
        return PrefixSearch(self.config.beam, self.tokenizer.blank, self.hotwords, self.fusion)

    def _prefix_search(self, encoded: Encoded) -> list[list[Hypothesis]]:
        scores, units = best_units(encoded.log_probs, self.config.beam)
        beams = []
        for row, length in enumerate(encoded.lengths.tolist()):
            search = self.new_prefix_search()
            search.feed(scores[row, :length], units[row, :length])
            beams.append(search.hypotheses())
        return beams

    def rescore(self, encoded: Encoded, beams: Sequence[Sequence[Hypothesis]]) -> list[list[Hypothesis]]:
        """Rank each utterance's hypotheses (at least one) again with the decoders."""
        sequences = [[hypothesis.units for hypothesis in beam] for beam in beams]
        ends, share = (self.tokenizer.sos, self.tokenizer.eos), self.config.reverse_weight
        scores = decoder_scores(self.network.decoder, encoded, sequences, *ends)
        if (reverse := self.network.reverse_decoder) and share and self.loss.reverse_weight:
            backwards = [[units[::-1] for units in group] for group in sequences]
            scores += share * (decoder_scores(reverse, encoded, backwards, *ends) - scores)
        return [rerank(beam, row, self.config.ctc_weight) for beam, row in zip(beams, scores, strict=True)]
