import numpy as np
import pytest
import torch
from corpora import noise

from speechkit.config.corpus import FeatureConfig
from speechkit.data.audio import read_audio
from speechkit.data.fbank import Fbank
from speechkit.data.mel_kernel import MelKernel
from speechkit.data.source import Audio


def both(samples, config):
    return Fbank(config)(torch.tensor(samples)[None])[0], MelKernel(config)(samples).T


def kaldi_fbank(samples, config):
    knf = pytest.importorskip("kaldi_native_fbank")
    options = knf.FbankOptions()
    frame = options.frame_opts
    frame.dither, frame.samp_freq = 0, config.sample_rate
    frame.frame_length_ms, frame.frame_shift_ms = config.frame_length, config.frame_shift
    options.mel_opts.num_bins = config.num_mel_bins
    online = knf.OnlineFbank(options)
    online.accept_waveform(config.sample_rate, samples.tolist())
    online.input_finished()
    return np.array([online.get_frame(index) for index in range(online.num_frames_ready)])


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"sample_rate": 8000, "num_mel_bins": 23},
        {"sample_rate": 22050, "num_mel_bins": 40},
        {"frame_length": 32, "frame_shift": 8, "num_mel_bins": 3},
    ],
)
def test_equals_kaldi(settings):
    config = FeatureConfig(**settings)
    samples = noise(0, 21, config.sample_rate) + 500
    samples[:2000], samples[2000:4000] = 0, 7
    for features in both(samples, config):
        np.testing.assert_allclose(features, kaldi_fbank(samples, config), atol=2e-3)


def test_equals_torchaudio_on_speech(real_data):
    samples = read_audio(Audio(str(next(real_data.glob("an4/wav/*/*/an391-mjwl-b.wav")))), 16000)
    wanted = np.load(real_data / "wenet_an4/expected/an391-mjwl-b.npz")["fbank"]
    for features in both(samples, FeatureConfig()):
        np.testing.assert_allclose(features, wanted, atol=1e-3)


def test_batching_padding_and_autocast_change_nothing():
    fbank, lengths = Fbank(FeatureConfig()), torch.tensor([0, 399, 400, 559, 560, 16000, 48000])
    wave = torch.tensor(noise(0, 21)).float().view(7, -1) * (torch.arange(48000) < lengths[:, None])
    with torch.autocast("cpu", torch.bfloat16):
        batch = fbank(wave)
    counts = [0, 0, 1, 1, 2, 98, 298]
    assert fbank.frames(lengths).tolist() == fbank.frames(lengths.numpy()).tolist() == counts
    for row, length, count in zip(range(7), lengths.tolist(), counts, strict=True):
        torch.testing.assert_close(fbank(wave[row : row + 1, :length])[0], batch[row, :count])
    assert batch.dtype == torch.float32
    assert batch.isfinite().all()
    assert not fbank.state_dict()
