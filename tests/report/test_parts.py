import base64
import io
import itertools
import json
import re

import numpy as np
import pytest
import soundfile
from PIL import Image

from speechkit.data.source import Audio
from speechkit.report import charts, media
from speechkit.report.errors import MOST_COLUMNS, Errors
from speechkit.report.significance import interval, p_value


def unpacked(address):
    return io.BytesIO(base64.b64decode(address.partition(",")[2]))


@pytest.mark.parametrize("size", [400, 200_000])
def test_interval_agrees_with_the_delta_method(size):
    rng = np.random.default_rng(size)
    tokens = rng.integers(1, 30, size)
    errors = rng.binomial(tokens, rng.beta(1, 6, size))
    rate = errors.sum() / tokens.sum()
    half = 196 * np.sqrt(np.sum((errors - rate * tokens) ** 2)) / tokens.sum()
    assert interval(errors, tokens) == pytest.approx((100 * rate - half, 100 * rate + half), abs=half / 7)


@pytest.mark.parametrize("more", [[], [1, 1, 1, 1], [1] * 7, [3, -1, 2, 1, -2, 4, 1, 1], [-2, -1, -3, 1, -2]])
def test_p_value_agrees_with_every_permutation(more):
    signs = itertools.product([-1, 1], repeat=len(more))
    exact = np.mean([abs(np.dot(flips, more)) >= abs(sum(more)) for flips in signs])
    assert p_value(np.array(more + [0] * 5000)) == pytest.approx(exact, abs=0.025)


def test_errors_by_speaker_word_and_utterance():
    references = {"a": "one two three", "b": "two four", "c": "five", "d": "", "e": "six"}
    score = Errors(references, {"a": "one too", "b": "too four", "c": "five", "d": "um"})
    assert score.by_speaker({"a": "x", "b": "y", "c": "x", "d": "y"}) == {
        "x": (2, 1, 1, 0),
        "y": (1, 1, 0, 1),
        "(unknown)": (0, 0, 1, 0),
    }
    assert score.confusions("sub", 5) == [(2, ("sub", "TWO", "TOO"))]
    assert score.confusions("ins", 5) == [(1, ("ins", "", "UM"))]
    assert [score.keys[at] for at in score.worst(9)] == ["a", "d", "e", "b"]
    assert score.alignment(0) == [("correct", "ONE", "ONE"), ("sub", "TWO", "TOO"), ("del", "THREE", "")]


def test_a_long_alignment_is_cut_around_its_first_error():
    words = [f"w{at}" for at in range(500)]
    columns = Errors({"a": " ".join(words)}, {"a": " ".join(words).replace("w300", "x")}).alignment(0)
    assert len(columns) == MOST_COLUMNS and ("sub", "W300", "X") in columns


def test_points_lie_on_their_ticks_and_gaps_break_the_line():
    chart = charts.chart("", {"a": np.array([[0, 1], [2, 10], [3, np.nan], [4, 100]])}, log=True)
    xs, ys = ({text: place for place, text in ticks} for ticks in (chart.x_ticks, chart.y_ticks))
    moves = [(m, float(x), float(y)) for m, x, y in re.findall(r"([ML])(\S+) ([\d.]+)", chart.paths["a"])]
    assert moves == [("M", xs["0"], ys["1"]), ("L", xs["2"], ys["10"]), ("M", xs["4"], ys["100"])]
    assert ys["10"] == charts.HEIGHT / 2 and ys["100"] == 0


def test_curves_are_bounded_and_survive_a_kill(tmp_path):
    rows = [{"split": "train", "epoch": at / 100, "loss": 1 / at, "ctc": None} for at in range(1, 3000)]
    rows.append({"split": "dev", "epoch": 1, "loss": 0.0})
    (path := tmp_path / "metrics.jsonl").write_text("\n".join(map(json.dumps, rows)) + '\n{"split": "tr')
    (chart,) = charts.loss_charts(path)
    assert chart.paths["train"].count(" ") == charts.MOST_POINTS and chart.paths["dev"].count(" ") == 1
    assert charts.loss_charts(tmp_path / "absent") == []


def test_audio_is_cut_and_lossless_and_a_tone_is_drawn_at_its_height(tmp_path):
    tone = (9000 * np.sin(np.arange(20 * 8000) * 2 * np.pi * 1000 / 8000)).astype(np.int16)
    soundfile.write(tmp_path / "tone.wav", tone, 8000)
    samples = media.opening(Audio(str(tmp_path / "tone.wav")), 8000)
    heard, _ = soundfile.read(unpacked(media.playable(samples, 8000)), dtype="int16")
    assert np.array_equal(heard, tone[: media.MOST_SECONDS * 8000])
    picture = np.asarray(Image.open(unpacked(media.spectrogram(samples[:8000], 8000))))
    assert picture.mean(1).argmin() / len(picture) == pytest.approx(0.75, abs=0.02)
