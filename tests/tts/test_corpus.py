import shutil

import numpy as np
import pytest
import soundfile
from corpora import noise

from speechkit.config.tts import LabelConfig, VoiceCorpusConfig
from speechkit.errors import SpeechkitError
from speechkit.stages.tts import feature_paths
from speechkit.tts.corpus import prepare, recorded_parameters
from speechkit.tts.labels import read_labels
from speechkit.tts.layout import check_layout
from speechkit.tts.normalise import Statistics, write_statistics
from speechkit.tts.store import Features, write_acoustics, write_linguistic
from speechkit.tts.vocoder import Vocoder

LABELS = LabelConfig(silence=("*-pau+*",))
KEYS = [f"tiny_0{number}" for number in range(1, 6)]


def check(corpus, **settings):
    config, paths = VoiceCorpusConfig(dir=corpus, **settings), feature_paths(corpus.parent)
    check_layout(config)
    prepare(config, LABELS, Vocoder(), paths.lists)
    return config, paths


def problems(corpus, **settings):
    with pytest.raises(SpeechkitError) as error:
        check(corpus, **settings)
    return str(error.value)


def frames(corpus, key):
    return int(read_labels(corpus / "label_phone_align" / f"{key}.lab").durations.sum())


def merlin_streams(corpus, longer=0):
    """Streams whose values are their frame numbers."""
    for name, width in (("mgc", 60), ("lf0", 1), ("bap", 1)):
        (corpus / name).mkdir()
        for key in KEYS:
            values = np.arange(frames(corpus, key) + longer, dtype=np.float32).repeat(width)
            (5 + values / 1000 if name == "lf0" else values).tofile(corpus / name / f"{key}.{name}")
    return {name: corpus / name for name in ("mgc", "lf0", "bap")}


def features(corpus, **settings):
    config, paths = check(corpus, **settings)
    write_linguistic(config, LABELS, 5.0, paths.lists, paths.linguistic, corpus / "columns.txt")
    write_acoustics(config, Vocoder(), paths.lists, paths.acoustics, paths.acoustics_index, 1)
    return Features(paths), paths


def test_every_problem_is_listed_at_once(corpus):
    (corpus / "wav" / "tiny_01.ogg").unlink()
    (corpus / "label_phone_align" / "tiny_02.lab").unlink()
    (corpus / "wav" / "tiny_03.ogg").write_text("not audio")
    (corpus / "wav" / "tiny_04.ogg").unlink()
    length = frames(corpus, "tiny_04")
    soundfile.write(corpus / "wav" / "tiny_04.WAV", np.zeros((160 * length, 2)), 16000)
    message = problems(corpus, counts=(50, 5, 5))
    assert "5 problem(s)" in message
    assert f"tiny_01: no file in {corpus / 'wav'}" in message
    assert f"tiny_02: no file in {corpus / 'label_phone_align'}" in message
    assert "tiny_03.ogg: not readable" in message
    assert f"tiny_04.WAV has {2 * length + 1} frames, but its labels have {length}" in message
    assert "50 + 5 + 5 = 60" in message and "gives 5 ids" in message


def test_id_lists(corpus):
    for name, text in {"a": "\ufefftiny_05\r\ntiny_01", "b": "tiny_02", "c": "tiny_03", "empty": ""}.items():
        (corpus / name).write_text(text, encoding="utf-8")
    lists = {"train_ids": corpus / "a", "valid_ids": corpus / "b", "test_ids": corpus / "c"}
    assert check(corpus, **lists)[1].lists["train"].read_text() == "tiny_05\ntiny_01\n"
    assert "tiny_02: in more than one" in problems(corpus, **lists | {"test_ids": corpus / "b"})
    assert "lists no ids" in problems(corpus, ids=corpus / "empty")


def test_ambiguous_corpora_are_refused(corpus):
    (corpus / "wav" / "more").mkdir()
    shutil.copy(corpus / "wav" / "tiny_01.ogg", corpus / "wav" / "more")
    assert "have the same id" in problems(corpus)
    shutil.copy(corpus / "questions.hed", corpus / "other.hed")
    assert "holds 2 .hed files" in problems(corpus)


def test_a_stream_of_the_wrong_width_is_named(corpus):
    streams, length = merlin_streams(corpus), frames(corpus, "tiny_02")
    np.zeros((length, 2), np.float32).tofile(corpus / "bap" / "tiny_02.bap")
    expected = f"tiny_02.bap (bap, 1 wide) has {2 * length} frames, but its labels have {length}"
    assert expected in problems(corpus, **streams)


@pytest.mark.parametrize("longer", [3, -3])
def test_features_a_little_off_stay_aligned(corpus, longer):
    found, paths = features(corpus, **merlin_streams(corpus, longer))
    length = frames(corpus, "tiny_05")
    with pytest.raises(SpeechkitError, match=f"tiny_05 has {length + longer} frames, but .* have {length}"):
        write_statistics(paths, 2, corpus / "statistics")
    labels = read_labels(corpus / "label_phone_align" / "tiny_01.lab")
    spoken = np.flatnonzero(np.repeat(["-pau+" not in c for c in labels.contexts], labels.durations[:, 0]))
    assert found.targets("tiny_01").shape == (len(spoken), 187)
    assert found.targets("tiny_01")[:, 0].tolist() == spoken.tolist()


def test_labels_that_start_late_skip_the_audio_before(corpus):
    streams, path = merlin_streams(corpus), corpus / "label_phone_align" / "tiny_01.lab"
    lines = path.read_text().splitlines()
    path.write_text("\n".join(lines[1:]))
    assert features(corpus, **streams)[0].targets("tiny_01")[0, 0] == int(lines[1].split()[0]) // 50_000


def test_statistics_come_from_spoken_training_frames(corpus):
    streams = merlin_streams(corpus)
    np.full((frames(corpus, "tiny_05"), 60), 1e6, np.float32).tofile(corpus / "mgc" / "tiny_05.mgc")
    found, paths = features(corpus, **streams)
    write_statistics(paths, 0, corpus / "statistics")
    numbers = np.concatenate([np.flatnonzero(found.utterances[key].spoken) for key in KEYS[:3]])
    columns = Statistics.read(corpus / "statistics").acoustics
    assert (columns.mean[0], columns.std[0]) == pytest.approx((numbers.mean(), numbers.std()))


def test_questions_that_never_match_are_reported(corpus, caplog):
    (corpus / "questions.hed").write_text('QS "stop" {*-t+*}\nQS "tied" {-t+*}\nCQS "tone" {/T:(\\d+)/}\n')
    features(corpus, **merlin_streams(corpus))
    assert "2 questions never match the corpus (see columns.txt): tied, tone" in caplog.text
    assert (corpus / "columns.txt").read_text().startswith("stop\ntied\tnever matches\ntone\tnever matches\n")


def test_a_stereo_recording_has_the_frames_of_a_mono_one(world, tmp_path):
    mono, vocoder = noise(0), Vocoder()
    for name, samples in ("mono", mono), ("stereo", np.c_[mono, mono]):
        soundfile.write(tmp_path / f"{name}.wav", samples, 16000)
    one, two = (
        recorded_parameters(vocoder, {"audio": tmp_path / f"{name}.wav"}) for name in ("mono", "stereo")
    )
    assert len(two.mgc) == vocoder.frames(0.5) and np.array_equal(np.hstack(one), np.hstack(two))
