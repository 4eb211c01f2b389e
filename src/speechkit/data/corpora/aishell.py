"""AISHELL-1 (OpenSLR 33): wav/<set>/<speaker>/<id>.wav and one transcript file."""

import os
from pathlib import Path

from speechkit.config.corpus import CorpusConfig
from speechkit.data.corpora.layout import Part, find_root, need_root, tree_fingerprint
from speechkit.data.source import Audio
from speechkit.data.tables import SETS, Problems, Utterance, join
from speechkit.errors import SpeechkitError
from speechkit.files import walk

FILES = 141_925
PARTS = {
    "data_aishell": Part(
        "data_aishell.tgz", "data_aishell", 15_582_913_665, "2f494334227864a8a8fec932999db9d8"
    ),
    "resource_aishell": Part(
        "resource_aishell.tgz", "resource_aishell", 1_246_920, "957d480a0fcac85fc18e550756f624e5"
    ),
}
DEFAULT_PARTS = tuple(PARTS)
_TRANSCRIPT = "transcript/aishell_transcript_v0.8.txt"
ROOT = "data_aishell", _TRANSCRIPT


def fingerprint(folder: Path, config: CorpusConfig) -> str | None:
    root = find_root(folder, *ROOT)
    return tree_fingerprint([root / "wav", root / "transcript"]) if root else None


def lexicon(folder: Path) -> Path:
    return (find_root(folder, *ROOT) or folder / "data_aishell").parent / "resource_aishell" / "lexicon.txt"


def read(folder: Path, config: CorpusConfig, problems: Problems) -> dict[str, list[Utterance]]:
    root = need_root(folder, *ROOT)
    sounds: dict[str, Utterance] = {}
    homes: dict[str, str] = {}
    for name in SETS:
        if not (base := root / "wav" / name).is_dir():
            raise SpeechkitError(f"{base} does not exist. Unpack the speakers' archives in {base.parent}")
        for file, _ in walk(base):
            if file.lower().endswith(".wav"):
                speaker, _, key = file[:-4].rpartition("/")
                path = f"{base}{os.sep}{file}"
                if key in sounds:
                    problems.errors.append(f"{path}: the id {key} also belongs to {sounds[key].place}")
                sounds[key], homes[key] = Utterance(key, "", Audio(path), path, speaker or None), name
    if len(sounds) != FILES:
        problems.notes.append(f"expected {FILES:,} WAV files in {root / 'wav'}, but found {len(sounds):,}")
    utterances = join(sounds, root / _TRANSCRIPT, problems)
    return {name: [u for u in utterances if homes[u.key] == name] for name in SETS}
