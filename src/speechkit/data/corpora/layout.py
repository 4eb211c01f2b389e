"""What the readers of published corpora have in common."""

import hashlib
import os
from pathlib import Path
from typing import NamedTuple

from speechkit.data.source import SUFFIXES
from speechkit.errors import SpeechkitError
from speechkit.files import digest, walk


class Part(NamedTuple):
    """One archive of a corpus."""

    file: str
    folder: str
    """What it unpacks to, under corpus.dir."""
    size: int | None
    md5: str | None


def find_root(folder: Path, name: str, mark: str) -> Path | None:
    """`folder` or its child `name`, whichever holds something that matches `mark`."""
    return next((root for root in (folder / name, folder) if any(root.glob(mark))), None)


def need_root(folder: Path, name: str, mark: str) -> Path:
    if root := find_root(folder, name, mark):
        return root
    raise SpeechkitError(f"{folder} holds no {name}/{mark}. Point corpus.dir at the corpus, or download it")


def tree_fingerprint(paths: list[Path]) -> str:
    """Names and sizes of the audio under `paths`, and the content of the transcripts."""
    total, bulky = hashlib.sha256(), (*SUFFIXES, ".gz")
    for path in paths:
        for name, entry in walk(path) if path.is_dir() else []:
            content = entry.stat().st_size if name.lower().endswith(bulky) else digest(path / name)
            total.update(os.fsencode(f"{name} {content}\n"))
    return total.hexdigest()
