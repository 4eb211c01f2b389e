"""Synthesise the tiny corpus that ships in the package. Needs espeak-ng.

python tools/make_tiny_corpus.py src/speechkit/data/corpora/tiny_speech
"""

import argparse
import io
import itertools
import random
import subprocess
from pathlib import Path

import numpy as np
import soundfile
import soxr

RATE = 16000
SIZES = {"test": 60, "dev": 40, "train": 440}
VOICES = "m1", "m3", "m7", "f2", "f4"
GRAMMAR = (
    ("move", "pull", "see", "find", "take"),
    ("the", "my", "one"),
    ("", "", "green", "yellow", "red", "small", "big"),
    ("ball", "book", "apple", "door", "kitten", "fish"),
    ("", "", "now", "soon", "again"),
)


def speak(sentence: str, voice: str, rng: random.Random) -> np.ndarray:
    """One sentence with a little silence around it, over the faint noise that real recordings have."""
    options = ["-v", f"en-us+{voice}", "-s", str(rng.randint(150, 185)), "-p", str(rng.randint(40, 60))]
    wav = subprocess.run(
        ["espeak-ng", *options, "--stdout", sentence], capture_output=True, check=True
    ).stdout
    speech = soxr.resample(*soundfile.read(io.BytesIO(wav)), RATE)
    loud = np.flatnonzero(np.abs(speech) > 0.005)
    margins = [rng.randint(RATE // 20, RATE // 8) for _ in "ab"]
    speech = np.pad(speech[loud[0] : loud[-1]], margins) * rng.uniform(0.5, 0.8)
    return speech + np.random.default_rng(rng.getrandbits(32)).normal(0, 0.001, len(speech))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    rng = random.Random(0)
    drawn = [" ".join(filter(None, words)) for words in itertools.product(*GRAMMAR)]
    rng.shuffle(drawn)
    sentences = iter(dict.fromkeys(drawn))  # no sentence is used twice, so none is in two sets
    rows, sounds = [], []
    for name, size in SIZES.items():
        for number, sentence in enumerate(itertools.islice(sentences, size)):
            voice = VOICES[number % len(VOICES)]
            sounds.append(speak(sentence, voice, rng))
            rows.append(f"{voice}-{name}{number:03d} {name} {len(sounds[-1])} {sentence}\n")
    (folder / "index.txt").write_text("".join(rows), encoding="utf-8")
    with soundfile.SoundFile(
        folder / "speech.opus", "w", RATE, 1, "OPUS", format="OGG", compression_level=0.96
    ) as file:
        for sound in sounds:
            file.write(sound)
    print(f"{len(rows)} sentences, {sum(map(len, sounds)) / RATE / 60:.1f} minutes")


if __name__ == "__main__":
    main()
