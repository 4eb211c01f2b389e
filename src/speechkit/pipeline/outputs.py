"""Getting a step's outputs into place without losing what was there."""

import logging
import os
import shutil
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from speechkit.files import sync, walk
from speechkit.pipeline.step import Staged, Step

log = logging.getLogger(__name__)


@contextmanager
def staging(step: Step) -> Iterator[Staged]:
    """Provide empty hidden folders beside the outputs, and remove them afterwards."""
    folders = {path.parent: path.parent / f".partial.{step.name}" for path in step.outputs}
    try:
        for folder in folders.values():
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir(parents=True)
        yield lambda path: folders[path.parent] / path.name
    finally:
        for folder in folders.values():
            shutil.rmtree(folder, ignore_errors=True)


def publish(staged: Path, target: Path) -> None:
    """Rename a finished file or folder to `target`. A folder that was there goes with the staging folder."""
    for file in [staged / name for name, _ in walk(staged)] if staged.is_dir() else [staged]:
        sync(file)
    if target.is_dir():
        os.rename(target, staged.with_name(f".old.{staged.name}"))
    os.replace(staged, target)


def set_aside(paths: Iterable[Path]) -> None:
    """Move each path into a new dated folder beside it."""
    name = time.strftime("aside-%Y%m%d-%H%M%S")
    moved: dict[Path, int] = {}
    for path in paths:
        folder = path.parent / name
        while (folder / path.name).exists():
            folder = folder.with_name(folder.name + "+")
        folder.mkdir(exist_ok=True)
        os.rename(path, folder / path.name)
        moved[folder] = moved.get(folder, 0) + 1
    for folder, count in moved.items():
        log.warning("set %d earlier output(s) aside in %s", count, folder)
