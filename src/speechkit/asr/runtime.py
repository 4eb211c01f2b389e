"""Decoding as a deployed runtime does: an exported model, a graph search, then attention rescoring."""

import logging
import time
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple, TypeVar

import numpy as np
import torch
from torch import Tensor

from speechkit.asr.export_script import encode, load_script, running
from speechkit.asr.export_weights import read_export
from speechkit.asr.model.layers import within
from speechkit.asr.pauses import cut
from speechkit.asr.scoring import Score
from speechkit.asr.transcript import joined
from speechkit.config.decode import DecodeConfig
from speechkit.config.lm import RuntimeConfig, SearchConfig
from speechkit.data.audio import read_audio
from speechkit.data.fbank import Fbank
from speechkit.data.source import AudioError, Entry
from speechkit.data.workers import in_order
from speechkit.errors import ConfigError, SpeechkitError
from speechkit.lm import tuning
from speechkit.lm.graph import Graph
from speechkit.lm.search import GraphSearch
from speechkit.progress import Progress
from speechkit.training.hardware import keep_freed_memory

log = logging.getLogger(__name__)

A = TypeVar("A")
B = TypeVar("B")
Units = tuple[int, ...]


class _Piece(NamedTuple):
    """An utterance after the encoder, or part of a long one."""

    frames: Tensor
    log_probs: np.ndarray
    attention: dict[Units, float]
    """The decoders' scores so far."""


class _Heard(NamedTuple):
    seconds: float
    pieces: list[_Piece]


class Runtime:
    def __init__(
        self, export: Path, graph: Path, config: RuntimeConfig, decode: DecodeConfig, jobs: int
    ) -> None:
        model = read_export(export)
        if config.chunk_size and not model.config.encoder.can_stream:
            raise ConfigError(
                "runtime.chunk_size is set, but this model cannot stream: it must be trained with "
                "model.encoder.dynamic_chunk and model.encoder.causal"
            )
        if not model.loss.ctc_weight:
            raise SpeechkitError("the graph search needs a CTC head, but the model was trained without one")
        self.script, self.tokenizer = load_script(export), model.tokenizer
        self.config, self.jobs = config, jobs
        self.fbank, self.rate = Fbank(model.features), model.features.sample_rate
        self.search = GraphSearch(Graph.load(graph, model.tokenizer))
        self.reverse_weight = decode.reverse_weight if self.script.is_bidirectional_decoder() else 0.0
        self.attends, self.max_seconds = model.loss.ctc_weight < 1, decode.max_seconds
        keep_freed_memory()

    def tune(self, entries: Sequence[Entry], char: bool, free: Collection[str]) -> SearchConfig:
        """The settings with the fewest errors on `entries`, which go through the encoder once."""
        heard = {e.key: h for e, h in zip(entries, self._map(self._hear, entries), strict=True) if h}
        references = {entry.key: entry.text for entry in entries if entry.key in heard}

        def score(config: SearchConfig) -> Score:
            texts = self._map(lambda utterance: self._text(utterance, config), heard.values())
            progress.advance()
            return Score(references, dict(zip(heard, texts, strict=True)), char, self.tokenizer.text)

        if not heard:
            log.warning("no dev audio could be read, so the search keeps its default weights")
            return self.config
        with Progress("tuning on dev", tuning.TRIALS + 1) as progress:
            best = tuning.tune(self.config, free, lambda config: score(config).counts.errors)
            counts = score(best).counts
        chosen = ", ".join(f"{name} {getattr(best, name):g}" for name in free)
        log.info(
            "tuned on %d dev utterances, to an error rate of %.2f %%: %s", len(heard), counts.wer, chosen
        )
        return best

    def decode(self, entries: Sequence[Entry], config: SearchConfig) -> tuple[dict[str, str], float]:
        """Texts by key, and the real-time factor. Unreadable audio is named and left out."""

        def work(entry: Entry) -> tuple[str, float] | None:
            heard = self._hear(entry)
            return (self._text(heard, config), heard.seconds) if heard else None

        self.search(np.zeros((1, len(self.tokenizer)), np.float32), config)  # loads the compiled code
        texts, seconds, started = {}, 0.0, time.perf_counter()
        with Progress("decoding", len(entries)) as progress:
            for entry, result in zip(entries, self._map(work, entries), strict=True):
                if result:
                    texts[entry.key], seconds = result[0], seconds + result[1]
                progress.advance()
        return texts, (time.perf_counter() - started) / seconds if seconds else 0.0

    def _map(self, work: Callable[[A], B], items: Iterable[A]) -> Iterator[B]:
        """One utterance on one thread for each job, so the results do not depend on their number."""

        def run(item: A) -> B:
            with running():
                return work(item)

        threads = torch.get_num_threads()
        pool = ThreadPoolExecutor(self.jobs, initializer=torch.set_num_threads, initargs=(1,))
        try:
            yield from (result for _, result in in_order(pool, items, run, self.jobs))
        finally:
            torch.set_num_threads(threads)

    def _hear(self, entry: Entry) -> _Heard | None:
        try:
            wave = read_audio(entry.audio, self.rate)
        except AudioError as error:
            log.warning("%s: %s", entry.key, error)
            return None
        pieces = []
        for _, samples in cut([wave], self.rate, self.max_seconds):
            features = self.fbank(torch.tensor(samples)[None])
            if features.size(1) > self.script.right_context():
                frames = encode(self.script, features, self.config.chunk_size, self.config.left_chunks)
                pieces.append(_Piece(frames, self.script.ctc_activation(frames)[0].numpy(), {}))
        return _Heard(len(wave) / self.rate, pieces)

    def _text(self, heard: _Heard, config: SearchConfig) -> str:
        if not (self.attends and config.rescoring_weight):
            config = config.model_copy(update={"nbest": 1})
        return joined([self.tokenizer.decode(self._best(piece, config)) for piece in heard.pieces])

    def _best(self, piece: _Piece, config: SearchConfig) -> Units:
        scores = self.search.hypotheses(piece.log_probs, config)
        if len(scores) == 1:
            return next(iter(scores))
        if new := [units for units in scores if units not in piece.attention]:
            piece.attention.update(zip(new, self._attend(new, piece.frames), strict=True))
        return max(scores, key=lambda units: scores[units] + config.rescoring_weight * piece.attention[units])

    def _attend(self, sequences: list[Units], frames: Tensor) -> list[float]:
        def padded(rows: Iterable[Units]) -> Tensor:
            return torch.nn.utils.rnn.pad_sequence([torch.tensor(row) for row in rows], True, 0)

        inputs = padded((self.tokenizer.sos, *units) for units in sequences)
        lengths = torch.tensor([len(units) + 1 for units in sequences])
        sides = self.script.forward_attention_decoder(inputs, lengths, frames, self.reverse_weight)
        total = torch.zeros(inputs.shape)
        for log_probs, step, share in zip(
            sides, (1, -1), (1 - self.reverse_weight, self.reverse_weight), strict=True
        ):
            if share:
                targets = padded((*units[::step], self.tokenizer.eos) for units in sequences)
                total += share * log_probs.gather(2, targets.unsqueeze(2)).squeeze(2)
        return (total * within(lengths, inputs.size(1))).sum(1).tolist()
