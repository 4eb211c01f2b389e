"""Small corpora for the tests of the data stages, and a way to run those stages in this process."""

import os
import zlib
from pathlib import Path

import numpy as np
import soundfile

from speechkit.config.load import load_config
from speechkit.pipeline.runner import Runner
from speechkit.stages import corpus

SHARED = Path(__file__).resolve().parents[2] / "shared" / "data"
HAS_REAL_DATA = "SPEECHKIT_TEST_DATA" in os.environ or SHARED.is_dir()
WORDS = ["red", "green", "café", "don't", "你好", "世界", "book", "apple"]


def noise(seed, seconds=0.5, rate=16000):
    seed = zlib.crc32(str(seed).encode())
    return np.random.default_rng(seed).normal(0, 3000, int(seconds * rate)).astype(np.int16)


def write_sound(path, seconds=0.5, rate=16000, seed=None):
    path.parent.mkdir(parents=True, exist_ok=True)
    soundfile.write(path, noise(seed or path.parts[-3:], seconds, rate), rate)
    return path


def write_lines(path, lines):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(f"{line}\n" for line in lines), encoding="utf-8")
    return path


def sentence(number):
    return " ".join(WORDS[(number * step) % len(WORDS)] for step in (1, 3, 5))


def kaldi_folder(folder, count=6, speakers=3):
    """A data folder whose ids start with its name, with the audio in it under relative paths."""
    keys = [f"{folder.name}{number:02d}" for number in range(count)]
    for key in keys:
        write_sound(folder / "声 音" / f"{key}é.wav")
    write_lines(folder / "wav.scp", (f"{key} 声 音/{key}é.wav" for key in keys))
    write_lines(folder / "text", (f"{key} {sentence(number)}" for number, key in enumerate(keys)))
    write_lines(folder / "utt2spk", (f"{key} s{number % speakers}" for number, key in enumerate(keys)))
    return folder


def kaldi_corpus(folder):
    for name in "train", "dev", "test":
        kaldi_folder(folder / name)
    return folder


def run(work, folder, *sets, stages=range(4), recipe="custom"):
    """Run the data stages that have work, and return their names."""
    options = ["tokens.type=char", "text.case=keep", "text.punctuation=keep", *sets]
    steps = corpus.steps(load_config(recipe, options + [f"corpus.dir={folder}"] * bool(folder)), work)
    runner, ran = Runner(steps), []
    selected = [step for step in steps if step.stage in stages]
    runner.check(selected)
    for step in selected:
        ran += [step.name] * runner.verdict(step).has_work
        runner.execute(step)
    return ran


def table(work, name):
    lines = (work / "data" / name).read_text(encoding="utf-8").splitlines()
    return dict(line.partition(" ")[::2] for line in lines)


def outputs(work):
    """The content of everything that the stages publish."""
    files = (path.relative_to(work) for path in (work / "data").rglob("*") if path.is_file())
    return {str(p): (work / p).read_bytes() for p in files if not {".ledger", "log"} & set(p.parts)}
