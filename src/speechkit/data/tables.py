"""Kaldi's tables and data folders. Imports no NumPy."""

import itertools
import logging
import os
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from speechkit.data.source import Audio, locate, segment, stored
from speechkit.errors import SpeechkitError, listing
from speechkit.files import find_file, read_lines

log = logging.getLogger(__name__)

SETS = "train", "dev", "test"
SAMPLED = 50
"""Relative paths that are tried to find the folder they start from."""


class Utterance(NamedTuple):
    key: str
    text: str
    audio: Audio
    place: str
    """The file and line that name the audio."""
    speaker: str | None = None
    recording: str | None = None
    """The id in wav.scp, if this is a segment."""
    seconds: float = 0.0
    """Known once the audio has been surveyed."""


@dataclass
class Problems:
    """Everything that is wrong with a corpus, gathered so that it can be shown at once."""

    errors: list[str] = field(default_factory=list)
    """Faults that stop a stage."""
    dropped: list[tuple[str, str, str]] = field(default_factory=list)
    """(reason, id, detail) of each utterance that is left out."""
    notes: list[str] = field(default_factory=list)
    """What deserves a look, but changes nothing."""

    def lines(self, path: Path, *, compose: bool = True) -> Iterator[tuple[int, str]]:
        try:
            yield from read_lines(path, compose=compose, on_error=self.errors.append)
        except SpeechkitError as error:
            self.errors.append(str(error))
        except OSError as error:
            self.errors.append(f"{path}: {error.strerror}")

    def drop(self, reason: str, key: str, detail: str) -> None:
        self.dropped.append((reason, key, detail))

    def refuse(self) -> None:
        """Raise if there are errors."""
        if self.errors:
            raise SpeechkitError(listing(self.errors))

    def warn(self) -> None:
        """Log the notes, and count the dropped utterances, naming the first of each kind."""
        for note in self.notes:
            log.warning("%s", note)
        for reason, count in Counter(reason for reason, _, _ in self.dropped).items():
            named = [f"  {key}: {detail}" for why, key, detail in self.dropped if why == reason]
            log.warning("left out %d with %s:\n%s", count, reason, listing(named))


def composed(text: str) -> str:
    """Text from a line that also holds a file name: accents composed, single plain spaces."""
    return " ".join(unicodedata.normalize("NFC", text).split())


def read_table(path: Path, problems: Problems, *, names_files: bool = False) -> dict[str, tuple[int, str]]:
    """Read `key value` lines as key -> (line number, value). The value may be empty."""
    table: dict[str, tuple[int, str]] = {}
    for number, line in problems.lines(path, compose=not names_files):
        key, *value = line.split(None, 1)
        if not key.isascii():
            key = unicodedata.normalize("NFC", key)
        if key in table:
            problems.errors.append(f"{path}:{number}: the id {key} is already on line {table[key][0]}")
        else:
            table[key] = number, value[0] if value else ""
    return table


def read_texts(path: Path) -> dict[str, str]:
    """Read a `text` table as key -> transcript, in the file's order, or raise."""
    problems = Problems()
    table = read_table(path, problems)
    problems.refuse()
    return {key: text for key, (_, text) in table.items()}


def read_lexicon(path: Path) -> Iterator[list[str]]:
    """Each word of a word list or a Kaldi or CMU lexicon, followed by its phones. WORD(2) is WORD."""
    for _, line in read_lines(path):
        if not line.startswith(";;;"):
            word, *phones = line.split()
            yield [re.sub(r"(?<=.)\(\d+\)$", "", word), *phones]


def base_of(table: Path, values: Iterable[str]) -> str:
    """The folder that a table's relative paths start from: the nearest one under which they exist."""
    relative = [v for v in itertools.islice(values, SAMPLED) if not v.startswith("/") and not v.endswith("|")]
    near = [table.parent / name for name in ("", "clips", "wavs", "wav", "audio", table.stem)]
    bases = [str(path) for path in (*near, *table.parents[1:4], Path.cwd())]
    return max(bases, key=lambda base: sum(os.path.exists(find_file(value, base)) for value in relative))


def read_sounds(folder: Path, root: str, allow_pipes: bool, problems: Problems) -> dict[str, Utterance]:
    """The utterances of wav.scp and, if there is one, segments; without transcripts."""
    whole: dict[str, Utterance] = {}
    name = str(folder / "wav.scp")
    table = read_table(folder / "wav.scp", problems, names_files=True)
    for key, (number, value) in table.items():
        place = f"{name}:{number}"
        try:
            if not value:
                raise SpeechkitError(f"{place}: expected an id and then a path")
            whole[key] = Utterance(key, "", locate(value, root, allow_pipes, place), place)
        except SpeechkitError as error:
            problems.errors.append(str(error))
    path = folder / "segments"
    if not path.exists() or not (segments := read_table(path, problems)):
        return whole
    parts: dict[str, Utterance] = {}
    for key, (number, value) in segments.items():
        place, fields = f"{path}:{number}", value.split()
        try:
            if len(fields) != 3:
                raise SpeechkitError(f"{place}: expected four fields: utterance, recording, start and end")
            if fields[0] in whole:
                audio = segment(whole[fields[0]].audio, fields[1], fields[2], place)
                parts[key] = Utterance(key, "", audio, place, recording=fields[0])
            elif fields[0] not in table:
                problems.drop("no recording", key, f"{place}: {fields[0]} is not in wav.scp")
        except SpeechkitError as error:
            problems.errors.append(str(error))
    return parts


def join(sounds: dict[str, Utterance], path: Path, problems: Problems) -> list[Utterance]:
    """Give each sound its line of the `text` table at `path`, dropping whatever has no partner."""
    texts = read_table(path, problems)
    told = {key for _, key, _ in problems.dropped}
    for key, (number, _) in texts.items():
        if key not in sounds and key not in told:
            problems.drop("no audio", key, f"{path}:{number}")
    joined = []
    for key, sound in sounds.items():
        if key in texts:
            joined.append(Utterance(key, " ".join(texts[key][1].split()), *sound[2:]))
        else:
            problems.drop("no transcript", key, sound.place)
    if sounds and texts and not joined:
        first = next(iter(sounds.values()))
        problems.errors.append(
            f"{path}: no id, such as {next(iter(texts))}, matches the audio's ({first.key} in {first.place})"
        )
    return joined


def read_folder(folder: Path, root: str, allow_pipes: bool, problems: Problems) -> list[Utterance]:
    """A Kaldi data folder. Relative paths start at `root`."""
    utterances = join(read_sounds(folder, root, allow_pipes, problems), folder / "text", problems)
    if not (path := folder / "utt2spk").exists():
        return utterances
    speakers = read_table(path, problems)
    problems.errors += [
        f"{path}:{number}: expected an id and then one speaker"
        for number, speaker in speakers.values()
        if len(speaker.split()) != 1
    ]
    if unknown := [u.key for u in utterances if u.key not in speakers]:
        problems.notes.append(f"{path} lacks {len(unknown)} utterance(s), such as {unknown[0]}")
    return [u._replace(speaker=speakers[u.key][1]) if u.key in speakers else u for u in utterances]


def folder_tables(utterances: list[Utterance], root: str) -> dict[str, Iterable[str]]:
    """The lines of each table of a Kaldi data folder. `segments` has none unless it is needed."""
    rows = sorted(utterances)
    scp: Iterable[str] = (f"{u.key} {stored(u.audio, root)}\n" for u in rows)
    segments = []
    if any(u.audio.start or u.audio.end is not None for u in rows):
        ids: dict[str, str] = {}
        for u in rows:
            recording = ids.setdefault(stored(u.audio, root), u.recording or u.key)
            segments.append(f"{u.key} {recording} {u.audio.start} {u.audio.end or -1}\n")
        scp = (f"{recording} {value}\n" for recording, value in sorted(zip(ids.values(), ids, strict=True)))
    return {
        "wav.scp": scp,
        "segments": segments,
        "text": (f"{u.key} {u.text}".rstrip() + "\n" for u in rows),
        "utt2spk": (f"{u.key} {u.speaker or u.key}\n" for u in rows),
        "utt2dur": (f"{u.key} {round(u.seconds, 6)}\n" for u in rows),
    }
