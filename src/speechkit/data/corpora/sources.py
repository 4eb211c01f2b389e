"""Which files of a user's own corpus hold which set."""

import itertools
import os
import re
from collections import defaultdict
from collections.abc import Iterable
from functools import lru_cache
from pathlib import Path

from speechkit.data.corpora import manifest
from speechkit.data.source import SUFFIXES
from speechkit.data.tables import Utterance
from speechkit.errors import SpeechkitError

SET_NAMES = {
    **dict.fromkeys(["train", "training"], "train"),
    **dict.fromkeys(["dev", "development", "val", "valid", "validation"], "dev"),
    **dict.fromkeys(["test", "testing", "eval", "evaluation"], "test"),
}


@lru_cache(maxsize=64)
def set_in(name: str) -> str:
    """The one set that a name such as dev_clean.csv mentions, or ""."""
    named = {SET_NAMES[word] for word in re.findall("[a-z]+", name.lower()) if word in SET_NAMES}
    return named.pop() if len(named) == 1 else ""


def _only(paths: list[Path], what: str) -> Path:
    if len(paths) > 1:
        names = ", ".join(path.name for path in paths)
        raise SpeechkitError(
            f"{paths[0].parent}: {names} could each be {what}. Link those you mean into a new folder"
        )
    return paths[0]


def _table_in(folder: Path) -> Path | None:
    """The file that lists a folder's utterances."""
    for name in "wav.scp", "data.list", "validated.tsv":
        if (folder / name).is_file():
            return folder / name
    names = [name for name in sorted(os.listdir(folder)) if name.lower().endswith(manifest.SUFFIXES)]
    tables = [folder / name for name in names if not name.startswith(".") and (folder / name).is_file()]
    tables = [path for path in tables if manifest.looks_like_one(path)]
    return _only(tables, "the manifest") if tables else None


def sources(folder: Path) -> dict[str, Path]:
    """For each set that the corpus has: its table, or its folder of audio and .txt files."""
    if folder.is_file():
        if folder.name.lower().endswith(SUFFIXES):
            raise SpeechkitError(f"{folder} is audio; name a corpus's folder, or its manifest")
        return {"train": folder}
    tables: dict[str, list[Path]] = defaultdict(list)
    folders: dict[str, list[Path]] = defaultdict(list)
    for entry in sorted(os.scandir(folder), key=lambda entry: entry.name):
        if entry.name.startswith(".") or not (
            entry.is_dir() or entry.name.lower().endswith(manifest.SUFFIXES)
        ):
            continue
        if name := set_in(entry.name):
            path = Path(entry)
            if path.is_dir():
                (tables if _table_in(path) else folders)[name].append(path)
            elif path.stem.lower() in SET_NAMES or manifest.looks_like_one(path):
                tables[name].append(path)
    if (
        "train" not in tables
        and (table := _table_in(folder))
        and table not in itertools.chain(*tables.values())
    ):
        if not tables:
            return {"train": table}
        tables["train"] = [table]
    found = {}
    for name, paths in (folders | tables).items():
        path = _only([path for path in paths if path.stem.lower() in SET_NAMES] or paths, f"the {name} set")
        found[name] = path if path.is_file() else _table_in(path) or path
    if found and "train" not in found:
        raise SpeechkitError(f"{folder} has a {' and a '.join(found)} set, but none is named train")
    return found or {"train": folder}


def by_folder(utterances: list[Utterance]) -> dict[str, list[Utterance]]:
    """By the first set that an utterance's folders name, below the one that holds them all; else under ""."""
    folders = ["" if u.audio.pipe else u.audio.path.rpartition("/")[0] + "/" for u in utterances]
    start = os.path.commonprefix(list(set(folders))).rfind("/") + 1  # noqa: RUF071
    named = {path: next(filter(None, map(set_in, path[start:].split("/"))), "") for path in set(folders)}
    sets: dict[str, list[Utterance]] = defaultdict(list)
    for folder, utterance in zip(folders, utterances, strict=True):
        sets[named[folder]].append(utterance)
    return sets


def passed_over(folder: Path, found: dict[str, Path], utterances: Iterable[Utterance]) -> list[Path]:
    """The manifests and folders that are named like a set, but give the corpus nothing."""
    named = [path for path in sorted(folder.glob("[!.]*")) if set_in(path.name)] if folder.is_dir() else []
    unread = [path for path in named if not any(source.is_relative_to(path) for source in found.values())]
    heard = {u.audio.path.removeprefix(f"{folder}/").partition("/")[0] for u in utterances} if unread else ()
    return [
        path
        for path in unread
        if path.name not in heard and (path.is_dir() or path.name.lower().endswith(manifest.SUFFIXES))
    ]


def may_have_segments(folder: Path) -> bool:
    try:
        tables = [path for path in sources(folder).values() if path.is_file()]
    except (SpeechkitError, OSError):
        return False
    return any(path.name != "wav.scp" or path.with_name("segments").exists() for path in tables)
