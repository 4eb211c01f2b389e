"""The voice pipeline through the installed command."""

import json
import os
import shutil

import numpy as np
import pytest
import soundfile

from speechkit.tts.labels import read_labels


def states(speechkit, *arguments):
    return {row["step"]: row["state"] for row in json.loads(speechkit("status", "--json", *arguments).stdout)}


def test_tiny_tts_learns(tiny_voice):
    exp = tiny_voice / "exp" / "tiny_tts"
    metrics = json.loads((exp / "metrics.json").read_text())
    assert list(metrics) == ["valid", "test"]
    for scores in metrics.values():
        assert list(scores) == ["mcd", "bap", "f0_rmse", "f0_corr", "vuv", "dur_rmse", "dur_corr"]
        assert scores["mcd"] < 6 and scores["f0_corr"] > 0.6 and scores["dur_corr"] > 0.6
    assert sorted(path.name for path in (exp / "wav").iterdir()) == [f"tiny_{n}.wav" for n in range(37, 45)]


def test_say_gives_what_the_recipe_gave(speechkit, tiny_voice, tiny_corpus, tmp_path):
    exp, label = tiny_voice / "exp" / "tiny_tts", tiny_corpus / "label_phone_align" / "tiny_44.lab"
    speechkit("tts", "say", exp / "voice.pt", "--labels", label, "-o", tmp_path / "a.wav")
    assert (tmp_path / "a.wav").read_bytes() == (exp / "wav" / "tiny_44.wav").read_bytes()


def test_moving_work_and_corpus_leaves_all_done(speechkit, tiny_voice, tiny_corpus, tmp_path):
    work, corpus = shutil.copytree(tiny_voice, tmp_path / "w"), shutil.copytree(tiny_corpus, tmp_path / "c")
    options = "-c", "tiny_tts", "--work-dir", work, "--set", f"corpus.dir={corpus}"
    run = speechkit("run", *options, env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"})
    assert run.stderr.count("up to date") == 8 and "MCD dB" in run.stdout
    assert not {"numpy", "torch"} & {line.rpartition("|")[2].strip() for line in run.stderr.splitlines()}

    changed = states(speechkit, *options, "--set", "synthesis.postfilter=1")
    assert [step for step, state in changed.items() if state != "done"] == ["generate", "score"]
    refusal = speechkit("generate", *options, "--set", "vocoder.alpha=0.42", status=1).stderr
    assert "vocoder.alpha changed" in refusal
    label = corpus / "label_phone_align" / "tiny_01.lab"
    label.write_text(label.read_text().replace("-hh+", "-sh+"))
    assert states(speechkit, *options)["linguistic"] == "run"


def test_resuming_and_the_number_of_jobs_change_no_byte(speechkit, tiny_voice, tmp_path):
    options = "-c", "tiny_tts", "--work-dir", tmp_path, "--set", "jobs=1"
    speechkit("run", *options, "--set", "train.max_epoch=4", "--stop-stage", "5")
    speechkit("run", *options)
    exp = "exp/tiny_tts"
    for name in (
        "data/tts/acoustics.f32",
        f"{exp}/voice.pt",
        f"{exp}/wav/tiny_40.wav",
        f"{exp}/metrics.json",
    ):
        assert (tmp_path / name).read_bytes() == (tiny_voice / name).read_bytes(), name


@pytest.mark.usefixtures("world")
def test_state_labels_extra_inputs_a_4_ms_shift_and_two_ranks(speechkit, corpus, tmp_path):
    for name in ("label_state_align", "extra"):
        (corpus / name).mkdir()
    for path in (corpus / "label_phone_align").iterdir():
        lines = []
        for start, end, context in map(str.split, path.read_text().splitlines()):
            times = np.linspace(int(start), int(end), 6).astype(int)
            lines += [f"{times[i]} {times[i + 1]} {context}[{i + 2}]\n" for i in range(5)]
        (corpus / "label_state_align" / path.name).write_text("".join(lines))
        np.ones((int(end) // 40_000, 2), np.float32).tofile(corpus / "extra" / f"{path.stem}.bin")
    settings = {
        "corpus": {"dir": str(corpus), "extra": str(corpus / "extra"), "extra_width": 2},
        "labels": {"silence": ["*-pau+*"]},
        "vocoder": {"shift_ms": 4, "sample_rate": 22050},
        "duration": {"layers": ["RELU", "GRU"], "sizes": [16], "batch_size": 1},
        "acoustic": {"layers": ["TANH", "BLSTM"], "sizes": [16], "batch_size": 1},
        "train": {"max_epoch": 1, "nproc": 2},
    }
    (tmp_path / "speechkit.yaml").write_text(json.dumps({"base": "voice_merlin", "device": "cpu"} | settings))
    assert speechkit("run", cwd=tmp_path).stderr.count("2 rank(s)") == 2
    info = soundfile.info(tmp_path / "exp" / "speechkit" / "wav" / "tiny_05.wav")
    assert info.samplerate == 22050
    assert info.duration == pytest.approx(soundfile.info(corpus / "wav" / "tiny_05.ogg").duration, abs=0.02)
    names = (tmp_path / "data" / "tts" / "columns.txt").read_text().split()
    assert names[-3:] == ["phone_forward", "extra_0", "extra_1"]


def test_a_missing_corpus_is_explained(speechkit, tmp_path):
    assert "--set corpus.dir=DIR" in speechkit("run", "-c", "slt_arctic", cwd=tmp_path, status=2).stderr


def test_labels_command(speechkit, tiny_corpus, tmp_path):
    label, output = tiny_corpus / "label_phone_align" / "tiny_01.lab", tmp_path / "a.npy"
    command = "tts", "labels", label, "--questions", tiny_corpus / "questions.hed", "-o", output
    labels = read_labels(label)
    np.arange(labels.durations.sum(), dtype=np.float32).tofile(tmp_path / "extra")
    speechkit(
        *command, "--silence", "*-pau+*", "--extra", tmp_path / "extra", "--columns", tmp_path / "names"
    )
    columns = dict(zip((tmp_path / "names").read_text().split(), np.load(output).T, strict=True))
    assert columns["extra_0"][0] == labels.durations[0, 0]
    assert columns["C-hh"].sum() == columns["phone_frames"][0] == labels.durations[1, 0]
    speechkit(*command, "--duration-targets", "phone")
    assert np.array_equal(np.load(output), labels.durations)
    refusal = speechkit(*command, "--subphone-feats", "full", "--no-frame-features", status=2).stderr
    assert "does not fit phone-aligned labels without frame features" in refusal
