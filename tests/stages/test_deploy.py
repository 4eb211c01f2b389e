"""Stages 6 and 7, through the command and through the steps."""

import gzip
import json
import shutil

import numpy as np
import pytest
import soundfile

from speechkit import Recognizer
from speechkit.asr.export_script import write_script
from speechkit.asr.runtime import Runtime
from speechkit.asr.scoring import Score
from speechkit.asr.wenet import import_wenet
from speechkit.config.corpus import TextConfig, TokenConfig
from speechkit.config.decode import DecodeConfig
from speechkit.config.lm import TUNABLE, GraphConfig, LmConfig, RuntimeConfig
from speechkit.data.audio import read_audio
from speechkit.data.lists import read_list
from speechkit.data.source import Audio, Entry
from speechkit.data.tables import read_texts
from speechkit.data.tokens import learn
from speechkit.errors import SpeechkitError
from speechkit.lm import arpa, tlg
from speechkit.lm.kneser_ney import estimate
from speechkit.lm.prepare import train_lm
from speechkit.lm.text import Text


def entries(work):
    return list(read_list(work / "data/test/data.list", work))


def wer(listed, texts):
    return Score({entry.key: entry.text for entry in listed}, texts).counts.wer


def runtime(work, export="final.zip", jobs=1, **settings):
    return Runtime(
        work / "exp/tiny" / export, work / "data/lang_test", RuntimeConfig(**settings), DecodeConfig(), jobs
    )


def test_the_stages_need_no_tools_and_recognise(deployed, speechkit):
    folder = deployed / "exp/tiny/lm_with_runtime"
    assert wer(entries(deployed), read_texts(folder / "text")) < 5
    assert "Overall -> " in (folder / "wer").read_text()
    assert float((folder / "rtf").read_text()) > 0
    again = speechkit("run", "-c", "tiny", "--stage", 6, "--stop-stage", 7, "--work-dir", deployed)
    assert again.stderr.count("up to date") == 4
    assert "lm_with_runtime" in again.stdout


def test_another_process_exports_the_same_bytes(deployed, speechkit, tmp_path):
    home = tmp_path / "exp/tiny"
    home.mkdir(parents=True)
    shutil.copy(deployed / "exp/tiny/final.pt", home)
    speechkit("export", "-c", "tiny", "--work-dir", tmp_path, "--set", "export.onnx=false")
    for name in "final.zip", "final_quant.zip":
        assert (home / name).read_bytes() == (deployed / "exp/tiny" / name).read_bytes()


def test_an_export_and_a_graph_work_alone(deployed, speechkit, tmp_path):
    shutil.copy(deployed / "exp/tiny/final_quant.zip", tmp_path)
    shutil.copytree(deployed / "data/lang_test", tmp_path / "graph")
    listed = entries(deployed)
    audio = [entry.audio.path for entry in listed]
    printed = speechkit("transcribe", "final_quant.zip", *audio, "--graph", "graph", cwd=tmp_path).stdout
    assert wer(listed, dict(line.partition(" ")[::2] for line in printed.splitlines())) < 5


def test_the_recogniser_uses_the_tuned_weights_and_times_the_words(deployed, tmp_path):
    shutil.copy(deployed / "exp/tiny/final.zip", tmp_path)
    record = (
        shutil.copytree(deployed / "exp/tiny/lm_with_runtime", tmp_path / "lm_with_runtime") / "search.json"
    )
    content = json.loads(record.read_text())
    content["search"]["word_penalty"] = 1e4
    record.write_text(json.dumps(content))
    entry, graph = entries(deployed)[0], deployed / "data/lang_test"
    assert Recognizer.load(tmp_path / "final.zip", graph=graph).transcribe(entry.audio.path).text == ""
    found = Recognizer.load(tmp_path / "final.zip", graph=graph, word_penalty=0).transcribe(entry.audio.path)
    assert found.text == entry.text
    assert len(found.words) == len(entry.text.split())


def test_the_recogniser_fuses_the_arpa_model(deployed):
    pytest.importorskip("kenlm")
    entry, model, lm = entries(deployed)[0], deployed / "exp/tiny", deployed / "data/local/lm/lm.arpa"
    assert Recognizer.load(model, lm=lm).transcribe(entry.audio.path).text == entry.text
    assert Recognizer.load(model, lm=lm, word_penalty=1e4).transcribe(entry.audio.path).text != entry.text


def test_int8_and_parallel_jobs(deployed):
    listed, config = entries(deployed), RuntimeConfig()
    texts = runtime(deployed, "final_quant.zip").decode(listed, config)[0]
    assert wer(listed, texts) < 5
    assert runtime(deployed, "final_quant.zip", jobs=3).decode(listed, config)[0] == texts


def test_short_long_and_unreadable_audio(deployed, tmp_path):
    listed, decoder = entries(deployed), runtime(deployed)
    waves = [
        np.append(read_audio(entry.audio, decoder.rate), np.zeros(decoder.rate, np.int16)) for entry in listed
    ]
    soundfile.write(tmp_path / "long.wav", np.concatenate(waves), decoder.rate)
    soundfile.write(tmp_path / "short.wav", np.zeros(100), decoder.rate)
    odd = [Entry(name, "", Audio(str(tmp_path / f"{name}.wav")), None) for name in ("short", "gone", "long")]
    texts = decoder.decode(odd, RuntimeConfig())[0]
    assert (
        Score({"long": " ".join(entry.text for entry in listed)}, {"long": texts.pop("long")}).counts.wer < 10
    )
    assert texts == {"short": ""}


def test_sherpa_onnx_reads_the_export(deployed):
    sherpa = pytest.importorskip("sherpa_onnx")
    pytest.importorskip("onnx")
    home, listed, texts = deployed / "exp/tiny", entries(deployed), {}
    recognizer = sherpa.OfflineRecognizer.from_wenet_ctc(str(home / "final.onnx"), str(home / "units.txt"))
    for entry in listed:
        stream = recognizer.create_stream()
        stream.accept_waveform(16000, read_audio(entry.audio, 16000) / 32768)
        recognizer.decode_stream(stream)
        texts[entry.key] = stream.result.text
    assert wer(listed, texts) < wer(listed, read_texts(home / "ctc_greedy_search/text")) + 3


def test_held_out_text_never_reaches_the_lm_and_a_users_model_replaces_it(deployed, speechkit, tmp_path):
    work = shutil.copytree(deployed, tmp_path / "work")
    options, path = ("-c", "tiny", "--work-dir", work), work / "data/local/lm/lm.arpa"
    before, word = path.read_bytes(), entries(work)[0].text.split()[0]
    for name in "dev", "test":
        with open(work / "data" / name / "text", "a") as file:
            file.write(f"marker {word * 3} {word}\n")
    assert "1 unknown words" in speechkit("lm", *options).stderr
    assert path.read_bytes() == before
    arpa.write(estimate(Text.of([f"{word * 2} {word} {word} 中"])), tmp_path / "own")
    (tmp_path / "own.gz").write_bytes(gzip.compress((tmp_path / "own").read_bytes()))
    for step in "lm", "graph":
        speechkit(step, *options, "--set", f"lm.arpa={tmp_path / 'own.gz'}")
    assert (work / "data/lang_test/words.txt").read_text().split()[2:6:2] == [word, word * 2]
    assert (work / "data/local/lm/unspellable.txt").read_text(encoding="utf-8") == "中\tno unit for 中\n"


def lm_words(folder, transcripts, lexicon="", extra=None, **settings):
    for name, text in (
        ("text", "".join(f"u{i} {t}\n" for i, t in enumerate(transcripts))),
        ("lexicon", lexicon),
    ):
        (folder / name).write_text(text, encoding="utf-8")
    if extra:
        (folder / "extra").write_text(extra, encoding="utf-8")
    config = LmConfig(extra_text=extra and folder / "extra", **settings)
    tokenizer = learn(transcripts, TokenConfig(), TextConfig(case="upper", punctuation="remove"))
    train_lm(config, tokenizer, folder / "text", folder / "text", folder / "lexicon", folder / "lm.arpa")
    return arpa.read(folder / "lm.arpa").words[3:]


def test_the_vocabulary(tmp_path):
    assert lm_words(tmp_path, ["ab b a"], extra="Ba, ax!\n") == ["A", "AB", "B", "BA"]
    assert lm_words(tmp_path, ["ab b a"], "ab x\nb y\nbb z\n") == ["AB", "B", "BB"]
    assert lm_words(tmp_path, ["ab b a"], "bb z\n", vocabulary="text") == ["A", "AB", "B"]
    assert lm_words(tmp_path, ["一二 三"]) == ["一二", "三"]
    assert lm_words(tmp_path, ["一二三一二三一"]) == ["一", "三", "二"]
    with pytest.raises(SpeechkitError, match=r"100% of the words .* lm\.vocabulary=text"):
        lm_words(tmp_path, ["ab b a"], "bb z\n")


def test_wenets_an4_model_gains_from_the_graph_whole_and_in_chunks(real_data, tmp_path):
    def listed(name):
        paths = {path.stem: path for path in (real_data / "an4/wav").rglob("*.*")}
        lines = (real_data / f"an4/etc/an4_{name}.transcription").read_text().splitlines()
        rows = [line.replace("<s>", "").replace("</s>", "").strip(") ").split("(") for line in lines]
        return [Entry(key, text.strip(), Audio(str(paths[key])), None) for text, key in rows]

    train, test, model = listed("train"), listed("test"), import_wenet(real_data / "wenet_an4")
    dev = [entry for entry in train if entry.key.split("-")[1] in ("fash", "flmm2", "fwxs", "mdcs2")]
    write_script(model, tmp_path / "final.zip", int8=False)
    arpa.write(estimate(Text.of(entry.text for entry in train if entry not in dev)), tmp_path / "lm.arpa")
    tlg.build(tmp_path / "lm.arpa", model.tokenizer, GraphConfig(), tmp_path)
    whole, chunked = (
        Runtime(tmp_path / "final.zip", tmp_path, RuntimeConfig(chunk_size=size), DecodeConfig(), 1)
        for size in (None, 16)
    )
    tuned = whole.tune(dev, False, TUNABLE)
    texts = [decoder.decode(test, tuned)[0] for decoder in (whole, chunked)]
    assert texts[0] != texts[1]
    assert max(wer(test, found) for found in texts) < 22  # 26.1 with WeNet's rescoring
