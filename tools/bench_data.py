"""Time the data stages and the scorer, as whole processes.

python tools/bench_data.py cmvn --wenet WENET --python WENET_PYTHON [--hours 10]
python tools/bench_data.py wer --wenet WENET REF HYP [--lines 100000]
python tools/bench_data.py scale [--files 141925] [--times 10]
"""

import argparse
import itertools
import json
import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np

from speechkit.data.audio import wav_bytes
from speechkit.data.cmvn import read_cmvn

SPEECHKIT = Path(sys.executable).with_name("speechkit")
RATE = 16000
WARM_UP = "from speechkit.data.mel_kernel import *; MelKernel(FeatureConfig())(np.zeros(400, np.int16))"
"""Compiles the loop, as the first run after an install does."""


def timed(*command: object, output: Path | None = None, **environment: str) -> tuple[float, float, float]:
    """Seconds, processor seconds and peak megabytes of a command."""
    with open(output or os.devnull, "wb") as out, tempfile.TemporaryFile() as errors:
        started = time.perf_counter()
        child = subprocess.Popen(
            list(map(str, command)), stdout=out, stderr=errors, env=os.environ | environment
        )
        _, status, usage = os.wait4(child.pid, 0)
        seconds = time.perf_counter() - started
        if status:
            errors.seek(0)
            sys.exit(errors.read().decode())
    return seconds, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024


def compared(peer: float, ours: float) -> str:
    return f"WeNet {peer:.2f} s, speechkit {ours:.2f} s, {peer / ours:.1f}x"


def write_lines(path: Path, lines: object) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with open(path, "w", encoding="utf-8") as file:
        file.writelines(f"{line}\n" for line in lines)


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


def cmvn(options: argparse.Namespace, folder: Path) -> None:
    paths = [folder / "wav" / f"{n:06d}.wav" for n in range(round(options.hours * 3600 / 4.5))]
    write_sounds(paths, 2, 7)  # AISHELL's mean length
    scp, theirs = folder / "data/train/wav.scp", folder / "wenet_cmvn"
    write_lines(scp, (f"{path.stem} {path}" for path in paths))
    settings = {"fbank_conf": {"num_mel_bins": 80}, "resample_conf": {"resample_rate": RATE}}
    write_lines(folder / "train.yaml", [json.dumps({"dataset_conf": settings})])
    tool = options.python, options.wenet / "tools/compute_cmvn_stats.py"
    files = "--train_config", folder / "train.yaml", "--in_scp", scp, "--out_cmvn", theirs
    timed(sys.executable, "-c", WARM_UP)
    peer = timed(*tool, *files, "--num_workers", os.cpu_count(), OMP_NUM_THREADS="1")[0]
    ours = timed(SPEECHKIT, "cmvn", "-c", "custom", "--work-dir", folder)[0]
    difference = np.abs(np.subtract(read_cmvn(theirs), read_cmvn(scp.with_name("global_cmvn")))).max()
    print(f"{options.hours} h: {compared(peer, ours)}; statistics within {difference:.1e}")


def wer(options: argparse.Namespace, folder: Path) -> None:
    files = folder / "ref", folder / "hyp"
    for source, target in zip((options.ref, options.hyp), files, strict=True):
        lines = sorted(source.read_text(encoding="utf-8").splitlines())
        copies = (f"{copy}-{line}" for copy in itertools.count() for line in lines)
        write_lines(target, itertools.islice(copies, options.lines))
    switches = f"--char={options.char}", "--v=1"
    peer = timed(
        sys.executable, options.wenet / "tools/compute-wer.py", *switches, *files, output=folder / "a"
    )[0]
    ours = timed(SPEECHKIT, "wer", *switches, *files, output=folder / "b")[0]
    same = (folder / "a").read_bytes() == (folder / "b").read_bytes()
    print(f"{options.lines} lines: {compared(peer, ours)}; same bytes: {same}")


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
    with ProcessPoolExecutor(
        1
    ) as pool:  # a child's peak memory starts from its parent's, so this one stays small
        pool.submit(write_corpora, options, folder).result()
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
            seconds, busy, megabytes = timed(SPEECHKIT, *command.split(), *common)
            print(f"  {command:<20}{seconds:7.1f} s{busy:7.1f} CPU s{megabytes:7.0f} MB", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    commands = parser.add_subparsers(required=True)
    parsers = {job: commands.add_parser(job.__name__) for job in (cmvn, wer, scale)}
    for job, command in parsers.items():
        command.set_defaults(job=job)
        if job is not scale:
            command.add_argument("--wenet", type=Path, required=True, help="WeNet's checkout")
    parsers[cmvn].add_argument("--python", default=sys.executable, help="a Python that can run WeNet")
    parsers[cmvn].add_argument("--hours", type=float, default=10)
    parsers[wer].add_argument("ref", type=Path)
    parsers[wer].add_argument("hyp", type=Path)
    parsers[wer].add_argument("--lines", type=int, default=100_000)
    parsers[wer].add_argument("--char", default="1")
    parsers[scale].add_argument("--files", type=int, default=141_925)
    parsers[scale].add_argument("--times", type=int, nargs="*", default=[1, 10])
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        options.job(options, Path(folder))


if __name__ == "__main__":
    main()
