import io
import json
import shutil
import tarfile

import numpy as np
import pytest
import soundfile
from corpora import kaldi_corpus, noise, run, write_lines, write_sound

from speechkit.data.audio import read_audio
from speechkit.data.fingerprints import list_fingerprint
from speechkit.data.lists import read_list
from speechkit.errors import SpeechkitError

SHARDS = "data.type=shard", "data.shard_size=4"


def entries(work, name="train"):
    return list(read_list(work / "data" / name / "data.list", work))


def test_shards_hold_what_the_raw_list_names(tmp_path):
    source = kaldi_corpus(tmp_path / "corpus")
    soundfile.write(source / "train/X.WAV", noise(0, 2, 44100).reshape(-1, 2), 44100)
    write_sound(source / "train/long.flac", 3, 8000)
    write_lines(source / "train/wav.scp", ["x X.WAV", "long long.flac"])
    write_lines(
        source / "train/segments",
        ["a.1 x 0 -1", "键 long 0.5 -1", *(f"b{n} long {n / 4} 2" for n in range(4))],
    )
    write_lines(
        source / "train/text", [f"{key} 你好 世界 red" for key in ["a.1", "键", "b0", "b1", "b2", "b3"]]
    )
    run(tmp_path / "raw", source, stages=[0, 3])
    run(tmp_path / "shard", source, *SHARDS, stages=[0, 3])
    raw, sharded = entries(tmp_path / "raw"), entries(tmp_path / "shard")
    assert [(e.key, e.text, e.seconds) for e in raw] == [(e.key, e.text, e.seconds) for e in sharded]
    assert (raw[-1].key, raw[-1].text, raw[-1].seconds) == ("键", "你好世界 red", 2.5)
    for one, other in zip(raw, sharded, strict=True):
        assert np.array_equal(read_audio(one.audio, 16000), read_audio(other.audio, 16000))
    with tarfile.open(tmp_path / "shard/data/train/shards/shards_000000001.tar") as tar:
        assert tar.getnames() == ["b3.txt", "b3.wav", "键.txt", "键.wav"]
        samples, rate = soundfile.read(io.BytesIO(tar.extractfile("键.wav").read()), dtype="int16")
    assert np.array_equal(samples, read_audio(raw[-1].audio, rate))
    for index in (tmp_path / "shard").rglob("*.index"):  # now they are as WeNet's
        index.unlink()
    assert [entry[:3] for entry in entries(tmp_path / "shard")] == [entry[:3] for entry in sharded]


@pytest.mark.parametrize("where", ["inside a member", "between members"])
def test_a_cut_shard_is_named(tmp_path, where):
    run(tmp_path, kaldi_corpus(tmp_path / "corpus"), *SHARDS, stages=[0, 3])
    shard = tmp_path / "data/train/shards/shards_000000000.tar"
    with tarfile.open(shard) as tar:
        cut = tar.getmembers()[4].offset - 2000 * (where == "inside a member")
    shard.write_bytes(shard.read_bytes()[:cut])
    with pytest.raises(SpeechkitError, match=f"{shard}: the shard is cut short"):
        entries(tmp_path)


def test_wenets_raw_list(tmp_path):
    lines = [
        {"key": "a", "wav": "a.wav", "txt": "A"},
        {"key": "b", "wav": "/b", "txt": "", "start": 1, "end": 3},
    ]
    path = write_lines(tmp_path / "data/train/data.list", map(json.dumps, lines))
    first, second = entries(tmp_path)
    assert (first.audio.path, first.seconds) == (str(tmp_path / "a.wav"), None)
    assert (second.audio[:3], second.seconds) == (("/b", 1, 3), 2)
    for bad, why in [
        ('{"key": "a"}', "expected a JSON"),
        ('{"key": 1, "wav": "true |", "txt": ""}', "allow_pipes"),
    ]:
        write_lines(path, [json.dumps(lines[0]), bad])
        with pytest.raises(SpeechkitError, match=f"data.list:2: .*{why}"):
            entries(tmp_path)


@pytest.mark.parametrize("sets", [(), SHARDS])
def test_the_fingerprint_follows_content_and_not_place(tmp_path, sets):
    def fingerprint(work, source):
        shutil.rmtree(work, ignore_errors=True)
        run(work, source, *sets, stages=[0, 3])
        return list_fingerprint(work / "data/train/data.list")

    work, source = tmp_path / "work", kaldi_corpus(tmp_path / "corpus")
    seen = [fingerprint(work, source)]
    source = source.rename(tmp_path / 'moved "here"')
    assert fingerprint(tmp_path / "other", source) == seen[0]
    write_sound(source / "train/声 音/train00é.wav", seed="of the same length")
    seen.append(fingerprint(work, source))
    (source / "train/text").write_bytes((source / "train/text").read_bytes().replace(b"red", b"rod"))
    seen.append(fingerprint(work, source))
    assert len(set(seen)) == 3
    assert list_fingerprint(tmp_path / "absent") is None
