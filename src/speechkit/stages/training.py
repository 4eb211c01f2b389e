"""How the ledger sees a training's checkpoints."""

import hashlib
import os
from pathlib import Path

from speechkit.pipeline.step import Input

EPOCHS = "epoch_*.pt"
CHECKPOINTS = (EPOCHS, "step_*.pt")


def epochs_input(folder: Path) -> Input:
    """The finished epochs in `folder`, as another step's input."""
    return Input(folder / EPOCHS, _fingerprint)


def _fingerprint(pattern: Path) -> str | None:
    """A checkpoint is a zip file, whose last pages list a checksum of every tensor."""
    paths = sorted(pattern.parent.glob(pattern.name))
    index = hashlib.sha256()
    for path in paths:
        with open(path, "rb") as file:
            file.seek(max(0, os.fstat(file.fileno()).st_size - (1 << 16)))
            index.update(os.fsencode(path.name) + file.read())
    return index.hexdigest() if paths else None
