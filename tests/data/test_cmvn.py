import json

import numpy as np
import pytest
import torch
from corpora import write_sound

from speechkit.config.corpus import FeatureConfig
from speechkit.data import audio
from speechkit.data.audio import read_audio
from speechkit.data.cmvn import Stats, read_cmvn
from speechkit.data.fbank import Fbank
from speechkit.data.source import Audio
from speechkit.data.statistics import accumulate
from speechkit.data.tables import Problems, Utterance
from speechkit.errors import SpeechkitError


def test_sums_are_right_and_the_same_for_any_jobs_and_bad_files_are_counted(tmp_path, monkeypatch):
    monkeypatch.setattr(audio, "BLOCK", 20001)
    paths = [write_sound(tmp_path / f"{n}.wav", 0.1 + n % 7 * 0.4) for n in range(150)]
    fbank = Fbank(FeatureConfig())
    frames = torch.cat(
        [fbank(torch.tensor(read_audio(Audio(str(p)), 16000))[None])[0] for p in paths]
    ).double()
    paths += [tmp_path / "absent.wav", write_sound(tmp_path / "short.wav", 0.01)]
    utterances = [Utterance(path.stem, "", Audio(str(path)), "") for path in paths]
    problems = Problems()
    stats = accumulate(utterances, FeatureConfig(), 0.05, 1, problems)
    assert sorted(key for _, key, _ in problems.dropped) == ["absent", "short"]
    assert stats.frames == len(frames)
    np.testing.assert_allclose(stats.sums, frames.sum(0), rtol=1e-6)
    np.testing.assert_allclose(stats.squares, frames.square().sum(0), rtol=1e-6)
    assert accumulate(utterances, FeatureConfig(), 0.05, 3, Problems()).to_json() == stats.to_json()


def test_three_billion_frames_keep_their_variance(tmp_path):
    total = part = Stats(np.array([15.0 * 30000]), np.array([(15.0**2 + 0.25) * 30000]), 30000)
    for _ in range(99_999):
        total = total.merge(part)
    (tmp_path / "cmvn").write_text(total.to_json())
    assert json.loads(total.to_json())["frame_num"] == 3 * 10**9
    np.testing.assert_allclose(read_cmvn(tmp_path / "cmvn"), [[15], [2]], rtol=1e-6)


@pytest.mark.parametrize(
    "text",
    [
        '\ufeff{"mean_stat": [10, 20], "var_stat": [50, 42.5], "frame_num": 10}',
        " [\r\n 10 20 10\r\n 50 42.5 0 ]",
    ],
)
def test_both_file_formats(tmp_path, text):
    (tmp_path / "cmvn").write_text(text, encoding="utf-8")
    np.testing.assert_allclose(read_cmvn(tmp_path / "cmvn"), [[1, 2], [0.5, 2]])


@pytest.mark.parametrize(
    ("text", "why"),
    [("[ 10 10 5 0 ]", "variance"), ("[ 1 0 1 0 ]", "no frames"), ("\0BDM ", "not CMVN"), ("{}", "not CMVN")],
)
def test_bad_statistics_are_refused(tmp_path, text, why):
    (tmp_path / "cmvn").write_text(text)
    with pytest.raises(SpeechkitError, match=why):
        read_cmvn(tmp_path / "cmvn")
