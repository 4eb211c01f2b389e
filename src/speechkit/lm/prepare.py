"""A recipe's language model: its text, its vocabulary and a report on it."""

import logging
import re
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path

from speechkit.config.lm import LmConfig
from speechkit.data.tables import read_texts
from speechkit.data.text import UNSPACED, normalize
from speechkit.data.tokens import Tokenizer
from speechkit.errors import SpeechkitError
from speechkit.lm import arpa
from speechkit.lm.kneser_ney import estimate
from speechkit.lm.lexicon import Lexicon, read_words
from speechkit.lm.text import SPECIAL, Text

log = logging.getLogger(__name__)

MAX_NGRAMS_TO_JUDGE = 30_000_000
LONGEST_MEAN_WORD = 5
"""Chinese whose runs of characters are longer than this on average has not been segmented into words."""


def train_lm(
    config: LmConfig, tokenizer: Tokenizer, train: Path, dev: Path, word_list: Path, output: Path
) -> tuple[Lexicon, list[str]]:
    """Write a model of the training transcripts and the extra text. Returns its lexicon and a report."""
    transcripts = list(read_texts(train).values())
    clean = _cleaner(transcripts, tokenizer)
    text = own = Text.of(map(clean, transcripts))
    if not own.sentences:
        raise SpeechkitError(f"{train} holds no words to train a language model on")
    if config.extra_text:
        text = Text.join([own, Text.read(config.extra_text, clean)])
    listed = read_words(word_list) if config.vocabulary == "lexicon" and word_list.exists() else []
    lexicon = Lexicon.spell(" ".join(map(clean, listed)).split() or text.words[len(SPECIAL) :], tokenizer)
    unknown = own.with_vocabulary(lexicon.words).unknown / own.length
    if unknown > 0.5:
        raise SpeechkitError(
            f"{unknown:.0%} of the words in {train} are not in {word_list} or cannot be spelled in the "
            "model's units. Match their letter case (text.case), or set lm.vocabulary=text"
        )
    text = text.with_vocabulary(lexicon.words)
    model = estimate(text, config.order, config.prune)
    arpa.write(model, output)
    report = [f"LM text: {text}", f"LM: {model}"]
    if (held_out := _sentences(dev, clean)).sentences:
        report.append(f"dev: {model.perplexity(held_out)}")
    return lexicon, report


def check_lm(path: Path, tokenizer: Tokenizer, dev: Path) -> tuple[Lexicon, list[str]]:
    """The lexicon of a user's ARPA model, and a report."""
    counts = arpa.read_counts(path)
    is_small = sum(counts) <= MAX_NGRAMS_TO_JUDGE
    model = arpa.read(path, None if is_small else 1)
    lexicon = Lexicon.of_model(model.vocabulary(), tokenizer, path)
    report = [f"LM: {sum(counts):,} n-grams up to order {len(counts)}, from {path.name}"]
    clean = partial(normalize, config=tokenizer.text)
    if is_small and (held_out := _sentences(dev, clean)).sentences:
        as_listed = {clean(word): word for word in lexicon.words}
        held_out = Text([as_listed.get(word, word) for word in held_out.words], held_out.ids)
        report.append(f"dev: {model.perplexity(held_out)}")
    return lexicon, report


def _sentences(table: Path, clean: Callable[[str], str]) -> Text:
    return Text.of(map(clean, read_texts(table).values()))


def _cleaner(transcripts: Iterable[str], tokenizer: Tokenizer) -> Callable[[str], str]:
    runs = re.findall(f"[{UNSPACED}]+", " ".join(transcripts))
    if sum(map(len, runs)) <= LONGEST_MEAN_WORD * len(runs):
        return partial(normalize, config=tokenizer.text)
    log.info("the transcripts are not segmented into words, so each character is a word of the LM")
    character = re.compile(f"[{UNSPACED}]")
    return lambda text: character.sub(r" \g<0> ", normalize(text, tokenizer.text))
