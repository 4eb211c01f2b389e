"""The lexicon, the graph and the search over it."""

import itertools
import math
import random
import shutil
import subprocess

import kaldifst
import numpy as np
import pytest

from speechkit.config.corpus import TextConfig, TokenConfig
from speechkit.config.lm import GraphConfig, SearchConfig
from speechkit.data.tokens import SPECIAL, Tokenizer, learn
from speechkit.errors import SpeechkitError
from speechkit.lm import arpa, search, tlg
from speechkit.lm.graph import MANIFEST, Graph
from speechkit.lm.kneser_ney import estimate
from speechkit.lm.lexicon import Lexicon, read_words
from speechkit.lm.search import GraphSearch
from speechkit.lm.text import Text

LETTERS = Tokenizer([*SPECIAL, *"ABCO▁"], text=TextConfig(case="upper"))
ENGLISH = ["A AB ABC", "AB BOO A", "CAB A", "BOO BO", "A AB ABC", "CAB ab", "C A B"]
WIDE = {"beam": 1000, "max_active": 10**6, "blank_skip": 1, "word_penalty": 0}


def build(folder, lines, tokenizer=LETTERS, order=3, **settings):
    arpa.write(estimate(Text.of(lines), order), folder / "lm.arpa")
    tlg.build(folder / "lm.arpa", tokenizer, GraphConfig(**settings), folder)
    return GraphSearch(Graph.load(folder, tokenizer))


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    build(folder := tmp_path_factory.mktemp("graph"), ENGLISH)
    return folder


@pytest.fixture
def english(folder):
    return GraphSearch(Graph.load(folder, LETTERS))


def clear(ids, tokenizer=LETTERS, doubt=1e-9):
    """Posteriors with one frame for each unit, between blanks."""
    frames = [frame for unit in ids for frame in (unit, 0, 0)]
    return np.log(np.eye(len(tokenizer))[frames] * (1 - doubt * len(tokenizer)) + doubt).astype(np.float32)


def noisy(seed, frames):
    logits = np.random.default_rng(seed).normal(0, 3, (frames, len(LETTERS)))
    return (logits - np.log(np.exp(logits).sum(1, keepdims=True))).astype(np.float32)


def words(searcher, path):
    return " ".join(searcher.graph.words[label] for label in path.words)


def openfst_best(folder, log_probs):
    lines = [f"{t} {t + 1} {u + 1} {u + 1} {-p}" for (t, u), p in np.ndenumerate(log_probs)]
    audio = kaldifst.compile("\n".join([*lines, str(len(log_probs))]))
    graph = kaldifst.StdVectorFst.read(str(folder / "TLG.fst"))
    _, _, labels, cost = kaldifst.get_linear_symbol_sequence(
        kaldifst.shortest_path(kaldifst.compose(audio, graph))
    )
    return labels, cost.value


@pytest.mark.parametrize("seed", range(20))
def test_a_wide_beam_finds_openfsts_shortest_path(folder, english, seed):
    log_probs = noisy(seed, 1 + 3 * seed)
    labels, cost = openfst_best(folder, 0.7 * log_probs)
    for nbest in 1, 5:
        path = english(
            log_probs, SearchConfig(**WIDE, acoustic_scale=0.7, nbest=nbest, strict_repeats=False)
        )[0]
        assert (list(path.words), path.cost) == (labels, pytest.approx(cost, abs=1e-3))


@pytest.mark.parametrize("seed", range(5))
def test_the_nbest_list_equals_brute_force(tmp_path, seed):
    """Scores every sentence with the n-gram model itself, so the graph's weights are checked too."""
    searcher = build(tmp_path, ["A AB", "B A A", "AB BB", "A B"], order=2, unknown_words=False)
    model, log_probs, expected = arpa.read(tmp_path / "lm.arpa"), noisy(seed, 7), {}
    sentences = (s for n in range(5) for s in itertools.product(["A", "B", "AB", "BB"], repeat=n))
    for sentence, before, after in itertools.product(sentences, ("", "▁"), ("", "▁")):
        units = tuple(LETTERS.ids[c] for c in before + "▁".join(sentence) + after * bool(sentence))
        labels = [0, *(label for unit in units for label in (unit, 0))]
        best = np.append(0, np.full(len(labels) - 1, -np.inf))
        for row in log_probs:
            skip = np.where(labels, np.append([-np.inf] * 2, best)[:-2], -np.inf)
            skip[2:][np.equal(labels[2:], labels[:-2])] = -np.inf
            best = np.max([best, np.append(-np.inf, best[:-1]), skip], 0) + row[labels]
        ids = np.array([model.words.index(word) for word in ("<s>", *sentence, "</s>")])
        expected[units] = -best[-2:].max() - math.log(10) * model.score(ids).sum() + len(sentence)
    paths = searcher(
        log_probs, SearchConfig(**WIDE | {"word_penalty": 1}, acoustic_scale=1, lattice_beam=100, nbest=8)
    )
    assert [path.cost for path in paths] == pytest.approx(sorted(expected.values())[:8], abs=0.01)
    assert [path.cost for path in paths] == pytest.approx(
        [expected[tuple(p.spans[:, 0])] for p in paths], abs=0.01
    )


@pytest.mark.parametrize("nbest", [1, 10])
def test_reclaiming_memory_changes_nothing(english, monkeypatch, nbest):
    log_probs, config = noisy(0, 600), SearchConfig(nbest=nbest, beam=10)
    expected = english(log_probs, config)
    monkeypatch.setattr(search, "FIRST_CAPACITY", 16)
    small = GraphSearch(english.graph)
    found = small(log_probs, config)
    assert [path.cost for path in found] == pytest.approx([path.cost for path in expected], abs=1e-3)
    assert np.array_equal(found[0].spans, expected[0].spans)
    assert len(small._tokens) <= 1 << 16


def test_a_frame_with_very_many_states(tmp_path):
    draw = random.Random(0)
    searcher = build(
        tmp_path, [" ".join("".join(draw.choices("ABCO", k=5)) for _ in range(3)) for _ in range(900)]
    )
    path = searcher(noisy(1, 25), SearchConfig(**WIDE, acoustic_scale=1, strict_repeats=False))[0]
    assert path.cost == pytest.approx(openfst_best(tmp_path, noisy(1, 25))[1], abs=1e-3)


def test_max_active_narrows_the_beam_and_min_active_widens_it(english):
    def costs(**settings):
        return [english(noisy(seed, 40), SearchConfig(**WIDE | settings))[0].cost for seed in range(5)]

    assert costs(max_active=2) != pytest.approx(costs())
    assert costs(beam=3, min_active=0) != pytest.approx(costs())
    assert costs(beam=3, min_active=200) == pytest.approx(costs())


@pytest.mark.parametrize("sentence", ["A AB ABC", "CAB ab", "C A B", "BOO BO", "AB BOO A"])
def test_prefix_words_homophones_and_doubled_units_with_blank_skipping(english, sentence):
    units = LETTERS.encode(sentence)
    path = english(clear(units), SearchConfig())[0]
    assert words(english, path) == sentence
    assert path.spans[:, :2].tolist() == [[unit, 3 * place] for place, unit in enumerate(units)]


def test_blank_skipping_keeps_one_blank_between_equal_units():
    frames = search.frames_to_search(clear(LETTERS.encode("BOO")), 0, math.log(0.98))
    assert frames.tolist() == [0, 3, 5, 6]


def test_the_lm_corrects_a_doubtful_unit(english):
    log_probs = np.log(
        0.6 * np.exp(clear(LETTERS.encode("COB A"))) + 0.4 * np.exp(clear(LETTERS.encode("CAB A")))
    )
    assert words(english, english(log_probs, SearchConfig())[0]) == "CAB A"


def test_one_long_unit_does_not_count_twice(english):
    log_probs = clear(LETTERS.encode("AB BO"))[[0, 3, 6, 9, 12, 12]]
    for strict, expected in (True, "BO"), (False, "BOO"):
        found = english(log_probs, SearchConfig(strict_repeats=strict))[0]
        assert words(english, found).split()[1] == expected


def test_stray_spaces_at_the_ends_force_no_word(english):
    units, space = LETTERS.encode("CAB A"), LETTERS.ids["▁"]
    assert next(iter(english.hypotheses(clear([space, *units, space]), SearchConfig()))) == tuple(units)


def test_silence_and_no_frames_give_no_words(english):
    for log_probs in clear([0]), clear([])[:0]:
        assert english(log_probs, SearchConfig())[0].spans.shape == (0, 3)


@pytest.mark.parametrize("kind", ["char", "bpe", "mixed"])
def test_mixed_scripts_apostrophes_and_unknown_words_survive(tmp_path, kind):
    lines = ["DON'T STOP 中文 识别", "中文 很 好 OK", "STOP 识别 中文", "NOT TO STOP"]
    tokenizer = learn(lines, TokenConfig(type=kind, vocab_size=None if kind == "char" else 20), TextConfig())
    searcher = build(tmp_path, lines, tokenizer)
    assert ("DON'T", tuple(tokenizer.encode("DON'T"))) in Lexicon.spell(["DON'T"], tokenizer).entries
    for sentence, known in ("DON'T STOP 识别 很 好", True), ("NOT TOOK STOP 中文 别文 好", False):
        units = tokenizer.encode(sentence)
        path = searcher(clear(units, tokenizer), SearchConfig())[0]
        assert path.spans[:, 0].tolist() == units
        assert words(searcher, path) == sentence if known else "<unk>" in words(searcher, path)


def test_words_that_cannot_be_spelled_are_listed(tmp_path):
    (tmp_path / "lexicon").write_text(
        "\ufeffAB ey b\r\nAB(2) ae b\nSIL sil\n<SPOKEN_NOISE> spn\nAXY\n\u00ad\n"
    )
    lexicon = Lexicon.spell(read_words(tmp_path / "lexicon"), LETTERS)
    assert lexicon.table() == "AB A B\n"
    assert lexicon.rejected == {"AXY": "no unit for X Y", "\u00ad": "not a word"}


def test_a_model_in_another_alphabet_is_refused(tmp_path):
    with pytest.raises(SpeechkitError, match=r"cannot spell most of these words \(xyz\)"):
        build(tmp_path, ["A xyz", "B xyz", "xyz xyz"], order=1)


def test_a_pruned_model_that_lacks_a_suffix(tmp_path):
    (tmp_path / "lm.arpa").write_text(
        "\\data\\\nngram 1=4\nngram 2=1\nngram 3=1\n\\1-grams:\n-1 </s>\n-99 <s> -2\n-1 A -2\n-1 B -0.5\n"
        "\\2-grams:\n-0.1 <s> A -1\n\\3-grams:\n-0.2 <s> A B\n\\end\\\n"
    )
    tlg.build(tmp_path / "lm.arpa", LETTERS, GraphConfig(), tmp_path)
    path = GraphSearch(Graph.load(tmp_path, LETTERS))(clear(LETTERS.encode("A B")), SearchConfig(**WIDE))[0]
    assert path.cost == pytest.approx((0.1 + 0.2 + 0.5 + 1) * math.log(10), abs=0.01)


def test_a_graph_too_large_for_memory_is_refused_from_the_header(tmp_path):
    path = tmp_path / "lm.arpa"
    arpa.write(estimate(Text.of(ENGLISH)), path)
    path.write_text(path.read_text().replace("ngram 3=", "ngram 3=900000000"))
    with pytest.raises(SpeechkitError, match=r"needs about .* GB .*lm\.prune"):
        tlg.build(path, LETTERS, GraphConfig(max_memory_gb=8), tmp_path)
    tlg.build(path, LETTERS, GraphConfig(max_memory_gb=8, max_order=2), tmp_path)
    assert "CAB" in Graph.load(tmp_path, LETTERS).words


def test_t_is_linear_in_the_number_of_units():
    assert len(tlg.topology(Tokenizer([*SPECIAL, *map(str, range(4997))]), 2).arcs) == 3 * 4999 + 3


def test_tables_are_bound_to_the_graph(folder, tmp_path):
    with pytest.raises(SpeechkitError, match="built for other units"):
        Graph.load(folder, Tokenizer([*SPECIAL, *"BACO▁"]))
    shutil.copytree(folder, tmp_path, dirs_exist_ok=True)
    shutil.copy(tmp_path / "units.txt", tmp_path / "words.txt")
    with pytest.raises(SpeechkitError, match=r"words\.txt is not the file"):
        Graph.load(tmp_path, LETTERS)
    (tmp_path / MANIFEST).unlink()  # as in a folder made by WeNet
    with pytest.raises(SpeechkitError, match="is not the word table"):
        Graph.load(tmp_path, LETTERS)
    shutil.copy(folder / "words.txt", tmp_path)
    assert Graph.load(tmp_path, LETTERS).words[1] == "A"
    whole = (folder / "TLG.fst").read_bytes()
    for damaged in whole[:-4], whole[:50], b"", whole + bytes(16):
        (tmp_path / "TLG.fst").write_bytes(damaged)
        with pytest.raises(SpeechkitError, match=r"TLG\.fst: "):
            Graph.load(tmp_path, LETTERS)


@pytest.mark.skipif(not shutil.which("fstinfo"), reason="needs OpenFst's tools")
def test_fstinfo_reads_the_graph(folder):
    report = subprocess.run(
        ["fstinfo", folder / "TLG.fst"], capture_output=True, text=True, check=True
    ).stdout
    facts = dict(line.rsplit(maxsplit=1) for line in report.splitlines())
    assert (facts["fst type"], facts["arc type"], facts["coaccessible"]) == ("vector", "standard", "y")
