"""Every output that was recorded from Merlin's own code."""

import json

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from speechkit.errors import ConfigError
from speechkit.tts.labels import read_floats, read_labels
from speechkit.tts.linguistic import duration_targets, label_features
from speechkit.tts.normalise import Columns
from speechkit.tts.parameters import Parameters, compose, generate
from speechkit.tts.questions import Questions
from speechkit.tts.vocoder import Vocoder


@pytest.fixture(scope="module")
def golden(real_data):
    return real_data / "merlin_golden"


def cases(golden, *kinds):
    return [c for c in json.loads((golden / "cases.json").read_text())["cases"] if c["kind"] in kinds]


def out(golden, name):
    return np.load(golden / name)["out"]


def close(ours, theirs, name="", tolerance=1e-5):
    assert ours.shape == theirs.shape, name
    assert_allclose(ours, theirs, rtol=0, atol=tolerance, err_msg=name)


def test_label_features_and_silence_removal(golden):
    found = cases(golden, "label_features", "silence_removal")
    assert len(found) == 46
    for case in found:
        inputs, options = case["inputs"], case["options"]
        labels, questions = (
            read_labels(golden / inputs["label"]),
            Questions.read(golden / inputs["questions"]),
        )
        if "durations" in inputs:
            labels = labels.with_durations(read_floats(golden / inputs["durations"], 1))
        frames = options["add_frame_features"]
        ours = label_features(labels, questions, options["subphone_feats"], frames=frames)
        if "silence_pattern" in options:
            rows = labels.durations.sum(1) if frames else len(ours) // len(labels.contexts)
            ours = ours[np.repeat(~labels.silent(options["silence_pattern"]), rows)]
        # Merlin's bug: blanks after commas disable patterns. The file without them gives the right values.
        expected = out(golden, case["output"].replace("__mandarin__", "__mandarin_nospace__"))
        if inputs["label"] == "BASIC5000_0619.lab":  # Merlin's bug: the last field, 41, is never found
            expected[:, questions.names.index("k3")] = 41
        close(ours, expected, case["name"])


def test_the_mandarin_line_shows_the_bug_with_blanks(golden):
    wrong, right = (f"mandarin_line__{name}__none__noframes.npz" for name in ("mandarin", "mandarin_nospace"))
    assert (out(golden, wrong) != out(golden, right)).any()


def test_a_row_per_line(golden):
    found = cases(golden, "duration_label_features")
    assert len(found) == 4
    for case in found:
        labels = read_labels(golden / case["inputs"]["label"])
        questions = Questions.read(golden / case["inputs"]["questions"])
        ours = label_features(labels, questions, "state_only" if labels.states > 1 else "none", frames=False)
        expected = out(golden, case["output"])
        # Merlin's bug: the state number hides the last field from a state-aligned line.
        expected[:, 415] = np.repeat([int(c.rpartition("-")[2]) for c in labels.contexts], labels.states)
        close(ours[:, :416], expected, case["name"])


def test_duration_targets(golden):
    found = cases(golden, "duration_targets")
    assert len(found) == 16
    for case in found:
        options = case["options"]
        ours = duration_targets(
            read_labels(golden / case["inputs"]["label"]),
            per_phone=options["unit_size"] == "phoneme",
            frames=options["feat_size"] == "frame",
            binary=options["feature_type"] == "binary",
        )
        close(ours, out(golden, case["output"]), case["name"])


def test_what_merlin_cannot_do_is_an_error(golden):
    found = json.loads((golden / "cases.json").read_text())["unsupported_in_merlin"]
    assert found
    questions = Questions.read(golden / "questions-radio_dnn_416.hed")
    for case in found:
        labels, options = read_labels(golden / case["inputs"]["label"]), case["options"]
        with pytest.raises(ConfigError, match="choose from"):
            label_features(labels, questions, options["subphone_feats"], frames=options["add_frame_features"])


def test_normalisers(golden):
    (case,) = cases(golden, "minmax")
    columns = Columns.of(np.array_split(out(golden, case["inputs"]["fit"]), 3))
    close(columns.min_max(out(golden, case["inputs"]["apply"])), out(golden, "minmax.npz"))
    composed = out(golden, "composition.npz")
    close(Columns.of(np.array_split(composed, 4)).standardise(composed), out(golden, "mean_variance.npz"))


def test_composition(golden):
    close(compose(Parameters(**np.load(golden / "acoustic_input.npz"))), out(golden, "composition.npz"))


def test_mlpg(golden):
    inputs, expected = np.load(golden / "mlpg_input.npz"), np.load(golden / "mlpg.npz")
    ours = generate(inputs["means"], inputs["variances"], 60)
    assert_array_equal(ours.lf0 > 0, expected["lf0"] > 0)
    for stream, name in zip(ours, ("out", "lf0", "bap"), strict=True):
        close(stream, expected[name], name, 1e-4)


def test_postfilter(golden, world):
    ours = Vocoder().postfilter(np.load(golden / "postfilter_input.npz")["mgc"])
    close(ours, out(golden, "postfilter.npz"), tolerance=1e-4)
