"""How stages 0 to 3 and `status` grow with the corpus, in time and memory. It needs GNU time.

python tools/bench/scale.py [--files 141925] [--times 1 10]
"""

import argparse
import itertools
import os
import tempfile
from pathlib import Path

import numpy as np
from inputs import RATE, write_lines
from measure import SPEECHKIT, timed

from speechkit.data.audio import wav_bytes


def write_sounds(paths: list[Path], shortest: float, longest: float) -> None:
    """Noise of random lengths. The work on audio does not depend on what it says."""
    rng = np.random.default_rng(0)
    noise = rng.normal(0, 2000, 1000 * RATE).astype(np.int16)
    for folder in {path.parent for path in paths}:
        folder.mkdir(parents=True, exist_ok=True)
    for number, path in enumerate(paths):
        start = number * 101 % (900 * RATE)
        path.write_bytes(wav_bytes(noise[start : start + int(rng.uniform(shortest, longest) * RATE)], RATE))
    os.sync()


def write_corpora(options: argparse.Namespace, folder: Path) -> None:
    """AISHELL's layout with short files, then Kaldi tables that name each of those files `times` times."""
    homes = ["train"] * 17 + ["dev"] * 2 + ["test"]
    root = folder / "aishell/data_aishell"
    paths = [
        root / "wav" / homes[n % 400 % 20] / f"S{n % 400}" / f"U{n:06d}.wav" for n in range(options.files)
    ]
    write_sounds(paths, 0.05, 0.15)
    rng = np.random.default_rng(0)
    words = ["".join(map(chr, rng.integers(0x4E00, 0x5E00, 2))) for _ in range(20000)]
    texts = {
        p: " ".join(words[at] for at in row)
        for p, row in zip(paths, rng.integers(0, 20000, (len(paths), 7)), strict=True)
    }
    write_lines(
        root / "transcript/aishell_transcript_v0.8.txt", (f"{path.stem} {texts[path]}" for path in paths)
    )
    for times, name in itertools.product(options.times, set(homes)):
        rows = [(f"{p.stem}-{n}", p) for p in paths if p.parts[-3] == name for n in range(times)]
        write_lines(folder / f"kaldi{times}" / name / "wav.scp", (f"{key} {path}" for key, path in rows))
        write_lines(folder / f"kaldi{times}" / name / "text", (f"{key} {texts[path]}" for key, path in rows))


def scale(options: argparse.Namespace, folder: Path) -> None:
    write_corpora(options, folder)
    for recipe, corpus, times in [
        ("aishell", "aishell", 1),
        *(("custom", f"kaldi{n}", n) for n in options.times),
    ]:
        common = (
            "-c",
            recipe,
            "--set",
            f"corpus.dir={folder / corpus}",
            "--work-dir",
            folder / f"work-{corpus}",
        )
        print(f"{recipe}, {options.files * times:,} utterances", flush=True)
        for command in "prepare", "cmvn", "dict", "list", "status", "run --stop-stage 3":
            seconds, megabytes, _ = timed(SPEECHKIT, *command.split(), *common)
            print(f"  {command:<20}{seconds:7.1f} s{megabytes:7.0f} MB", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--files", type=int, default=141_925)
    parser.add_argument("--times", type=int, nargs="*", default=[1, 10])
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        scale(options, Path(folder))


if __name__ == "__main__":
    main()
