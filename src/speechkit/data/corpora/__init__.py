"""Readers of corpus layouts. Each has `read`, `fingerprint` and `lexicon`, and imports no NumPy."""

from pathlib import Path

from speechkit.data.corpora import aishell, an4, custom, librispeech
from speechkit.data.corpora.layout import find_root

READERS = {"aishell": aishell, "an4": an4, "custom": custom, "librispeech": librispeech}


def kind_of(folder: Path) -> str:
    """The layout that a folder has."""
    published = (
        kind for kind, reader in READERS.items() if reader is not custom and find_root(folder, *reader.ROOT)
    )
    return next(published, "custom")
