"""Reading data.list: one JSON object per utterance, or one tar shard per line."""

import json
import os
import unicodedata
from collections.abc import Iterator
from pathlib import Path

from speechkit.data.shards import read_shard
from speechkit.data.source import Entry, locate, segment
from speechkit.errors import SpeechkitError
from speechkit.files import find_file, read_lines


def _entry(line: str, root: str, allow_pipes: bool, place: str) -> Entry:
    try:
        fields = json.loads(line)
        key, text = unicodedata.normalize("NFC", str(fields["key"])), " ".join(fields["txt"].split())
        audio = locate(fields["wav"], root, allow_pipes, place)
        if "start" in fields or "end" in fields:
            audio = segment(audio, fields.get("start", 0), fields.get("end", -1), place)
        seconds = fields.get("duration", None if audio.end is None else audio.end - audio.start)
        return Entry(key, text, audio, None if seconds is None else float(seconds))
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError):
        raise SpeechkitError(f"{place}: expected a JSON object with the strings key, wav and txt") from None


def read_list(path: Path, root: Path, allow_pipes: bool = False) -> Iterator[Entry]:
    """Stream the utterances of a raw or shard list. Relative paths start at `root`, the work folder."""
    base, name, raw = os.path.abspath(root), str(path), None
    for number, line in read_lines(path, compose=False):
        if raw is None:
            raw = line.startswith("{")
        if raw:
            yield _entry(line, base, allow_pipes, f"{name}:{number}")
        elif "://" in line:
            raise SpeechkitError(f"{name}:{number}: shards must be local files; download this one first")
        else:
            yield from read_shard(find_file(line, base))
