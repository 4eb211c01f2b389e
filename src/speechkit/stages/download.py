"""Stage -1 of a recognition recipe."""

import json
import logging
import os
import shutil
from pathlib import Path

from speechkit.config.corpus import CorpusConfig
from speechkit.data.corpora import aishell, librispeech
from speechkit.data.corpora.layout import Part
from speechkit.data.fingerprints import file_size
from speechkit.errors import ConfigError, SpeechkitError
from speechkit.files import walk, write_text
from speechkit.pipeline.outputs import set_aside
from speechkit.pipeline.step import Staged, Step

log = logging.getLogger(__name__)

CATALOGUES = {
    "aishell": (aishell.PARTS, aishell.DEFAULT_PARTS),
    "librispeech": (librispeech.PARTS, librispeech.DEFAULT_PARTS),
}
RECEIPT = ".complete"
"""Kaldi's name, so a corpus that its scripts unpacked is not fetched again."""


def _parts(config: CorpusConfig) -> dict[str, Part]:
    known, default = CATALOGUES.get(config.kind, ({}, ()))
    for key in "parts", "sizes", "sha256":
        if unknown := [name for name in getattr(config, key) if name not in known]:
            raise ConfigError(
                f"corpus.{key}: {config.kind} has no part {unknown[0]}; "
                f"its parts: {', '.join(known) or 'none'}"
            )
    return {name: known[name] for name in config.parts or default}


def _unpack(name: str, part: Part, config: CorpusConfig, folder: Path, unpacked: Path) -> None:
    from speechkit.data.download import Expected, fetch
    from speechkit.data.unpack import unpack

    checksum = ("md5", part.md5) if part.md5 and name not in config.sizes else None
    if name in config.sha256:
        checksum = "sha256", config.sha256[name]
    archive, scratch = folder / part.file, folder / f".unpacking.{name}"
    url = f"{(config.url or '').rstrip('/')}/{part.file}"
    fetch(url, archive, Expected(name, config.sizes.get(name, part.size), checksum))
    shutil.rmtree(scratch, ignore_errors=True)
    try:
        unpack(archive, scratch, config.max_unpacked_ratio)
        if not (scratch / part.folder).is_dir():
            raise SpeechkitError(f"{archive} does not hold {part.folder}/")
        os.rename(scratch, unpacked)
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


def _install(part: Part, unpacked: Path, folder: Path) -> None:
    """Move an unpacked part into place, or whatever an interrupted run left of it."""
    new = unpacked / part.folder
    moves = {path: folder / part.folder / path.name for path in new.glob("[!.]*")}
    set_aside(target for target in moves.values() if target.exists())
    for path in new.parent.iterdir():  # such as the licence, which every part has
        if path.is_file() and not (target := folder / path.relative_to(unpacked)).exists():
            moves[path] = target
    for path, target in moves.items():
        os.rename(path, target)


def _count(folder: Path) -> int:
    return sum(not name.startswith("aside-") for name, _ in walk(folder))


def _is_incomplete(receipt: Path) -> bool:
    """Whether a part was never unpacked, or has lost files since."""
    try:
        return _count(receipt.parent) < json.loads(receipt.read_bytes())["files"]
    except (OSError, ValueError, KeyError, TypeError):
        return True


def step(config: CorpusConfig, folder: Path, work: Path) -> Step:
    """Fetch and unpack the corpus's parts into `folder`."""
    parts = _parts(config)
    receipts = {name: folder / part.folder / RECEIPT for name, part in parts.items()}
    # Kaldi's are empty. Declaring them would make the whole step another tool's, and block the other parts.
    ours = {name: path for name, path in receipts.items() if file_size(str(path))}
    # The record lives with the download, so work folders can share it. A corpus that came some other way
    # may be read-only, and is left untouched.
    fresh = not any(path.is_dir() for path in folder.glob("[!.]*"))
    home = folder if parts and (fresh or (folder / ".ledger" / "download.json").exists()) else work / "data"

    def check() -> None:
        if not parts and config.url:
            raise ConfigError(
                f"corpus.url is set, but a {config.kind} corpus is not downloaded; set corpus.dir"
            )
        absent = [
            p.file for name, p in parts.items() if not (receipts[name].exists() or (folder / p.file).exists())
        ]
        if absent and not (config.url or "").startswith(("http://", "https://")):
            raise ConfigError(
                f"corpus.url is {config.url or 'empty'}, but {absent[0]} needs an http(s):// address. "
                f"Set it, or put the archive in {folder}"
            )

    def action(staged: Staged) -> None:
        if not parts:
            log.info("the %s corpus has nothing to download", config.kind)
        for name in ours:
            part, unpacked = parts[name], folder / f".unpacked.{name}"
            if _is_incomplete(receipts[name]):
                if not unpacked.exists():
                    _unpack(name, part, config, folder, unpacked)
                _install(part, unpacked, folder)
                receipt = {"version": 1, "archive": part.file, "files": _count(folder / part.folder)}
                # At once, so that a later part's failure does not repeat this one.
                write_text(receipts[name], json.dumps(receipt) + "\n")
            shutil.copyfile(receipts[name], staged(receipts[name]))
            shutil.rmtree(unpacked, ignore_errors=True)
            if config.remove_archive:
                (folder / part.file).unlink(missing_ok=True)

    return Step("download", -1, home, action, list(ours.values()), check=check)
