"""The exported files, read as runtimes read them."""

import json
import pickle
import subprocess
import sys
import zipfile

import pytest
import torch

from speechkit.asr import export
from speechkit.asr.export_script import encode, load_script, write_script
from speechkit.asr.export_weights import read_export
from speechkit.asr.model.file import Model
from speechkit.config.corpus import FeatureConfig
from speechkit.config.model import LossConfig, ModelConfig
from speechkit.data.tokens import SPECIAL, Tokenizer
from speechkit.errors import SpeechkitError

STREAMING = {"causal": True, "dynamic_chunk": True}
ENCODERS = {
    "u2++": STREAMING,
    "rotary, full context": {"positions": "rope", "subsampling": 6, "conv_norm": "layer_norm"},
    "transformer, fixed chunks": {
        "type": "transformer",
        "positions": "abs_pos",
        "subsampling": 8,
        "static_chunk": 4,
    },
    "fixed chunks, no streaming": {"static_chunk": 4},
}

# The calls of WeNet's C++ runtime, in a process where importing speechkit fails.
RUNTIME = """
import sys, torch
sys.modules["speechkit"] = None
extra = {"units.txt": ""}
model, features = torch.jit._serialization.load("final.zip", _extra_files=extra), torch.load("features.pt")
rate, context, chunk = model.subsampling_rate(), model.right_context() + 1, 4
caches = [torch.zeros(0, 0, 0, 0)] * 2
frames, offset = [], 0
while features.size(1) >= context:
    window, features = features[:, : (chunk - 1) * rate + context], features[:, chunk * rate :]
    out, *caches = model.forward_encoder_chunk(window, offset, 2 * chunk, *caches)
    frames.append(out)
    offset += out.size(1)
frames, sos = torch.cat(frames, 1), model.sos_symbol()
hyps = torch.tensor([[sos, 3, 4, 5], [sos, 6, 0, 0]])
scores = model.forward_attention_decoder(hyps, torch.tensor([4, 2]), frames, 0.5)
facts = model.eos_symbol(), model.is_bidirectional_decoder(), extra["units.txt"].decode()
torch.save([model.ctc_activation(frames), *scores, facts], "result.pt")
"""


def new_model(encoder, **loss):
    torch.manual_seed(0)
    small = {"heads": 2, "hidden": 48}
    config = ModelConfig(
        width=32, encoder=small | {"blocks": 2} | encoder, decoder=small | {"blocks": 1, "reverse_blocks": 1}
    )
    model = Model.new(
        config, FeatureConfig(sample_rate=8000), Tokenizer([*SPECIAL, *"ABCD"]), LossConfig(**loss)
    )
    model.network.eval().requires_grad_(False)
    model.network.encoder.mean += 9
    model.network.encoder.istd *= 0.3
    return model


def features(count, batch=1):
    return 9 + 3 * torch.randn(batch, count, 80)


def rewrite(path, member, change):
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in members.items():
            archive.writestr(name, change(content) if name.endswith(member) else content)


@pytest.fixture
def exported(tmp_path):
    write_script(new_model({}), tmp_path / "final.zip", int8=False)
    return tmp_path / "final.zip"


def test_a_runtime_without_speechkit_streams_and_rescores(tmp_path):
    model, x = new_model(STREAMING), features(150)
    export.export_script(model, tmp_path / "final.zip")
    torch.save(x, tmp_path / "features.pt")
    subprocess.run([sys.executable, "-c", RUNTIME], cwd=tmp_path, check=True)
    log_probs, forward, backward, facts = torch.load(tmp_path / "result.pt")
    network = model.network
    frames, lengths = network.encoder(x, torch.tensor([150]), 4, 2)
    torch.testing.assert_close(log_probs, network.ctc(frames).log_softmax(2), atol=1e-4, rtol=0)
    for found, decoder, units in [
        (forward[0], network.decoder, [2, 3, 4, 5]),
        (backward[0], network.reverse_decoder, [2, 5, 4, 3]),
        (backward[1, :2], network.reverse_decoder, [2, 6]),
    ]:
        expected = decoder(torch.tensor([units]), frames, lengths)[0].log_softmax(1)
        torch.testing.assert_close(found, expected, atol=1e-4, rtol=0)
    assert facts == (2, True, model.tokenizer.table())


@pytest.mark.parametrize("encoder", ENCODERS.values(), ids=list(ENCODERS))
def test_int8_is_close_and_carries_its_settings(tmp_path, encoder):
    model = new_model(encoder)
    export.export_script(model, tmp_path / "int8.zip", int8=True)
    loaded = read_export(tmp_path / "int8.zip")
    assert loaded.header() == model.header()
    torch.testing.assert_close(loaded.network.state_dict(), model.network.state_dict(), atol=0.005, rtol=0)
    assert not torch.equal(loaded.network.ctc.weight, model.network.ctc.weight)


@pytest.mark.parametrize("encoder", ENCODERS.values(), ids=list(ENCODERS))
def test_onnx_takes_any_batch_and_length(tmp_path, encoder):
    pytest.importorskip("onnx")
    model, x, lengths = new_model(encoder), features(333, 3), torch.tensor([40, 333, 200])
    export.export_onnx(model, tmp_path / "final.onnx")
    found = export.load_onnx(tmp_path / "final.onnx")(x, lengths)
    frames = model.network.encoder(x[:1, :40], lengths[:1], model.config.encoder.static_chunk)[0]
    torch.testing.assert_close(
        found[:1, : frames.size(1)], model.network.ctc(frames).log_softmax(2), atol=1e-4, rtol=0
    )


def test_a_file_that_differs_from_the_checkpoint_is_refused(tmp_path, monkeypatch):
    without_cmvn = new_model({})
    without_cmvn.network.encoder.mean.zero_()
    monkeypatch.setattr(export, "write_script", lambda _, path, int8: write_script(without_cmvn, path, int8))
    with pytest.raises(SpeechkitError, match="does not match the checkpoint"):
        export.export_script(new_model({}), tmp_path / "final.zip", int8=True)


def test_a_full_context_model_refuses_chunks(exported):
    with pytest.raises(torch.jit.Error, match="not trained to stream"):
        encode(load_script(exported), features(200), 16, None)


def test_an_untrained_decoder_does_not_rescore(tmp_path):
    export.export_script(new_model({}, ctc_weight=1), tmp_path / "final.zip")
    script, hyps = load_script(tmp_path / "final.zip"), torch.tensor([[2, 3]])
    assert not script.forward_attention_decoder(hyps, torch.tensor([2]), torch.randn(1, 5, 32), 0.5)[0].any()
    assert not script.is_bidirectional_decoder()


def test_a_file_from_a_newer_torch_gets_a_plain_message(exported):
    rewrite(exported, "speechkit.json", lambda old: json.dumps(json.loads(old) | {"torch": "9.1.0+cpu"}))
    with pytest.raises(SpeechkitError, match=r"exported with torch 9\.1\.0\+cpu, and this is torch"):
        load_script(exported)


def test_reading_the_weights_runs_no_code(exported, tmp_path):
    class Touch:
        def __reduce__(self):
            return open, (str(tmp_path / "touched"), "w")

    rewrite(exported, "/data.pkl", lambda _: pickle.dumps(Touch()))
    with pytest.raises(SpeechkitError, match="damaged"):
        read_export(exported)
    assert not (tmp_path / "touched").exists()


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_another_tools_torchscript_is_named(tmp_path):
    torch.jit._script.script(torch.nn.Linear(2, 2)).save(tmp_path / "final.zip")
    with pytest.raises(SpeechkitError, match="not exported by speechkit"):
        read_export(tmp_path / "final.zip")
