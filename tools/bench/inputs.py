"""The benchmark's inputs: seeded, in AISHELL's proportions, and made when first asked for."""

import functools
import os
import shutil
from pathlib import Path

import numpy as np
from measure import SPEECHKIT, timed

from speechkit.asr.inputs import find_audio
from speechkit.data.audio import read_audio, wav_bytes
from speechkit.data.corpora import tiny
from speechkit.data.source import Audio
from speechkit.data.workers import cores

RATE = 16000
CHARACTERS = [chr(0x4E00 + number) for number in range(4230)]
UNITS = ["<blank>", "<unk>", "<sos/eos>", *CHARACTERS]


def write_lines(path, lines):
    path.parent.mkdir(parents=True, exist_ok=True)
    with open(path, "w", encoding="utf-8") as file:
        file.writelines(f"{line}\n" for line in lines)
    return path


def _zipf(random, count, shape):
    weights = 1 / (np.arange(count) + 3)
    return random.choice(count, shape, p=weights / weights.sum())


@functools.cache
def vocabulary():
    """A synthetic language: 140,000 words of one to four characters."""
    random = np.random.default_rng(1)
    drawn = np.array(CHARACTERS)[_zipf(random, len(CHARACTERS), (420_000, 4))].tolist()
    lengths = random.choice([1, 2, 3, 4], len(drawn), p=[0.15, 0.5, 0.2, 0.15])
    words = dict.fromkeys("".join(row[:length]) for row, length in zip(drawn, lengths, strict=True))
    return np.array(list(words)[:140_000], object)


def sentences(count, seed=0):
    """Nine words each on average, with Zipf's frequencies."""
    random = np.random.default_rng([seed, count])
    rows = vocabulary()[_zipf(random, len(vocabulary()), (count, 14))].tolist()
    return [" ".join(row[:length]) for row, length in zip(rows, random.integers(4, 15, count), strict=True)]


class Inputs:
    def __init__(self, options, scratch):
        self.options, self.scratch = options, scratch
        self.corpus, self.work = functools.cache(self.corpus), functools.cache(self.work)

    @functools.cached_property
    def speech(self):
        found = find_audio([self.options.speech]) if self.options.speech else []
        sources = [audio for _, audio in found] or [Audio(str(tiny.FOLDER / "speech.opus"))]
        return np.concatenate([read_audio(audio, RATE) for audio in sources])

    def clips(self, paths, lengths, seed=0):
        """Write pieces of the speech, so many seconds long, from random places."""
        random = np.random.default_rng(seed)
        for path, seconds in zip(paths, lengths, strict=True):
            path.parent.mkdir(parents=True, exist_ok=True)
            start = random.integers(len(self.speech))
            piece = self.speech.take(np.arange(start, start + int(seconds * RATE)), mode="wrap")
            path.write_bytes(wav_bytes(piece, RATE))
        return list(map(str, paths))

    def corpus(self, files):
        """A folder in AISHELL's layout, with utterances of 2 to 7 s."""
        root, homes = (
            self.scratch / f"corpus{files}" / "data_aishell",
            ["train"] * 17 + ["dev"] * 2 + ["test"],
        )
        paths = [root / "wav" / homes[n % 20] / f"S{n % 400}" / f"U{n:06d}.wav" for n in range(files)]
        self.clips(paths, np.random.default_rng(files).uniform(2, 7, files))
        lines = (f"{path.stem} {text}" for path, text in zip(paths, sentences(files), strict=True))
        write_lines(root / "transcript/aishell_transcript_v0.8.txt", lines)
        os.sync()
        return root.parent

    def work(self, recipe):
        """A work folder after a whole run of a bundled recipe."""
        timed(SPEECHKIT, "run", "-c", recipe, "--work-dir", self.scratch / recipe)
        return self.scratch / recipe

    @functools.cached_property
    def wenet_environment(self):
        """Makes WeNet's scripts find its Python, and Kaldi's programs."""
        (folder := self.scratch / "bin").mkdir()
        for name in "python", "python3":
            write_lines(folder / name, ["#!/bin/sh", f'exec "{self.options.wenet_python}" "$@"']).chmod(0o755)
        path = [folder, *filter(None, [self.options.kaldi]), os.environ["PATH"]]
        imports = [self.options.wenet, os.environ.get("PYTHONPATH", "")]
        return {"PATH": os.pathsep.join(map(str, path)), "PYTHONPATH": os.pathsep.join(map(str, imports))}

    def wenet_recipe(self, name):
        """A copy of WeNet's AISHELL recipe, with a worker for each core in place of its sixteen."""
        source, folder = self.options.wenet / "examples/aishell/s0", self.scratch / name
        shutil.copytree(source, folder, ignore=shutil.ignore_patterns("tools", "wenet"))
        for link in "tools", "wenet":
            Path(folder, link).symlink_to(self.options.wenet / link)
        text = (folder / "run.sh").read_text()
        for option in "--num_workers", "--num_threads":
            text = text.replace(f"{option} 16", f"{option} {cores()}")
        (folder / "run.sh").write_text(text)
        return folder
