import pytest
import torch
from torch import nn

from speechkit.asr.model.convolution import FrameBatchNorm
from speechkit.asr.model.dropout import Dropout
from speechkit.asr.model.encoder import Encoder
from speechkit.asr.model.layers import within
from speechkit.config.model import EncoderConfig
from speechkit.training.hardware import speed_up_linear_layers

KINDS = [
    {},
    {"causal": True, "kernel": 8, "conv_norm": "layer_norm", "subsampling": 6},
    {"causal": True, "positions": "rope", "subsampling": 8},
    {"type": "transformer", "positions": "abs_pos"},
]


def encoder(**settings):
    torch.manual_seed(0)
    return Encoder(40, 32, EncoderConfig(blocks=2, hidden=48, dropout=0, input_dropout=0, **settings)).eval()


@pytest.mark.parametrize("training", [False, True])
@pytest.mark.parametrize("settings", KINDS)
def test_padding_changes_no_valid_frame(settings, training):
    model, features, lengths = (
        encoder(**settings).train(training),
        torch.randn(2, 160, 40),
        torch.tensor([90, 53]),
    )
    tight, frames = model(features[:, :90], lengths)
    features[1, 53:] = 7
    loose, _ = model(features, lengths)
    assert frames[0] == tight.size(1)
    for row, count in enumerate(frames):
        torch.testing.assert_close(loose[row, :count], tight[row, :count], atol=1e-4, rtol=0)


@pytest.mark.parametrize("left", [-1, 0, 2])
@pytest.mark.parametrize("settings", KINDS[1:])
def test_cached_chunks_equal_the_masked_pass(settings, left):
    model, features, chunk = encoder(**settings), torch.randn(1, 200, 40), 3
    expected, _ = model(features, torch.tensor([200]), chunk, left)
    rate, context = model.subsampling.rate, model.subsampling.context
    caches, pieces = [torch.zeros(0, 0, 0, 0)] * 2, []
    for offset in range(0, expected.size(1), chunk):
        window = features[:, offset * rate : (offset + chunk - 1) * rate + context]
        piece, *caches = model.step(window, offset, chunk * left, *caches)
        pieces.append(piece)
    torch.testing.assert_close(torch.cat(pieces, 1), expected, atol=1e-4, rtol=0)


def test_training_attention_and_fast_linear_layers_equal_the_plain_ones():
    model, inputs = encoder(conv_norm="layer_norm"), (torch.randn(3, 150, 40), torch.tensor([150, 99, 20]))
    expected, _ = model(*inputs)
    speed_up_linear_layers(model, torch.device("cpu"), torch.float32)
    torch.testing.assert_close(model.train()(*inputs)[0], expected, atol=1e-4, rtol=0)


def test_batch_norm_equals_torchs_on_the_valid_frames_and_ignores_nan():
    ours, theirs = FrameBatchNorm(6), nn.BatchNorm1d(6)
    x, valid = torch.randn(3, 9, 6) * 3 + 1, within(torch.tensor([9, 4, 1]), 9)
    torch.testing.assert_close(ours(x, valid.unsqueeze(2))[valid], theirs(x[valid]))
    ours(x * torch.nan, valid.unsqueeze(2))
    torch.testing.assert_close(ours.eval()(x, valid.unsqueeze(2))[valid], theirs.eval()(x[valid]))


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_dropout_is_unbiased_seeded_and_differs_between_calls(dtype):
    dropout, ones = Dropout(0.1), torch.ones(1000, 1000, dtype=dtype)
    torch.manual_seed(1)
    first, second = dropout(ones), dropout(ones)
    assert first.float().mean().item() == pytest.approx(1, abs=1e-3)
    assert (first == 0).float().mean().item() == pytest.approx(0.1, abs=3e-3)
    assert ((first == 0) & (second == 0)).float().mean().item() == pytest.approx(0.01, abs=1e-3)
    torch.manual_seed(1)
    assert torch.equal(dropout(ones), first)
    assert dropout.eval()(ones) is ones
