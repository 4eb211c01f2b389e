"""Shallow fusion through kenlm."""

import math

import numpy as np
import pytest
import torch

from speechkit.asr.search.prefix import PrefixSearch, best_units
from speechkit.config.corpus import TextConfig, TokenConfig
from speechkit.config.lm import SearchConfig
from speechkit.data.tokens import learn
from speechkit.errors import SpeechkitError
from speechkit.lm import arpa
from speechkit.lm.fusion import KenlmFusion
from speechkit.lm.kneser_ney import estimate
from speechkit.lm.text import Text

pytest.importorskip("kenlm")

LINES = ["THE CAT SAT", "THE CAT RAN", "A COAT", "中文 识别 很 好", "识别 中文 CAT", "中 好"]


def fused(folder, kind, lines=LINES, case="keep"):
    config = TokenConfig(type=kind, vocab_size=None if kind == "char" else 24)
    tokenizer = learn(LINES, config, TextConfig(case=case))
    arpa.write(model := estimate(Text.of(lines)), folder / "lm.arpa")
    return (
        KenlmFusion(folder / "lm.arpa", tokenizer, SearchConfig(acoustic_scale=2, word_penalty=1)),
        tokenizer,
        model,
    )


@pytest.mark.parametrize("kind", ["char", "mixed"])
@pytest.mark.parametrize("sentence", ["THE CAT SAT", "COAT A THE", "中文 识别 很 好", "THE 中 好 CAT", ""])
def test_the_gains_add_up_to_the_sentences_score(tmp_path, kind, sentence):
    fusion, tokenizer, model = fused(tmp_path, kind)
    state, total = fusion.start(), 0
    for unit in tokenizer.encode(sentence):
        state, gain = fusion.advance(state, unit)
        total += gain
    ids = np.array([model.words.index(word) for word in ("<s>", *sentence.split(), "</s>")])
    expected = (math.log(10) * model.score(ids).sum() - len(sentence.split())) / 2
    assert total + fusion.finish(state) == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize("lines", [LINES, [line.lower() for line in LINES]])
def test_it_mends_a_doubtful_letter_and_still_spells_new_words(tmp_path, lines):
    fusion, tokenizer, _ = fused(tmp_path, "char", lines, "upper")

    def frames(text):
        return torch.eye(len(tokenizer))[[frame for unit in tokenizer.encode(text) for frame in (unit, 0)]]

    search = PrefixSearch(10, 0, fusion=fusion)
    search.feed(*best_units((0.6 * frames("THE COT HEARS") + 0.4 * frames("THE CAT HEARS") + 1e-7).log(), 10))
    assert tokenizer.decode(search.hypotheses()[0].units) == "THE CAT HEARS"


def test_a_model_in_another_letter_case_is_refused(tmp_path):
    with pytest.raises(SpeechkitError, match="letter case"):
        fused(tmp_path, "char", ["the cat sat"])
