import pytest
import torch

from speechkit.config.tts import AcousticConfig
from speechkit.tts.model import AcousticNetwork


def batch(phones, frames):
    """One utterance of 3 phones and 10 frames, padded with rubbish."""
    torch.manual_seed(1)
    answers, durations, inputs = torch.rand(1, 16, 6), torch.rand(1, 16, 5), torch.rand(1, 32, 2)
    return {
        "answers": answers[:, :phones],
        "log_durations": durations[:, :phones],
        "phone_mask": (torch.arange(phones) < 3)[None, :, None],
        "phone_of_frame": (torch.arange(frames) // 4 % 3)[None],
        "frames": inputs[:, :frames],
        "frame_mask": (torch.arange(frames) < 10)[None, :, None],
    }


@pytest.mark.parametrize("kind", ["TANH", "RELU", "SIGMOID", "LSTM", "BLSTM", "GRU", "CONV"])
@pytest.mark.parametrize("step", [1, 3])
def test_padding_changes_nothing_and_every_weight_learns(kind, step):
    layers = (kind, kind)
    config = AcousticConfig(
        layers=layers, sizes=(8, 12), phone_layers=layers, phone_size=8, frames_per_step=step
    )
    network = AcousticNetwork(config, torch.zeros(6), 5, 2, 7).eval()
    torch.testing.assert_close(network(batch(16, 32))[:, :10], network(batch(3, 10)))
    with torch.autocast("cpu", torch.bfloat16, enabled=torch.cpu._is_avx512_bf16_supported()):
        network(batch(16, 32)).square().sum().backward()
    assert all(weight.grad.any() for weight in network.parameters())


def test_merlins_network_has_merlins_shape():
    config = AcousticConfig(layers=("TANH",) * 6, sizes=(1024,), phone_layers=(), frames_per_step=1)
    with torch.device("meta"):
        network = AcousticNetwork(config, torch.zeros(416), 5, 9, 187)
    shapes = [tuple(weight.shape) for weight in network.parameters() if weight.ndim == 2]
    assert shapes == [(1024, 425), *[(1024, 1024)] * 5, (187, 1024)]
