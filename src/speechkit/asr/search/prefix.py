"""CTC prefix beam search, compiled, over whole utterances or a few frames at a time."""

import numpy as np
from torch import Tensor

from speechkit.asr.search.logspace import NEVER, log_add
from speechkit.asr.search.types import Encoded, Hypothesis
from speechkit.compiled import compiled

# Prefixes are the nodes of a tree, whose root 0 is the empty one.
NODE = np.dtype([("parent", "i4"), ("unit", "i4"), ("child", "i4"), ("sibling", "i4")])
# A prefix in the beam: `node`, followed by `unit` unless that is -1, with the log-probabilities of
# its paths that end in a blank and in its last unit.
ENTRY = np.dtype([("node", "i4"), ("unit", "i4"), ("blank", "f8"), ("voiced", "f8"), ("total", "f8")])


class PrefixSearch:
    """The search of one utterance."""

    def __init__(self, beam: int, blank: int) -> None:
        self.beam, self.blank = beam, blank
        self.tree, self.nodes = np.full(1, -1, NODE), 1
        self.entries = np.array([(0, -1, 0.0, NEVER, 0.0)], ENTRY)

    def feed(self, scores: np.ndarray, units: np.ndarray) -> None:
        """Go on over (T, K) log-probabilities of each frame's best units."""
        if (needed := self.nodes + len(units) * self.beam) > len(self.tree):
            self.tree = np.concatenate([self.tree, np.empty(needed, NODE)])
        self.entries, self.nodes = _search(
            scores, units, self.blank, self.beam, self.entries, self.tree, self.nodes
        )

    def hypotheses(self) -> list[Hypothesis]:
        """The beam, best first."""
        return [
            Hypothesis(tuple(_spell(self.tree, node).tolist()), total)
            for node, total in self.entries[["node", "total"]].tolist()
        ]


def best_units(log_probs: Tensor, beam: int) -> tuple[np.ndarray, np.ndarray]:
    """(..., V) to the (..., K) log-probabilities and ids that `PrefixSearch.feed` takes."""
    scores, units = log_probs.topk(min(beam, log_probs.size(-1)))
    return scores.cpu().numpy(), units.cpu().numpy()


def prefix_search(encoded: Encoded, beam: int, blank: int) -> list[list[Hypothesis]]:
    scores, units = best_units(encoded.log_probs, beam)
    results = []
    for row, length in enumerate(encoded.lengths.tolist()):
        search = PrefixSearch(beam, blank)
        search.feed(scores[row, :length], units[row, :length])
        results.append(search.hypotheses())
    return results


@compiled
def _spell(tree: np.ndarray, node: int) -> np.ndarray:
    units = []
    while node:
        units.append(tree[node].unit)
        node = tree[node].parent
    return np.array(units[::-1])


@compiled
def _search(
    scores: np.ndarray,
    units: np.ndarray,
    blank: int,
    beam: int,
    entries: np.ndarray,
    tree: np.ndarray,
    nodes: int,
) -> tuple[np.ndarray, int]:
    width = units.shape[1]
    live, pool = np.empty(beam, entries.dtype), np.empty(beam * (width + 1), entries.dtype)
    merged, order = np.empty((beam, width), np.bool_), np.empty(beam, np.int64)
    count = len(entries)
    for i in range(count):
        live[i] = entries[i]
    for t in range(len(units)):
        merged[:] = False
        for i in range(count):  # prefixes that stay as they are
            old, new, node = live[i], pool[i], tree[live[i].node]
            new.node, new.unit, new.blank, new.voiced = old.node, -1, NEVER, NEVER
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
            old = live[i]
            for k in range(width):
                if units[t, k] != blank and not merged[i, k]:
                    mass = (old.blank if units[t, k] == tree[old.node].unit else old.total) + scores[t, k]
                    new = pool[size]
                    new.node, new.unit, new.blank, new.voiced, new.total = (
                        old.node,
                        units[t, k],
                        NEVER,
                        mass,
                        mass,
                    )
                    size += 1
        count = 0
        for i in range(size):  # an insertion sort that keeps only the best
            if pool[i].total > (pool[order[beam - 1]].total if count == beam else NEVER / 2):
                count = min(count + 1, beam)
                place = count - 1
                while place and pool[order[place - 1]].total < pool[i].total:
                    order[place] = order[place - 1]
                    place -= 1
                order[place] = i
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
