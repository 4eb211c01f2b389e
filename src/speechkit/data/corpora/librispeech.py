"""LibriSpeech (OpenSLR 12 and 31): <subset>/<speaker>/<chapter>/ with FLAC files and one .trans.txt."""

from collections import defaultdict
from pathlib import Path

from speechkit.config.corpus import CorpusConfig
from speechkit.data.corpora.layout import Part, find_root, need_root, tree_fingerprint
from speechkit.data.source import Audio
from speechkit.data.tables import Problems, Utterance, join
from speechkit.errors import SpeechkitError
from speechkit.files import walk

_MD5 = {
    "train-clean-100": "2a93770f6d5c6c964bc36631d331a522",
    "train-clean-360": "c0e676e450a7ff2f54aeade5171606fa",
    "train-other-500": "d1a0fd59409feb2c614ce4d30c387708",
    "dev-clean": "42e2234ba48799c1f50f24a7926300a1",
    "test-clean": "32fa31d27d2e1cad72775fee3f4849a9",
    "dev-other": "c8d0bcc9cca99d4f8b62fcc847357931",
    "test-other": "fb5a50374b501bb3bac4815ee91d3135",
    "train-clean-5": None,
    "dev-clean-2": None,
}
PARTS = {name: Part(f"{name}.tar.gz", f"LibriSpeech/{name}", None, md5) for name, md5 in _MD5.items()}
DEFAULT_PARTS = tuple(PARTS)[:5]
ROOT = "LibriSpeech", "[dt]*-[co]*/[0-9]*/[0-9]*/*.trans.txt"


def _subsets(root: Path, config: CorpusConfig) -> list[str]:
    """corpus.parts, or else the default ones that are there; another subset stands in for a missing kind."""
    if config.parts:
        return list(dict.fromkeys(config.parts))
    present = [name for name in PARTS if any((root / name).glob("[0-9]*"))]
    chosen = [name for name in present if name in DEFAULT_PARTS]
    for name in present:
        if not any(other.startswith(name.split("-")[0]) for other in chosen):
            chosen.append(name)
    return chosen


def fingerprint(folder: Path, config: CorpusConfig) -> str | None:
    root = find_root(folder, *ROOT)
    return tree_fingerprint([root / name for name in _subsets(root, config)]) if root else None


def lexicon(folder: Path) -> Path:
    return folder / "librispeech-lexicon.txt"


def read(folder: Path, config: CorpusConfig, problems: Problems) -> dict[str, list[Utterance]]:
    root = need_root(folder, *ROOT)
    sets: dict[str, list[Utterance]] = defaultdict(list)
    seen: dict[str, str] = {}
    for subset in _subsets(root, config):
        if not (base := root / subset).is_dir():
            raise SpeechkitError(f"{base} does not exist; stage -1 (download) makes it")
        chapters: dict[str, dict[str, Utterance]] = defaultdict(dict)
        for file, _ in walk(base):
            chapter, _, name = file.rpartition("/")
            if name.lower().endswith((".flac", ".wav")):
                key, path = name.rpartition(".")[0], f"{base}/{file}"
                if seen.setdefault(key, path) != path:
                    problems.errors.append(f"{path}: the id {key} also belongs to {seen[key]}")
                chapters[chapter][key] = Utterance(key, "", Audio(path), path, key.split("-")[0])
            elif name.endswith(".trans.txt"):
                chapters.setdefault(chapter, {})
        for chapter, sounds in chapters.items():
            text = base / chapter / f"{chapter.replace('/', '-')}.trans.txt"
            sets[subset.split("-")[0]] += join(sounds, text, problems)
    return dict(sets)
