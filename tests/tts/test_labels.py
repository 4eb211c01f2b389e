import random

import numpy as np
import pytest

from speechkit.errors import SpeechkitError
from speechkit.tts.labels import read_labels
from speechkit.tts.linguistic import label_features, subphone_features
from speechkit.tts.questions import Questions


def read(tmp_path, text, shift_ms=5.0):
    (tmp_path / "a.lab").write_bytes(text.encode())
    return read_labels(tmp_path / "a.lab", shift_ms)


@pytest.mark.parametrize("shift_ms", [4, 5, 12.5])
def test_one_frame_rule_holds_off_the_grid(tmp_path, shift_ms):
    rng, shift = random.Random(0), int(shift_ms * 10_000)
    questions = Questions([(1, 'QS "sil" {*-sil+*}')])
    for _ in range(20):
        times = np.cumsum([rng.randrange(300_000) for _ in range(31)])
        names = [rng.choice(["a", "sil"]) for _ in range(6)]
        lines = [f"{times[i]} {times[i + 1]} x-{names[i // 5]}+x[{i % 5 + 2}]" for i in range(30)]
        labels = read(tmp_path, "\n".join(lines), shift_ms)
        assert labels.durations.ravel().tolist() == np.diff(times // shift).tolist()
        features = label_features(labels, questions, "full")
        assert len(features) == times[-1] // shift - labels.start
        lengths = labels.durations.sum(1)
        assert (features[:, 0] == np.repeat(labels.silent(["*-sil+*"]), lengths)).all()
        assert (features[:, 6] == np.repeat(lengths, lengths)).all()


@pytest.mark.parametrize(
    "text",
    [
        "0 150000 a\n150000 2900000 b\n",
        "\ufeff   0\t150000\u3000a\r\n\r\n150000  2900000 b",
        "0.000 0.015 a\n0.015 0.29 b\n",
        "0.0 150000.0 a\n150000.0 2900000.0 b\n",
        "0 150000 a -31.2 word\n150000 2900000 b -80.5\n",
    ],
)
def test_forms_of_one_file(tmp_path, text):
    labels = read(tmp_path, text)
    assert (labels.contexts, labels.durations.tolist()) == (["a", "b"], [[3], [55]])


def test_untimed_labels_and_three_states(tmp_path):
    labels = read(tmp_path, "a[2]\na[3]\na[4]\nb[2]\nb[3]\nb[4]\n")
    questions = Questions([(1, 'QS "a" {a}')])
    assert label_features(labels, questions, "none", frames=False).tolist() == [[1], [0]]
    with pytest.raises(SpeechkitError, match="has no times"):
        label_features(labels, questions, "full")
    assert len(label_features(labels.with_durations(np.arange(6.0)), questions, "full")) == 15


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "holds no labels"),
        ("0 50000 a\nb\n", ":2: expected `start end context`"),
        ("a\n0 50000 b\n", ":2: expected a context alone"),
        ("0 50000 a\n50000 0,5 b\n", ":2: expected a start and a later end"),
        ("0 50000 a\n50000 nan b\n", ":2: expected a start and a later end"),
        ("0 50000 a\n\n200000 250000 b\n", ":3: starts at 200000, but the line before ends at 50000"),
        ("0 120 a\n120 900 b\n", "spans 0 frames"),
        ("0 99999999999999 a\n", "outside 1 to 100,000"),
        ("a[2]\na[3]\nb[2]\nc[2]\nc[3]\n", r":4: state \[3\] is missing"),
        ("a[2]\na[3]\nb[2]\n", r":3: state \[3\] is missing"),
        ("a\na[2]\n", ":2: .*state"),
    ],
)
def test_bad_files_are_explained(tmp_path, text, message):
    with pytest.raises(SpeechkitError, match=message):
        read(tmp_path, text)


def test_states_without_frames_give_no_nan():
    assert np.isfinite(subphone_features(np.array([[0, 2, 0], [0, 0, 0], [1, 0, 1]]), "full")).all()
