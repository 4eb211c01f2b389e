"""From the files, folders and tables that a user names to audio with distinct keys."""

import os
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path

from speechkit.data.source import SUFFIXES, Audio, locate
from speechkit.data.tables import Problems, base_of, composed, read_sounds, read_table
from speechkit.errors import SpeechkitError
from speechkit.files import walk


def names_several(path: Path) -> bool:
    return path.is_dir() or path.suffix.lower() == ".scp"


def key_of(name: str) -> str:
    """Keys hold no spaces, which separate the fields of tables."""
    return composed(os.fsencode(name).decode(errors="backslashreplace")).replace(" ", "_")


def find_audio(paths: Iterable[Path], allow_pipes: bool = False) -> list[tuple[str, Audio]]:
    """A file's key is its stem; where files share one, it is as much of the path as tells them apart."""
    found = list(dict.fromkeys(item for path in paths for item in _expand(path, allow_pipes)))
    keys = [key or key_of(Path(audio.path).stem) for key, audio in found]
    counts = Counter(keys)
    if clashing := [index for index, key in enumerate(keys) if counts[key] > 1 and not found[index][0]]:
        common = os.path.commonpath([os.path.dirname(found[index][1].path) for index in clashing])
        names = [os.path.relpath(found[index][1].path, common) for index in clashing]
        bare = Counter(os.path.splitext(name)[0] for name in names)
        for index, name in zip(clashing, names, strict=True):
            keys[index] = key_of(stem if bare[stem := os.path.splitext(name)[0]] == 1 else name)
    sources: dict[str, Audio] = {}
    for key, (_, audio) in zip(keys, found, strict=True):
        if sources.setdefault(key, audio) != audio:
            raise SpeechkitError(f"{sources[key]} and {audio} both have the key {key}; transcribe them apart")
    return list(sources.items())


def _expand(path: Path, allow_pipes: bool) -> Iterator[tuple[str, Audio]]:
    """The key is empty unless a table gives it."""
    if not names_several(path):
        yield "", Audio(os.path.abspath(path))
    elif not path.is_dir():
        yield from _table(path, allow_pipes)
    elif names := [name for name, _ in walk(path) if name.lower().endswith(SUFFIXES)]:
        yield from (("", Audio(os.path.abspath(path / name))) for name in names)
    elif (path / "wav.scp").is_file():
        yield from _table(path / "wav.scp", allow_pipes)
    else:
        raise SpeechkitError(f"{path} holds no audio files and no wav.scp")


def _table(path: Path, allow_pipes: bool) -> list[tuple[str, Audio]]:
    problems = Problems()
    table = read_table(path, problems, names_files=True)
    problems.refuse()
    if not table:
        raise SpeechkitError(f"{path} names no audio")
    if not allow_pipes and (line := next((n for n, value in table.values() if value.endswith("|")), None)):
        raise SpeechkitError(
            f"{path}:{line}: this entry is a shell command. If you trust the file, use --allow-pipes"
        )
    root = base_of(path.absolute(), (value for _, value in table.values()))
    if path.name != "wav.scp":
        return [(key, locate(value, root, True, str(path))) for key, (_, value) in table.items()]
    sounds = read_sounds(path.parent, root, True, problems)
    problems.errors += [detail for _, _, detail in problems.dropped]
    problems.refuse()
    return [(key, sound.audio) for key, sound in sounds.items()]
