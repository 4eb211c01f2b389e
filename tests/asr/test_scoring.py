import functools
import json
import random

import pytest
from corpora import write_lines

from speechkit.asr import scoring_align
from speechkit.asr.scoring import Counts, Score, mostly_unspaced, score_files
from speechkit.config.corpus import TextConfig
from speechkit.errors import SpeechkitError


def by_recursion(ref, hyp):
    """Counts from the definition; `min` keeps the first of equals: deletion, insertion, diagonal."""

    @functools.cache
    def best(i, j):
        ways = [best(i - 1, j) + "D"] if i else []
        ways += [best(i, j - 1) + "I"] if j else []
        ways += [best(i - 1, j - 1) + "SC"[ref[i - 1] == hyp[j - 1]]] if i and j else []
        return min(ways, key=lambda way: len(way) - way.count("C"), default="")

    return Counts(*map(best(len(ref), len(hyp)).count, "CSDI"))


def test_counts_equal_the_definition(monkeypatch):
    monkeypatch.setattr(scoring_align, "BATCH_CELLS", 2000)
    rng = random.Random(0)
    refs, hyps = (
        {str(n): " ".join(rng.choices("ABC", k=rng.randrange(15))) for n in range(500)} for _ in "rh"
    )
    score = Score(refs, hyps)
    assert list(map(tuple, score.grouped(score.utterance, len(refs)))) == [
        by_recursion(refs[k].split(), hyps[k].split()) for k in refs
    ]


@pytest.mark.parametrize("mode", ["ctc_greedy_search", "attention_rescoring"])
def test_the_report_is_wenets_to_the_byte(real_data, speechkit, mode):
    folder = real_data / "wenet_aishell"
    printed = speechkit("wer", "--char=1", "--v=1", folder / "test_text", folder / mode / "text").stdout
    assert printed == (folder / mode / "wer").read_text(encoding="utf-8")


def test_characters_words_and_tags_line_up():
    score = Score({"键": "你好， hello<noise>world ok"}, {"键": "你<unk>们 好 Hello"}, char=True)
    assert "".join(score.report()).splitlines()[1:5] == [
        "utt: 键",
        "WER: 75.00 % N=4 C=2 S=1 D=1 I=1",
        "lab: 你    好 HELLOWORLD OK ",
        "rec: 你 们 好 HELLO         ",
    ]


def test_missing_hypotheses_are_deletions(tmp_path, speechkit):
    ref = write_lines(tmp_path / "ref", [f"u{n} a b" for n in range(10)])
    hyp = write_lines(tmp_path / "hyp", [f"u{n} a b" for n in range(5)] + ["other c"])
    process = speechkit("wer", ref, hyp, "--json", "--char=0")
    counts = {"wer": 50, "n": 20, "correct": 10, "sub": 0, "del": 10, "ins": 0}
    assert json.loads(process.stdout) == counts | {"utterances": 10, "missing": 5, "extra": 1}
    assert "5 of 10 references are missing" in process.stderr
    assert score_files(ref, write_lines(hyp, []), tmp_path / "wer").counts.wer == 100
    assert "Overall -> 100.00 % N=20 C=0 S=0 D=20 I=0" in (tmp_path / "wer").read_text()


def test_a_reference_emptied_by_normalisation():
    text = TextConfig(punctuation="remove")
    for hypothesis, counts in ("", (0, 0, 0, 0)), ("oh", (0, 0, 0, 1)):
        score = Score({"a": "?!"}, {"a": hypothesis}, text=text)
        assert score.counts == counts
        assert f"Overall -> {100 * counts[3]:.2f} %" in "".join(score.report())
    assert Score({}, {}).counts.wer == 0


def test_refusals(tmp_path):
    with pytest.raises(SpeechkitError, match="over the limit"):
        Score({"a": "x " * 21000}, {"a": "y " * 21000})
    with pytest.raises(SpeechkitError, match="hyp:2: the id a is already on line 1"):
        score_files(write_lines(tmp_path / "ref", ["a x"]), write_lines(tmp_path / "hyp", ["a x", "a y"]))
    with pytest.raises(SpeechkitError, match="no references"):
        score_files(write_lines(tmp_path / "ref", []), tmp_path / "hyp")


def test_the_script_decides_between_words_and_characters():
    assert mostly_unspaced(["我 喜欢 Python 编程"])
    assert not mostly_unspaced(["the word 好 means good"])
