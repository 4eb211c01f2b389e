"""The estimator, the ARPA format and the ngram command."""

import gzip
import math
import random
from collections import Counter, defaultdict

import numpy as np
import pytest

from speechkit.errors import SpeechkitError
from speechkit.lm import arpa, fields
from speechkit.lm.kneser_ney import estimate
from speechkit.lm.text import Text

SMALL = """\
\\data\\
ngram 1=4
ngram 2=2

\\1-grams:
-0.6\t</s>
-99\t<s>\t-0.3
-0.4\tcafé\t-0.2
-0.5\tb

\\2-grams:
-0.1\tcafé b
-0.25\t<s> café

\\end\\
"""


def sentences(seed, count=300, words=40):
    draw = random.Random(seed)
    weights = [1 / (rank + 1) ** 1.5 for rank in range(words)]
    return [
        " ".join(draw.choices([f"w{i}" for i in range(words)], weights, k=draw.randint(1, 8)))
        for _ in range(count)
    ]


def parse(path):
    """{n-gram: (log probability, back-off)}, without the reader under test."""
    rows = (line.split("\t") for line in path.read_text().splitlines() if "\t" in line)
    return {tuple(row[1].split()): (float(row[0]), float(row[2]) if row[2:] else 0.0) for row in rows}


def log_probability(table, gram):
    if gram in table:
        return table[gram][0]
    return table.get(gram[:-1], (0, 0))[1] + log_probability(table, gram[1:])


def textbook(lines, order):
    """Chen and Goodman's recursion over dictionaries."""
    seen = Counter()
    for line in lines:
        words = ("<s>", *line.split(), "</s>")
        seen.update(words[i : i + n] for n in range(1, order + 1) for i in range(len(words) - n + 1))
    neighbours = Counter(gram[1:] for gram in seen)
    counts = {g: c if len(g) == order or g[0] == "<s>" else neighbours[g] for g, c in seen.items()}
    del counts["<s>",]
    discount, after = {}, defaultdict(list)
    for n in range(1, order + 1):
        t = Counter(count for gram, count in counts.items() if len(gram) == n)
        d = [
            k - (k + 1) * t[1] / (t[1] + 2 * t[2]) * t[k + 1] / t[k] if t[1] * t[k] else 0 for k in (1, 2, 3)
        ]
        discount[n] = [0, *(d if min(d) > 0 else (0.5, 1, 1.5))]
    for gram, count in counts.items():
        after[gram[:-1]].append(count)

    def probability(gram):
        if not gram:
            return 1 / (len(after[()]) + 1)
        d, siblings = discount[len(gram)], after[gram[:-1]]
        freed = sum(d[min(count, 3)] for count in siblings)
        return (counts[gram] - d[min(counts[gram], 3)] + freed * probability(gram[1:])) / sum(siblings)

    return {gram: math.log10(probability(gram)) for gram in counts}


def written(tmp_path, lines, *options):
    arpa.write(estimate(Text.of(lines), *options), tmp_path / "lm.arpa")
    return tmp_path / "lm.arpa"


@pytest.mark.parametrize("order", [1, 2, 3, 5])
@pytest.mark.parametrize("lines", [sentences(0), sentences(1, 3), ["a"]], ids=["large", "small", "one word"])
def test_probabilities_follow_the_textbook(tmp_path, lines, order):
    table = {gram: row[0] for gram, row in parse(written(tmp_path, lines, order)).items()}
    del table["<s>",], table["<unk>",]
    assert table == pytest.approx(textbook(lines, order), abs=1e-5)


@pytest.mark.parametrize("prune", [(), (0, 1), (0, 0, 2), (2,), (0, 1000)])
@pytest.mark.parametrize("lines", [sentences(2, 100, 20), ["a a a"] * 5], ids=["varied", "repeated"])
def test_every_context_sums_to_one(tmp_path, lines, prune):
    table = parse(written(tmp_path, lines, 3, prune))
    words = [gram for gram in table if len(gram) == 1 and gram != ("<s>",)]
    for context in [(), *(gram for gram in table if len(gram) < 3)]:
        assert sum(10 ** log_probability(table, context + word) for word in words) == pytest.approx(
            1, abs=1e-4
        )


def test_pruning_drops_exactly_the_rare_ngrams(tmp_path):
    table = parse(written(tmp_path, ["a b", "a b", "a c"], 2, (0, 1)))
    assert {gram for gram in table if len(gram) == 2} == {("<s>", "a"), ("a", "b"), ("b", "</s>")}
    with pytest.raises(SpeechkitError, match="none smaller"):
        estimate(Text.of(["a"]), 3, (0, 2, 1))


def test_a_fixed_vocabulary_maps_other_words_and_keeps_unseen_ones(tmp_path):
    arpa.write(estimate(Text.of(["a x", "a y"]).with_vocabulary(["a", "unseen"])), tmp_path / "lm.arpa")
    table = parse(tmp_path / "lm.arpa")
    assert {word for gram in table for word in gram} == {"<s>", "</s>", "<unk>", "a", "unseen"}
    assert ("a", "<unk>") in table and table["unseen",][0] > -5


def test_scores_equal_kenlms(tmp_path):
    kenlm = pytest.importorskip("kenlm")
    path, held_out = written(tmp_path, sentences(3), 4, (0, 0, 1)), sentences(4, 50, 60)
    theirs, ours = kenlm.Model(str(path)), arpa.read(path)
    expected = [score for line in held_out for score in [0, *(row[0] for row in theirs.full_scores(line))]]
    assert ours.score(Text.of(held_out).ids_in(ours.words)) == pytest.approx(expected, abs=1e-5)


def test_perplexity_on_aishell_equals_that_of_lmplz(real_data):
    def text(name):
        lines = (real_data / "wenet_aishell" / name).read_text(encoding="utf-8").splitlines()
        return Text.of(line.split(maxsplit=1)[1] for line in lines)

    found = estimate(text("dev_text_segmented")).perplexity(text("test_text_segmented"))
    assert found.perplexity_with_unknown == pytest.approx(971.856, rel=1e-4)  # lmplz -o 3, scored by kenlm


@pytest.mark.parametrize("seed", range(5))
def test_fields_are_those_of_split(tmp_path, monkeypatch, seed):
    monkeypatch.setattr(fields, "BLOCK", 7**seed + 40)
    draw = random.Random(seed)
    content = "".join(draw.choices("abcdé中 \t\n\r", k=60_000)).encode() + b"\r\nx\ry"
    (tmp_path / "text").write_bytes(content)
    distinct, ids = fields.split(tmp_path / "text")
    lines = " ".join(distinct[i] or "\n" for i in ids).split("\n")[:-1]
    assert [line.split() for line in lines] == [line.decode().split() for line in content.splitlines()]
    assert len(set(distinct)) == len(distinct)


@pytest.mark.parametrize(
    "content",
    [
        "\ufeffcafé b\r\n\r\nb\r\n".encode(),
        "cafe\u0301\u3000b\n \u00a0\n\tb".encode(),
        "<s> café b </s>\n<s> b </s>\n".encode(),
        gzip.compress("café b\nb\n".encode()),
    ],
)
def test_text_as_people_save_it(tmp_path, content):
    (tmp_path / "text").write_bytes(content)
    text = Text.read(tmp_path / "text")
    assert " ".join(text.words[i] for i in text.ids) == "<s> café b </s> <s> b </s>"


def test_other_encodings_are_refused_with_their_line(tmp_path):
    (tmp_path / "text").write_bytes(b"a\nb a\n" + "中文".encode("gbk"))
    with pytest.raises(SpeechkitError, match="text:3: not UTF-8"):
        Text.read(tmp_path / "text")


@pytest.mark.parametrize(
    "content",
    [
        SMALL.encode(),
        gzip.compress(SMALL.encode()),
        ("\ufeff" + SMALL.replace("\n", "\r\n").replace("\t", "  ").replace("é", "e\u0301", 2)).encode(),
        ("made by some tool\n\n" + SMALL.replace("-0.25", "-2.5e-1").replace("-99", "-inf").strip()).encode(),
    ],
)
def test_a_foreign_unsorted_model_without_unk(tmp_path, content):
    (tmp_path / "lm").write_bytes(content)
    model = arpa.read(tmp_path / "lm")
    ids = Text.of(["café b", "b café"]).ids_in(model.words)
    assert model.score(ids) == pytest.approx([0, -0.25, -0.1, -0.6, 0, -0.8, -0.4, -0.8])
    assert model.perplexity(Text.of(["café x"])).perplexity_with_unknown is None
    assert not np.any(arpa.read(tmp_path / "lm", 1).orders[-1].backoff)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("\\data\\", "", "not an ARPA file"),
        ("\\end\\", "", "cut short"),
        ("2=2", "2=3", "lm:11: 2 2-grams follow"),
        ("-0.1\t", "-0,1\t", "lm:12: expected a number"),
        ("-0.1\t", "0.1\t", "lm:12: a log probability"),
        ("café b", "café c", "lm:12: a word here"),
        ("café b", "b", "lm:12: expected a number, 2 words"),
        ("café b", "<s> café", "listed twice"),
        ("</s>", "c", "must include <s> and </s>"),
    ],
)
def test_a_damaged_model_is_refused(tmp_path, old, new, message):
    (tmp_path / "lm").write_text(SMALL.replace(old, new), encoding="utf-8")
    with pytest.raises(SpeechkitError, match=message):
        arpa.read(tmp_path / "lm")


@pytest.mark.parametrize("seed", range(5))
def test_numbers_in_any_spelling_and_words_that_look_like_them(tmp_path, monkeypatch, seed):
    monkeypatch.setattr(fields, "BLOCK", 100 + seed)
    draw = random.Random(seed)
    words = ["<unk>", "<s>", "</s>", "-1.5", "x\\end\\", *map(str, range(200))]
    forms = "{:f}", "{:g}", "{:.3e}", "{:+.12E}", "{:.0f}.", "{:.30f}", "-inf", "-.5"
    rows = [[draw.choice(forms).format(-(10 ** draw.uniform(-8, 1.9))) for _ in "pb"] for _ in words]
    lines = [
        f" {p}\t{word} {b}" + draw.choice(["", " ", "\r", "\n"])
        for word, (p, b) in zip(words, rows, strict=True)
    ]
    head, tail = (
        f"\\data\\\nngram 1={len(words)}\nngram 2=1\n\\1-grams:\n",
        "\n\\2-grams:\n-1 3 -1.5\n\\end\\",
    )
    (tmp_path / "lm").write_text(head + "\n".join(lines) + tail)
    model = arpa.read(tmp_path / "lm")
    assert model.words == words and model.orders[1].word.tolist() == [3]
    found = np.c_[model.orders[0].logprob, model.orders[0].backoff]
    np.testing.assert_allclose(found, np.array(rows, float).clip(min=-99), rtol=1e-6)


def test_the_ngram_command(tmp_path, speechkit):
    text, model = tmp_path / "text", tmp_path / "new" / "lm.arpa"
    text.write_text("a b\nb a\n")
    (tmp_path / "words").write_text("A\nB\n")
    refusal = speechkit("ngram", "train", text, "-o", model, "--vocabulary", tmp_path / "words", status=1)
    assert "letter case" in refusal.stderr
    assert "6 2-grams" in speechkit("ngram", "train", text, "-o", model, "--order", 2).stdout
    table = parse(model)
    grams = [("<s>", "a"), ("a", "b"), ("b", "</s>"), ("<s>", "b"), ("b", "a"), ("a", "</s>")]
    expected = 10 ** -np.mean([table[gram][0] for gram in grams])
    assert f"perplexity {expected:.2f} on 2 sentences" in speechkit("ngram", "ppl", model, text).stdout
    assert "is an input" in speechkit("ngram", "train", text, "-o", text, status=1).stderr
