"""Decoding, alignment, export and the report."""

import json
import shutil
from typing import get_args

import numpy as np
import yaml
from inputs import UNITS, write_lines
from measure import SPEECHKIT, Case, Side, once, step, timed
from training_cases import SIZES

from speechkit.config.decode import Mode

BATCHES = 1, 8
"""WeNet's batch sizes to try."""


def _models(inputs):
    """Size, WeNet's folder and our file: the given model, then the stock one with random weights."""
    options, small, stock = inputs.options, inputs.scratch / "small", inputs.scratch / "stock"
    if not small.exists():
        shutil.copytree(options.wenet_model, small)
        config = yaml.safe_load((small / "train.yaml").read_text())
        config["cmvn_conf"]["cmvn_file"] = str(small / "global_cmvn")
        config["tokenizer_conf"]["symbol_table_path"] = "units.txt"
        (small / "train.yaml").write_text(yaml.safe_dump(config))
        shutil.copytree(small, stock, ignore=shutil.ignore_patterns("*.pt"))
        config["encoder_conf"] |= SIZES["48M"]
        config["decoder_conf"] |= {"linear_units": 2048, "num_blocks": 3, "r_num_blocks": 3}
        (stock / "train.yaml").write_text(yaml.safe_dump(config | {"output_dim": len(UNITS)}))
        write_lines(stock / "units.txt", (f"{unit} {n}" for n, unit in enumerate(UNITS)))
        making = once("wenet_transcribe", stock, "attention", 1, [[]], python=options.wenet_python)
        timed(*making.command, environment=inputs.wenet_environment)
        for folder in small, stock:
            timed(SPEECHKIT, "import-wenet", folder, "-o", folder.with_suffix(".pt"))
    return [(size, folder, folder.with_suffix(".pt")) for size, folder in (("3.3M", small), ("48M", stock))]


def _groups(inputs, files):
    """Other audio for each run, of the same total length."""
    groups = []
    for run in range(inputs.options.runs + 1):
        lengths = np.random.default_rng(run).uniform(2, 7, files)
        paths = [inputs.scratch / f"clips{files}" / str(run) / f"{n}.wav" for n in range(files)]
        groups.append(inputs.clips(paths, lengths * 4.5 / lengths.mean(), seed=run))
    return groups


def _wenet(inputs, folder, command=None, call=None):
    python = inputs.options.wenet_python
    return Side(command and [python, *command], call, folder, python, inputs.wenet_environment)


def _transcribe(inputs, size, folder, model, mode, files):
    groups, listed = _groups(inputs, files), inputs.scratch / "data.list"
    write_lines(
        listed, (json.dumps({"key": str(n), "wav": path, "txt": "A"}) for n, path in enumerate(groups[0]))
    )
    recognize = [
        "-m",
        "wenet.bin.recognize",
        "--config",
        "train.yaml",
        "--checkpoint",
        "final.pt",
        "--modes",
        mode,
    ]
    recognize += ["--test_data", listed, "--result_dir", "out", "--ctc_weight", 0.3, "--reverse_weight", 0.5]
    peers = [
        _wenet(inputs, folder, [*recognize, "--batch_size", n], ["wenet_transcribe", folder, mode, n, groups])
        for n in BATCHES[:files]
    ]
    ours = Side(
        [SPEECHKIT, "transcribe", model, *groups[0], "--mode", mode],
        ["transcribe", model, mode, "auto", groups],
    )
    return Case(f"`{mode}`, {size}", f"{4.5 * files:g} s", ours, "WeNet", peers)


def decoding(inputs):
    if not (inputs.options.wenet and inputs.options.wenet_model):
        return
    for (size, folder, model), files in zip(_models(inputs), (60, 10), strict=True):
        yield _transcribe(inputs, size, folder, model, "attention_rescoring", 1)
        for mode in get_args(Mode):
            yield _transcribe(inputs, size, folder, model, mode, files)
    _, folder, model = _models(inputs)[0]
    for files in 1, 10:
        paths = _groups(inputs, files)[0]
        peer = _wenet(inputs, folder, call=["wenet_stream", folder, paths])
        yield Case(
            "A stream, 3.3M", f"{4.5 * files:g} s", Side(call=["stream", model, paths]), "WeNet", [peer]
        )
    for seconds in 5, 300:
        (path,), text = inputs.clips([inputs.scratch / "long.wav"], [seconds]), "ENTER SIX " * seconds
        ours = Side([SPEECHKIT, "align", model, path, text], ["align", model, path, text])
        yield Case("`align`, 3.3M", f"{seconds} s", ours)


def export(inputs):
    if not (inputs.options.wenet and inputs.options.wenet_model):
        return
    for size, folder, model in _models(inputs):
        copy = inputs.scratch / "imported.pt"
        yield Case("`import-wenet`", size, step("import-wenet", folder, "-o", copy, remove=[copy]))
        options = "--work-dir", inputs.scratch / f"export{size}", "--set=export.onnx=false"
        timed(SPEECHKIT, "average", *options, f"--set=average.checkpoint={model}")
        words = [
            inputs.options.wenet / "wenet/bin/export_jit.py",
            "--config",
            "train.yaml",
            "--checkpoint",
            "final.pt",
        ]
        words += ["--output_file", "final.zip", "--output_quant_file", "final_quant.zip"]
        peer = _wenet(inputs, folder, words, ["script", *words])
        yield Case("`export`, float and int8", size, step("export", *options, "--force"), "WeNet", [peer])


def results(inputs):
    """On `tiny`, with its own test set and then with its training set in that place."""
    work = shutil.copytree(inputs.work("tiny"), inputs.scratch / "results")
    options = "-c", "tiny", "--work-dir", work, "--set=runtime.tune=false"
    for source in "test", "train":
        for name in "text", "wav.scp", "data.list", "utt2spk":
            (work / "data/test" / name).write_bytes((work / "data" / source / name).read_bytes())
        size = f"{len((work / 'data/test/text').read_bytes().splitlines())} files"
        yield Case("`decode`, four modes, 0.3M", size, step("decode", *options, "--force"))
        timed(SPEECHKIT, "score", *options)
        yield Case("`runtime-decode`, 0.3M", size, step("runtime-decode", *options, "--force"))
        yield Case("`report`", size, step("report", *options))
