"""Phrases to favour: an Aho-Corasick automaton over letters, so that any spelling in units matches."""

import logging
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

import numpy as np

from speechkit.asr.spelling import Alphabet
from speechkit.compiled import compiled
from speechkit.data.text import WORD
from speechkit.data.tokens import Tokenizer
from speechkit.errors import ConfigError
from speechkit.files import read_lines

log = logging.getLogger(__name__)

MAX_LETTERS = 2_000_000
MAX_BOOST = 6.0
"""Beyond this, hotwords take the place of words that were clearly said."""
GAP = ord(" ")
START = 1
"""The state after a word boundary. State 0 is inside a word that starts no phrase."""
# States are numbered breadth first, so the children of each are a run, sorted by letter. `reward` is paid
# on entering a state that completes a phrase; `promise` is lent while the match is partial.
STATE = np.dtype(
    [
        ("letter", "i4"),
        ("first", "i4"),
        ("end", "i4"),
        ("fallback", "i4"),
        ("reward", "f8"),
        ("promise", "f8"),
    ]
)


class Automaton(NamedTuple):
    states: np.ndarray
    letters: np.ndarray
    """The spellings of all units, end to end."""
    starts: np.ndarray
    """Where each unit's begins."""


NONE = Automaton(np.zeros(0, STATE), np.zeros(0, np.int64), np.zeros(0, np.int64))


def read_hotwords(path: Path) -> list[str]:
    if not (phrases := [line for _, line in read_lines(path)]):
        log.warning("%s holds no hotwords", path)
    return phrases


def build_automaton(phrases: Iterable[str], tokenizer: Tokenizer, boost: float) -> Automaton:
    """Match whole words only, and pay `boost` for each word of a phrase."""
    if boost > MAX_BOOST:
        log.warning("a hotword boost of %g would overwrite other words; using %g", boost, MAX_BOOST)
    alphabet, boost = Alphabet(tokenizer), min(boost, MAX_BOOST)
    values = _prefix_values(phrases, alphabet)
    prefixes = sorted(values, key=lambda prefix: (len(prefix), prefix))
    number = {prefix: index for index, prefix in enumerate(prefixes)}
    states, earned = np.zeros(len(prefixes), STATE), {"": 0.0}
    for index, prefix in enumerate(prefixes[1:], 1):
        state, above = states[index], states[number[prefix[:-1]]]
        above["first"], above["end"], state["letter"] = above["first"] or index, index + 1, ord(prefix[-1])
        if index > START:
            state["fallback"] = _follow(states, above["fallback"], ord(prefix[-1]))
        value, whole = values[prefix]
        earned[prefix] = value if whole else earned[prefix[:-1]]
        state["reward"] = (
            boost * (value - earned[prefix[:-1]]) if whole else states[state["fallback"]]["reward"]
        )
        state["promise"] = boost * (value - earned[prefix])
    spellings = [_with_gaps(spelling) for spelling in alphabet.spellings]
    spellings[tokenizer.unk] = "\0"
    letters = np.array([ord(letter) for spelling in spellings for letter in spelling], np.int64)
    return Automaton(states, letters, np.cumsum([0, *map(len, spellings)]))


def _with_gaps(spelling: str) -> str:
    return "".join(f" {letter} " if len(WORD.findall(2 * letter)) == 2 else letter for letter in spelling)


def _prefix_values(phrases: Iterable[str], alphabet: Alphabet) -> dict[str, tuple[float, bool]]:
    """For each prefix of a phrase between gaps: the words that it has matched, and whether it is a phrase."""
    values, foreign, total = {"": (0.0, False), " ": (0.0, False)}, [], 0
    for phrase in phrases:
        if len(phrase) > 200 or (total := total + len(phrase)) > MAX_LETTERS:
            raise ConfigError(
                f"hotwords are limited to 200 letters each and {MAX_LETTERS:,} in all: {phrase[:40]}"
            )
        if not (words := WORD.findall(text := alphabet.fit(phrase))) or alphabet.lacks(text):
            foreign.append(phrase)
            continue
        prefix = " "
        for done, word in enumerate(words):
            for count, letter in enumerate(word + " ", 1):
                prefix += letter
                value, whole = values.get(prefix, (0.0, False))
                values[prefix] = max(value, done + min(count / len(word), 1)), whole
        values[prefix] = len(words), True
    if foreign:
        log.warning(
            "the model lacks letters of %d hotword(s), left out: %s", len(foreign), ", ".join(foreign[:5])
        )
    return values


@compiled
def _follow(states: np.ndarray, state: int, letter: int) -> int:
    while True:
        low, high = states[state].first, states[state].end
        while low < high:
            middle = (low + high) // 2
            if states[middle].letter == letter:
                return middle
            low, high = (middle + 1, high) if states[middle].letter < letter else (low, middle)
        if not state:
            return 0
        state = states[state].fallback


@compiled
def advance(automaton: Automaton, state: int, unit: int) -> tuple[int, float]:
    """The state after a unit, and the reward for the phrases that it completes."""
    reward = 0.0
    for place in range(automaton.starts[unit], automaton.starts[unit + 1]):
        letter = automaton.letters[place]
        if letter != GAP or automaton.states[state].letter != GAP:
            state = _follow(automaton.states, state, letter)
            reward += automaton.states[state].reward
    return state, reward


def closing_reward(automaton: Automaton, state: int) -> float:
    """The reward for a phrase that ends with the utterance."""
    states = automaton.states
    return 0.0 if states[state]["letter"] == GAP else float(states[_follow(states, state, GAP)]["reward"])
