"""Speech to text from Python."""

import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, Self, overload

import numpy as np

from speechkit.asr.alignment import align
from speechkit.asr.engine import Engine
from speechkit.asr.export_weights import is_export, read_export
from speechkit.asr.inputs import find_audio, key_of, names_several
from speechkit.asr.model.file import Model
from speechkit.asr.recordings import Source, process
from speechkit.asr.runtime_search import GraphPass, fusion
from speechkit.asr.search.types import Encoded
from speechkit.asr.streaming import Stream
from speechkit.asr.timing import make_segment
from speechkit.asr.transcript import Segment, Transcript
from speechkit.config.decode import DecodeConfig, Mode, trained_modes
from speechkit.config.layers import Setting
from speechkit.config.lm import TUNABLE, SearchConfig
from speechkit.config.load import build
from speechkit.config.section import Experiment
from speechkit.data.audio import conform
from speechkit.data.source import Audio, AudioError
from speechkit.errors import ConfigError, SpeechkitError
from speechkit.progress import Progress
from speechkit.training.hardware import choose_device

Sound = str | os.PathLike[str] | np.ndarray
PREFERRED: tuple[Mode, ...] = ("attention_rescoring", "ctc_prefix_beam_search", "attention")


def _defaults(model: Model) -> dict[str, Any]:
    """A model does badly on audio much longer than it was trained on."""
    mode = next(mode for mode in PREFERRED if mode in trained_modes(model.loss))
    return {"modes": (mode,), "max_seconds": min(max(3 * (model.mean_seconds or 5), 8), 40)}


class Recognizer:
    """A model with its search settings.

    >>> Recognizer.load("exp/an4/final.pt").transcribe("talk.flac").text
    """

    def __init__(self, engine: Engine) -> None:
        self.engine, self.mode = engine, engine.config.modes[0]

    @classmethod
    def load(
        cls,
        path: str | os.PathLike[str],
        *,
        mode: str | None = None,
        device: str = "auto",
        hotwords: Iterable[str] | str | os.PathLike[str] = (),
        graph: str | os.PathLike[str] | None = None,
        lm: str | os.PathLike[str] | None = None,
        **settings: Any,
    ) -> Self:
        """Read a model file or a TorchScript export, or the final.pt in a folder.

        `mode` defaults to attention_rescoring, `hotwords` are phrases or a file of them, and `settings` are
        the keys of the config's decode section, such as beam or precision.

        `graph` is a folder with a TLG.fst to search, and `lm` an ARPA or KenLM file for shallow fusion.
        With either, `settings` also takes the search's keys from the runtime section, such as word_penalty.
        """
        path = Path(path)
        if path.is_dir():
            path /= "final.pt"
        if not path.is_file():
            raise SpeechkitError(f"{path}: no such model file")
        if isinstance(hotwords, str | os.PathLike):
            settings["hotwords"], hotwords = os.fspath(hotwords), ()
        if mode:
            settings["modes"] = [mode]
        theirs = SearchConfig.model_fields if graph else TUNABLE if lm else ()
        search = {key: settings.pop(key) for key in theirs if key in settings}
        config = build(
            DecodeConfig, {key: Setting(value, "decode", Path()) for key, value in settings.items()}
        )
        chosen = choose_device(build(Experiment, {"device": Setting(str(device), "decode", Path())}).device)
        model = read_export(path) if is_export(path) else Model.load(path)
        unset = {key: value for key, value in _defaults(model).items() if key not in settings}
        if "ctc_weight" not in settings and not graph and model.rescoring_ctc_weight is not None:
            unset["ctc_weight"] = model.rescoring_ctc_weight
        config = config.model_copy(update=unset)
        first_pass = GraphPass(Path(graph), path, model.tokenizer, search) if graph else None
        fused = fusion(Path(lm), model.tokenizer, {} if graph else search) if lm else None
        config = first_pass.weighted(config) if first_pass else config
        return cls(Engine(model, config, chosen, list(hotwords), fused, first_pass))

    @overload
    def transcribe(  # type: ignore[overload-overlap]  # a str is also a sequence
        self, audio: Sound, sample_rate: int | None = None, *, nbest: int = 1
    ) -> Transcript: ...
    @overload
    def transcribe(
        self, audio: Sequence[Sound], sample_rate: int | None = None, *, nbest: int = 1
    ) -> list[Transcript]: ...
    def transcribe(
        self, audio: Sound | Sequence[Sound], sample_rate: int | None = None, *, nbest: int = 1
    ) -> Transcript | list[Transcript]:
        """One file or array of any length, or a list of them. An array needs its `sample_rate`.

        Raises if any cannot be read.
        """
        several = isinstance(audio, list | tuple)
        sounds: Any = audio if several else [audio]
        transcripts = list(self.run([self._source(sound, sample_rate) for sound in sounds], nbest))
        for transcript in transcripts:
            if transcript.error:
                raise AudioError(transcript.error)
        return transcripts if several else transcripts[0]

    def transcribe_all(
        self, *paths: str | os.PathLike[str], nbest: int = 1, allow_pipes: bool = False
    ) -> Iterator[Transcript]:
        """Files, folders and wav.scp tables, in order. An unreadable file's transcript has an `error`."""
        return self.run(find_audio(map(Path, paths), allow_pipes), nbest)

    def run(
        self, sources: Sequence[tuple[str, Source]], nbest: int = 1, timed: bool = True
    ) -> Iterator[Transcript]:
        """Like `transcribe_all`, over (key, source) pairs, and without word times unless `timed`."""
        engine = self.engine
        self._check(nbest)

        def work(encoded: Encoded) -> list[Segment]:
            # Several spellings can give one text, so an n-best list is drawn from the whole beam.
            found = engine.search(encoded, engine.config.beam if nbest > 1 else 1)
            log_probs = encoded.log_probs.cpu().numpy() if timed else None
            return [
                make_segment(
                    engine,
                    found[row][self.mode],
                    None if log_probs is None else log_probs[row, :length],
                    nbest,
                )
                for row, length in enumerate(encoded.lengths.tolist())
            ]

        with Progress("transcribing", len(sources)) as progress:
            for recording in process(engine, sources, work, progress, timed):
                segments = (
                    found.placed(start, end, sound)
                    for start, end, sound, found in recording.pieces
                    if found.text
                )
                yield Transcript(recording.key, recording.seconds, tuple(segments), recording.error)

    def align(self, audio: Sound, text: str, sample_rate: int | None = None) -> Transcript:
        """Time the words of `text`, which must be all that is said."""
        return align(self.engine, *self._source(audio, sample_rate), text)

    def stream(self, sample_rate: int, *, endpoint: float = 1.0, nbest: int = 1) -> Stream:
        """Start a stream, in which a pause of `endpoint` seconds ends an utterance."""
        self._check(nbest)
        return Stream(self.engine, sample_rate, endpoint, nbest)

    def _check(self, nbest: int) -> None:
        if not 1 <= nbest <= self.engine.config.beam:
            raise ConfigError(f"nbest must be from 1 to the beam, {self.engine.config.beam}, not {nbest}")

    def _source(self, audio: Sound, sample_rate: int | None) -> tuple[str, Source]:
        if isinstance(audio, str | os.PathLike):
            if names_several(Path(audio)):
                raise ConfigError(f"{audio} is not one recording; transcribe_all takes folders and tables")
            return key_of(Path(audio).stem), Audio(os.fspath(audio))
        if not hasattr(audio, "shape"):
            raise ConfigError(f"expected a path or an array of samples, not {type(audio).__name__}")
        if sample_rate is None:
            raise ConfigError("an array of samples needs its sample_rate")
        return "array", conform(audio, sample_rate, self.engine.features.sample_rate)
