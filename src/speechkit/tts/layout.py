"""Where the files of a voice corpus are. Imports no NumPy, so that `status` can use it."""

import hashlib
import os
import re
import unicodedata
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from speechkit.config.tts import VoiceCorpusConfig
from speechkit.data.fingerprints import spot_check
from speechkit.data.source import SUFFIXES
from speechkit.errors import ConfigError, SpeechkitError
from speechkit.files import digest, walk

SETS = ("train", "valid", "test")
STREAMS = ("mgc", "lf0", "bap")


class FeaturePaths(NamedTuple):
    """What stages 0 to 2 write."""

    lists: Mapping[str, Path]
    linguistic: Path
    acoustics: Path
    acoustics_index: Path


@dataclass(frozen=True)
class Folder:
    """One file for each utterance, named after its id."""

    path: Path
    suffixes: tuple[str, ...]
    """Empty for any suffix."""

    @cached_property
    def files(self) -> dict[str, Path]:
        found: dict[str, Path] = {}
        for name in self._names():
            key = unicodedata.normalize("NFC", os.path.splitext(os.path.basename(name))[0]).strip()
            if re.search("[\n\r\udc80-\udcff]", key):
                raise SpeechkitError(
                    f"{self.path}: the name {name!a} is not plain UTF-8 text; rename the file"
                )
            if key in found:
                raise SpeechkitError(f"{found[key]} and {self.path / name} have the same id; rename one")
            found[key] = self.path / name
        return found

    def fingerprint(self, _: Path) -> str | None:
        """Labels are read whole, since an edit often keeps their size; bulkier files are sampled."""
        if not self.path.is_dir():
            return None
        total = hashlib.sha256()
        for name in self._names():
            path = self.path / name
            mark = (
                digest(path) if ".lab" in self.suffixes or ".dur" in self.suffixes else spot_check(str(path))
            )
            total.update(os.fsencode(f"{name}\0{mark}\0"))
        return total.hexdigest()

    def _names(self) -> list[str]:
        return [name for name, _ in walk(self.path) if name.lower().endswith(self.suffixes or "")]


def folders(corpus: VoiceCorpusConfig) -> dict[str, Folder]:
    """By config key: labels, then audio or the three streams, then any durations and extra inputs."""
    root = corpus.dir or Path("corpus.dir")
    kinds = [corpus.label_type] if corpus.label_type != "auto" else ["state_align", "phone_align"]
    usual = [root / f"label_{kind}" for kind in kinds]
    found = {"labels": Folder(corpus.labels or next(filter(Path.is_dir, usual), usual[0]), (".lab",))}
    if corpus.mgc:
        found |= {stream: Folder(getattr(corpus, stream), (f".{stream}",)) for stream in STREAMS}
    else:
        found["audio"] = Folder(corpus.audio or root / "wav", SUFFIXES)
    if corpus.durations:
        found["durations"] = Folder(corpus.durations, (".dur",))
    if corpus.extra:
        found["extra"] = Folder(corpus.extra, ())
    return found


def question_files(corpus: VoiceCorpusConfig) -> list[Path]:
    """The configured question file, or else those in the corpus folder."""
    if corpus.questions or not corpus.dir:
        return [corpus.questions] if corpus.questions else []
    return sorted(path for path in corpus.dir.glob("*.[hH][eE][dD]") if not path.name.startswith("."))


def check_layout(corpus: VoiceCorpusConfig) -> None:
    """Refuse a corpus that lacks a folder or its one question file."""
    if not corpus.dir and not (corpus.labels and corpus.questions and (corpus.audio or corpus.mgc)):
        raise ConfigError(
            "say where the corpus is with --set corpus.dir=DIR: a folder with wav/, "
            "label_state_align/ or label_phone_align/, and one .hed question file"
        )
    for key, folder in folders(corpus).items():
        if not folder.path.is_dir():
            raise ConfigError(f"{folder.path} is not a folder; check corpus.dir, or set corpus.{key}")
    if len(found := question_files(corpus)) != 1:
        raise ConfigError(
            f"{corpus.dir} holds {len(found)} .hed files; name the one to use in corpus.questions"
        )
