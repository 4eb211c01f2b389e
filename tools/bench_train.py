"""Training throughput and peak memory beside WeNet, from the same YAML, audio, units and batch size.

    python tools/bench_train.py WORK --wenet-yaml train.yaml --wenet-python /path/to/its/python

WORK is a work folder after stage 3. Each program trains in its own process. The first epoch is a warm-up;
the figure is an epoch's audio over the median time of the later epochs, without validation and checkpoints.
"""

import argparse
import json
import os
import re
import socket
import statistics
import subprocess
import sys
import tempfile
from datetime import datetime
from pathlib import Path

import yaml


def lay_out(work, folder, utterances, units):
    """Write the lists and a character table of the wanted size. Returns the seconds in an epoch."""
    rows = [json.loads(line) for line in (work / "data/train/data.list").read_text("utf-8").splitlines()]
    rows = [
        row | {"wav": str(work / row["wav"])} for row in rows[:: max(len(rows) // utterances, 1)][:utterances]
    ]
    for name, part in (("train", rows), ("dev", rows[:2])):
        (folder / "data" / name).mkdir(parents=True)
        (folder / "data" / name / "data.list").write_text("".join(json.dumps(row) + "\n" for row in part))
    (folder / "data/train/global_cmvn").write_bytes((work / "data/train/global_cmvn").read_bytes())
    table = [
        "<blank>",
        "<unk>",
        "<sos/eos>",
        *sorted({c for row in rows for c in row["txt"].replace(" ", "▁")}),
    ]
    table += [f"<unused{number}>" for number in range(len(table), units)]
    (folder / "data/dict").mkdir()
    (folder / "data/dict/lang_char.txt").write_text(
        "".join(f"{u} {i}\n" for i, u in enumerate(table)), "utf-8"
    )
    return sum(row["duration"] for row in rows)


def run(command, folder, environment=None):
    """The command's output, and the peak resident memory of its largest process in GB."""
    with tempfile.TemporaryFile("w+") as output:
        process = subprocess.Popen(
            command, cwd=folder, stdout=output, stderr=output, env=os.environ | (environment or {})
        )
        _, status, usage = os.wait4(process.pid, 0)
        output.seek(0)
        text = output.read()
    if status:
        sys.exit(text[-3000:])
    return text, usage.ru_maxrss / 1e6


def wenet(options, folder, amp):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    rank = {
        "RANK": "0",
        "LOCAL_RANK": "0",
        "WORLD_SIZE": "1",
        "MASTER_ADDR": "127.0.0.1",
        "MASTER_PORT": str(port),
    }
    (folder / "wenet").mkdir(exist_ok=True)
    command = [
        options.wenet_python,
        "-m",
        "wenet.bin.train",
        "--config",
        "train.yaml",
        "--model_dir",
        "wenet",
    ]
    command += [
        "--train_data",
        "data/train/data.list",
        "--cv_data",
        "data/dev/data.list",
        "--data_type",
        "raw",
    ]
    command += [
        "--device",
        options.device,
        "--ddp.dist_backend",
        "gloo" if options.device == "cpu" else "nccl",
    ]
    command += ["--num_workers", str(options.wenet_workers), "--prefetch", "10"]
    command += ["--pin_memory"] * (options.device == "cuda") + ["--dtype", "bf16"] * amp
    text, memory = run(command, folder, rank)
    seconds = []
    for epoch in re.split(r"(?m)^(?=.*TRAIN info)", text)[2:]:
        stamps = re.findall(r"(?m)^(\S+ \S+) .*(?:TRAIN info|TRAIN \|)", epoch)
        first, last = (datetime.fromisoformat(stamps[end]) for end in (0, -1))
        seconds.append((last - first).total_seconds())
    return seconds, memory


def speechkit(options, folder, precision):
    command = [
        sys.executable,
        "-m",
        "speechkit",
        "train",
        "-c",
        "custom",
        "--train_config",
        "train.yaml",
        "--force",
    ]
    for setting in (
        "train.adapt=false",
        "train.nproc=1",
        f"train.precision={precision}",
        f"device={options.device}",
    ):
        command += ["--set", setting]
    _, memory = run(command, folder)
    seconds, started, last = [], None, None
    for row in map(json.loads, (folder / "exp/custom/metrics.jsonl").read_text().splitlines()):
        if row["split"] == "train":
            started, last = started or row["time"] - row["seconds"], row["time"]
        else:
            seconds.append(last - started)
            started = None
    return seconds[1:], memory


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("work", type=Path)
    parser.add_argument("--wenet-yaml", type=Path, required=True)
    parser.add_argument("--wenet-python", help="a Python that imports wenet; without it, only speechkit runs")
    parser.add_argument("--wenet-workers", type=int, default=1)
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--utterances", type=int, default=10**9)
    parser.add_argument("--units", type=int, default=0, help="pad the unit table to this size")
    parser.add_argument("--epochs", type=int, default=3)
    parser.add_argument("--precisions", nargs="+", default=["auto", "fp32"])
    options = parser.parse_args()
    if options.device == "cuda":
        import torch

        if not torch.cuda.is_available():
            return print("skipped: no GPU")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        audio = lay_out(options.work.resolve(), folder, options.utterances, options.units)
        config = yaml.safe_load(options.wenet_yaml.read_text()) | {
            "max_epoch": options.epochs,
            "log_interval": 1,
        }
        (folder / "train.yaml").write_text(yaml.safe_dump(config))
        runs = {f"speechkit {precision}": (speechkit, precision) for precision in options.precisions}
        if options.wenet_python:
            runs = (
                {"WeNet fp32": (wenet, False)}
                | ({"WeNet bf16": (wenet, True)} if options.device == "cuda" else {})
                | runs
            )
        best = 0.0
        for label, (program, variant) in runs.items():
            seconds, memory = program(options, folder, variant)
            speed = audio / statistics.median(seconds)
            best = max(best, speed) if program is wenet else best
            ratio = f"{speed / best:5.2f}x" if best and program is speechkit else ""
            print(f"{label:<15} {speed:8.1f} audio s/s {memory:5.2f} GB {ratio}", flush=True)


if __name__ == "__main__":
    main()
