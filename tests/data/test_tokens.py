import io
import random

import pytest
import torch
from corpora import write_lines

from speechkit.config.corpus import TextConfig, TokenConfig
from speechkit.data.text import normalize
from speechkit.data.tokens import Tokenizer, learn
from speechkit.errors import SpeechkitError

LINES = ["HELLO WORLD DON'T", "你好 世界，OK 了", "CAFÉ 私 は 学生", "नमस्ते BOOK"]


def learnt(kind, size=None, lines=LINES, **text):
    return learn(lines, TokenConfig(type=kind, vocab_size=size), TextConfig(**text))


def spelt(tokenizer, text):
    return [tokenizer.units[index] for index in tokenizer.encode(text)]


@pytest.mark.parametrize(
    ("text", "wanted"),
    [
        ("Don’t,  SAY\u00a0'well-known'!", "don't say well known"),
        ("Cafe\u0301\u3000你好，世界。", "café 你好 世界"),
        ("\ufeffa\u200bb <SPOKEN_NOISE> [noise] 3.5 $", "a b <spoken_noise> [noise] 3.5 $"),
        ("नमस्ते।", "नमस्ते"),
        ("…?!", ""),
    ],
)
def test_normalisation(text, wanted):
    config = TextConfig(case="lower", punctuation="remove")
    assert normalize(text, config) == normalize(wanted, config) == wanted


@pytest.mark.parametrize("kind", ["char", "bpe", "mixed"])
def test_text_comes_back_through_a_model_file(kind):
    file = io.BytesIO()
    torch.save(learnt(kind, case="upper").state(), file)
    tokenizer = Tokenizer.from_state(torch.load(io.BytesIO(file.getvalue()), weights_only=True))
    assert tokenizer.units[:3] == ["<blank>", "<unk>", "<sos/eos>"]
    assert tokenizer.encode("你 好") == tokenizer.encode("你好")
    rng = random.Random(0)
    for _ in range(200):
        words = rng.choices(["HELLO", "DON'T", "CAFÉ", "你", "好", "नमस्ते", "OK"], k=rng.randrange(6))
        ids = tokenizer.encode(" ".join(words).lower())
        assert tokenizer.unk not in ids
        assert [word for word, _, _ in tokenizer.words(ids)] == words
        assert all(word in tokenizer.decode(ids[a : b + 1]) for word, a, b in tokenizer.words(ids))
    assert tokenizer.decode(tokenizer.encode("hello 你 好，世界 ok don't")) == "HELLO 你好，世界 OK DON'T"
    assert tokenizer.decode(tokenizer.encode("ok <unk> ok")) == "OK <unk> OK"


def test_chinese_has_no_space_unit():
    assert (
        learnt("char", lines=["你好 世界"]).units[3:]
        == learnt("mixed", lines=["你好 世界"]).units[3:]
        == list("世你好界")
    )


def test_too_many_pieces_are_capped_at_whole_words(caplog):
    assert spelt(learnt("mixed", 5000), "HELLO 你好 DON'T") == ["▁HELLO", "你", "好", "▁DON'T"]
    assert "5000, but the transcripts give only" in caplog.text


def test_too_few_pieces_are_refused_with_the_least_that_works():
    chinese = ["".join(chr(0x4E00 + n) for n in range(99))]
    with pytest.raises(SpeechkitError, match="Set it to 100 or more"):
        learnt("bpe", 30, chinese)
    assert len(learnt("bpe", 100, chinese).units) == 103


def test_learning_ignores_the_order_of_lines():
    assert learnt("bpe", 50).state() == learnt("bpe", 50, LINES[::-1]).state()


@pytest.mark.parametrize(
    "units", [["<sos/eos>", "A", "B"], ["A", "B", "<sos/eos>"], ["<sos>", "A", "<eos>", "B"]]
)
def test_special_ids_come_from_the_table(tmp_path, units):
    units = ["<blank>", "<unk>", *units]
    write_lines(tmp_path / "units", [f"{unit}\t{index}\r" for index, unit in enumerate(units)][::-1])
    tokenizer = Tokenizer.read(tmp_path / "units", None, "char", TextConfig())
    assert "sos" in units[tokenizer.sos]
    assert "eos" in units[tokenizer.eos]
    assert tokenizer.decode([tokenizer.sos, *tokenizer.encode("AB?"), tokenizer.eos]) == "AB<unk>"


@pytest.mark.parametrize(("last", "why"), [("A 4", "id 3"), ("A 2", ":4: .* twice"), ("A", ":4: expected")])
def test_bad_tables_are_refused(tmp_path, last, why):
    write_lines(tmp_path / "units", ["<blank> 0", "<unk> 1", "<sos/eos> 2", last])
    with pytest.raises(SpeechkitError, match=why):
        Tokenizer.read(tmp_path / "units", None, "char", TextConfig())
