"""CMU's AN4 in its SphinxTrain layout: etc/ and wav/."""

import re
from pathlib import Path

from speechkit.config.corpus import CorpusConfig
from speechkit.data.corpora.layout import find_root, need_root, tree_fingerprint
from speechkit.data.source import Audio
from speechkit.data.tables import SETS, Problems, Utterance
from speechkit.files import walk

DEV_SPEAKERS = {"fash", "flmm2", "fwxs", "mdcs2", "mjbh", "mmal", "mrjc2", "mtje"}
ROOT = "an4", "etc/an4_train.transcription"
_LINE = re.compile(r"(.*)\(([^\s()]+)\)")


def fingerprint(folder: Path, config: CorpusConfig) -> str | None:
    root = find_root(folder, *ROOT)
    return tree_fingerprint([root / "wav", root / "etc"]) if root else None


def lexicon(folder: Path) -> Path:
    return (find_root(folder, *ROOT) or folder) / "etc" / "an4.dic"


def read(folder: Path, config: CorpusConfig, problems: Problems) -> dict[str, list[Utterance]]:
    root = need_root(folder, *ROOT)
    files = [root / "wav" / name for name, _ in walk(root / "wav")]
    sounds = {path.stem: path for path in files if path.suffix.lower() in (".wav", ".sph")}
    sets: dict[str, list[Utterance]] = {name: [] for name in SETS}
    seen: dict[str, str] = {}
    for name in "train", "test":
        path = root / "etc" / f"an4_{name}.transcription"
        for number, line in problems.lines(path):
            place = f"{path}:{number}"
            if not (found := _LINE.fullmatch(line)):
                problems.errors.append(f"{place}: expected the words and then (id)")
            elif seen.setdefault(key := found[2], place) != place:
                problems.errors.append(f"{place}: the id {key} is already at {seen[key]}")
            elif key not in sounds:
                problems.drop("no audio", key, place)
            else:
                text = " ".join(word for word in found[1].split() if word not in ("<s>", "</s>"))
                speaker = sounds[key].parent.name
                home = "dev" if name == "train" and speaker in DEV_SPEAKERS else name
                sets[home].append(Utterance(key, text, Audio(str(sounds[key])), place, speaker))
    for key in sorted(sounds.keys() - seen.keys()):
        problems.drop("no transcript", key, str(sounds[key]))
    return sets
