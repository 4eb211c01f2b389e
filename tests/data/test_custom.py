import csv
import json
import random
import shutil
import unicodedata

import pytest
from corpora import kaldi_corpus, kaldi_folder, outputs, run, sentence, table, write_lines, write_sound

from speechkit.config.corpus import CorpusConfig
from speechkit.data.corpora import custom
from speechkit.data.source import Audio
from speechkit.data.split import split_off
from speechkit.data.tables import SETS, Problems, Utterance
from speechkit.errors import SpeechkitError

TEXTS = {"a": 'he said, "go"', "b": "你好 café", "c": "x", "untranscribed": ""}


def read(folder):
    problems = Problems()
    sets = custom.read(folder, CorpusConfig(), problems)
    problems.refuse()
    return sets


def resaved(text, rng):
    """The same table from another editor."""
    lines = [unicodedata.normalize("NFD", line) for line in text.splitlines()]
    rng.shuffle(lines)
    lines = [
        line.replace(" ", rng.choice(["\t", "  ", "\u00a0", "\u3000"]), 1) + rng.choice(["", " "])
        for line in lines
    ]
    return "\ufeff" + rng.choice(["\r\n", "\r", "\r\n\r\n"]).join(lines)


def test_tables_as_people_save_them_give_the_same_outputs(tmp_path):
    source = kaldi_corpus(tmp_path / "corpus")
    write_lines(source / "dev/segments", (f"dev{n:02d} dev{n:02d} 0.1 {0.4 if n else -1}" for n in range(6)))
    run(tmp_path / "clean", source)
    rng = random.Random(0)
    for path in filter(lambda path: path.is_file(), sorted(source.glob("*/*"))):
        path.write_bytes(resaved(path.read_text(encoding="utf-8"), rng).encode())
    run(tmp_path / "messy", source)
    assert outputs(tmp_path / "messy") == outputs(tmp_path / "clean")
    assert len(table(tmp_path / "messy", "train/text")) == 6
    assert table(tmp_path / "messy", "dev/utt2dur")["dev00"] == "0.4"


@pytest.mark.parametrize(
    ("name", "line", "why"),
    [
        ("text", "x 你好".encode("gbk"), "text:7: not UTF-8"),
        ("text", b"train01 again", "text:7: the id train01 is already on line 2"),
        ("text", b"x " + b"y" * 1_000_000, "text:7: the line is over"),
        ("wav.scp", b"x", "wav.scp:7: expected an id and then a path"),
        ("wav.scp", b"x true |", "wav.scp:7: .*corpus.allow_pipes"),
        ("segments", b"x train00 1,5 2", "segments:1: expected times"),
        ("segments", b"x train00 2 1", "segments:1: .*cannot run from 2 to 1"),
    ],
    ids=range(7),
)
def test_bad_lines_are_refused_with_their_place(tmp_path, name, line, why):
    with open(kaldi_folder(tmp_path / "train") / name, "ab") as file:
        file.write(line)
    with pytest.raises(SpeechkitError, match=why):
        read(tmp_path)


def spreadsheet(path, header, delimiter, title=(), **options):
    with open(path, "w", encoding="utf-8-sig", newline="") as file:
        rows = [["", f"clips/{key}.wav", text] for key, text in TEXTS.items()]
        csv.writer(file, delimiter=delimiter, **options).writerows([*title, header, *rows, ["", "", ""]])


LAYOUTS = {
    "csv": lambda at: spreadsheet(at / "list.csv", ["", "path", "text"], ","),
    "titled": lambda at: spreadsheet(at / "a.CSV", ["n", "File Name ", "Transcript"], ";", [["My data"], []]),
    "tsv": lambda at: spreadsheet(at / "a.tsv", ["", "audio", "text"], "\t"),
    "quoted": lambda at: spreadsheet(at / "a.tsv", ["", "audio", "text"], "\t", quoting=csv.QUOTE_ALL),
    "common voice": lambda at: write_lines(
        at / "validated.tsv",
        ["client_id\tpath\tsentence\tage", *(f"s\t{k}.wav\t{t}\t" for k, t in TEXTS.items())],
    ),
    "nemo": lambda at: write_lines(
        at / "manifest.json",
        (
            json.dumps({"audio_filepath": f"clips\\{k}.wav", "duration": 0.1, "text": t})
            for k, t in TEXTS.items()
        ),
    ),
    "wenet": lambda at: write_lines(
        at / "data.list",
        (json.dumps({"key": k, "wav": f"{at}/clips/{k}.wav", "txt": t}) for k, t in TEXTS.items()),
    ),
    "pairs": lambda at: [write_lines(at / f"clips/{k}.TXT", t.split()) for k, t in TEXTS.items()],
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_reads_alike(tmp_path, layout):
    wanted = [
        (key, text, Audio(str(write_sound(tmp_path / f"clips/{key}.wav")))) for key, text in TEXTS.items()
    ][:3]
    write_lines(tmp_path / "info.json", ['{"licence": "none"}'])
    LAYOUTS[layout](tmp_path)
    assert [u[:3] for u in read(tmp_path)["train"]] == wanted
    run(tmp_path / "work", tmp_path, stages=[0])
    assert sorted(key for name in SETS for key in table(tmp_path / "work", f"{name}/text")) == ["a", "b", "c"]
    assert "no transcript" in (tmp_path / "work/data/local/dropped.txt").read_text()


def test_common_voice_keeps_its_sets_and_its_open_quotations(tmp_path):
    for name in "train", "dev", "test", "validated", "invalidated":
        write_lines(
            tmp_path / f"{name}.tsv",
            ["client_id\tpath\tsentence", f's\t{name}1.mp3\t"Go', f"s\t{name}2.mp3\tOn"],
        )
    sets = read(tmp_path)
    assert {name: [u[:2] for u in sets[name]] for name in sets} == {
        name: [(f"{name}1", '"Go'), (f"{name}2", "On")] for name in SETS
    }


def test_offsets_and_a_split_column(tmp_path):
    write_sound(tmp_path / "a.wav", 4)
    rows = [
        {"offset": n, "duration": 0.5, "split": name}
        for n, name in enumerate(["train", "validation", "test"])
    ]
    path = write_lines(
        tmp_path / "a.jsonl", (json.dumps({"audio": "a.wav", "text": "x", **row}) for row in rows)
    )
    run(tmp_path / "work", path, stages=[0])
    assert table(tmp_path / "work", "dev/segments") == {"a-00001000": "a-00001000 1.0 1.5"}


def write_manifest(path, header, rows):
    for row in rows:
        write_sound(path.parent / row.split(",")[0].replace("\\", "/"), 3)
    return write_lines(path, [header, *rows])


def keys(sets):
    return {name: sorted(u.key for u in utterances) for name, utterances in sets.items()}


@pytest.mark.parametrize("prefix", ["TEST/", "test_clean/", "test\\", "audio/test/s1/"])
@pytest.mark.parametrize("pairs", [False, True])
def test_folders_that_name_a_set_keep_it_out_of_training(tmp_path, prefix, pairs):
    folder = tmp_path / "dev" / "corpus"
    table = write_manifest(folder / "all.csv", "wav,text", ["audio/train/a.wav,x", f"{prefix}b.wav,y"])
    if pairs:
        table.unlink()
        for path in list(folder.rglob("*.wav")):
            write_lines(path.with_suffix(".txt"), ["x"])
    if pairs and not prefix.startswith("audio"):
        with pytest.raises(SpeechkitError, match="none is named train"):
            read(folder)
    else:
        assert keys(read(folder)) == {"train": ["a"], "test": ["b"]}


def test_a_split_column_counts_beside_other_manifests_and_must_be_understood(tmp_path):
    write_manifest(tmp_path / "train.csv", "wav,text,split", ["a.wav,x,train", "b.wav,y,test"])
    write_manifest(tmp_path / "dev.csv", "wav,text,split", ["c.wav,x,train", "d.wav,y,dev"])
    assert keys(read(tmp_path)) == {"train": ["a"], "test": ["b"], "dev": ["c", "d"]}
    write_manifest(tmp_path / "train.csv", "wav,text,split", ["a.wav,x,trn", "b.wav,y,tst"])
    with pytest.raises(SpeechkitError, match=r"train\.csv:3: the set tst is not"):
        read(tmp_path)


def test_segments_by_start_and_duration_are_split_by_recording(tmp_path):
    rows = [f"r{n}.wav,{start},0.5,x" for n in range(8) for start in (0, 1, 2)]
    write_manifest(tmp_path / "corpus/all.csv", "wav,start,duration,text", rows)
    run(tmp_path, tmp_path / "corpus", stages=[0])
    assert set(table(tmp_path, "train/utt2dur").values()) == {"0.5"}
    assert [len(table(tmp_path, f"{name}/text")) for name in SETS] == [18, 3, 3]
    assert [len(table(tmp_path, f"{name}/wav.scp")) for name in SETS] == [6, 1, 1]


def test_what_is_passed_over_is_named(tmp_path):
    write_manifest(tmp_path / "train.csv", "wav,text", ["train/a.wav,x"])
    write_manifest(tmp_path / "train_part2.csv", "wav,text", ["train2/b.wav,x"])
    custom.read(tmp_path, CorpusConfig(), problems := Problems())
    assert [note.split()[0] for note in problems.notes] == [
        f"{tmp_path}/train2",
        f"{tmp_path}/train_part2.csv",
    ]


def test_a_corpus_in_the_folder_that_stage_0_writes_is_refused(tmp_path):
    write_manifest(tmp_path / "data/all.csv", "wav,text", [f"{n}.wav,x" for n in range(4)])
    with pytest.raises(SpeechkitError, match="Add --work-dir"):
        run(tmp_path, tmp_path / "data")
    assert run(tmp_path / "new", tmp_path / "data", stages=[0]) == ["prepare"]


def test_shard_lists_are_a_corpus(tmp_path):
    run(tmp_path / "first", kaldi_corpus(tmp_path / "corpus"), "data.type=shard")
    for name in SETS:
        (tmp_path / "first/data" / name / "wav.scp").unlink()
    run(tmp_path / "second", tmp_path / "first/data")
    assert table(tmp_path / "second", "train/global_cmvn") == table(tmp_path / "first", "train/global_cmvn")


def test_equal_file_names_get_different_ids(tmp_path):
    for name in "a/1", "b/1", "b/my 2":
        write_sound(tmp_path / f"{name}.wav")
        write_lines(tmp_path / f"{name}.txt", [name])
    assert {u.key: u.text for u in read(tmp_path)["train"]} == {"a-1": "a/1", "b-1": "b/1", "my_2": "b/my 2"}
    write_sound(tmp_path / "a/1.flac")
    with pytest.raises(SpeechkitError, match=r"a/1.wav: .* already at .*a/1.flac"):
        read(tmp_path)


@pytest.mark.parametrize(
    ("files", "why"),
    [
        ({"a.csv": "path,text\na.wav,yes, please"}, "a.csv:2: 3 cells under 2 columns"),
        ({"a.csv": 'path,text\na.wav,"yes\nb.wav,no'}, "a.csv:2: .*quotation marks"),
        ({"a.csv": "a.wav,yes"}, "a.csv:1: expected a header"),
        ({"a.csv": "path,text", "b.csv": "path,text"}, "a.csv, b.csv could each be the manifest"),
        ({"test.csv": "path,text"}, "none is named train"),
        ({"train.jsonl": '{"wav": "a", "text": "b"}\n[1]'}, "train.jsonl:2: expected one JSON object"),
        ({"train.jsonl": '{"wav": "a", "text": "\\ud800"}'}, "train.jsonl:1: expected one JSON object"),
        ({"a.csv": "path,text,split\na,x,train\nb,y,holdout"}, "a.csv:3: the set holdout is not"),
        ({}, "holds no corpus"),
    ],
)
def test_ambiguous_corpora_are_refused(tmp_path, files, why):
    for name, text in files.items():
        write_lines(tmp_path / name, [text])
    with pytest.raises(SpeechkitError, match=why):
        read(tmp_path)


def test_splits_keep_speakers_apart_in_any_order():
    rng = random.Random(0)
    for speakers in [1, 2, 3, 4, 10, 200] * 5:
        utterances = [
            Utterance(f"u{n}", "", Audio(""), "", f"s{rng.randrange(speakers)}") for n in range(600)
        ]
        sets = split_off(utterances, {"test": 0.05, "dev": 0.05})
        assert all(sets.values())
        assert sorted(u for part in sets.values() for u in part) == sorted(utterances)
        if speakers >= 3:
            assert sum(len({u.speaker for u in part}) for part in sets.values()) == len(
                {u.speaker for u in utterances}
            )
        if speakers in (1, 200):
            assert 30 <= len(sets["test"]) <= 60
        assert split_off(utterances[::-1], {"test": 0.05, "dev": 0.05})["test"][::-1] == sets["test"]


def test_audio_shared_with_a_given_test_set_is_reported(tmp_path, caplog):
    source = kaldi_corpus(tmp_path / "corpus")
    shutil.copy(source / "train/声 音/train01é.wav", source / "test/声 音/test04é.wav")
    run(tmp_path, source, stages=[0])
    assert "1 training utterance(s) share audio" in caplog.text
    assert "train01 and test04 in test" in caplog.text


def test_overlapping_segments_are_reported_but_neighbours_are_not(tmp_path, caplog):
    write_sound(tmp_path / "a.wav", 9)
    rows = ["train,0,3", "dev,2.9,5", "train,5,8", "test,6,9"]
    write_lines(tmp_path / "a.csv", ["path,text,split,start,end", *(f"a.wav,x,{row}" for row in rows)])
    run(tmp_path / "work", tmp_path, stages=[0])
    assert "1 training utterance(s) share audio" in caplog.text
    assert "a-00005000 and a-00006000 in test" in caplog.text


def test_a_split_made_here_does_not_leak(tmp_path):
    for number in range(40):
        write_sound(tmp_path / f"corpus/{number}.wav", seed=f"twins {number // 2}")
        write_lines(tmp_path / f"corpus/{number}.txt", [sentence(number)])
    run(tmp_path, tmp_path / "corpus", stages=[0])
    twins = {name: {int(key) // 2 for key in table(tmp_path, f"{name}/text")} for name in SETS}
    assert not twins["train"] & (twins["dev"] | twins["test"])
    assert "same audio" in (tmp_path / "data/local/dropped.txt").read_text()
