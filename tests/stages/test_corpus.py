import os
import shlex
import shutil

import numpy as np
import pytest
from corpora import kaldi_corpus, outputs, run, table, write_lines, write_sound

from speechkit.data.audio import read_audio
from speechkit.data.cmvn import read_cmvn
from speechkit.data.corpora import tiny
from speechkit.data.lists import read_list
from speechkit.data.source import Audio
from speechkit.data.tables import SETS
from speechkit.errors import ConfigError, SpeechkitError

ALL = ["prepare", "cmvn", "dict", "list"]


@pytest.fixture
def source(tmp_path):
    return kaldi_corpus(tmp_path / "corpus")


def sizes(work):
    for name in SETS:
        keys = list(table(work, f"{name}/text"))
        assert keys == sorted(keys)
        assert all(
            list(table(work, f"{name}/{other}")) == keys for other in ("wav.scp", "utt2spk", "utt2dur")
        )
    return [len(table(work, f"{name}/text")) for name in SETS]


def listed(work, name):
    return [entry.key for entry in read_list(work / "data" / name / "data.list", work, allow_pipes=True)]


def test_tiny_is_small_whole_and_movable(tmp_path):
    work = tmp_path / "work"
    assert run(work, None, recipe="tiny") == ALL
    assert sum(path.stat().st_size for path in tiny.FOLDER.iterdir()) < 3e6
    assert sizes(work) == [440, 40, 60]
    train, test = (set(table(work, f"{name}/text").values()) for name in ("train", "test"))
    assert not train & test
    assert set(" ".join(test).split()) <= set(" ".join(train).split())
    for path in table(work, "train/wav.scp").values():
        samples = read_audio(Audio(str(work / path)), 16000)
        assert len(samples) > 8000
        assert np.abs(samples[: len(samples) // 400 * 400]).reshape(-1, 400).max(1).all()
    assert run(work.rename(tmp_path / "moved"), None, recipe="tiny") == []


def test_an4_gives_wenets_statistics(tmp_path, real_data):
    run(tmp_path, real_data / "an4", recipe="an4")
    assert sizes(tmp_path) == [850, 98, 130]
    assert sum(len(text.split()) for text in table(tmp_path, "test/text").values()) == 773
    ours, theirs = (
        read_cmvn(tmp_path / "data/train/global_cmvn"),
        read_cmvn(real_data / "wenet_an4/global_cmvn"),
    )
    np.testing.assert_allclose(ours, theirs, rtol=1e-4)
    assert (tmp_path / "data/local/lexicon.txt").read_text().startswith("A AH\nA EY\n")


def test_aishell_and_librispeech_samples(tmp_path, real_data, caplog):
    run(tmp_path / "a", real_data / "aishell", recipe="aishell", stages=[0, 2])
    assert sizes(tmp_path / "a") == [120, 21, 27]
    assert "expected 141,925 WAV files" in caplog.text
    assert (tmp_path / "a/data/local/dropped.txt").read_text().count("no transcript") == 2
    assert "▁" not in table(tmp_path / "a", "dict/lang_char.txt")
    run(tmp_path / "b", real_data / "LibriSpeech", recipe="librispeech", stages=[0])
    assert sizes(tmp_path / "b") == [16, 8, 8]


def test_only_what_changed_runs_again(tmp_path, source):
    assert run(tmp_path, source) == ALL
    assert run(tmp_path, source, "jobs=3") == []
    with pytest.raises(SpeechkitError, match="absent"):
        run(tmp_path, tmp_path / "absent")
    assert run(tmp_path, source, "features.num_mel_bins=40") == ["cmvn"]
    assert len(read_cmvn(tmp_path / "data/train/global_cmvn")[0]) == 40
    write_sound(source / "test/声 音/test00é.wav", 0.7)
    assert run(tmp_path, source, "features.num_mel_bins=40") == ["prepare", "list"]
    assert run(tmp_path, source.rename(tmp_path / "moved")) == ["prepare", "cmvn", "list"]


def test_audio_changed_in_place_is_noticed_but_touching_it_changes_nothing(tmp_path, source):
    run(tmp_path, source)
    path, before = source / "train/声 音/train02é.wav", table(tmp_path, "train/global_cmvn")
    status = path.stat()
    path.touch()
    assert run(tmp_path, source) == []
    write_sound(path, seed="other")
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert path.stat().st_size == status.st_size
    assert run(tmp_path, source) == ["cmvn", "list"] and table(tmp_path, "train/global_cmvn") != before


def test_a_hand_edit_is_kept_and_used(tmp_path, source):
    run(tmp_path, source)
    write_lines(tmp_path / "data/train/text", ["train03 QQ", "train01 red"])
    assert run(tmp_path, source) == ["dict", "list"]
    assert listed(tmp_path, "train") == ["train01", "train03"]
    assert "Q" in table(tmp_path, "dict/lang_char.txt")
    write_lines(tmp_path / "data/train/segments", ["train03 train03 0 0.3"])
    assert run(tmp_path, source) == ["cmvn", "list"]


def test_folders_made_by_other_tools(tmp_path):
    for name in SETS:
        write_sound(tmp_path / f"audio/{name}.wav")
        write_lines(tmp_path / "data" / name / "wav.scp", [f"{name} audio/{name}.wav"])
        write_lines(tmp_path / "data" / name / "text", [f"{name} yes"])
    before = outputs(tmp_path)
    assert run(tmp_path, None) == ALL[1:]
    assert before.items() <= outputs(tmp_path).items()
    assert listed(tmp_path, "test") == ["test"]


def test_a_work_folder_inside_the_corpus_settles(tmp_path):
    for number in range(5):
        write_sound(tmp_path / f"{number}.wav")
        write_lines(tmp_path / f"{number}.txt", ["yes"])
    assert run(tmp_path, tmp_path) == ALL
    assert run(tmp_path, tmp_path) == []


@pytest.mark.parametrize("kind", ["raw", "shard"])
def test_corrupt_files_leave_train_but_stay_in_the_test_references(tmp_path, source, kind, caplog):
    for key in "train01", "test01", "test02":
        (source / key[:-2] / f"声 音/{key}é.wav").write_bytes(b"RIFF broken")
    run(tmp_path, source, f"data.type={kind}")
    assert sizes(tmp_path) == [5, 6, 6]
    assert listed(tmp_path, "test") == ["test00", "test03", "test04", "test05"]
    assert "left out 1 with unreadable audio:\n  train01" in caplog.text
    (source / "train/声 音/train02é.wav").unlink()
    with pytest.raises(SpeechkitError, match=r"2 of the 6 train .* corpus.max_unreadable"):
        run(tmp_path, source)


def test_unpartnered_lines_are_dropped_and_listed(tmp_path, source):
    write_lines(source / "dev/text", [*(f"dev0{n} yes" for n in range(5)), "ghost no"])
    run(tmp_path, source, stages=[0])
    lines = (tmp_path / "data/local/dropped.txt").read_text().splitlines()
    assert [line.split("\t")[:2] for line in lines] == [["dev05", "no transcript"], ["ghost", "no audio"]]


@pytest.mark.parametrize("kind", ["raw", "shard"])
def test_pipes_run_only_when_allowed(tmp_path, source, kind):
    run(tmp_path / "plain", source, stages=[0, 1])
    mark = tmp_path / "ran"
    paths = table(tmp_path / "plain", "train/wav.scp")
    write_lines(
        source / "train/wav.scp", (f"{k} touch {mark}; cat {shlex.quote(p)} |" for k, p in paths.items())
    )
    with pytest.raises(SpeechkitError, match=r"corpus\.allow_pipes"):
        run(tmp_path, source)
    assert not mark.exists()
    run(tmp_path, source, "corpus.allow_pipes=true", f"data.type={kind}")
    assert table(tmp_path, "train/global_cmvn") == table(tmp_path / "plain", "train/global_cmvn")
    assert listed(tmp_path, "train") == list(paths)


def test_segments_of_an_earlier_corpus_do_not_cut_the_next(tmp_path, source):
    write_lines(source / "train/segments", ["train00 train00 0 0.2", "train01 train01 0 9"])
    run(tmp_path, source, stages=[0])
    assert table(tmp_path, "train/utt2dur") == {"train00": "0.2"}
    (source / "train/segments").unlink()
    run(tmp_path, source, stages=[0, 3])
    assert len(listed(tmp_path, "train")) == 6


def test_custom_needs_its_folder(tmp_path):
    with pytest.raises(ConfigError, match=r"corpus\.dir is not set"):
        run(tmp_path, None)


def test_validate_lists_every_problem(tmp_path, source, speechkit):
    summary = speechkit("validate", source).stdout
    assert "train: 6 utterances, 0.00 hours (0:00:03), 3 speakers" in summary
    assert "16000 Hz (6)" in summary
    with open(source / "train/text", "ab") as file:
        file.write(b"train00 again\nx \xff\nghost yes\n")
    (source / "dev/声 音/dev01é.wav").unlink()
    write_sound(source / "dev/声 音/dev02é.wav", 0.01)
    shutil.copy(source / "train/声 音/train01é.wav", source / "test/声 音/test04é.wav")
    found = speechkit("validate", source, status=1).stdout
    for wanted in (
        "train/text:7: the id train00 is already on line 1",
        "train/text:8: not UTF-8",
        "train/text:9: ghost has no audio",
        "dev/wav.scp:2: dev01: ",
        "dev/wav.scp:3: dev02: the audio is too short",
        "train/wav.scp:2: train01 shares audio with test04",
    ):
        assert wanted in found
