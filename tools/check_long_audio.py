"""Accuracy, word times, confidences and peak memory on a long recording joined from a test set.

    python tools/check_long_audio.py MODEL WORK/data/test [--memory-hours 1 10]

The folder holds wav.scp and text. Its utterances are shuffled and repeated, with pauses of 0.3 to 1.5 s of
faint noise, until they fill an hour. Memory is that of the whole `speechkit transcribe` process.
"""

import argparse
import difflib
import itertools
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import soundfile

from speechkit import Recognizer
from speechkit.asr.inputs import find_audio
from speechkit.asr.scoring import Score
from speechkit.data.audio import read_audio
from speechkit.data.tables import read_texts

RATE = 16000


def join(waves, hours, noise, path):
    """Write the recording, and return (key, start, end) of each utterance in it."""
    random, spans = np.random.default_rng(0), []
    with soundfile.SoundFile(path, "w", RATE, 1, "PCM_16") as file:
        for key in itertools.chain.from_iterable(random.permutation(list(waves)) for _ in itertools.count()):
            if file.frames >= hours * 3600 * RATE:
                return spans
            spans.append((key, file.frames / RATE, (file.frames + len(waves[key])) / RATE))
            file.write(waves[key])
            file.write(random.normal(0, noise, int(random.uniform(0.3, 1.5) * RATE)).round().astype(np.int16))


def roc_area(right, wrong):
    """The chance that a right word is more confident than a wrong one."""
    wrong = np.sort(wrong)
    return (np.searchsorted(wrong, right) + np.searchsorted(wrong, right, "right")).mean() / (2 * len(wrong))


def accuracy(recognizer, waves, texts, spans, path):
    alone = dict(zip(waves, recognizer.transcribe(list(waves.values()), RATE), strict=True))
    separate = Score(*({n: str(side[key]) for n, (key, _, _) in enumerate(spans)} for side in (texts, alone)))
    said = [(word.upper(), start, end) for key, start, end in spans for word in texts[key].split()]
    found = recognizer.transcribe(path)
    whole = Score({"": " ".join(word for word, _, _ in said)}, {"": found.text})
    print(f"WER: separate files {separate.counts.wer:.2f} %, one recording {whole.counts.wer:.2f} %")
    # Words are matched by text alone, so that their times are put to the test.
    words = found.words
    matcher = difflib.SequenceMatcher(
        None, [s[0] for s in said], [w.text.upper() for w in words], autojunk=False
    )
    pairs = {j + k: said[i + k] for i, j, size in matcher.get_matching_blocks() for k in range(size)}
    inside = np.mean(
        [start <= words[j].start and words[j].end <= end for j, (_, start, end) in pairs.items()]
    )
    right, wrong = (
        [w.confidence for j, w in enumerate(words) if (j in pairs) == kind] for kind in (True, False)
    )
    print(f"{inside:.1%} of {len(right)} right words lie wholly inside their own utterance")
    print(f"mean confidence: right {np.mean(right):.2f}, wrong {np.mean(wrong):.2f}")
    print(f"ROC area {roc_area(right, wrong):.3f}")


def memory(model, path, hours):
    command = [sys.executable, "-m", "speechkit", "transcribe", model, path, "--mode", "ctc_greedy_search"]
    started = time.perf_counter()
    process = subprocess.Popen([*command, "--format", "ctm"], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit("transcribe failed")
    print(f"{hours:g} h: peak {usage.ru_maxrss / 1024:.0f} MiB, {time.perf_counter() - started:.0f} s")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("model", type=Path)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--noise", type=float, default=3, help="in the pauses, in 16-bit steps")
    parser.add_argument(
        "--memory-hours", type=float, nargs="+", help="measure memory instead, at these lengths"
    )
    options = parser.parse_args()
    waves = {key: read_audio(audio, RATE) for key, audio in find_audio([options.folder / "wav.scp"])}
    with tempfile.TemporaryDirectory() as scratch:
        path = Path(scratch) / "long.wav"
        for hours in options.memory_hours or [1]:
            spans = join(waves, hours, options.noise, path)
            if options.memory_hours:
                memory(options.model, path, hours)
            else:
                accuracy(
                    Recognizer.load(options.model), waves, read_texts(options.folder / "text"), spans, path
                )


if __name__ == "__main__":
    main()
