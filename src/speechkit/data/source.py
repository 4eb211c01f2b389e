"""Where an utterance's audio is. Imports no NumPy, so that `status` can use it."""

import os
import re
from typing import NamedTuple

from speechkit.errors import SpeechkitError
from speechkit.files import find_file

SUFFIXES = (".wav", ".flac", ".mp3", ".ogg", ".oga", ".opus", ".sph", ".aif", ".aiff", ".au", ".caf", ".m4a")

_MEMBER = re.compile(r"(.+\.tar):(\d{1,18})\+(\d{1,18})")


class Audio(NamedTuple):
    """A file, a byte range of one (a tar member) or a command's output, from `start` to `end` seconds."""

    path: str
    start: float = 0.0
    end: float | None = None
    offset: int = 0
    size: int | None = None
    pipe: bool = False

    def __str__(self) -> str:
        if self.pipe:
            return f"{self.path} |"
        return f"{self.path} at byte {self.offset}" if self.offset else self.path


class Entry(NamedTuple):
    """One utterance of a data.list. `seconds` is None where the list does not say."""

    key: str
    text: str
    audio: Audio
    seconds: float | None


class AudioError(SpeechkitError):
    """Audio that cannot be read. The message names the file."""


def as_text(path: str) -> str:
    """A file name as tables spell it: in UTF-8, whatever the locale."""
    return path if path.isascii() else os.fsencode(path).decode(errors="surrogateescape")


def locate(value: str, root: str, allow_pipes: bool, place: str) -> Audio:
    """The audio that a table's value names; `place` is the file and line, for the error."""
    if ".tar:" in value and (member := _MEMBER.fullmatch(value)):
        return Audio(find_file(member[1], root), offset=int(member[2]), size=int(member[3]))
    if not value.endswith("|"):
        return Audio(find_file(value, root))
    if not allow_pipes:
        raise SpeechkitError(
            f"{place}: this entry is a shell command. If you trust the file, set corpus.allow_pipes=true"
        )
    return Audio(os.fsdecode(value[:-1].strip().encode()), pipe=True)


def stored(audio: Audio, root: str) -> str:
    """The reverse of `locate`: relative inside `root`, so that the folder can move, and absolute outside."""
    if audio.pipe:
        return f"{as_text(audio.path)} |"
    path = as_text(audio.path.removeprefix(root.rstrip("/") + "/"))
    return path if audio.size is None else f"{path}:{audio.offset}+{audio.size}"


def segment(audio: Audio, start: str | float, end: str | float, place: str) -> Audio:
    """Part of a recording. An end of -1 is the recording's end."""
    try:
        first, last = float(start), float(end)
    except (TypeError, ValueError):
        raise SpeechkitError(
            f"{place}: expected times in seconds, such as 1.25, not {start} and {end}"
        ) from None
    if not (0 <= first < 1e9 and (last == -1 or first < last < 1e9)):
        raise SpeechkitError(f"{place}: a segment cannot run from {start} to {end} s")
    return audio._replace(start=first, end=None if last == -1 else last)
