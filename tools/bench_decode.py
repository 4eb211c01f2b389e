"""Decoding speed in the four modes beside WeNet, with the same weights, audio and beam.

    python tools/bench_decode.py WENET_MODEL AUDIO --wenet-python /path/to/its/python
    python tools/bench_decode.py WENET_MODEL AUDIO --wenet-python /path/to/its/python --stock --every 25

WENET_MODEL is a WeNet experiment folder, and AUDIO a folder of 16 kHz files. --stock puts WeNet's 48M U2++
conformer with 4,233 units and random weights in its place. Times run from the file names to the text, in
warm processes; they are medians of interleaved runs, and WeNet's is that of its best batch size.
"""

import argparse
import json
import shutil
import subprocess
import tempfile
import time
from pathlib import Path
from statistics import median
from typing import get_args

import yaml

from speechkit import Recognizer
from speechkit.asr.inputs import find_audio
from speechkit.asr.wenet import import_wenet
from speechkit.config.decode import Mode
from speechkit.data.audio import duration


def stock_folder(small, folder):
    config = yaml.safe_load((small / "train.yaml").read_text())
    config["encoder_conf"] |= {"output_size": 256, "linear_units": 2048, "num_blocks": 12}
    config["decoder_conf"] |= {"linear_units": 2048, "num_blocks": 3, "r_num_blocks": 3}
    (folder / "train.yaml").write_text(yaml.safe_dump(config | {"output_dim": 4233}))
    units = ["<blank>", "<unk>", "<sos/eos>", *(chr(0x4E00 + number) for number in range(4230))]
    (folder / "units.txt").write_text("".join(f"{unit} {i}\n" for i, unit in enumerate(units)), "utf-8")
    shutil.copy(small / "global_cmvn", folder)
    return folder


def compare(options, scratch, peer):
    folder = stock_folder(options.model, scratch) if options.stock else options.model
    found = find_audio([options.audio])
    # Each run has files of its own, so that no kernel compiled for an earlier run's shapes helps it.
    parts = [found[run :: options.every] for run in range(options.runs)]
    lengths = [sum(duration(audio) for _, audio in part) for part in parts]

    def wenet(mode, batch, sources):
        wavs = [audio.path for _, audio in sources]
        request = {"folder": str(folder), "wavs": wavs, "mode": mode, "batch": batch}
        print(json.dumps(request), file=peer.stdin, flush=True)
        return json.loads(next(line for line in peer.stdout if line.startswith("{")))["seconds"]

    def ours(recognizer, sources):
        started = time.perf_counter()
        list(recognizer.run(sources, timed=False))
        return time.perf_counter() - started

    wenet("attention_rescoring", 1, found[-2:])
    import_wenet(folder).save(scratch / "model.pt")
    print(f"about {len(parts[0])} files and {lengths[0]:.0f} s a run; real-time factors\n")
    print("| mode | WeNet (batch) | default | ratio | float32 | ratio |\n|---|---|---|---|---|---|")
    for mode in options.modes:
        loaded = {p: Recognizer.load(scratch / "model.pt", mode=mode, precision=p) for p in ("auto", "fp32")}
        for recognizer in loaded.values():
            ours(recognizer, found[-2:])
        times = {name: [] for name in [*options.batches, *loaded]}
        batches = options.batches
        for sources, seconds in zip(parts, lengths, strict=True):
            for batch in batches:
                times[batch].append(wenet(mode, batch, sources) / seconds)
            batches = [min(batches, key=lambda batch: times[batch][0])]
            for precision, recognizer in loaded.items():
                times[precision].append(ours(recognizer, sources) / seconds)
        theirs = median(times[batches[0]])
        cells = (f"{median(times[p]):.4f} | {theirs / median(times[p]):.1f}x" for p in loaded)
        print(f"| {mode} | {theirs:.4f} ({batches[0]}) | {' | '.join(cells)} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("model", type=Path)
    parser.add_argument("audio", type=Path)
    parser.add_argument("--wenet-python", required=True)
    parser.add_argument("--stock", action="store_true")
    parser.add_argument("--every", type=int, default=7, help="a run takes every Nth file")
    parser.add_argument(
        "--batches", type=int, nargs="+", default=[1, 4, 16], help="WeNet's batch sizes to try"
    )
    parser.add_argument("--modes", nargs="+", default=get_args(Mode))
    parser.add_argument("--runs", type=int, default=3)
    options = parser.parse_args()
    command = [options.wenet_python, Path(__file__).with_name("wenet_decode.py")]
    with (
        tempfile.TemporaryDirectory() as scratch,
        subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as peer,
    ):
        compare(options, Path(scratch), peer)


if __name__ == "__main__":
    main()
