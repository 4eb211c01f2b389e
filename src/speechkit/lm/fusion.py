"""A word n-gram model, queried through kenlm, as a score on units for the prefix beam search."""

import heapq
import math
import mmap
import os
from bisect import bisect_left
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from speechkit.config.lm import SearchConfig
from speechkit.data.text import normalize
from speechkit.data.tokens import SPACE, Tokenizer
from speechkit.errors import SpeechkitError, missing_extra
from speechkit.lm import arpa
from speechkit.lm.lexicon import Lexicon, is_unspaced
from speechkit.lm.text import SPECIAL

LN_10 = math.log(10)


class _Reading(NamedTuple):
    """One way to cut the text so far into words. Only scripts without spaces have several."""

    cost: float
    """Of the finished words."""
    context: Any
    begun: str


class _State(NamedTuple):
    cost: float
    """Of the best reading, with a guess at the word that it has begun."""
    readings: tuple[_Reading, ...]


class KenlmFusion:
    """Costs are those of the graph search: a word outside the model is <unk> and equally likely letters."""

    def __init__(self, path: Path, tokenizer: Tokenizer, config: SearchConfig) -> None:
        try:
            import kenlm
        except ImportError:
            raise missing_extra("shallow fusion (on Python 3.12 or older)", "lm") from None
        words = _words(path)
        options = kenlm.Config()
        options.show_progress, options.arpa_complain = False, kenlm.ARPALoadComplain.NONE
        try:
            self.model = kenlm.Model(os.fsencode(path), options)
        except OSError as error:
            raise SpeechkitError(f"kenlm cannot read {path}: {error.__cause__}") from None
        self.new_context, self.config = kenlm.State, config
        empty = kenlm.State()
        self.model.NullContextWrite(empty)
        alone = {word: self._ask(empty, word)[0] for word in words}
        common = heapq.nsmallest(1000, alone, alone.__getitem__)
        Lexicon.of_model({word: math.exp(-alone[word]) for word in common}, tokenizer, path)
        self.listed = {
            normalize(word, tokenizer.text): word for word in sorted(words, key=alone.__getitem__)[::-1]
        }
        self.spellings = sorted(self.listed)
        self.costs = np.array([alone[self.listed[spelling]] for spelling in self.spellings])
        # kenlm gives a missing <unk> the log probability -100.
        unknown = self._ask(empty, "<unk>")[0]
        self.unknown = (unknown if unknown < 90 * LN_10 else self.costs.max()) + config.unknown_penalty
        self.units = [tokenizer.decode([unit]) for unit in range(len(tokenizer))]
        self.opens = [unit.startswith(SPACE) for unit in tokenizer.units]
        self.letter = math.log(len(set("".join(self.units))))
        self.empty = empty
        self._likeliest = lru_cache(1 << 16)(self._likeliest_word)

    def start(self) -> _State:
        context = self.new_context()
        self.model.BeginSentenceWrite(context)
        return _State(0.0, (_Reading(0.0, context, ""),))

    def advance(self, state: _State, unit: int) -> tuple[_State, float]:
        readings = (self._end_word(state.readings),) if self.opens[unit] else state.readings
        for character in self.units[unit]:
            begun = readings[0].begun
            if character == " ":
                readings = (self._end_word(readings),)
            elif is_unspaced(character) or is_unspaced(begun[-1:]):
                longer = (reading._replace(begun=reading.begun + character) for reading in readings if begun)
                afresh = self._end_word(readings)._replace(begun=character)
                readings = (afresh, *(r for r in longer if self._likeliest(r.begun) < math.inf))
            else:
                readings = tuple(
                    _Reading(cost, context, begun + character) for cost, context, begun in readings
                )
        cost = min(reading.cost + self._guess(reading.begun) for reading in readings)
        return _State(cost, readings), (state.cost - cost) / self.config.acoustic_scale

    def finish(self, state: _State) -> float:
        ends = (self._end_word((reading,)) for reading in state.readings)
        cost = min(end.cost + self._ask(end.context, "</s>")[0] for end in ends)
        return (state.cost - cost) / self.config.acoustic_scale

    def _ask(self, context: Any, word: str) -> tuple[float, Any]:
        after = self.new_context()
        return -LN_10 * self.model.BaseScore(context, word, after), after

    def _end_word(self, readings: tuple[_Reading, ...]) -> _Reading:
        ended = []
        for before, context, begun in readings:
            cost = 0.0
            if begun in self.listed:
                cost, context = self._ask(context, self.listed[begun])
            elif begun:
                cost, context = self.unknown + self.letter * len(begun), self.empty
            ended.append(_Reading(before + cost + self.config.word_penalty * bool(begun), context, ""))
        return min(ended, key=lambda reading: reading.cost)

    def _guess(self, begun: str) -> float:
        """Without this, the search would favour prefixes that put off ending a word."""
        if not begun:
            return 0.0
        known = self._likeliest(begun)
        return self.config.word_penalty + (
            known if known < math.inf else self.unknown + self.letter * len(begun)
        )

    def _likeliest_word(self, begun: str) -> float:
        """The least unigram cost of the words that start so."""
        first, end = bisect_left(self.spellings, begun), bisect_left(self.spellings, begun + "\U0010ffff")
        return float(self.costs[first:end].min()) if first < end else math.inf


def _words(path: Path) -> list[str]:
    """kenlm's module cannot list them. A binary model ends with its words, each followed by a zero byte."""
    with open(path, "rb") as file:
        if file.read(7) != b"mmap lm":
            return arpa.read(path, 1).words[len(SPECIAL) :]
        with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
            if (start := content.rfind(b"<unk>\0")) < 0:
                raise SpeechkitError(f"{path} holds no words: it is cut short, or build_binary was given -v")
            return [
                word for word in content[start:-1].decode(errors="replace").split("\0") if word not in SPECIAL
            ]
