"""The content of a voice's report."""

from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from speechkit.data.audio import conform
from speechkit.data.source import Audio
from speechkit.errors import SpeechkitError
from speechkit.report.charts import chart
from speechkit.report.media import MOST_SECONDS, opening, playable, spectrogram
from speechkit.tts.layout import FeaturePaths
from speechkit.tts.parameters import Parameters
from speechkit.tts.store import Features, load_arrays

MOST_SENTENCES = 4


def sentences(
    paths: FeaturePaths, predictions: Path, wav: Path, recordings: Mapping[str, Path]
) -> list[dict[str, Any]]:
    """The first test sentences, recorded and generated. A missing recording is made from its features."""
    features, (_, arrays), rows = Features(paths), load_arrays(predictions), []
    vocoder, rate = features.vocoder, features.vocoder.sample_rate
    most_frames = vocoder.frames(MOST_SECONDS)

    def resynthesised(key: str) -> np.ndarray:
        return conform(vocoder.synthesise(features.recorded(key).select(slice(most_frames))), rate, rate)

    for key in features.sets["test"][:MOST_SENTENCES]:
        recorded = features.recorded(key).f0
        generated = np.zeros_like(recorded)
        predicted = Parameters(*(arrays[f"{key}/{stream}"] for stream in Parameters._fields))
        generated[features.spoken_frames(key)] = predicted.f0
        times = np.arange(len(recorded)) * vocoder.shift_ms / 1000
        lines = {
            name: np.c_[times, np.where(f0 > 0, f0, np.nan)][:most_frames]
            for name, f0 in (("recorded", recorded), ("generated", generated))
        }
        clips = [
            _clip("recorded", partial(opening, Audio(str(recordings[key])), rate), rate)
            if key in recordings
            else _clip("recorded, through the vocoder", partial(resynthesised, key), rate),
            _clip("generated", partial(opening, Audio(str(wav / f"{key}.wav")), rate), rate),
        ]
        rows.append({"key": key, "f0": chart("F0 in Hz by second", lines), "clips": clips, "rate": rate})
    return rows


def _clip(name: str, read: Callable[[], np.ndarray], rate: int) -> dict[str, Any]:
    try:
        if not len(samples := read()):
            raise SpeechkitError("it is empty")
    except SpeechkitError as error:
        return {"name": name, "seconds": 0, "audio": None, "why": str(error)}
    return {
        "name": name,
        "seconds": len(samples) / rate,
        "audio": playable(samples, rate),
        "picture": spectrogram(samples, rate),
    }
