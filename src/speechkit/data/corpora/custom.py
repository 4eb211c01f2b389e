"""A user's own corpus: Kaldi folders, manifests, WeNet lists, or audio files beside .txt files."""

import hashlib
import itertools
import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from functools import cache
from pathlib import Path

from speechkit.config.corpus import CorpusConfig
from speechkit.data.corpora import manifest
from speechkit.data.corpora.sources import by_folder, passed_over, set_in, sources
from speechkit.data.fingerprints import file_size
from speechkit.data.shards import read_shard
from speechkit.data.source import SUFFIXES, Audio, as_text, locate, segment
from speechkit.data.tables import SAMPLED, Problems, Utterance, base_of, composed, read_folder
from speechkit.errors import SpeechkitError
from speechkit.files import find_file, walk


def _word(text: str) -> str:
    return "_".join(composed(text).split())


def _with_ids(utterances: list[Utterance], problems: Problems) -> list[Utterance]:
    """Name those without an id after their file, with as many folders as it takes to tell them apart."""

    def name(audio: Audio, depth: int) -> str:
        parts = as_text(os.path.splitext(audio.path)[0]).lstrip("/").split("/")[-depth:]
        timed = audio.start or audio.end is not None
        return _word("-".join(parts)) + (f"-{round(audio.start * 1000):08d}" if timed else "")

    keys = [u.key or name(u.audio, 1) for u in utterances]
    for depth in range(2, 9):
        counts = Counter(keys)
        if len(counts) == len(keys):
            break
        keys = [
            u.key or name(u.audio, depth) if counts[k] > 1 else k
            for u, k in zip(utterances, keys, strict=True)
        ]
    unique: dict[str, Utterance] = {}
    for key, u in zip(keys, utterances, strict=True):
        if key in unique:
            what = f"the id {key}" if u.key else f"the audio {name(u.audio, 1)}"
            problems.errors.append(f"{u.place}: {what} is already at {unique[key].place}")
        else:
            unique[key] = Utterance(key, *u[1:])
    recordings: dict[str, str] = {}
    for key in sorted(k for k, u in unique.items() if not u.recording and (u.audio.start or u.audio.end)):
        unique[key] = unique[key]._replace(recording=recordings.setdefault(unique[key].audio.path, key))
    return list(unique.values())


def _timed(audio: Audio, row: manifest.Row, place: str) -> Audio:
    start, end, offset = (row.get(role, "").strip() for role in ("start", "end", "offset"))
    start = start or offset
    if start and not end and (length := row.get("duration", "").strip()):  # alone, a duration cuts nothing
        timed = segment(audio, 0, length, place)
        end = str(round(segment(audio, start, -1, place).start + timed.end, 7)) if timed.end else ""
    if end and not start and "start" in row:
        raise SpeechkitError(f"{place}: the end is given, but the start is empty")
    return segment(audio, start or 0, end or -1, place) if start or end else audio


def _read_manifest(path: Path, allow_pipes: bool, problems: Problems) -> dict[str, list[Utterance]]:
    """The rows by the set that a column gives them; else under ""."""
    rows = manifest.read_rows(path, problems)
    first = list(itertools.islice(rows, SAMPLED))
    base = base_of(path, (row["audio"].strip() for _, row in first))
    sets: dict[str, list[Utterance]] = defaultdict(list)
    strange: dict[str, str] = {}
    for place, row in itertools.chain(first, rows):
        if not (value := row["audio"].strip()):
            problems.drop("no audio", _word(row.get("key", "")) or "-", place)
            continue
        if not (text := composed(row["text"])):
            problems.drop("no transcript", _word(row.get("key", "") or value), place)
            continue
        try:
            audio = _timed(locate(value, base, allow_pipes, place), row, place)
        except SpeechkitError as error:
            problems.errors.append(str(error))
            continue
        if not audio.pipe:
            audio = Audio(os.path.normpath(audio.path) if "./" in value else audio.path, *audio[1:])
        key, speaker = _word(row.get("key", "")), _word(row.get("speaker", "")) or None
        label = row.get("set", "").strip()
        name = set_in(label)
        if label and not name:
            strange.setdefault(label, place)
        sets[name].append(Utterance(key, text, audio, place, speaker))
    if len(sets) > 1 or len(strange) > 1:  # training on a set called "holdout" would be a leak
        problems.errors += [
            f"{place}: the set {label} is not train, dev or test" for label, place in strange.items()
        ]
    return sets


def _read_shards(path: Path, problems: Problems) -> Iterator[Utterance]:
    lines = list(problems.lines(path, compose=False))
    base = base_of(path, (line for _, line in lines))
    for number, line in lines:
        try:
            for key, text, audio, _ in read_shard(find_file(line, base)):
                yield Utterance(_word(key), composed(text), audio, f"{path}:{number}")
        except SpeechkitError as error:
            problems.errors.append(f"{path}:{number}: {error}")


def _read_pairs(folder: Path, problems: Problems) -> Iterator[Utterance]:
    @cache
    def is_output(inner: str) -> bool:  # the work folder may lie inside the corpus
        return bool(inner) and ((folder / inner / ".ledger").exists() or is_output(os.path.dirname(inner)))

    sounds, texts = [], {}
    for name, _ in walk(folder):
        if is_output(name.rpartition("/")[0]):
            continue
        stem, suffix = os.path.splitext(name)
        if suffix.lower() == ".txt":
            texts[composed(as_text(stem))] = name
        elif suffix.lower() in SUFFIXES:
            sounds.append((composed(as_text(stem)), f"{folder}/{name}"))
    stems = {stem for stem, _ in sounds}
    if not stems & texts.keys():
        for table in filter(Path.is_file, sorted(folder.glob("[!.]*"))):
            if table.suffix.lower() in (".csv", ".tsv", ".jsonl"):  # a manifest gone wrong: say how
                next(manifest.read_rows(table, problems), None)
        raise SpeechkitError(
            f"{folder} holds no corpus: expected wav.scp and text, a CSV, TSV or JSON Lines manifest, "
            "a data.list, or audio files with .txt files of the same name; "
            "there or under train/, dev/ and test/"
        )
    for stem, path in sounds:
        if re.search("[\n\r\udc80-\udcff]", as_text(path)):
            problems.errors.append(f"{path!r}: rename it: the name is not UTF-8, or has a line break")
        elif stem in texts and (text := " ".join(line for _, line in problems.lines(folder / texts[stem]))):
            yield Utterance("", " ".join(text.split()), Audio(path), path)
        else:
            problems.drop("no transcript", _word(os.path.basename(stem)), path)
    for stem, name in texts.items():
        if stem not in stems and name.lower() not in ("lexicon.txt", "readme.txt", "license.txt"):
            problems.drop("no audio", _word(os.path.basename(stem)), f"{folder}/{name}")


def _read_source(path: Path, allow_pipes: bool, problems: Problems) -> dict[str, list[Utterance]]:
    if path.is_dir():
        return {"": list(_read_pairs(path, problems))}
    first = [line for _, line in itertools.islice(Problems().lines(path, compose=False), SAMPLED)]
    if path.name == "wav.scp":
        base = base_of(path, (line.split(None, 1)[-1] for line in first))
        return {"": read_folder(path.parent, base, allow_pipes, problems)}
    if path.suffix == ".list" and first and not first[0].startswith("{"):
        return {"": list(_read_shards(path, problems))}
    return _read_manifest(path, allow_pipes, problems)


def read(folder: Path, config: CorpusConfig, problems: Problems) -> dict[str, list[Utterance]]:
    found = sources(folder)
    sets: dict[str, list[Utterance]] = {name: [] for name in found}
    for name, path in found.items():
        try:
            groups = _read_source(path, config.allow_pipes, problems)
        except SpeechkitError as error:
            problems.errors.append(str(error))
            continue
        if len(found) == len(groups) == 1:
            groups = by_folder(*groups.values())
        divided = name == "train" and len(groups) > 1
        for hint, utterances in groups.items():
            sets.setdefault(hint if divided and hint else name, []).extend(utterances)
    problems.notes += [
        f"{path} is not read: the sets are in {', '.join(source.name for source in found.values())}"
        for path in passed_over(folder, found, itertools.chain(*sets.values()))
    ]
    return {name: _with_ids(utterances, problems) for name, utterances in sets.items()}


def fingerprint(folder: Path, config: CorpusConfig) -> str | None:
    """Of what the tables say and of the audio's sizes. Only the tables know where the audio is."""
    if not folder.exists():
        return None
    problems = Problems()
    try:
        sets = read(folder, config, problems)
    except (SpeechkitError, OSError):
        return "unreadable"  # stage 0 says why
    total = hashlib.sha256(b"%d %d" % (len(problems.errors), len(problems.dropped)))
    inside = str(folder if folder.is_dir() else folder.parent)
    for name, utterances in sorted(sets.items()):
        for key, text, audio, _, speaker, *_ in sorted(utterances):
            facts = (
                name,
                key,
                text,
                speaker,
                as_text(audio.path.removeprefix(inside)),
                audio[1:],
                file_size(audio.path),
            )
            total.update(repr(facts).encode())
    return total.hexdigest()


def lexicon(folder: Path) -> Path:
    return (folder.parent if folder.is_file() else folder) / "lexicon.txt"
