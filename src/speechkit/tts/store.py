"""The feature files that the stages pass on, and utterances read back from them."""

import json
import logging
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from speechkit.config.tts import LabelConfig, VoiceCorpusConfig
from speechkit.errors import SpeechkitError, check_version, summary
from speechkit.files import write_text
from speechkit.progress import Progress
from speechkit.tts.corpus import files_of, read_sets, recorded_parameters, timed_labels
from speechkit.tts.festival import english_phones
from speechkit.tts.labels import read_floats
from speechkit.tts.layout import FeaturePaths, folders, question_files
from speechkit.tts.linguistic import SUBPHONE_COLUMNS, choose_subphone, subphone_features
from speechkit.tts.parameters import Parameters, compose
from speechkit.tts.questions import Questions
from speechkit.tts.vocoder import Vocoder
from speechkit.tts.workers import in_processes

log = logging.getLogger(__name__)

VERSION = 1
FILES_PER_JOB = 16
"""A worker is worth starting for this many utterances."""


def save_arrays(path: Path, about: Mapping[str, Any], arrays: Mapping[str, Any]) -> None:
    """Write named arrays with a JSON description."""
    with open(path, "wb") as file:
        text = json.dumps({"version": VERSION, **about}).encode()
        np.savez_compressed(file, about=np.frombuffer(text, np.uint8), **arrays)


def load_arrays(path: Path) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    try:
        with np.load(path) as archive:
            arrays = dict(archive)
        about = json.loads(arrays.pop("about").tobytes())
    except Exception as error:  # zipfile, zlib and NumPy each have their own
        raise SpeechkitError(f"{path} is unreadable ({error}); run its stage again with --force") from None
    check_version(path, about.pop("version"), VERSION)
    return about, arrays


@dataclass(frozen=True)
class Utterance:
    """What the networks know of an utterance. They see only the phones that are not silent."""

    answers: np.ndarray
    """(spoken phones, questions)."""
    silent: np.ndarray
    """(phones,)."""
    timing: np.ndarray
    """(phones, states) in frames."""
    extra: np.ndarray | None = None
    """(frames, columns) further inputs."""

    @property
    def durations(self) -> np.ndarray:
        """(spoken phones, states)."""
        return self.timing[~self.silent]

    @property
    def spoken(self) -> np.ndarray:
        """(frames,) which frames are not silent."""
        return np.repeat(~self.silent, self.timing.sum(1))

    def frame_inputs(self, subphone: str) -> np.ndarray:
        """(spoken frames, subphone and extra columns)."""
        features = subphone_features(self.durations, subphone)
        if self.extra is None:
            return features
        return np.hstack([features, self.extra[np.flatnonzero(self.spoken).clip(max=len(self.extra) - 1)]])


def _keys(lists: Mapping[str, Path]) -> list[str]:
    return sorted(key for keys in read_sets(lists).values() for key in keys)


def write_linguistic(
    corpus: VoiceCorpusConfig,
    config: LabelConfig,
    shift_ms: float,
    lists: Mapping[str, Path],
    output: Path,
    columns: Path,
) -> None:
    """Answer the questions once per phone; frames are spelt out only when a batch needs them."""
    questions, sources, keys = Questions.read(question_files(corpus)[0]), folders(corpus), _keys(lists)
    files = [files_of(sources, key) for key in keys]
    labels = [timed_labels(found, shift_ms) for found in files]
    if odd := [one.source for one in labels if one.states != labels[0].states]:
        raise SpeechkitError(f"{summary(odd)}: not aligned like {labels[0].source}; run stage 0 again")
    subphone = choose_subphone(config.subphone_feats, labels[0].states)
    contexts = [context for one in labels for context in one.contexts]
    answers = questions.answer(contexts)
    never = questions.never_matched(answers)
    if never.all():
        raise SpeechkitError(
            f"no question in {question_files(corpus)[0]} matches a label such as {contexts[0]}"
        )
    if names := [name for name, unused in zip(questions.names, never, strict=True) if unused]:
        log.warning(
            "%d questions never match the corpus (see %s): %s", len(names), columns.name, summary(names)
        )
    silent = np.concatenate([one.silent(config.silence) for one in labels])
    if config.silence and not silent.any():
        log.warning(
            "no label holds %s, so silence is learnt and scored; see labels.silence", config.silence[0]
        )
    extras = [read_floats(found["extra"], corpus.extra_width) for found in files if "extra" in found]
    about = {
        "ids": keys,
        "front": {
            "questions": questions.lines,
            "subphone": subphone,
            "silence": list(config.silence),
            "extra_width": corpus.extra_width if extras else 0,
            "phones": english_phones(contexts),
        },
    }
    arrays = {
        "answers": answers[~silent],
        "silent": silent,
        "timing": np.concatenate([one.timed() for one in labels]),
        "sizes": [len(one.contexts) for one in labels],
        "starts": [one.start for one in labels],
    }
    if extras:
        extras = [extra[min(one.start, len(extra) - 1) :] for extra, one in zip(extras, labels, strict=True)]
        arrays |= {"extra": np.concatenate(extras), "extra_sizes": list(map(len, extras))}
    save_arrays(output, about, arrays)
    rows = [
        name + "\tnever matches" * int(unused) for name, unused in zip(questions.names, never, strict=True)
    ]
    rows += [*SUBPHONE_COLUMNS[subphone], *(f"extra_{i}" for i in range(corpus.extra_width * bool(extras)))]
    write_text(columns, "".join(f"{row}\n" for row in rows))


def write_acoustics(
    corpus: VoiceCorpusConfig,
    vocoder: Vocoder,
    lists: Mapping[str, Path],
    output: Path,
    index: Path,
    jobs: int,
) -> None:
    """Write rows of mgc, lf0 and bap as headerless float32, and an index of them."""
    sources, keys, sizes = folders(corpus), _keys(lists), []
    jobs = min(jobs, len(keys) // FILES_PER_JOB) if "audio" in sources else 1
    files = [files_of(sources, key) for key in keys]
    with open(output, "wb") as file, Progress("analysing", len(keys)) as progress:
        for parameters in in_processes(partial(recorded_parameters, vocoder), files, jobs):
            file.write(np.hstack(parameters).tobytes())
            sizes.append(len(parameters.mgc))
            progress.advance()
    save_arrays(index, {"ids": keys, "vocoder": asdict(vocoder)}, {"sizes": sizes})


def _cut(rows: np.ndarray, sizes: Sequence[int] | np.ndarray, axis: int = 0) -> list[np.ndarray]:
    return np.split(rows, np.cumsum(sizes)[:-1], axis)


class Features:
    """A corpus after stages 1 and 2. Without `acoustics`, only its labels are read."""

    def __init__(self, paths: FeaturePaths, acoustics: bool = True) -> None:
        self.sets = read_sets(paths.lists)
        about, arrays = load_arrays(paths.linguistic)
        self._check_ids(about["ids"], paths.linguistic)
        self.front: dict[str, Any] = about["front"]
        """How labels become inputs, as a voice stores it."""
        silent, timing = (_cut(arrays[name], arrays["sizes"]) for name in ("silent", "timing"))
        answers = _cut(arrays["answers"], [int(np.sum(~mask)) for mask in silent])
        extras = [_cut(arrays["extra"], arrays["extra_sizes"])] if "extra" in arrays else []
        self.utterances = dict(
            zip(about["ids"], map(Utterance, answers, silent, timing, *extras), strict=True)
        )
        self._starts = dict(zip(about["ids"], arrays["starts"], strict=True))
        if acoustics:
            about, arrays = load_arrays(paths.acoustics_index)
            self._check_ids(about["ids"], paths.acoustics_index)
            self.vocoder = Vocoder(**about["vocoder"])
            shape = int(arrays["sizes"].sum()), sum(self.vocoder.widths)
            if paths.acoustics.stat().st_size != 4 * shape[0] * shape[1]:
                raise SpeechkitError(f"{paths.acoustics} does not fit its index; run stage 2 with --force")
            rows = np.asarray(np.memmap(paths.acoustics, np.float32, "r", shape=shape))
            self._rows = dict(zip(about["ids"], _cut(rows, arrays["sizes"]), strict=True))

    def _check_ids(self, known: Sequence[str], path: Path) -> None:
        if lacking := sorted({key for keys in self.sets.values() for key in keys} - set(known)):
            raise SpeechkitError(f"{path} lacks {summary(lacking)}; run stages 1 and 2 again")

    def check_lengths(self, tolerance: int) -> None:
        """Stage 0's check again, for lists and files that were changed after it."""
        ends = {key: self._starts[key] + one.timing.sum() for key, one in self.utterances.items()}
        problems = [
            f"{key} has {len(rows)} frames, but its labels have {ends[key]} (corpus.tolerance is {tolerance})"
            for key, rows in self._rows.items()
            if abs(len(rows) - ends.get(key, len(rows))) > tolerance
        ]
        if problems:
            raise SpeechkitError("\n".join(problems))

    def recorded(self, key: str) -> Parameters:
        """The parameters of the whole recording."""
        return Parameters(*_cut(self._rows[key], self.vocoder.widths, axis=1))

    def spoken_frames(self, key: str) -> np.ndarray:
        """The recording's frames that the labels call speech. Past its end, the last frame stands in."""
        frames = self._starts[key] + np.flatnonzero(self.utterances[key].spoken)
        return frames.clip(max=len(self._rows[key]) - 1)

    def targets(self, key: str) -> np.ndarray:
        """(spoken frames, composed columns). Deltas are taken before silence is removed."""
        return compose(self.recorded(key))[self.spoken_frames(key)]
