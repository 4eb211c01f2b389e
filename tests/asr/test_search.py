"""Each search against enumeration, or against the plain forward pass."""

import itertools
from collections import defaultdict

import numpy as np
import pytest
import torch
from random_models import random_model

from speechkit.asr.search.attention import attention_search
from speechkit.asr.search.greedy import greedy_search
from speechkit.asr.search.hotwords import START, advance, build_automaton, closing_reward
from speechkit.asr.search.prefix import PrefixSearch, best_units
from speechkit.asr.search.rescoring import decoder_scores, rerank
from speechkit.asr.search.types import Encoded, Hypothesis
from speechkit.asr.search.viterbi import best_path, posterior
from speechkit.data.tokens import SPECIAL, Tokenizer
from speechkit.errors import ConfigError

SEEDS = range(12)


@pytest.fixture(autouse=True)
def no_gradients():
    with torch.no_grad():
        yield


def random_log_probs(seed, *shape):
    return (2 * torch.randn(*shape, generator=torch.Generator().manual_seed(seed))).log_softmax(-1)


def collapsed(path):
    return tuple(unit for unit, _ in itertools.groupby(path) if unit)


def all_paths(log_probs):
    rows = log_probs.tolist()
    for path in itertools.product(range(len(rows[0])), repeat=len(rows)):
        yield path, sum(row[unit] for row, unit in zip(rows, path, strict=True))


def all_labellings(log_probs):
    totals = defaultdict(lambda: -np.inf)
    for path, score in all_paths(log_probs):
        totals[collapsed(path)] = np.logaddexp(totals[collapsed(path)], score)
    return totals


def searched(log_probs, beam, hotwords=None, piece=1000):
    search = PrefixSearch(beam, 0, hotwords)
    for part in log_probs.split(piece):
        search.feed(*best_units(part, beam))
    return search.hypotheses()


def forward_score(decoder, frames, units):
    log_probs = decoder(torch.tensor([[2, *units]]), frames[None], torch.tensor([len(frames)]))[
        0
    ].log_softmax(1)
    return float(log_probs[range(len(units) + 1), [*units, 2]].sum())


def test_greedy_search_collapses_each_row_up_to_its_length():
    log_probs, lengths = random_log_probs(0, 4, 12, 3), torch.tensor([12, 1, 7, 4])
    found = greedy_search(Encoded(None, lengths, log_probs), 0)
    assert [best.units for (best,) in found] == [
        collapsed(row[:length].argmax(1).tolist()) for row, length in zip(log_probs, lengths, strict=True)
    ]


@pytest.mark.parametrize("seed", SEEDS)
def test_prefix_search_equals_brute_force(seed):
    log_probs = random_log_probs(seed, 1 + seed % 6, 3 + seed % 2)
    expected = all_labellings(log_probs)
    found = searched(log_probs, 400)
    assert len(found) == len(expected)
    assert {h.units: h.score for h in found} == pytest.approx(dict(expected), abs=1e-4)
    assert found[0].units == max(expected, key=expected.get)


@pytest.mark.parametrize("seed", SEEDS)
def test_a_narrow_beam_holds_distinct_prefixes_however_it_is_fed(seed):
    log_probs = random_log_probs(seed, 80, 3)
    found = searched(log_probs, 4)
    assert len({hypothesis.units for hypothesis in found}) == 4
    assert searched(log_probs, 4, piece=1 + seed) == found


def test_rescoring_over_shared_prefixes_equals_the_forward_pass():
    decoder, random = random_model().network.decoder, np.random.default_rng(0)
    encoded = Encoded(torch.randn(4, 9, 32), torch.tensor([9, 2, 5, 1]), None)
    groups = [
        [tuple(random.integers(3, 5, random.integers(6)).tolist()) for _ in range(n)] for n in (9, 1, 6)
    ]
    scores = decoder_scores(decoder, encoded, [*groups, [()]], 2, 2)
    for row, group in enumerate([*groups, [()]]):
        expected = [
            forward_score(decoder, encoded.frames[row, : encoded.lengths[row]], units) for units in group
        ]
        assert scores[row, : len(group)] == pytest.approx(expected, abs=1e-4)


def test_reranking_scales_the_ctc_score_but_not_the_bonus():
    ranked = rerank([Hypothesis((3,), -2.0), Hypothesis((4,), -3.0, bonus=5.0)], [-1.0, -2.0], 0.5)
    assert [(h.units, h.score) for h in ranked] == [((4,), -1.0), ((3,), -2.0)]


@pytest.mark.parametrize("guidance", [0.0, 0.6])
@pytest.mark.parametrize("seed", range(3))
def test_attention_search_with_a_full_beam_scores_every_sequence(seed, guidance):
    model = random_model("AB")
    lengths = [4, 2, 3]
    encoded = Encoded(torch.randn(3, 4, 32), torch.tensor(lengths), random_log_probs(seed, 3, 4, 5))
    found = attention_search(model.network.decoder, encoded, model.tokenizer, 130, guidance, nbest=130)
    for row, length in enumerate(lengths):
        ctc, expected = all_labellings(encoded.log_probs[row, :length]), {}
        for units in (u for size in range(length) for u in itertools.product([1, 3, 4], repeat=size)):
            if not guidance or units in ctc:
                attention = forward_score(model.network.decoder, encoded.frames[row, :length], units)
                expected[units] = (1 - guidance) * attention + (guidance and guidance * ctc[units])
        assert {h.units: h.score for h in found[row] if len(h.units) < length} == pytest.approx(
            expected, abs=1e-3
        )


def test_ctc_guidance_carries_an_untrained_decoder_through_long_audio():
    model, units = random_model(), np.random.default_rng(0).integers(3, 9, 150)
    path = torch.tensor([[unit, 0, 0] for unit in units]).flatten()
    log_probs = (12.0 * torch.nn.functional.one_hot(path, 9)).log_softmax(1)
    encoded = Encoded(torch.randn(1, 450, 32), torch.tensor([450]), log_probs[None])
    guided, plain = (
        attention_search(model.network.decoder, encoded, model.tokenizer, 4, g)[0][0] for g in (0.7, 0)
    )
    assert guided.units == tuple(units)
    assert plain.units != tuple(units)


@pytest.mark.parametrize("seed", SEEDS)
def test_viterbi_finds_the_best_path_and_posterior_sums_them_all(seed):
    log_probs = random_log_probs(seed, 6, 3)
    units = np.random.default_rng(seed).integers(1, 3, 1 + seed % 3)
    path = np.zeros(6, int)
    spans = best_path(log_probs.numpy(), units, 0)
    for unit, (first, last) in zip(units, spans, strict=True):
        path[first : last + 1] = unit
    scores = {path: score for path, score in all_paths(log_probs) if collapsed(path) == tuple(units)}
    assert tuple(path) == max(scores, key=scores.get)
    whole = posterior(log_probs.numpy(), units, spans, -1, len(units), 0)
    assert whole == pytest.approx(np.exp(list(scores.values())).sum(), rel=1e-4)


def test_viterbi_squeezes_repeats_into_too_few_frames():
    assert best_path(random_log_probs(0, 3, 3).numpy(), np.array([1, 1, 1]), 0).tolist() == [
        [0, 0],
        [1, 1],
        [2, 2],
    ]


def reward(automaton, units):
    state, total = START, 0.0
    for unit in units:
        state, gain = advance(automaton, state, unit)
        total += gain
    return total + closing_reward(automaton, state)


@pytest.mark.parametrize(
    ("phrases", "spelt", "words"),
    [
        (["cat"], "▁CAT", 1),
        (["cat"], "C A T ▁ ▁ C AT", 2),
        (["cat"], "▁CAT S", 0),
        (["cat"], "S C A T", 0),
        (["Cat, sat!"], "▁CAT ▁CAT ▁ S AT", 2),
        (["cat", "cat sat"], "▁CAT ▁ S AT", 2),
        (["cat", "sat cat at"], "S AT ▁CAT ▁ S", 1),
        (["北京"], "北 北 京 大", 2),
        (["北 京", "京大cat"], "北 京 大 ▁CAT", 5),
        (["北京"], "北 <unk> 京", 0),
        (["dog"], "▁CAT", 0),
    ],
)
def test_hotwords_match_whole_words_in_any_spelling(phrases, spelt, words):
    tokenizer = Tokenizer([*SPECIAL, "▁", "▁CAT", "AT", *"CATS北京大"])
    automaton = build_automaton(phrases, tokenizer, 1.5)
    assert reward(automaton, [tokenizer.ids[unit] for unit in spelt.split()]) == 1.5 * words


@pytest.mark.parametrize("seed", SEEDS)
def test_hotword_search_equals_brute_force_plus_a_count_of_matches(seed):
    tokenizer, log_probs = Tokenizer([*SPECIAL, *"北京"]), (random_log_probs(seed, 4, 5) / 2).log_softmax(1)
    log_probs[:, 2] = -30  # <sos/eos>
    found = searched(log_probs, 400, build_automaton(["北京"], tokenizer, 2.0))
    expected = {
        u: s + 4 * tokenizer.decode(u).count("北京")
        for u, s in all_labellings(log_probs).items()
        if 2 not in u
    }
    assert {h.units: h.score for h in found} == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("boost", [3, 10, 100, 1000])
@pytest.mark.parametrize(
    ("heard", "meant", "rival"),
    [("KAT SAT ON A MAT", "CAT SAT ON A MAT", "CAT SAT OFF"), ("背京的天气好", "北京的天气好", "北京的人")],
)
def test_a_strong_boost_mends_the_hotword_and_spares_the_rest(boost, heard, meant, rival):
    tokenizer = Tokenizer([*SPECIAL, *sorted({*heard, *meant, *rival, "▁"} - {" "})])
    path = torch.tensor([[unit, 0] for unit in tokenizer.encode(heard)]).flatten()
    logits = 13.0 * torch.nn.functional.one_hot(path, len(tokenizer))
    logits[:, 0] += 6 * (path != 0)  # skipping a unit is possible, so a search can dwell on a partial match
    logits[0, tokenizer.ids[meant[0]]] = 11
    assert tokenizer.decode(searched(logits.log_softmax(1), 4)[0].units) == heard
    hotwords = build_automaton([meant[:3] if meant.isascii() else meant[:2], rival], tokenizer, boost)
    assert tokenizer.decode(searched(logits.log_softmax(1), 4, hotwords)[0].units) == meant


def test_an_endless_hotword_is_refused():
    with pytest.raises(ConfigError, match="200 letters"):
        build_automaton(["A" * 1000], Tokenizer([*SPECIAL, "A"]), 1)
