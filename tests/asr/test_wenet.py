"""Imported models against WeNet's own outputs. SPEECHKIT_WENET_PYTHON names a Python that imports WeNet."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
import soundfile
import torch
import yaml
from random_models import warble

from speechkit.asr.decoding import decode_entries
from speechkit.asr.engine import Engine
from speechkit.asr.inputs import find_audio
from speechkit.asr.model.file import Model
from speechkit.asr.wenet import import_wenet
from speechkit.config.corpus import TextConfig, TokenConfig
from speechkit.config.decode import DecodeConfig
from speechkit.config.load import load_config
from speechkit.config.wenet import training_settings
from speechkit.data.source import Entry
from speechkit.data.tables import read_texts
from speechkit.data.tokens import learn
from speechkit.errors import SpeechkitError

CPU = torch.device("cpu")
AS_WENET = DecodeConfig(precision="fp32", ctc_weight=0.3, reverse_weight=0.5, ctc_guidance=0)


@pytest.fixture
def folder(real_data, tmp_path):
    return Path(shutil.copytree(real_data / "wenet_an4", tmp_path / "exp", copy_function=shutil.copyfile))


def edit_config(folder, change):
    config = yaml.safe_load((folder / "train.yaml").read_text())
    change(config)
    (folder / "train.yaml").write_text(yaml.safe_dump(config))


def edit_weights(folder, change):
    weights = torch.load(folder / "final.pt")
    change(weights)
    torch.save(weights, folder / "final.pt")


def test_the_imported_model_gives_wenets_numbers_and_hypotheses(real_data, speechkit, tmp_path):
    speechkit("import-wenet", real_data / "wenet_an4", "-o", tmp_path / "model.pt")
    model, expected = Model.load(tmp_path / "model.pt"), real_data / "wenet_an4/expected"
    sounds = dict(find_audio([real_data / "an4/wav/an4test_clstk"]))
    engine, wave = Engine(model, AS_WENET, CPU), soundfile.read(sounds["an391-mjwl-b"].path, dtype="int16")[0]
    encoded, theirs = engine.encode([wave]), np.load(expected / "an391-mjwl-b.npz")
    assert abs(engine.fbank(torch.from_numpy(wave)[None]).numpy() - theirs["fbank"]).max() < 1e-3
    assert abs(encoded.frames.numpy() - theirs["encoder_out"]).max() < 1e-3
    assert abs(encoded.log_probs.numpy() - theirs["ctc_logp"]).max() < 1e-3
    texts = decode_entries(engine, [Entry(key, "", audio, None) for key, audio in sounds.items()])
    for mode in AS_WENET.modes:
        lines = read_texts(expected / f"{mode}.txt")
        assert len(lines) == 130
        assert texts[mode] == {key: " ".join(text.replace("▁", " ").split()) for key, text in lines.items()}


def test_an_old_folder_gives_the_same_weights_with_sos_last(folder):
    new = import_wenet(folder)

    def old_spelling(config):
        for key in "cmvn", "cmvn_conf", "tokenizer", "tokenizer_conf", "ctc", "ctc_conf", "model":
            del config[key]
        config |= {"cmvn_file": "/gone/global_cmvn", "is_json_cmvn": True}
        config["encoder_conf"]["concat_after"] = False

    def old_tensors(weights):
        for name in [name for name in weights if name.endswith(".pe") or "global_cmvn" in name]:
            del weights[name]
        weights["encoder.encoders.0.concat_linear.bias"] = torch.zeros(144)

    edit_config(folder, old_spelling)
    edit_weights(folder, old_tensors)
    units = [unit for unit in new.tokenizer.units if unit != "<sos/eos>"] + ["<sos/eos>"]
    (folder / "words.txt").write_text("".join(f"{unit} {i}\r\n" for i, unit in enumerate(units)), "utf-8-sig")
    (folder / "units.txt").unlink()
    (folder / "final.pt").rename(folder / "avg_5.pt")
    (folder / "final.pt").symlink_to("99.pt")
    old = import_wenet(folder)
    assert (new.tokenizer.sos, old.tokenizer.sos, old.tokenizer.eos) == (2, 29, 29)
    torch.testing.assert_close(old.network.state_dict(), new.network.state_dict())
    (folder / "global_cmvn").unlink()
    with pytest.raises(SpeechkitError, match="CMVN file /gone/global_cmvn"):
        import_wenet(folder)


def test_bpe_units_spell_as_in_wenet(folder):
    learnt = learn(
        ["ENTER SIX ONE 你好 ERASE NINE"] * 9, TokenConfig(type="mixed", vocab_size=25), TextConfig()
    )
    assert len(learnt) == 30
    (folder / "units.txt").write_text(learnt.table(), "utf-8")
    (folder / "unigram.model").write_bytes(learnt.pieces)
    edit_config(folder, lambda config: config.update(tokenizer="bpe"))
    tokenizer = import_wenet(folder).tokenizer
    assert tokenizer.encode("enter 你好 six") == learnt.encode("ENTER 你好 SIX")
    assert tokenizer.decode(tokenizer.encode("enter 你好 six")) == "ENTER 你好 SIX"


@pytest.mark.parametrize(
    ("section", "key", "value", "named"),
    [
        (None, "encoder", "squeezeformer", "encoder: squeezeformer"),
        (None, "model", "transducer", "model: transducer"),
        (None, "tokenizer", "whisper", "tokenizer: whisper"),
        ("encoder_conf", "macaron_style", False, "macaron_style"),
        ("encoder_conf", "selfattention_layer_type", "selfattn", "selfattention_layer_type"),
        ("encoder_conf", "novelty", 1, "encoder_conf.novelty"),
        ("dataset_conf", "feats_type", "mfcc", "feats_type"),
        ("encoder_conf", "num_blocks", 5, "lacks .* encoder.encoders.4"),
        ("encoder_conf", "num_blocks", 3, "no place for .* encoder.encoders.3"),
        ("encoder_conf", "linear_units", 512, "w_1.weight has the shape"),
    ],
)
def test_what_cannot_be_imported_is_named(folder, section, key, value, named):
    edit_config(folder, lambda config: (config[section] if section else config).update({key: value}))
    with pytest.raises(SpeechkitError, match=named):
        import_wenet(folder)


def test_a_checkpoint_that_holds_code_or_is_cut_short_is_refused(folder):
    whole = (folder / "final.pt").read_bytes()
    torch.save({"weight": print}, folder / "final.pt")
    for content in (
        (folder / "final.pt").read_bytes(),
        whole[: len(whole) // 2],
        b"",
        b"version https://git-lfs",
    ):
        (folder / "final.pt").write_bytes(content)
        with pytest.raises(SpeechkitError, match="not a WeNet checkpoint"):
            import_wenet(folder)


def test_a_training_config_replaces_the_recipes_settings(real_data):
    config = load_config("an4", [], training_settings(real_data / "wenet_aishell/train.yaml"))
    encoder, train = config.model.encoder, config.train
    assert (config.model.width, encoder.blocks, encoder.kernel, encoder.conv_norm) == (
        256,
        12,
        15,
        "batch_norm",
    )
    assert (encoder.positions, encoder.subsampling_channels, config.model.decoder.reverse_blocks) == (
        "rel_pos",
        None,
        0,
    )
    assert (train.optimizer, train.schedule, train.lr, train.warmup_steps) == (
        "adam",
        "warmuplr",
        0.002,
        25000,
    )
    assert (train.max_epoch, train.accum_grad, train.batch_size, train.adapt) == (240, 4, 16, False)
    assert (config.augment.dither, config.augment.substitutions, config.augment.tempo) == (0.1, 0, 0)


@pytest.mark.skipif(
    "SPEECHKIT_WENET_PYTHON" not in os.environ, reason="needs WeNet: set SPEECHKIT_WENET_PYTHON"
)
def test_random_weights_agree_with_wenet_itself(tmp_path):
    variants = [
        ("conformer", "transformer", {"cnn_module_norm": "batch_norm"}),
        ("transformer", "transformer", {}),
        ("transformer", "bitransformer", {"input_layer": "conv2d6", "activation_type": "gelu"}),
        ("conformer", "bitransformer", {"input_layer": "conv2d8", "causal": True, "cnn_module_kernel": 8}),
    ]
    wave, requests, sizes = warble(2), [], {"linear_units": 48, "num_blocks": 2}
    soundfile.write(tmp_path / "a.wav", wave, 16000)
    for number, (encoder, decoder, options) in enumerate(variants):
        (folder := tmp_path / str(number)).mkdir()
        reverse = decoder == "bitransformer"
        config = {
            "encoder": encoder,
            "encoder_conf": sizes | {"output_size": 32} | options,
            "decoder": decoder,
        }
        config |= {"decoder_conf": sizes | ({"r_num_blocks": 1} if reverse else {}), "cmvn": "global_cmvn"}
        config |= {"cmvn_conf": {"is_json_cmvn": True}, "input_dim": 80, "output_dim": 12}
        (folder / "train.yaml").write_text(
            yaml.safe_dump(config | {"model_conf": {"reverse_weight": 0.3 * reverse}})
        )
        (folder / "global_cmvn").write_text(
            json.dumps({"mean_stat": [12] * 80, "var_stat": [150] * 80, "frame_num": 1})
        )
        units = ["<blank>", "<unk>", *"ABCDEFGHI", "<sos/eos>"]
        (folder / "units.txt").write_text("".join(f"{unit} {i}\n" for i, unit in enumerate(units)))
        request = {
            "folder": str(folder),
            "wavs": [str(tmp_path / "a.wav")],
            "batch": 1,
            "dump": str(folder / "out.npz"),
        }
        requests += [json.dumps(request | {"mode": mode}) for mode in AS_WENET.modes]
    command = [
        os.environ["SPEECHKIT_WENET_PYTHON"],
        Path(__file__).parents[2] / "tools/bench/wenet_decode.py",
    ]
    printed = subprocess.run(
        command, input="\n".join(requests), capture_output=True, text=True, check=True
    ).stdout
    answers = (json.loads(line)["units"][0] for line in printed.splitlines() if line.startswith("{"))
    for number in range(len(variants)):
        engine = Engine(import_wenet(tmp_path / str(number)), AS_WENET, CPU)
        encoded, theirs = engine.encode([wave]), np.load(tmp_path / str(number) / "out.npz")
        assert abs(encoded.frames.numpy() - theirs["frames"]).max() < 1e-3
        assert abs(encoded.log_probs.numpy() - theirs["log_probs"]).max() < 1e-3
        for mode, (best,) in engine.map([wave], engine.search)[0].items():
            wenets = next(answers)
            assert list(best.units) == wenets or (
                mode == "attention" and 0 in wenets
            )  # ours never emits a blank
