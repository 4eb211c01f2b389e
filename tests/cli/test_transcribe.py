"""transcribe, align and the decode step, with the model that the tiny recipe trains."""

import json
import os
import re
import shutil
from typing import get_args

import numpy as np
import pytest
import soundfile
import soxr

from speechkit import Recognizer
from speechkit.asr.formats import as_srt, as_textgrid
from speechkit.asr.inputs import find_audio
from speechkit.asr.scoring import Score
from speechkit.asr.transcript import Segment, Transcript, Word
from speechkit.config.decode import Mode
from speechkit.data.tables import read_texts
from speechkit.errors import SpeechkitError


@pytest.fixture(scope="module")
def model(tiny_run):
    return tiny_run / "exp/tiny/final.pt"


@pytest.fixture(scope="module")
def recognizer(model):
    return Recognizer.load(model, device="cpu")


@pytest.fixture(scope="module")
def spoken(tiny_run):
    """The test set's (samples, text)."""
    texts = read_texts(tiny_run / "data/test/text")
    sounds = find_audio([tiny_run / "data/test/wav.scp"])
    return [(soundfile.read(audio.path, dtype="int16")[0], texts[key]) for key, audio in sounds]


@pytest.fixture(scope="module")
def talk(spoken):
    """The test set as one recording with pauses, its text, and the span of each word's utterance."""
    parts, spans, at = [], [], 0
    for wave, text in spoken:
        parts += [wave, np.zeros(24000, np.int16)]
        spans += [(at / 16000, (at + len(wave)) / 16000)] * len(text.split())
        at += len(wave) + 24000
    return np.concatenate(parts), " ".join(text for _, text in spoken), spans


def wer(reference, hypothesis):
    return Score({"": reference}, {"": hypothesis}).counts.wer


def test_a_table_gives_the_decode_steps_text(speechkit, tiny_run, model):
    printed = speechkit("transcribe", model, tiny_run / "data/test/wav.scp").stdout
    assert printed == (tiny_run / "exp/tiny/attention_rescoring/text").read_text()


def test_any_format_is_read_and_a_bad_file_is_named(speechkit, model, recognizer, spoken, tmp_path):
    wave, text = spoken[0][0], recognizer.transcribe(spoken[0][0], 16000).text
    for folder in "a", "b":
        (tmp_path / folder).mkdir()
        soundfile.write(tmp_path / folder / "1.WAV", wave, 16000)
    fast = soxr.resample(wave / 32768, 16000, 44100)
    soundfile.write(tmp_path / "my 录音.flac", np.stack([fast, fast], 1), 44100, "PCM_24")
    (tmp_path / "broken.wav").write_text("not audio")
    done = speechkit("transcribe", model, tmp_path, status=1)
    assert done.stdout.splitlines() == [f"{key} {text}" for key in ("a/1", "b/1", "my_录音")]
    assert "broken.wav" in done.stderr and "resampling 44100 Hz" in done.stderr


def test_subtitles_go_to_files_that_are_never_overwritten(speechkit, model, talk, tmp_path):
    soundfile.write(tmp_path / "talk.wav", talk[0], 16000)
    (tmp_path / "hot.txt").write_bytes("\ufeffYellow door\r\n\r\n".encode())
    command = "transcribe", model, tmp_path / "talk.wav", "--format", "srt", "-o", tmp_path / "out"
    speechkit(*command, "--hotwords", tmp_path / "hot.txt", env=os.environ | {"LC_ALL": "C"})
    cues = re.findall(
        r"(\d+)\n[\d:]{8},\d{3} --> [\d:]{8},\d{3}\n(.+)\n\n", (tmp_path / "out/talk.srt").read_text()
    )
    assert [int(number) for number, _ in cues] == list(range(1, len(cues) + 1))
    assert wer(talk[1], " ".join(line for _, line in cues)) < 10
    assert "exists" in speechkit(*command, status=1).stderr


def test_json_has_words_and_distinct_alternatives(speechkit, model, spoken, tmp_path):
    soundfile.write(tmp_path / "a.wav", spoken[0][0], 16000)
    found = json.loads(
        speechkit("transcribe", model, tmp_path / "a.wav", "--format", "json", "--nbest", 3).stdout
    )
    assert " ".join(word["text"] for word in found["words"]) == found["text"] != ""
    texts, scores = zip(*(other.values() for other in found["segments"][0]["nbest"]), strict=True)
    assert texts[0] == found["text"] and len(set(texts)) == 3 and list(scores) == sorted(scores, reverse=True)


@pytest.mark.parametrize("mode", get_args(Mode))
def test_a_long_recording_has_its_words_at_their_times(model, talk, mode):
    wave, text, spans = talk
    found = Recognizer.load(model, mode=mode).transcribe(wave, 16000)
    assert wer(text, found.text) < 10
    said = set(zip(text.split(), spans, strict=True))
    inside = [
        any(w.text == word and a - 0.02 <= w.start < w.end <= b + 0.02 for word, (a, b) in said)
        for w in found.words
    ]
    assert np.mean(inside) > 0.9
    assert np.median([word.confidence for word in found.words]) > 0.7


def test_a_stream_ends_utterances_at_pauses(recognizer, talk, spoken):
    stream = recognizer.stream(16000)
    news = [segment for piece in np.array_split(talk[0], 500) for segment in stream.feed(piece)]
    found = stream.finish()
    assert wer(talk[1], found.text) < 25
    assert sum(segment.final for segment in news) > 0.8 * len(spoken)


def test_alignment_keeps_the_written_words_and_finds_their_utterances(recognizer, talk):
    wave, text, spans = talk
    written = [word.capitalize() + "," for word in text.split()]
    written[5] = "42"
    words = recognizer.align(wave, " - ".join(written), 16000).words
    assert [word.text for word in words] == written
    assert all(a < (word.start + word.end) / 2 < b for word, (a, b) in zip(words, spans, strict=True))
    assert words[5].confidence == 0


def test_the_align_command_reads_a_file_and_doubts_a_wrong_word(speechkit, model, spoken, tmp_path):
    wave, text = spoken[2]
    first, _, *rest = text.split()
    soundfile.write(tmp_path / "a.wav", wave, 16000)
    (tmp_path / "a.txt").write_text("\r\n".join([first, "apple", *rest]), "utf-8-sig")
    printed = speechkit("align", model, tmp_path / "a.wav", tmp_path / "a.txt").stdout
    rows = [line.split() for line in printed.splitlines()]
    assert [(row[0], row[4]) for row in rows] == [("a", word) for word in (first, "apple", *rest)]
    assert float(rows[1][5]) < 0.1 < float(rows[-1][5])


@pytest.mark.parametrize(
    ("seconds", "text", "message"),
    [(1, "one " * 99, "cannot fit"), (1, "...", "no words"), (3600, "one " * 9000, "in parts")],
    ids=["too much text", "no words", "too large"],
)
def test_an_impossible_alignment_is_refused(recognizer, seconds, text, message):
    with pytest.raises(SpeechkitError, match=message):
        recognizer.align(np.zeros(16000 * seconds, np.int16), text, 16000)


def test_hotwords_that_are_not_utf8_are_refused_with_the_line(model, tmp_path):
    (tmp_path / "hot.txt").write_bytes("one\n北京\n".encode("gbk"))
    with pytest.raises(SpeechkitError, match=r"hot\.txt:2: not UTF-8"):
        Recognizer.load(model, hotwords=tmp_path / "hot.txt")


def test_commands_in_a_table_run_only_when_allowed(recognizer, spoken, tmp_path):
    soundfile.write(tmp_path / "a.wav", spoken[0][0], 16000)
    (tmp_path / "wav.scp").write_text(f"piped cat {tmp_path}/a.wav |\nplain a.wav\n")
    with pytest.raises(SpeechkitError, match=r"wav\.scp:1: .*--allow-pipes"):
        recognizer.transcribe_all(tmp_path / "wav.scp")
    piped, plain = recognizer.transcribe_all(tmp_path / "wav.scp", allow_pipes=True)
    assert piped.text == plain.text != ""


def test_a_key_cannot_lead_out_of_the_output_folder(speechkit, model, tmp_path):
    (tmp_path / "wav.scp").write_text("../x a.wav\n")
    done = speechkit("transcribe", model, tmp_path / "wav.scp", "-o", tmp_path / "out", status=1)
    assert "would lead out of" in done.stderr


def test_text_stays_text_in_subtitles_and_textgrids():
    words = Word('"<b>"', 3661.5, 3662.0, 1), Word("你", 3663.0, 3663.25, 1), Word("好", 3663.25, 3663.5, 1)
    transcript = Transcript("a", 3664.0, (Segment("", 0, 3664, words),))
    assert (
        as_srt(transcript)
        == '1\n01:01:01,500 --> 01:01:02,000\n"‹b›"\n\n2\n01:01:03,000 --> 01:01:03,500\n你好\n\n'
    )
    intervals = re.findall(r'xmin = (\S+)\s+xmax = (\S+)\s+text = "(.*)"', as_textgrid(transcript))
    assert [text for _, _, text in intervals] == ["", '""<b>""', "", "你", "好", ""]
    assert [start for start, _, _ in intervals] + ["3664.0"] == ["0.0"] + [end for _, end, _ in intervals]


def test_a_corrupt_test_file_counts_as_deletions(speechkit, tiny_run, tmp_path):
    work = shutil.copytree(tiny_run, tmp_path / "work")
    first = json.loads((work / "data/test/data.list").read_text().splitlines()[0])
    (work / first["wav"]).write_text("not audio")
    options = "-c", "tiny", "--work-dir", work, "--set", "decode.modes=ctc_greedy_search"
    assert first["key"] in speechkit("decode", *options).stderr
    mode, _, _, _, deleted, _ = speechkit("score", *options).stdout.splitlines()[1].split()
    assert mode == "ctc_greedy_search" and int(deleted) >= len(first["txt"].split())
    assert first["key"] not in read_texts(work / "exp/tiny" / mode / "text")
