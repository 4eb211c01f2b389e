import shutil

import numpy as np
import pytest
import torch

import speechkit
from speechkit.errors import SpeechkitError
from speechkit.tts.festival import text_to_labels
from speechkit.tts.labels import read_labels
from speechkit.tts.metrics import acoustic_scores

festival = pytest.mark.skipif(not shutil.which("festival"), reason="needs festival and festvox-us-slt-hts")


@pytest.fixture(scope="module")
def voice(tiny_voice, tmp_path_factory):
    return speechkit.Voice.load(
        shutil.copy(tiny_voice / "exp/tiny_tts/voice.pt", tmp_path_factory.mktemp("v"))
    )


@pytest.fixture
def label(tiny_corpus):
    return tiny_corpus / "label_phone_align" / "tiny_44.lab"


def test_a_held_out_sentence_resembles_its_recording(voice, label, tiny_voice):
    from speechkit.stages.tts import feature_paths
    from speechkit.tts.store import Features

    samples = voice.speak(labels=label, keep_times=True)
    assert len(samples) == pytest.approx(80 * read_labels(label).durations.sum(), abs=80)
    features = Features(feature_paths(tiny_voice))
    frames = features.spoken_frames("tiny_44")
    recorded, heard = (
        features.recorded("tiny_44").select(frames),
        voice.vocoder.analyse(samples).select(frames),
    )
    assert np.corrcoef(recorded.mgc[:, 1], heard.mgc[:, 1])[0, 1] > 0.8
    assert acoustic_scores(recorded, heard)["f0_rmse"] < 25
    assert np.abs(samples[: 80 * frames[0] - 600]).max() < 1e-3


def test_untimed_labels_and_given_durations(voice, label, tmp_path):
    contexts = read_labels(label).contexts
    (tmp_path / "bare.lab").write_text("\n".join(contexts))
    samples = voice.speak(labels=tmp_path / "bare.lab")
    assert 1.5 < len(samples) / voice.sample_rate < 3
    assert np.array_equal(samples, voice.speak(labels=tmp_path / "bare.lab"))
    fixed = voice.speak(labels=tmp_path / "bare.lab", durations=[10] * len(contexts))
    assert len(fixed) == pytest.approx(800 * len(contexts), abs=80)
    with pytest.raises(SpeechkitError, match="has no times"):
        voice.speak(labels=tmp_path / "bare.lab", keep_times=True)


def test_labels_of_another_format_are_refused(voice, tmp_path):
    (tmp_path / "mono.lab").write_text("0 500000 a\n500000 900000 b\n")
    with pytest.raises(SpeechkitError, match="not in this voice's label format"):
        voice.speak(labels=tmp_path / "mono.lab")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ({"weights": {}}, "is not a voice"),
        ({"kind": "speechkit voice", "version": 99}, "format version 99"),
        ({"kind": "speechkit voice", "version": 1}, "not a complete voice"),
        ({"kind": print}, "damaged, or is not a model file"),
    ],
)
def test_other_files_are_refused(tmp_path, content, message):
    torch.save(content, tmp_path / "voice.pt")
    with pytest.raises(SpeechkitError, match=message):
        speechkit.Voice.load(tmp_path / "voice.pt")


@festival
def test_text_gives_the_labels_that_the_voice_learnt_from(voice, label):
    first, second = text_to_labels("The moon rose over the hill. Café’s open!", voice.front["phones"])
    assert first.contexts == read_labels(label).contexts
    assert second.contexts[1].startswith("x^pau-k+")


@festival
def test_text_is_never_scheme(voice):
    text = 'Say \\" this ")) (quit) (error "and more words") ;'
    assert len(voice.speak(text)) > 2 * voice.sample_rate  # every word is read out


@festival
def test_phones_take_the_voices_names(voice):
    phones = {*voice.front["phones"], "sil"} - {"ax"}
    (labels,) = text_to_labels("A cat a dog", phones)
    names = [context.split("-")[1].split("+")[0] for context in labels.contexts]
    assert names == ["sil", "ah", "k", "ae", "t", "ah", "d", "ao", "g", "sil"]
    assert labels.contexts[1].startswith("x^sil-ah+k=ae@") and "&1+2#" in labels.contexts[1]
    with pytest.raises(SpeechkitError, match="has not learnt: k"):
        text_to_labels("A cat", phones - {"k"})


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("你好", "cannot say '你'"),
        ("a " * 20_000, "limits"),
        pytest.param(" ... ", "no words", marks=festival),
    ],
    ids=["chinese", "long", "empty"],
)
def test_text_that_cannot_be_spoken(voice, text, message):
    with pytest.raises(SpeechkitError, match=message):
        voice.speak(text)
