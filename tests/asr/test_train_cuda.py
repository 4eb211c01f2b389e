"""Training on a GPU, on noise, so that nothing but torch and this package is needed."""

import json
import math
import os
import subprocess
import sys

import numpy as np
import pytest
import soundfile
import torch

from speechkit.asr.train.run import recognition_task
from speechkit.config.load import load_config
from speechkit.data.tokens import Tokenizer
from speechkit.training.feed import moved
from speechkit.training.optimizer import Optimizer

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")

UNITS = ["<blank>", "<unk>", "<sos/eos>", "A", "B", "C"]


@pytest.fixture
def work(tmp_path):
    """Each letter is a tone."""
    rng = np.random.default_rng(0)
    for part, count in (("train", 96), ("dev", 8)):
        (tmp_path / "data" / part).mkdir(parents=True)
        with open(tmp_path / "data" / part / "data.list", "w") as lines:
            for number in range(count):
                letters = rng.permutation(3)[: rng.integers(1, 4)]
                wave = np.concatenate([np.sin(np.arange(4000) * 0.2 * 3**letter) for letter in letters])
                soundfile.write(
                    path := tmp_path / f"{part}{number}.wav", wave / 4 + rng.normal(0, 0.01, len(wave)), 16000
                )
                print(
                    json.dumps(
                        {"key": path.stem, "wav": str(path), "txt": "".join("ABC"[n] for n in letters)}
                    ),
                    file=lines,
                )
    (tmp_path / "data/dict").mkdir()
    (tmp_path / "data/dict/lang_char.txt").write_text(
        "".join(f"{unit} {n}\n" for n, unit in enumerate(UNITS))
    )
    cmvn = {"mean_stat": [15] * 80, "var_stat": [240] * 80, "frame_num": 1}
    (tmp_path / "data/train/global_cmvn").write_text(json.dumps(cmvn))
    return tmp_path


def task_on(device, work, *settings):
    config = load_config("tiny", [f"device={device}", *settings])
    lists = work / "data/train/data.list", work / "data/dev/data.list"
    task = recognition_task(config, Tokenizer(UNITS), work / "data/train/global_cmvn", lists, work, work)
    task.model.to(device)
    return task


@pytest.mark.parametrize(
    "encoder",
    [
        "{conv_norm: batch_norm, positions: rel_pos}",
        "{positions: rope}",
        "{type: transformer, positions: abs_pos}",
    ],
)
def test_losses_and_gradients_match_the_cpu(work, encoder, monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    settings = [
        f"model.encoder={encoder}",
        "augment={substitutions: 2, tempo: 0.1, gain_db: 3, frequency_warp: 0.1}",
    ]
    settings += [f"model.{part}={{dropout: 0, input_dropout: 0}}" for part in ("encoder", "decoder")]
    results = []
    for device in ("cpu", "cuda"):
        task = task_on(device, work, *settings)
        loss = task.losses(moved(task.load(next(task.plan(0)).items), torch.device(device)))["loss"]
        loss.backward()
        results.append((loss.item(), torch.cat([p.grad.flatten().cpu() for p in task.model.parameters()])))
    (expected, expected_gradient), (loss, gradient) = results
    assert loss == pytest.approx(expected, rel=1e-3)
    assert (gradient - expected_gradient).norm() < 1e-2 * expected_gradient.norm()


def test_features_network_and_optimiser_never_wait_for_the_gpu(work):
    """torch's CTC loss does wait, so it is left out here."""
    task = task_on("cuda", work, "loss.ctc_weight=0", "model.encoder.conv_norm=batch_norm")
    optimizer = Optimizer(task.model, task.heads, task.config.train, torch.bfloat16)
    batch = moved(task.load(next(task.plan(0)).items), torch.device("cuda"))
    try:
        for mode in ("default", "error"):
            torch.cuda.set_sync_debug_mode(mode)
            with torch.autocast("cuda", torch.bfloat16):
                loss = task.losses(batch)["loss"]
            loss.backward()
            norm = optimizer.step(1e-3)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert norm.isfinite()


@pytest.mark.parametrize(("precision", "torchrun"), [("auto", True), ("fp16", False), ("fp32", False)])
def test_learns_and_resumes(work, precision, torchrun):
    launcher = ["-m", "torch.distributed.run", "--nproc-per-node=gpu", "--master-addr=127.0.0.1"] * torchrun
    for epochs in (2, 12):
        settings = (
            "tokens.type=char",
            "train.batch_size=8",
            f"train.precision={precision}",
            f"train.max_epoch={epochs}",
        )
        command = [sys.executable, *launcher, "-m", "speechkit", "train", "-c", "tiny", "--work-dir", work]
        command += [word for setting in settings for word in ("--set", setting)]
        process = subprocess.run(command, capture_output=True, text=True, timeout=300, env=os.environ)
        assert process.returncode == 0, process.stderr
    assert "resuming from" in process.stderr and "on cuda" in process.stderr
    history = json.loads((work / "exp/tiny/epochs.json").read_text())["epochs"]
    assert math.isfinite(history[0]["loss"]) and history[-1]["loss"] < history[0]["loss"] / 2
