"""A data.list turned into runs of ready utterances that can be read in any order with little memory."""

import hashlib
import itertools
import json
import logging
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import astuple, dataclass
from pathlib import Path
from typing import NamedTuple

from speechkit.asr.model.file import Model
from speechkit.config.asr import AsrConfig, TrainConfig
from speechkit.data.audio import duration
from speechkit.data.fingerprints import list_fingerprint
from speechkit.data.lists import read_list
from speechkit.data.source import Audio, AudioError, Entry
from speechkit.errors import SpeechkitError
from speechkit.files import atomic, digest
from speechkit.training import ranks

log = logging.getLogger(__name__)

RUN = 64
"""Neighbours that are read together, which keeps reads from a shard sequential."""
UNREADABLE = "unreadable"


class Utterance(NamedTuple):
    key: str
    audio: Audio
    frames: int
    """Feature frames."""
    least_frames: int
    """The fewest feature frames in which CTC can emit its units."""
    units: list[int]


@dataclass(frozen=True)
class Index:
    """A file with one JSON line for each run, and where each line starts."""

    path: Path
    offsets: list[int]
    utterances: int
    frames: int

    def read(self, runs: Iterable[int]) -> list[Utterance]:
        found = []
        with open(self.path, "rb") as file:
            for run in runs:
                file.seek(self.offsets[run])
                found += [
                    Utterance(key, Audio(*audio), *rest) for key, audio, *rest in json.loads(file.readline())
                ]
        return found


def open_index(data_list: Path, root: Path, model: Model, config: AsrConfig, folder: Path) -> Index:
    """Index <root>/data/<set>/data.list under `folder`, if need be. Rank 0 works; the others wait."""
    name = data_list.parent.name
    path = folder / ".index" / f"{name}.jsonl"
    summary = path.with_suffix(".json")
    if ranks.rank() == 0:
        train, allow_pipes = config.train, config.corpus.allow_pipes
        limits = train.min_seconds, train.max_seconds, train.min_units, train.max_units
        sources = digest(data_list), list_fingerprint(data_list), root, allow_pipes, limits, model.header()
        key = hashlib.sha256(repr(sources).encode()).hexdigest()
        if not (path.exists() and summary.exists() and json.loads(summary.read_bytes())[0] == key):
            summary.unlink(missing_ok=True)
            entries = read_list(data_list, root, allow_pipes)
            index = _write(_usable(entries, model, config, data_list, folder / f"dropped_{name}.txt"), path)
            with atomic(summary) as partial:
                partial.write_text(json.dumps([key, *astuple(index)[1:]]), encoding="utf-8")
        return Index(path, *ranks.share(json.loads(summary.read_bytes())[1:]))
    while (fields := ranks.share(None)) is None:
        pass
    if not path.exists():
        raise SpeechkitError(
            f"rank {ranks.rank()} cannot see {path}; all machines must share the work folder"
        )
    return Index(path, *fields)


def trained_keys(folder: Path) -> set[str]:
    """The ids that the training in `folder` learnt from, as far as its index is there."""
    if not (path := folder / ".index" / "train.jsonl").exists():
        return set()
    with open(path, "rb") as file:
        return {key for line in file for key, *_ in json.loads(line)}


def _write(utterances: Iterator[Utterance], path: Path) -> Index:
    offsets, count, frames = [], 0, 0
    with atomic(path) as partial, open(partial, "wb") as file:
        while run := list(itertools.islice(utterances, RUN)):
            offsets.append(file.tell())
            file.write(json.dumps(run).encode() + b"\n")
            count, frames = count + len(run), frames + sum(utterance.frames for utterance in run)
            if len(offsets) % 100 == 0:
                ranks.share(None)  # still working: a large corpus must not time the other ranks out
    return Index(path, offsets, count, frames)


def _usable(
    entries: Iterable[Entry], model: Model, config: AsrConfig, source: Path, listing: Path
) -> Iterator[Utterance]:
    """The utterances that can be learnt from. The others are listed with their reason."""
    reasons: Counter[str] = Counter()
    total = 0
    with (
        atomic(listing) as partial,
        open(partial, "w", encoding="utf-8", errors="backslashreplace") as dropped,
    ):
        for entry in entries:
            total += 1
            try:
                outcome, detail = _utterance(entry, model, config.train), ""
            except AudioError as error:
                outcome, detail = UNREADABLE, f": {error}"
            if isinstance(outcome, str):
                reasons[outcome] += 1
                print(entry.key, outcome + detail, file=dropped)
            else:
                yield outcome
    why = ", ".join(f"{count} {reason}" for reason, count in reasons.most_common())
    if reasons.total() == total:
        raise SpeechkitError(f"{source} has no usable utterance: {why or 'it is empty'}")
    if reasons[UNREADABLE] > max(1, config.corpus.max_unreadable * total):
        raise SpeechkitError(
            f"{source}: more than corpus.max_unreadable of the audio is unreadable; see {listing}"
        )
    if reasons:
        log.warning(
            "%s: left out %d of %d utterances (%s); see %s", source, reasons.total(), total, why, listing
        )


def _utterance(entry: Entry, model: Model, config: TrainConfig) -> Utterance | str:
    """The utterance, or why it is left out."""
    seconds = duration(entry.audio) if entry.seconds is None else entry.seconds
    units = model.tokenizer.encode(entry.text)
    features, subsampling = model.features, model.network.encoder.subsampling
    frames = (round(seconds * features.sample_rate) - features.window_size) // features.hop + 1
    emissions = len(units) + sum(
        a == b for a, b in itertools.pairwise(units)
    )  # a repeat needs a blank between
    least = (max(emissions, 1) - 1) * subsampling.rate + subsampling.context
    failures = {
        "under train.min_seconds": seconds < config.min_seconds,
        "over train.max_seconds": seconds > config.max_seconds,
        "under train.min_units": len(units) < config.min_units,
        "over train.max_units": len(units) > config.max_units,
        "too short for the transcript": frames < least,
    }
    reason = next((reason for reason, failed in failures.items() if failed), None)
    return reason or Utterance(entry.key, entry.audio, frames, least, units)
