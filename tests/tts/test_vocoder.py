import numpy as np
import pytest
import soundfile

from speechkit.tts.labels import read_floats
from speechkit.tts.metrics import acoustic_scores
from speechkit.tts.parameters import Parameters
from speechkit.tts.vocoder import Vocoder

pytestmark = pytest.mark.usefixtures("world")


@pytest.mark.parametrize("key", [f"arctic_a{number:04}" for number in range(6, 11)])
def test_merlins_own_features(real_data, key):
    vocoder = Vocoder()
    widths = zip(Parameters._fields, vocoder.widths, strict=True)
    theirs = Parameters(*(read_floats(real_data / "merlin_demo" / s / f"{key}.{s}", n) for s, n in widths))
    recording, _ = soundfile.read(real_data / "slt_arctic" / "wav" / f"{key}.wav")
    scores = acoustic_scores(theirs, vocoder.analyse(recording))
    assert scores["mcd"] < 0.001 and scores["f0_rmse"] < 0.01 and scores["vuv"] == 0 and scores["bap"] < 0.01

    copy = vocoder.synthesise(theirs)
    assert np.abs(copy).max() < 1.1 and copy.std() == pytest.approx(recording.std(), rel=0.25)
    scores = acoustic_scores(theirs, vocoder.analyse(copy).select(slice(len(theirs.mgc))))
    assert scores["mcd"] < 4 and scores["f0_corr"] > 0.9, scores


@pytest.mark.parametrize(("rate", "bands", "alpha"), [(16000, 1, 0.58), (22050, 2, 0.65), (48000, 5, 0.77)])
def test_widths_and_frames_follow_the_rate_and_shift(rate, bands, alpha):
    vocoder = Vocoder(rate, shift_ms=4)
    time = np.arange(int(0.3 * rate)) / rate
    buzz = sum(np.sin(2 * np.pi * 180 * k * time) / k for k in range(1, 30)) / 10
    parameters = vocoder.analyse(buzz)
    assert [stream.shape for stream in parameters] == [(76, 60), (76, 1), (76, bands)]
    assert (vocoder.frames(0.3), vocoder.widths[2], vocoder.warping) == (76, bands, alpha)
    copy = vocoder.synthesise(parameters)
    assert len(copy) == pytest.approx(len(buzz), abs=0.005 * rate)
    assert copy.std() == pytest.approx(buzz.std(), rel=0.2)
    assert np.median(vocoder.analyse(copy).f0) == pytest.approx(180, abs=1)
