"""CTC prefix beam search, compiled, over whole utterances or a few frames at a time."""

from typing import Any, Protocol

import numpy as np
from torch import Tensor

from speechkit.asr.search.hotwords import NONE, START, Automaton, advance, closing_reward
from speechkit.asr.search.logspace import NEVER, log_add
from speechkit.asr.search.types import Hypothesis
from speechkit.compiled import compiled

REACH = 10.0
"""Hotwords and fusion choose among the units within this log-probability of a frame's best."""
# Prefixes are the nodes of a tree, whose root 0 is the empty one.
NODE = np.dtype([("parent", "i4"), ("unit", "i4"), ("child", "i4"), ("sibling", "i4")])
# A prefix is `node`, followed by `unit` unless that is -1. `blank` and `voiced` are the log-probabilities
# of its paths that end in a blank and in its last unit, and `total` of both. `state` is the hotwords'.
ENTRY = np.dtype(
    [(name, "i8") for name in ("node", "unit", "state")]
    + [(name, "f8") for name in ("blank", "voiced", "total", "bonus")]
)
_NO_GAINS = np.zeros((0, 0))


class Fusion(Protocol):
    """A language model for shallow fusion. Its scores are already weighted; its states are never changed."""

    def start(self) -> Any: ...

    def advance(self, state: Any, unit: int) -> tuple[Any, float]: ...

    def finish(self, state: Any) -> float: ...


class PrefixSearch:
    """The search of one utterance."""

    def __init__(
        self, beam: int, blank: int, hotwords: Automaton | None = None, fusion: Fusion | None = None
    ) -> None:
        self.beam, self.blank, self.hotwords, self.fusion = beam, blank, hotwords, fusion
        self.tree, self.nodes = np.full(1, -1, NODE), 1
        self.entries = np.array([(0, -1, START, 0.0, NEVER, 0.0, 0.0)], ENTRY)
        # The fusion's (state, gain) after each (node, unit) that was asked for.
        self._asked = {(-1, -1): (fusion.start(), 0.0)} if fusion else {}

    def feed(self, scores: np.ndarray, units: np.ndarray) -> None:
        """Go on over (T, K) log-probabilities and ids of each frame's best units, from `best_units`."""
        if (needed := self.nodes + len(units) * 2 * self.beam) > len(self.tree):
            self.tree = np.concatenate([self.tree, np.empty(needed, NODE)])
        if self.hotwords or self.fusion:
            scores = np.where(scores < scores[:, :1] - REACH, np.float32(NEVER), scores)
        if not self.fusion:
            return self._run(scores, units, _NO_GAINS)
        for t in range(len(units)):
            self._run(
                scores[t : t + 1], units[t : t + 1], self._gains(self.fusion, units[t, scores[t] > NEVER / 2])
            )

    def _run(self, scores: np.ndarray, units: np.ndarray, gains: np.ndarray) -> None:
        self.entries, self.nodes = _search(
            scores,
            units,
            gains,
            self.hotwords or NONE,
            self.blank,
            self.beam,
            self.entries,
            self.tree,
            self.nodes,
        )

    def _fusion_state(self, node: int) -> Any:
        return self._asked[self.tree[node].item()[:2]][0]

    def _gains(self, fusion: Fusion, units: np.ndarray) -> np.ndarray:
        """What the fusion adds for each prefix in the beam and each of `units`."""
        gains = np.zeros((len(self.entries), len(units)))
        for k, unit in enumerate(units.tolist()):
            for i, node in enumerate(self.entries["node"].tolist() if unit != self.blank else ()):
                if (node, unit) not in self._asked:
                    self._asked[node, unit] = fusion.advance(self._fusion_state(node), unit)
                gains[i, k] = self._asked[node, unit][1]
        return gains

    def hypotheses(self) -> list[Hypothesis]:
        """The beam if the utterance ended here, best first."""
        found = []
        for node, _, state, _, _, total, bonus in self.entries.tolist():
            if self.hotwords:
                bonus += closing_reward(self.hotwords, state)
            if self.fusion:
                bonus += self.fusion.finish(self._fusion_state(node))
            found.append(Hypothesis(tuple(_spell(self.tree, node).tolist()), total + bonus, bonus))
        return sorted(found, key=lambda hypothesis: -hypothesis.score)[: self.beam]


def best_units(log_probs: Tensor, beam: int) -> tuple[np.ndarray, np.ndarray]:
    """(..., V) to (..., K) log-probabilities and ids, best first."""
    scores, units = log_probs.topk(min(beam, log_probs.size(-1)))
    return scores.cpu().numpy(), units.cpu().numpy()


@compiled
def _spell(tree: np.ndarray, node: int) -> np.ndarray:
    units = []
    while node:
        units.append(tree[node].unit)
        node = tree[node].parent
    return np.array(units[::-1])


@compiled
def _best(keys: np.ndarray, order: np.ndarray) -> int:
    """Fill `order` with the places of the highest possible keys, by insertion; return how many."""
    count = 0
    for i in range(len(keys)):
        if keys[i] > (keys[order[-1]] if count == len(order) else NEVER / 2):
            count = min(count + 1, len(order))
            place = count - 1
            while place and keys[order[place - 1]] < keys[i]:
                order[place] = order[place - 1]
                place -= 1
            order[place] = i
    return count


@compiled
def _search(
    scores: np.ndarray,
    units: np.ndarray,
    gains: np.ndarray,
    hotwords: Automaton,
    blank: int,
    beam: int,
    entries: np.ndarray,
    tree: np.ndarray,
    nodes: int,
) -> tuple[np.ndarray, int]:
    width, count = units.shape[1], len(entries)
    live, pool = np.empty(2 * beam, entries.dtype), np.empty(2 * beam * (width + 1), entries.dtype)
    merged, order, keys = (
        np.empty((2 * beam, width), np.bool_),
        np.empty(2 * beam, np.int64),
        np.empty(len(pool)),
    )
    for i in range(count):
        live[i] = entries[i]
    for t in range(len(units)):
        merged.fill(False)
        for i in range(count):  # prefixes that stay as they are
            pool[i] = live[i]
            old, new, node = live[i], pool[i], tree[live[i].node]
            new.unit, new.blank, new.voiced = -1, NEVER, NEVER
            for k in range(width):
                if units[t, k] == blank:
                    new.blank = old.total + scores[t, k]
                elif units[t, k] == node.unit:
                    new.voiced = old.voiced + scores[t, k]
                    for j in range(count):  # and the paths that come from their parents
                        if live[j].node == node.parent:
                            mass = live[j].blank if tree[node.parent].unit == node.unit else live[j].total
                            new.voiced, merged[j, k] = log_add(new.voiced, mass + scores[t, k]), True
            new.total = log_add(new.blank, new.voiced)
        size = count
        for i in range(count):  # new prefixes
            for k in range(width):
                unit, old = units[t, k], live[i]
                if unit != blank and not merged[i, k] and scores[t, k] > NEVER / 2:
                    pool[size] = old
                    new, size = pool[size], size + 1
                    new.unit, new.blank = unit, NEVER
                    new.voiced = new.total = (
                        old.blank if unit == tree[old.node].unit else old.total
                    ) + scores[t, k]
                    if len(gains):
                        new.bonus += gains[i, k]
                    if len(hotwords.states):
                        new.state, reward = advance(hotwords, old.state, unit)
                        new.bonus += reward
        for i in range(size):
            keys[i] = pool[i].total + pool[i].bonus
        count = _best(keys[:size], order[:beam])
        if len(hotwords.states):
            # Partial matches get a beam of their own. In a shared one, a strong boost would crowd out every
            # prefix that moves on from a match, and with it the rest of the sentence.
            for i in range(size):
                promise = hotwords.states[pool[i].state].promise
                keys[i] = keys[i] + promise if promise > 0 else NEVER
            for i in range(count):
                keys[order[i]] = NEVER
            count += _best(keys[:size], order[count : count + beam])
        for i in range(count):
            live[i] = pool[order[i]]
            entry = live[i]
            if entry.unit >= 0:
                child = tree[entry.node].child
                while child >= 0 and tree[child].unit != entry.unit:
                    child = tree[child].sibling
                if child < 0:
                    child, node = nodes, tree[nodes]
                    node.parent, node.unit, node.child = entry.node, entry.unit, -1
                    node.sibling, tree[entry.node].child = tree[entry.node].child, child
                    nodes += 1
                entry.node = child
    return live[:count], nodes
