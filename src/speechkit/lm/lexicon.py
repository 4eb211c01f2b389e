"""Words spelled in a model's units, and the transducer L from units to words."""

import math
import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

import numpy as np

from speechkit.data.tables import read_lexicon
from speechkit.data.text import UNSPACED
from speechkit.data.tokens import SPACE, Tokenizer
from speechkit.errors import SpeechkitError
from speechkit.lm.fst import Arcs, Fst

MAX_UNITS = 200

_NOT_A_WORD = re.compile(r"<\S*>|\[\S*\]|\+\+\S*\+\+|!?SIL|#\d+")
_UNSPACED = re.compile(f"[{UNSPACED}]")

# The states of L between words. Models that spell by character put a space unit between spaced words.
_FREE, _AFTER_SPACED_WORD, _AFTER_SPACE = range(3)


def read_words(path: Path) -> list[str]:
    """The distinct words of a word list or a Kaldi or CMU lexicon, without silence and noise entries."""
    words = (word for word, *_ in read_lexicon(path))
    return [word for word in dict.fromkeys(words) if not _NOT_A_WORD.fullmatch(word)]


def is_unspaced(character: str) -> bool:
    return bool(_UNSPACED.match(character))


@dataclass(frozen=True)
class Lexicon:
    tokenizer: Tokenizer
    entries: list[tuple[str, tuple[int, ...]]]
    """Words and their units. A word may have several spellings, and a spelling several words."""
    rejected: dict[str, str]
    """Why each word without a spelling has none."""

    @classmethod
    def spell(cls, words: Iterable[str], tokenizer: Tokenizer) -> "Lexicon":
        """Spell each word as training would."""
        entries, rejected = [], {}
        for word in sorted(set(words)):
            units = tuple(tokenizer.encode(word))
            if not units or re.fullmatch(r"<\S*>|#0|.*\s.*", word):
                rejected[word] = "not a word"
            elif tokenizer.unk in units:
                lacking = [c for c in dict.fromkeys(word) if tokenizer.unk in tokenizer.encode(c)]
                rejected[word] = f"no unit for {' '.join(lacking) or word}"
            elif len(units) > MAX_UNITS:
                rejected[word] = f"over {MAX_UNITS} units long"
            else:
                entries.append((word, units))
                # Pieces mark the start of a sentence, but not of a Chinese word inside it.
                if tokenizer.kind == "bpe" and is_unspaced(word[0]):
                    inner = tuple(tokenizer.ids.get(character, tokenizer.unk) for character in word)
                    if tokenizer.unk not in inner and inner != units:
                        entries.append((word, inner))
        return cls(tokenizer, entries, rejected)

    @classmethod
    def of_model(cls, probabilities: Mapping[str, float], tokenizer: Tokenizer, source: Path) -> "Lexicon":
        """Spell an LM's words, refusing an LM that is mostly in another alphabet or letter case."""
        lexicon = cls.spell(probabilities, tokenizer)
        lost = sorted(lexicon.rejected, key=lambda word: -probabilities[word])
        if not lexicon.entries or 2 * sum(map(probabilities.__getitem__, lost)) > sum(probabilities.values()):
            raise SpeechkitError(
                f"{source}: the model's units cannot spell most of these words ({' '.join(lost[:5])}). "
                "The LM must use the alphabet and the letter case of the training transcripts"
            )
        return lexicon

    @property
    def words(self) -> list[str]:
        return list(dict.fromkeys(word for word, _ in self.entries))

    def table(self) -> str:
        """The text of lexicon.txt."""
        units = self.tokenizer.units
        return "".join(f"{word} {' '.join(units[u] for u in spelling)}\n" for word, spelling in self.entries)

    def transducer(self, labels: dict[str, int]) -> tuple[Fst, int]:
        """L, and the number of disambiguation symbols in it.

        Unit u has the input label u + 1; the disambiguation symbols follow. `labels` numbers the words,
        the back-off symbol #0 and, if unknown words may be spelled, <unk>.
        """
        builder = _Builder(self.tokenizer, labels["#0"])
        if "<unk>" in labels:
            builder.add_unknown(labels["<unk>"])
        builder.add_words([(labels[word], units) for word, units in self.entries])
        final = np.full(builder.states, np.inf)
        final[[_FREE, _AFTER_SPACED_WORD, _AFTER_SPACE]] = 0  # a stray space must not force a word
        return Fst.of(_FREE, final, builder.arcs, "output"), builder.symbols


class _Builder:
    def __init__(self, tokenizer: Tokenizer, backoff: int) -> None:
        self.tokenizer, self.states, self.symbols = tokenizer, 3, 0
        self.unspaced = np.array([is_unspaced(unit) for unit in tokenizer.units])
        self.has_space = tokenizer.kind == "char" and SPACE in tokenizer.ids
        between = [_FREE, _AFTER_SPACED_WORD]
        self.arcs: list[Arcs] = [(between, self.new_symbols(1), backoff, 0, between)]
        if self.has_space:
            self.arcs.append((between, tokenizer.ids[SPACE] + 1, 0, 0, _AFTER_SPACE))

    def new_symbols(self, count: int) -> int:
        """The label of the first of `count` unused disambiguation symbols."""
        self.symbols += count
        return len(self.tokenizer) + 1 + self.symbols - count

    def ends(self, last_unit: np.ndarray) -> np.ndarray:
        return np.where(self.has_space & ~self.unspaced[last_unit], _AFTER_SPACED_WORD, _FREE)

    def begin(self, first_unit: np.ndarray, label: np.ndarray, word: np.ndarray, target: np.ndarray) -> None:
        self.arcs.append((_FREE, label, word, 0, target))
        if self.has_space:
            source = np.where(self.unspaced[first_unit], _AFTER_SPACED_WORD, _AFTER_SPACE)
            self.arcs.append((source, label, word, 0, target))

    def add_words(self, entries: Sequence[tuple[int, tuple[int, ...]]]) -> None:
        """A chain for each spelling. One that repeats or begins another ends in a symbol of its own."""
        shared = Counter(units for _, units in entries)
        ordered = sorted(shared)
        prefixes = {a for a, b in pairwise(ordered) if b[: len(a)] == a}
        symbol = self.new_symbols(max(shared.values()))
        chains = []
        for _, units in entries:
            chains.append([unit + 1 for unit in units])
            if shared[units] > 1 or units in prefixes:
                prefixes.add(units)
                shared[units] -= 1
                chains[-1].append(symbol + shared[units])
        label = np.array([label for chain in chains for label in chain])
        last = np.cumsum([len(chain) for chain in chains]) - 1
        first = np.append(0, last[:-1] + 1)
        target = self.states + np.arange(len(label))
        self.states += len(label)
        inner = np.setdiff1d(np.arange(len(label)), first, assume_unique=True)
        target[last] = self.ends(np.array([units[-1] for _, units in entries]))
        self.arcs.append((target[inner - 1], label[inner], 0, 0, target[inner]))
        self.begin(label[first] - 1, label[first], np.array([word for word, _ in entries]), target[first])

    def add_unknown(self, word: int) -> None:
        """For each kind of script, a loop over its units, which are all equally likely."""
        tokenizer = self.tokenizer
        ordinary = np.array([not re.fullmatch(r"<\S+>", unit) for unit in tokenizer.units])
        ordinary[[tokenizer.blank, tokenizer.unk]] = False
        opening = np.array([unit.startswith(SPACE) for unit in tokenizer.units])
        letters, characters = ordinary & ~opening & ~self.unspaced, ordinary & self.unspaced
        initials = letters if tokenizer.kind == "char" else opening
        for may_begin, may_follow in (initials, letters), (characters, characters):
            first, rest = np.flatnonzero(may_begin), np.flatnonzero(may_follow)
            if len(first):
                before, inside, symbol = self.states, self.states + 1, self.new_symbols(1)
                self.states += 2
                cost = math.log(len(rest) + 1)
                self.begin(first[:1], np.array(symbol), np.array(word), np.array(before))
                self.arcs += [
                    (before, first + 1, 0, cost, inside),
                    (inside, rest + 1, 0, cost, inside),
                    (inside, symbol, 0, 0, self.ends(first[:1])),
                ]
