"""Speaking and scoring the held-out sentences."""

import json
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np

from speechkit.errors import SpeechkitError
from speechkit.files import write_text
from speechkit.progress import Progress
from speechkit.tts.layout import FeaturePaths
from speechkit.tts.metrics import acoustic_scores, duration_scores
from speechkit.tts.normalise import Statistics
from speechkit.tts.parameters import Parameters
from speechkit.tts.store import FILES_PER_JOB, Features, load_arrays, save_arrays
from speechkit.tts.vocoder import Vocoder, write_wav
from speechkit.tts.workers import in_processes

HELD_OUT = ("valid", "test")


def _write(vocoder: Vocoder, postfilter: float, job: tuple[Path, Parameters, np.ndarray]) -> None:
    path, parameters, spoken = job
    write_wav(path, vocoder.render(parameters, spoken, postfilter), vocoder.sample_rate)


def generate(
    paths: FeaturePaths,
    statistics: Path,
    models: tuple[Path, Path],
    postfilter: float,
    jobs: int,
    *,
    voice: Path,
    wav: Path,
    predictions: Path,
) -> None:
    """Write the voice, its speech with predicted durations, and its parameters with the recorded ones.

    `predictions` holds, for each held-out id, ID/durations and the spoken frames' ID/mgc, ID/lf0 and ID/bap.
    """
    from speechkit.training import checkpoints  # the workers and `score` have no need of torch
    from speechkit.tts.voice import Voice, voice_file

    features = Features(paths)
    duration, acoustic = map(checkpoints.load, models)
    content = voice_file(
        features.front, features.vocoder, Statistics.read(statistics), duration, acoustic, postfilter
    )
    checkpoints.save(content, voice)
    speaker, arrays = Voice.load(voice), {}
    keys = [key for name in HELD_OUT for key in features.sets[name]]

    def predict() -> Iterator[tuple[Path, Parameters, np.ndarray]]:
        for key in keys:
            natural = features.utterances[key]
            free, parameters = speaker.with_predicted_durations(natural), speaker.parameters(natural)
            for name, array in (parameters._asdict() | {"durations": free.durations}).items():
                arrays[f"{key}/{name}"] = array
            if natural.extra is None:
                yield wav / f"{key}.wav", speaker.parameters(free), free.spoken
            else:  # per-frame inputs exist only for the recorded durations
                yield wav / f"{key}.wav", parameters, natural.spoken

    wav.mkdir()
    write = partial(_write, features.vocoder, postfilter)
    with Progress("speaking", len(keys)) as progress:
        for _ in in_processes(write, predict(), min(jobs, len(keys) // (2 * FILES_PER_JOB))):
            progress.advance()
    save_arrays(predictions, {"sets": {name: features.sets[name] for name in HELD_OUT}}, arrays)


def score(paths: FeaturePaths, predictions: Path, output: Path) -> None:
    """Write Merlin's measures of each held-out set."""
    features, (about, arrays), scores = Features(paths), load_arrays(predictions), {}
    for name in HELD_OUT:
        keys = features.sets[name]
        if keys != about["sets"][name] or any(
            len(arrays[f"{key}/mgc"]) != len(features.spoken_frames(key)) for key in keys
        ):
            raise SpeechkitError(f"{predictions} was made for other {name} labels; run stage 6 again")
        *streams, durations = (
            np.concatenate([arrays[f"{key}/{part}"] for key in keys])
            for part in (*Parameters._fields, "durations")
        )
        recorded = [features.recorded(key).select(features.spoken_frames(key)) for key in keys]
        scores[name] = acoustic_scores(
            Parameters(*map(np.concatenate, zip(*recorded, strict=True))), Parameters(*streams)
        ) | duration_scores(np.concatenate([features.utterances[key].durations for key in keys]), durations)
    write_text(output, json.dumps(scores, indent=1) + "\n")
