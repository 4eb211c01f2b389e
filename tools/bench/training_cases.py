"""Training and averaging, with both sides on one WeNet config, the same audio and batches of 16."""

import json
import re
import socket
from datetime import datetime

import yaml
from inputs import UNITS, write_lines
from measure import SPEECHKIT, Case, Side, step, timed

SIZES = {
    "3.3M": {"output_size": 144, "linear_units": 576, "num_blocks": 4},
    "48M": {"output_size": 256, "linear_units": 2048, "num_blocks": 12},
}
"""The second is WeNet's stock U2++ conformer. The first has 3.3M parameters before its units."""
EPOCHS = 2


def wenet_config(inputs, size):
    """WeNet's AISHELL U2++ config, at one of SIZES."""
    path = inputs.options.wenet / "examples/aishell/s0/conf/train_u2++_conformer.yaml"
    config, blocks = yaml.safe_load(path.read_text()), max(SIZES[size]["num_blocks"] // 4, 1)
    config["encoder_conf"] |= SIZES[size]
    config["decoder_conf"] |= {
        "linear_units": SIZES[size]["linear_units"],
        "num_blocks": blocks,
        "r_num_blocks": blocks,
    }
    return config | {"max_epoch": EPOCHS, "log_interval": 1, "accum_grad": 1}


def _wenet_epoch(messages):
    """The last epoch's seconds, without validation and checkpoints."""
    epoch = re.split(r"(?m)^(?=.*TRAIN info)", messages)[-1]
    stamps = re.findall(r"(?m)^(\S+ \S+) .*(?:TRAIN info|TRAIN \|)", epoch)
    return (datetime.fromisoformat(stamps[-1]) - datetime.fromisoformat(stamps[0])).total_seconds()


def _wenet(inputs, work, *more):
    options, lists = (
        inputs.options,
        ("--train_data", "data/train/data.list", "--cv_data", "data/dev/data.list"),
    )
    with socket.create_server(("127.0.0.1", 0)) as probe:
        rank = {"RANK": 0, "LOCAL_RANK": 0, "WORLD_SIZE": 1, "MASTER_PORT": probe.getsockname()[1]}
    command = [
        options.wenet_python,
        "-m",
        "wenet.bin.train",
        "--config",
        "train.yaml",
        "--model_dir",
        "wenet",
    ]
    command += [*lists, "--data_type", "raw", "--prefetch", 10, "--device", options.device, *more]
    environment = (
        inputs.wenet_environment | {k: str(v) for k, v in rank.items()} | {"MASTER_ADDR": "127.0.0.1"}
    )
    (work / "wenet").mkdir(exist_ok=True)
    return Side(
        command, None, work, environment=environment, remove=[work / "wenet/final.pt"], inner=_wenet_epoch
    )


def _cases(inputs, size, utterances):
    options, work = inputs.options, inputs.scratch / f"train{size}"
    corpus = inputs.corpus(8000 if utterances > 170 else 200)
    timed(SPEECHKIT, "run", "-c", "aishell", "--data", corpus, "--work-dir", work, "--stop-stage", 3)
    for name, count in ("dev", 2), ("train", utterances):
        rows = (work / "data" / name / "data.list").read_text("utf-8").splitlines()[:count]
        write_lines(work / "data" / name / "data.list", rows)
    write_lines(work / "data/dict/lang_char.txt", (f"{unit} {n}" for n, unit in enumerate(UNITS)))
    (work / "train.yaml").write_text(yaml.safe_dump(wenet_config(inputs, size)))
    audio = sum(json.loads(row)["duration"] for row in rows)
    common = (
        "-c",
        "aishell",
        "--train_config",
        "train.yaml",
        "--set=train.nproc=1",
        f"--set=device={options.device}",
    )

    def our_epoch(_):
        rows = [json.loads(line) for line in (work / "exp/aishell/metrics.jsonl").read_text().splitlines()]
        return sum(row["seconds"] for row in rows if row["split"] == "train" and row["epoch"] > EPOCHS - 1)

    peers = [_wenet(inputs, work, "--ddp.dist_backend", "gloo", "--num_workers", 1)]
    if options.device == "cuda":
        fed = "--ddp.dist_backend", "nccl", "--num_workers", 8, "--pin_memory"
        peers = [_wenet(inputs, work, *fed), _wenet(inputs, work, *fed, "--dtype", "bf16")]
    for precision in options.precisions:
        command = [SPEECHKIT, "train", *common, f"--set=train.precision={precision}"]
        ours = Side(command, None, work, remove=[work / "exp"], inner=our_epoch)
        yield Case(
            f"`train`, {size}" + f", {precision}" * (precision != "auto"),
            f"{audio:,.0f} s",
            ours,
            "WeNet",
            peers,
        )
    words = options.wenet / "wenet/bin/average_model.py", "--src_path", "wenet", "--dst_model", "avg.pt"
    words += "--num", EPOCHS, "--val_best"
    peer = Side([options.wenet_python, *words], ["script", *words], work, options.wenet_python)
    ours = step("average", *common, "--force", cwd=work)
    yield Case("`average`", f"{EPOCHS} epochs of {size}", ours, "WeNet", [peer])


def training(inputs):
    if inputs.options.wenet:
        scale = 30 if inputs.options.device == "cuda" else 1
        yield from _cases(inputs, "3.3M", 160 * scale)
        yield from _cases(inputs, "48M", 32 * scale)
