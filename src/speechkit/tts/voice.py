"""A trained voice: one file that turns labels or text into speech."""

import logging
import os
from collections.abc import Sequence
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

from speechkit.config.tts import AcousticConfig, NetworkConfig
from speechkit.errors import ConfigError, SpeechkitError, check_version
from speechkit.training import checkpoints
from speechkit.tts.festival import text_to_labels
from speechkit.tts.labels import MAX_FRAMES, Labels, read_labels
from speechkit.tts.networks import build, frame_batch, phone_batch
from speechkit.tts.normalise import Columns, Statistics
from speechkit.tts.parameters import Parameters, generate
from speechkit.tts.questions import Questions
from speechkit.tts.store import Utterance
from speechkit.tts.vocoder import Vocoder

log = logging.getLogger(__name__)

KIND, VERSION = "speechkit voice", 1
PAUSE_MS = 300
"""The length of a silent phone that has no times."""


def voice_file(
    front: dict[str, Any],
    vocoder: Vocoder,
    statistics: Statistics,
    duration: dict[str, Any],
    acoustic: dict[str, Any],
    postfilter: float,
) -> dict[str, Any]:
    """The content of voice.pt, from the two model files and what they were trained on."""
    return {
        "kind": KIND,
        "version": VERSION,
        "front": front,
        "vocoder": asdict(vocoder),
        "postfilter": postfilter,
        "statistics": {name: torch.tensor(np.array(rows)) for name, rows in statistics._asdict().items()},
        "duration": duration,
        "acoustic": acoustic,
    }


class Voice:
    """`Voice.load("voice.pt").speak("Hello.")` gives samples at `sample_rate`."""

    def __init__(self, content: dict[str, Any]) -> None:
        self.front, self.postfilter = content["front"], content["postfilter"]
        self.questions = Questions(enumerate(self.front["questions"], 1))
        self.vocoder = Vocoder(**content["vocoder"])
        self.sample_rate = self.vocoder.sample_rate
        self.statistics = Statistics(**{k: Columns(*v.numpy()) for k, v in content["statistics"].items()})
        self.states = len(self.statistics.durations.mean)
        self.networks = {}
        for name, schema in (("duration", NetworkConfig), ("acoustic", AcousticConfig)):
            config = schema.model_validate(content[name]["network"])
            self.networks[name] = checkpoints.rebuilt(
                partial(build, config, self.statistics), content[name]["weights"]
            )

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "Voice":
        """Read a voice.pt. No code in the file is run."""
        content = checkpoints.load(Path(path))
        if content.get("kind") != KIND:
            raise SpeechkitError(f"{path} is not a voice; a voice recipe writes exp/NAME/voice.pt in stage 6")
        check_version(path, content.get("version"), VERSION)
        try:
            return cls(content)
        except (KeyError, TypeError, ValueError, RuntimeError) as error:
            raise SpeechkitError(f"{path} is not a complete voice ({str(error).splitlines()[0]})") from None

    def speak(
        self,
        text: str | None = None,
        *,
        labels: str | os.PathLike[str] | None = None,
        keep_times: bool = False,
        durations: Sequence[float] | np.ndarray | None = None,
        extra: np.ndarray | None = None,
    ) -> np.ndarray:
        """float32 samples in [-1, 1], from English `text` (through Festival) or from a label file.

        Durations are predicted, unless `keep_times` takes the file's or `durations` gives the frames of
        each line. `extra` is (frames, columns), for a voice that was trained with further inputs.
        """
        timed = keep_times or durations is not None
        if (text is None) == (labels is None):
            raise ConfigError("give either text or a label file")
        if (extra is None) == bool(width := self.front["extra_width"]) or (width and not timed):
            need = f"{width} extra input(s) per frame, and so fixed durations" if width else "no extra inputs"
            raise ConfigError(f"this voice takes {need}")
        if labels is not None:
            sentences = [read_labels(Path(labels), self.vocoder.shift_ms)]
        elif timed:
            raise ConfigError("only a label file can have its durations kept or given")
        else:
            sentences = text_to_labels(text or "", self.front["phones"])
        if durations is not None:
            sentences = [sentences[0].with_durations(np.asarray(durations))]
        pieces = []
        for sentence in sentences:
            utterance = self._utterance(sentence, timed, extra)
            if not timed:
                utterance = self.with_predicted_durations(utterance)
            pieces.append(self.vocoder.render(self.parameters(utterance), utterance.spoken, self.postfilter))
        return np.concatenate(pieces)

    def _utterance(self, labels: Labels, timed: bool, extra: np.ndarray | None) -> Utterance:
        answers, silent = self.questions.answer(labels.contexts), labels.silent(self.front["silence"])
        if self.questions.never_matched(answers).all():
            raise SpeechkitError(f"{labels.source} is not in this voice's label format: no question matches")
        if timed and labels.states != self.states:
            raise SpeechkitError(
                f"{labels.source} has {labels.states} line(s) per phone, but this voice needs {self.states} "
                "to take its durations"
            )
        timing = np.zeros((len(silent), self.states), np.int64)
        if timed:
            timing = labels.timed()
        elif labels.durations is None:
            timing[:, 0] = round(PAUSE_MS / self.vocoder.shift_ms)
        else:
            timing[:, 0] = labels.durations.sum(1)
        if extra is not None:
            shape = labels.start + int(timing.sum()), self.front["extra_width"]
            if extra.shape[1:] != shape[1:] or len(extra) < shape[0]:
                raise SpeechkitError(f"the extra inputs are {extra.shape}, but {labels.source} needs {shape}")
            extra = extra[labels.start :].astype(np.float32)
        if not timing[~silent].size or (timed and not timing[~silent].any()):
            raise SpeechkitError(f"{labels.source} is all silence")
        return Utterance(answers[~silent], silent, timing, extra)

    @torch.inference_mode()
    def with_predicted_durations(self, utterance: Utterance) -> Utterance:
        """Every spoken state gets at least one frame. Silent phones keep their length."""
        outputs = self.networks["duration"](phone_batch([utterance], self.statistics))
        frames = self.statistics.durations.restore(outputs[0, : len(utterance.answers)].numpy())
        # Rounding the running sum keeps each phone's total as near its prediction as whole frames allow.
        frames = np.diff(np.rint(frames.clip(1, MAX_FRAMES).cumsum(1)), prepend=0).clip(min=1)
        timing = utterance.timing.copy()
        timing[~utterance.silent] = frames
        if timing.sum() > MAX_FRAMES:
            raise SpeechkitError(f"the speech would last over {MAX_FRAMES:,} frames; split the labels")
        return replace(utterance, timing=timing)

    @torch.inference_mode()
    def parameters(self, utterance: Utterance) -> Parameters:
        """Vocoder parameters of the spoken frames, after MLPG and before the postfilter."""
        outputs = self.networks["acoustic"](frame_batch([utterance], self.statistics, self.front["subphone"]))
        columns = self.statistics.acoustics
        means = columns.restore(outputs[0, : utterance.durations.sum()].numpy())
        return generate(means, columns.std**2, self.vocoder.coefficients)
