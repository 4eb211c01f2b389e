"""Checking a voice corpus and splitting it."""

import logging
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from speechkit.config.tts import LabelConfig, VoiceCorpusConfig
from speechkit.data.audio import probe, read_audio
from speechkit.data.source import Audio
from speechkit.errors import SpeechkitError, summary
from speechkit.files import read_lines, write_text
from speechkit.progress import Progress
from speechkit.tts.labels import Labels, read_floats, read_labels
from speechkit.tts.layout import SETS, STREAMS, Folder, folders
from speechkit.tts.linguistic import choose_subphone
from speechkit.tts.parameters import Parameters
from speechkit.tts.vocoder import Vocoder

log = logging.getLogger(__name__)

MOST_HELD_OUT = 100


def files_of(sources: Mapping[str, Folder], key: str) -> dict[str, Path]:
    """One utterance's file from each folder."""
    if lacking := [str(folder.path) for folder in sources.values() if key not in folder.files]:
        raise SpeechkitError(f"{key}: no file in {' or '.join(lacking)}")
    return {name: folder.files[key] for name, folder in sources.items()}


def timed_labels(files: Mapping[str, Path], shift_ms: float) -> Labels:
    """An utterance's labels, with its external durations if it has any."""
    labels = read_labels(files["labels"], shift_ms)
    if "durations" in files:
        return labels.with_durations(read_floats(files["durations"], 1))
    labels.timed()
    return labels


def recorded_parameters(vocoder: Vocoder, files: Mapping[str, Path]) -> Parameters:
    """Analyse an utterance's audio, or read its Merlin streams and cut them to the shortest."""
    if "audio" in files:
        return vocoder.analyse(read_audio(Audio(str(files["audio"])), vocoder.sample_rate) / 32768)
    streams = [read_floats(files[name], width) for name, width in zip(STREAMS, vocoder.widths, strict=True)]
    return Parameters(*streams).select(slice(min(map(len, streams))))


def read_ids(path: Path) -> list[str]:
    """An id list, in its own order."""
    first: dict[str, int] = {}
    for number, key in read_lines(path):
        if first.setdefault(key, number) != number:
            raise SpeechkitError(f"{path}:{number}: {key} is already on line {first[key]}")
    if not first:
        raise SpeechkitError(f"{path} lists no ids")
    return list(first)


def read_sets(lists: Mapping[str, Path]) -> dict[str, list[str]]:
    """The ids of each set. An utterance may be in only one."""
    sets = {name: read_ids(path) for name, path in lists.items()}
    if shared := [key for key, n in Counter(key for keys in sets.values() for key in keys).items() if n > 1]:
        raise SpeechkitError(f"{summary(shared)}: in more than one of {', '.join(map(str, lists.values()))}")
    return sets


def prepare(
    corpus: VoiceCorpusConfig, config: LabelConfig, vocoder: Vocoder, lists: Mapping[str, Path]
) -> None:
    """Write the id list of each set, or raise an error that lists every faulty utterance."""
    sources = folders(corpus)
    if corpus.train_ids:
        sets = read_sets({name: getattr(corpus, f"{name}_ids") for name in SETS})
        keys = [key for name in SETS for key in sets[name]]
    else:
        everything = {key for folder in sources.values() for key in folder.files}
        keys = read_ids(corpus.ids) if corpus.ids else sorted(everything)
    problems, frames, states = [], 0, {}
    with Progress("checking", len(keys)) as progress:
        for key in keys:
            try:
                files = files_of(sources, key)
                labels = timed_labels(files, vocoder.shift_ms)
                frames += int(labels.timed().sum())
                states[labels.source] = labels.states
                if not labels.timed()[~labels.silent(config.silence)].any():
                    raise SpeechkitError(f"{labels.source} is all silence, by labels.silence")
                problems += _mismatches(files, labels, vocoder, corpus)
            except SpeechkitError as error:
                problems.append(str(error))
            progress.advance()
    usual = max(Counter(states.values()).items(), key=lambda item: item[1], default=(1, 0))[0]
    problems += [
        f"{path}: {n} line(s) per phone, where most have {usual}" for path, n in states.items() if n != usual
    ]
    if not corpus.train_ids:
        try:
            sets = _split(keys, corpus.counts, corpus.ids or sources["labels"].path)
        except SpeechkitError as error:
            problems.append(str(error))
    if problems:
        advice = "Fix these, or list the utterances to use in corpus.ids."
        raise SpeechkitError("\n".join([f"the corpus has {len(problems)} problem(s):", *problems, advice]))
    if corpus.label_type == ("phone_align" if usual > 1 else "state_align"):
        raise SpeechkitError(f"corpus.label_type is {corpus.label_type}, but {sources['labels'].path} is not")
    choose_subphone(config.subphone_feats, usual)
    for name, path in lists.items():
        write_text(path, "".join(f"{key}\n" for key in sets[name]))
    sizes = ", ".join(f"{len(sets[name])} {name}" for name in SETS)
    log.info("%s utterances; %.1f minutes", sizes, frames * vocoder.shift_ms / 60_000)


def _split(keys: Sequence[str], counts: Sequence[int], source: Path) -> dict[str, list[str]]:
    held = min(max(len(keys) // 20, 1), MOST_HELD_OUT)
    if not counts and len(keys) < 3:
        raise SpeechkitError(f"{source} gives {len(keys)} utterance(s); train, valid and test need one each")
    train, valid, test = counts or (len(keys) - 2 * held, held, held)
    if train + valid + test != len(keys):
        raise SpeechkitError(
            f"corpus.counts adds up to {train} + {valid} + {test} = {train + valid + test}, "
            f"but {source} gives {len(keys)} ids"
        )
    return dict(zip(SETS, map(list, (keys[:train], keys[train:-test], keys[-test:])), strict=True))


def _mismatches(
    files: Mapping[str, Path], labels: Labels, vocoder: Vocoder, corpus: VoiceCorpusConfig
) -> list[str]:
    """A line for each of an utterance's files whose length is not that of its labels."""
    lengths = {}
    if "audio" in files:
        info = probe(Audio(str(files["audio"])))
        lengths[f"{files['audio']}"] = vocoder.frames(info.seconds)
    widths = dict(zip(STREAMS, vocoder.widths, strict=True)) | {"extra": corpus.extra_width}
    for name in filter(files.__contains__, widths):
        values = read_floats(files[name], widths[name])
        lengths[f"{files[name]} ({name}, {widths[name]} wide)"] = len(values)
        if name == "lf0" and values.max() > np.log(vocoder.sample_rate):
            raise SpeechkitError(f"{files[name]} reaches {values.max():.0f}; lf0 must be ln Hz, not Hz")
    end = labels.start + int(labels.timed().sum())
    return [
        f"{what} has {frames} frames, but its labels have {end} (corpus.tolerance is {corpus.tolerance})"
        for what, frames in lengths.items()
        if abs(frames - end) > corpus.tolerance
    ]
