"""The locale changes nothing: text is UTF-8, and so are the file names in it."""

import json
import os
import shutil
import subprocess
import sys

import pytest
from corpora import kaldi_folder, outputs, run, write_lines


@pytest.fixture(params=["ascii", "gbk"])
def locale(request, tmp_path):
    environment = os.environ | {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    if request.param == "gbk":
        if shutil.which("localedef"):
            subprocess.run(
                ["localedef", "-c", "-f", "GBK", "-i", "C", tmp_path / "C.GBK"], capture_output=True
            )
        environment |= {"LC_ALL": "C.GBK", "LOCPATH": str(tmp_path)}
    asking = [sys.executable, "-c", "import sys; print(sys.getfilesystemencoding())"]
    if subprocess.check_output(asking, env=environment, text=True).strip() != request.param:
        pytest.skip("needs localedef and its GBK table")
    return environment


def test_the_data_stages(tmp_path, speechkit, locale):
    source = kaldi_folder(tmp_path / "语料")
    run(tmp_path / "utf8", source, stages=[0, 2, 3])
    settings = (
        "base: custom",
        "corpus.dir: 语料",
        "tokens.type: char",
        "text: {case: keep, punctuation: keep}",
    )
    options = "-c", write_lines(tmp_path / "mine.yaml", settings), "--work-dir", tmp_path / "other"
    for step in "prepare", "dict", "list":
        speechkit(step, *options, env=locale)
    assert outputs(tmp_path / "other") == outputs(tmp_path / "utf8")
    states = {row["step"]: row["state"] for row in json.loads(speechkit("status", "--json", *options).stdout)}
    assert states["prepare"] == "done"
    assert "你好" in speechkit("wer", source / "text", source / "text", env=locale).stdout


def test_hotwords_and_file_names(tmp_path, speechkit, tiny_run, locale):
    audio = shutil.copy(next((tiny_run / "data/local/wav").iterdir()), tmp_path / "录音.wav")
    table, hotwords = (
        write_lines(tmp_path / "a.scp", ["甲 录音.wav"]),
        write_lines(tmp_path / "hot", ["你好"]),
    )
    command = "transcribe", tiny_run / "exp/tiny", audio, table, "--hotwords", hotwords
    lines = speechkit(
        *command, "--mode", "ctc_prefix_beam_search", env=locale, errors="replace"
    ).stdout.splitlines()
    assert [line.split()[0] for line in lines] == ["录音", "甲"]
    assert lines[0].split()[1:] == lines[1].split()[1:] != []
