import base64
import html
import io
import json
import os
import re
import shutil

import numpy as np
import pytest
import soundfile

from speechkit.config.load import load_config
from speechkit.pipeline.runner import Runner
from speechkit.stages import pipeline_steps
from speechkit.stages.report import write_report

MODE = "ctc_greedy_search"
MARKUP = "<script>alert('&amp;')</script>"


@pytest.fixture
def work(tiny_run, tmp_path):
    return shutil.copytree(tiny_run, tmp_path / "work 语料")


def report(work, *sets, score=False, recipe="tiny"):
    config = load_config(recipe, sets)
    steps = pipeline_steps(config, work)
    if score:
        Runner(steps).execute(next(step for step in steps if step.name == "score"))
    return write_report(config, steps, work).read_text(encoding="utf-8")


def rows(page, section):
    found = re.search(f'<section id="{section}">(.*?)</section>', page, re.S)
    cells = (re.split("<t[dh][^>]*>", row)[1:] for row in (found[1] if found else "").split("<tr>")[1:])
    plain = ([re.sub("<[^>]*>", "", cell.partition("</table>")[0]) for cell in row] for row in cells)
    return {html.unescape(name.strip()): [" ".join(cell.split()) for cell in rest] for name, *rest in plain}


def clips(page):
    found = re.findall(r'<audio [^>]*base64,([^"]*)"', page)
    return [soundfile.read(io.BytesIO(base64.b64decode(data)), dtype="int16")[0] for data in found]


def mishear(work, name="tiny", count=12):
    """In every mode, the last word of the first `count` utterances becomes "wrong"."""
    lines = (work / "data/test/text").read_text().splitlines()
    lines[:count] = [line.rpartition(" ")[0] + " wrong" for line in lines[:count]]
    for path in (work / "exp" / name).glob("*/text"):
        path.write_text("\n".join(lines) + "\n")
    return sum(len(line.split()) - 1 for line in lines)


def test_the_page_shows_the_scores_the_corpus_and_the_worst_audio(work):
    words = mishear(work)
    page = report(work, score=True)
    wer, _, *counts = rows(page, "results")[MODE]
    assert (wer, counts) == (f"{1200 / words:.2f}", [f"{words:,}", "12", "0", "0", ""])
    assert f"Overall -> {wer} %" in (work / "exp/tiny" / MODE / "wer").read_text()
    speakers = [line.split()[1] for line in (work / "data/test/utt2spk").read_text().splitlines()]
    assert rows(page, "corpus")["test"][:2] == [str(len(speakers)), str(len(set(speakers)))]
    assert rows(page, "speakers").keys() == {"Speaker", *speakers}
    seconds = json.loads((work / "exp/tiny/.ledger/decode.json").read_text())["seconds"]
    assert rows(page, "stages")["5 score"][1] == "done"
    assert seconds >= 60 or rows(page, "stages")["5 decode"][0] == f"{seconds:.1f} s"
    key = re.search(r"<bdi>(\S+)</bdi> · 1 wrong", page)[1]
    assert len(clips(page)) == 10 and page.count("<svg") == 3
    assert np.array_equal(
        clips(page)[0], soundfile.read(work / f"data/local/wav/{key}.wav", dtype="int16")[0]
    )
    assert (
        "Out of date" not in page and str(work) not in page and not re.search('(src|href)="(?!data:)', page)
    )


def test_stale_results_are_left_out_or_marked(work):
    page = report(work, "decode.beam=3")
    assert rows(page, "results")[MODE][-1] == "out of date" and "decode.beam changed" in page
    mishear(work)
    page = report(work)
    assert "are left out" in page and not rows(page, "results") and not rows(page, "speakers")


def test_users_text_stays_text_and_the_page_stays_small(work):
    keys = [f"{MARKUP}{at}" for at in range(3000)]
    (work / "data/test/text").write_text("".join(f"{key} a&lt;b {'c' * 500}\n" for key in keys))
    (work / "data/test/utt2spk").write_text("".join(f"{key} {key}s\n" for key in keys))
    (work / "exp/tiny" / MODE / "text").write_text(f'{keys[0]} x>"y\n')
    shutil.move(work / "exp/tiny", work / "exp/<img src=x>")
    page = report(work, "name=<img src=x>", f"decode.modes=[{MODE}]", score=True)
    assert "<script" not in page and "<img" not in page and "A&amp;LT;B" in page
    assert f"{MARKUP}0s" in rows(page, "speakers") and "2,999 not decoded" in page
    assert len(page) < 80_000


def test_piped_audio_runs_only_when_allowed(work, tmp_path):
    mishear(work, count=2)
    scp, marker = work / "data/test/wav.scp", tmp_path / "ran"
    (piped, path), (lost, _) = map(str.split, scp.read_text().splitlines()[:2])
    scp.write_text(f"{piped} touch {marker}; cat '{work / path}' |\n{lost} gone.wav\n")
    page = report(work, score=True)
    assert not marker.exists() and not clips(page) and page.count("No audio") == 2
    assert len(clips(report(work, "corpus.allow_pipes=true"))) == 1 and marker.exists()


def test_experiments_are_compared_while_their_results_are_current(work):
    mishear(work, count=0)
    for name, count in ("near", 2), ("far", 20), ("old", 20):
        shutil.copytree(work / "exp/tiny", work / "exp" / name)
        words = mishear(work, name, count)
    record = work / "exp/far/.ledger/decode.json"
    record.write_text(record.read_text().replace('"decode.beam": 10', '"decode.beam": 1'))
    (work / "exp/old/final.pt").write_bytes(b"another model")
    _, *parts = report(work, score=True).split("<h2>Compared with ")
    shown = {part.partition("<")[0]: f'<section id="it">{part}</section>' for part in parts}
    near, far = rows(shown["near"], "it"), rows(shown["far"], "it")
    assert near[MODE][-1] == "not significant" and "decode.beam" not in near
    assert far[MODE][:3] == ["0.00", f"{2000 / words:.2f}", f"-{2000 / words:.2f}"]
    assert far[MODE][-1] == "significantly better" and far["decode.beam"] == ["10", "1"]
    assert "out of date" in shown["old"] and MODE not in rows(shown["old"], "it")


def test_missing_pieces_leave_the_rest(work):
    for name in "exp/tiny/metrics.jsonl", "data/test/utt2spk", "data/test/utt2dur", "data/test/wav.scp":
        (work / name).unlink()
    for folder in "data/.ledger", "exp/tiny/.ledger":
        shutil.rmtree(work / folder)
    mishear(work)
    page = report(work)
    assert rows(page, "results")[MODE][3] == "12" and rows(page, "corpus")["test"][1:3] == ["–", "–"]
    assert "another tool" in rows(page, "stages")["5 score"][1]


def test_only_a_run_that_scores_writes_the_page_and_its_failure_loses_nothing(work, speechkit):
    path, run = work / "exp/tiny/report.html", ("run", "--stage", 5, "--stop-stage", 5, "--work-dir", work)
    path.write_text("as it was")
    idle = speechkit(*run, env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"})
    assert path.read_text() == "as it was" and "numpy" not in idle.stderr
    path.unlink()
    path.mkdir()
    (work / "exp/tiny" / MODE / "wer").unlink()
    failed = speechkit(*run)
    assert failed.stdout == idle.stdout and "`speechkit report` failed" in failed.stderr
    path.rmdir()
    assert speechkit("report", "--work-dir", work).stdout == f"{path}\n" and path.exists()
    assert "does not exist" in speechkit("report", "--work-dir", work / "absent", status=1).stderr


def test_a_voice_shows_its_measures_and_both_kinds_of_speech(tiny_voice, speechkit, tmp_path):
    work = shutil.copytree(tiny_voice, tmp_path / "voice")
    home, keys = work / "exp/tiny_tts", (work / "data/tts/test.list").read_text().split()[:4]
    page = (home / "report.html").read_text(encoding="utf-8")
    assert (
        rows(page, "results")["test"][0]
        == f"{json.loads((home / 'metrics.json').read_text())['test']['mcd']:.3f}"
    )
    assert len(clips(page)) == page.count("<img") == 2 * len(keys) and page.count("<svg") == 2 + len(keys)
    assert np.array_equal(clips(page)[1], soundfile.read(home / f"wav/{keys[0]}.wav", dtype="int16")[0])
    page = report(work, f"corpus.dir={tmp_path}/gone", recipe="tiny_tts")
    assert "through the vocoder" in page and len(clips(page)) == 2 * len(keys)
    page = report(work, "vocoder.coefficients=25", recipe="tiny_tts")
    assert "are left out" in page and not rows(page, "results") and not clips(page)
