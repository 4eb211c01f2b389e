"""Wrong files, keys and values, and missing extras, end in a message and an exit status."""

import random
import shutil
import sys

import pytest
import torch
from corpora import write_lines, write_sound

from speechkit.config.layers import bundled_recipes
from speechkit.config.load import load_config
from speechkit.stages import pipeline_steps

VOICE_CORPUS = bundled_recipes()["tiny_tts"].parent / "corpus"


@pytest.fixture
def wrong_files(tmp_path):
    folder = tmp_path / "wrong"
    (folder / "folder").mkdir(parents=True)
    (folder / "empty").touch()
    (folder / "noise").write_bytes(random.Random(0).randbytes(5000))
    (folder / "page").write_text("<html>\n<p>404: not found\n")
    torch.save({"encoder.weight": torch.ones(2)}, folder / "state_dict")
    shutil.make_archive(folder / "archive", "zip", folder / "folder")
    return [*sorted(folder.iterdir()), folder / "absent", folder / "empty" / "inside"]


@pytest.mark.parametrize(
    "line",
    [
        "transcribe WRONG a.wav",
        "transcribe MODEL WRONG",
        "transcribe MODEL a.wav --graph WRONG",
        "transcribe MODEL a.wav --lm WRONG",
        "align WRONG a.wav one",
        "align MODEL WRONG one",
        "import-wenet WRONG -o out.pt",
        "validate WRONG",
        "ngram ppl WRONG text",
        "run -c custom --data WRONG",
        "run -c custom_tts --data WRONG",
        "run --checkpoint WRONG",
        "run --train_config WRONG",
        "average --set average.checkpoint=WRONG",
        "tts say WRONG --labels LABELS -o out.wav",
        "tts labels WRONG --questions QUESTIONS -o out.npy",
        "tts labels LABELS --questions WRONG -o out.npy",
        "tts labels LABELS --questions QUESTIONS --durations WRONG -o out.npy",
        "tts import-conf WRONG WRONG",
    ],
)
def test_a_wrong_file_is_refused(command, wrong_files, tiny_run, tmp_path, line):
    write_sound(tmp_path / "a.wav")
    write_lines(tmp_path / "text", ["one two"])
    given = {
        "MODEL": tiny_run / "exp/tiny/final.pt",
        "LABELS": VOICE_CORPUS / "label_phone_align/tiny_01.lab",
        "QUESTIONS": VOICE_CORPUS / "questions.hed",
    }
    for path in wrong_files:
        status, _ = command(*(given.get(word) or word.replace("WRONG", str(path)) for word in line.split()))
        assert status in (1, 2), path


@pytest.mark.parametrize("recipe", ["tiny", "tiny_tts"])
def test_any_value_of_any_key_is_taken_or_refused_by_name(command, recipe):
    draw = random.Random(0)
    for key, _ in load_config(recipe).items():
        for value in draw.sample(["banana", "-1", "0", "", "1e99", "[1, 2]", "{a: 1}", "[", "../x"], 2):
            status, messages = command("status", "-c", recipe, "--set", f"{key}={value}")
            assert status == 0 or (status == 2 and "error: " in messages), (key, value, messages)


def damage_each_input(command, work, recipe, names):
    """A step may make do with what it finds, or refuse it."""
    refusals = 0
    for step in pipeline_steps(load_config(recipe), work):
        for path in [i.path for i in step.inputs.values() if step.name in names and i.path.is_file()]:
            if not path.is_relative_to(work):
                continue
            content = path.read_bytes()
            for damaged in b"", content[:21] + b"\xff\0\n":
                path.write_bytes(damaged)
                status, messages = command(step.name, "-c", recipe, "--work-dir", work)
                assert status == 0 or "error: " in messages
                refusals += status != 0
            path.write_bytes(content)
        if step.name in names:
            assert command(step.name, "-c", recipe, "--work-dir", work)[0] == 0
    return refusals


def test_damaged_inputs_of_a_recognisers_steps(command, tiny_run, tmp_path):
    work = shutil.copytree(tiny_run, tmp_path / "work")
    assert damage_each_input(command, work, "tiny", ["cmvn", "dict", "list", "decode", "score"]) >= 20


@pytest.mark.parametrize(
    "name", ["train/data.list", "dev/data.list", "dict/lang_char.txt", "dict/bpe.model", "train/global_cmvn"]
)
def test_damaged_inputs_of_a_training(command, short_run, name):
    path = short_run() / "data" / name
    for damaged in b"", path.read_bytes()[:21] + b"\xff\0\n":
        path.write_bytes(damaged)
        status, messages = command("train", "--work-dir", "work")
        assert status == 1 and str(path) in messages.splitlines()[-1]


def test_damaged_inputs_of_a_voices_steps(command, tiny_voice, tmp_path):
    work = shutil.copytree(tiny_voice, tmp_path / "work")
    assert (
        damage_each_input(command, work, "tiny_tts", ["linguistic", "normalise", "generate", "score"]) >= 20
    )


@pytest.mark.parametrize(
    ("module", "line", "extra"),
    [
        ("onnx", "run --set export.onnx=true", "onnx"),
        ("pyworld", "run -c tiny_tts", "tts"),
        ("kenlm", "transcribe MODEL a.wav --lm lm.arpa", "lm"),
    ],
)
def test_a_missing_extra_is_named_before_any_work(
    command, monkeypatch, tiny_run, tmp_path, module, line, extra
):
    monkeypatch.setitem(sys.modules, module, None)
    status, messages = command(*line.replace("MODEL", str(tiny_run / "exp/tiny")).split())
    assert status == 2 and f"pip install '.[{extra}]'" in messages
    assert not list(tmp_path.iterdir())


def test_a_wrong_module_to_freeze_is_named_before_any_work(command, tiny_run, tmp_path):
    status, messages = command(
        "run", "--checkpoint", tiny_run / "exp/tiny/final.pt", "--set", "train.freeze=encodr"
    )
    assert status == 2 and "no module encodr" in messages and not list(tmp_path.iterdir())
