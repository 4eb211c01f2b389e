"""Viterbi beam search of CTC posteriors over a decoding graph."""

import math
import threading
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from speechkit.compiled import compiled
from speechkit.config.lm import SearchConfig
from speechkit.errors import SpeechkitError
from speechkit.lm.graph import Graph
from speechkit.lm.lattice import LINK, TOKEN, best_paths, prune

FIRST_CAPACITY = 1 << 20
_BINS = 128
_BEAM_SLACK = 0.5
_DONE, _FULL, _DEAD_END, _ENDLESS, _CROWDED = range(5)


class GraphPath(NamedTuple):
    cost: float
    """Graph cost and penalties plus the scaled CTC cost of the frames that were not skipped."""
    spans: np.ndarray
    """A row for each unit: its id, its first frame and its last."""
    words: np.ndarray
    """Indices into `Graph.words`."""


class GraphSearch(threading.local):
    """Searches one graph. Threads can share an instance: each gets its own working memory."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self._tokens, self._links = np.empty(FIRST_CAPACITY, TOKEN), np.empty(FIRST_CAPACITY, LINK)

    def __call__(self, log_probs: np.ndarray, config: SearchConfig) -> list[GraphPath]:
        """The n-best paths for one utterance's (frames, units) log-probabilities; there is at least one."""
        graph = self.graph
        if log_probs.shape[1] != graph.units:
            raise SpeechkitError(f"the graph is for {graph.units} units, not {log_probs.shape[1]}")
        log_probs = np.ascontiguousarray(log_probs, np.float32)
        threshold = math.log(max(config.blank_skip, 1e-30)) if config.blank_skip < 1 else math.inf
        frames = frames_to_search(log_probs, graph.blank, threshold)
        lattice_beam = config.lattice_beam if config.nbest > 1 else -1.0
        weights = config.acoustic_scale, config.word_penalty, config.unknown_penalty
        limits = config.beam, lattice_beam, config.min_active, config.max_active
        labels = graph.unknown, graph.blank + 1, config.strict_repeats
        self._tokens[0] = 0, graph.start, 0, -1, 0, -1
        at, room = (-1, 0, 1, 0, 0.0), 1 << 14
        while True:
            memory = self._tokens, self._links, room
            status, at = _advance(graph.rows, labels, log_probs, frames, weights, limits, *memory, at)
            step, first, count, linked, offset = at
            tokens, links = self._tokens[:count], self._links[:linked]
            if status == _CROWDED:
                room *= 4
                continue
            if status != _FULL:
                break
            tokens, links = prune(tokens, links, first, lattice_beam)
            if max(len(tokens), len(links)) > len(self._tokens) // 4 or len(tokens) == count:
                size = 2 * len(self._tokens)
                self._tokens, self._links = np.empty(size, TOKEN), np.empty(size, LINK)
            self._tokens[: len(tokens)], self._links[: len(links)] = tokens, links
            at = step, len(tokens) - (count - first), len(tokens), len(links), offset
        if status == _DEAD_END:
            raise SpeechkitError(
                "no path of the graph fits the audio: the model gave NaN, or the graph is no TLG"
            )
        if status == _ENDLESS:
            raise SpeechkitError(
                "the graph has a cycle of negative cost that reads no audio, so it is no TLG"
            )
        found = best_paths(
            tokens, links, first, graph.rows, graph.blank, config.nbest, max(lattice_beam, 0.0)
        )
        for _, spans, _ in found:
            spans[:, 1:] = frames[spans[:, 1:]]
        return [GraphPath(offset + cost, spans, words) for cost, spans, words in found]

    def hypotheses(self, log_probs: np.ndarray, config: SearchConfig) -> dict[tuple[int, ...], float]:
        """The n-best unit sequences, best first, with scores on the scale of CTC log-probabilities."""
        scores: dict[tuple[int, ...], float] = {}
        space = [self.graph.space]
        for path in self(log_probs, config):
            units = path.spans[:, 0].tolist()
            trimmed = units[units[:1] == space : len(units) - (units[-1:] == space)]
            scores.setdefault(tuple(trimmed), -path.cost / config.acoustic_scale)
        return scores


@compiled
def frames_to_search(log_probs: np.ndarray, blank: int, threshold: float) -> np.ndarray:
    """The frames left by blank skipping. A blank between two frames of one unit stays, to keep them apart."""
    frames = np.empty(len(log_probs), np.int32)
    count = 0
    for frame in range(len(log_probs)):
        if log_probs[frame, blank] > threshold:
            continue
        if count and frames[count - 1] < frame - 1:
            unit = log_probs[frame].argmax()
            if unit != blank and unit == log_probs[frames[count - 1]].argmax():
                frames[count] = frame - 1
                count += 1
        frames[count] = frame
        count += 1
    return frames[:count]


@compiled
def _beam(
    tokens: np.ndarray, best: float, beam: float, least: int, most: int, histogram: np.ndarray
) -> float:
    """The beam, widened or narrowed so that between about `least` and `most` of the tokens are in it."""
    if len(tokens) <= least:
        return np.inf
    inside, worst = 0, np.float32(best)
    for token in tokens:
        inside += token.cost <= best + beam
        worst = max(worst, token.cost)
    if least <= inside <= most:
        return beam
    widest, wanted = (beam, most) if inside > most else (8 * beam, least)
    span = max(min(float(worst) - best, widest), 1e-3)
    histogram[:] = 0
    scale = _BINS / span
    for token in tokens:
        histogram[int(min((token.cost - best) * scale, _BINS))] += 1
    for edge in range(_BINS):
        wanted -= histogram[edge]
        if wanted <= 0:
            return (edge + 1) / scale
    return span


@intrinsic
def _prefetch(typing_context: Any, array: Any, index: Any) -> Any:
    """Ask the processor to start loading array[index]."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        data = context.make_array(array)(context, builder, arguments[0]).data
        address = builder.bitcast(builder.gep(data, [arguments[1]]), cgutils.voidptr_t)
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, *[cgutils.int32_t] * 3])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(function, [address, *map(cgutils.int32_t, (0, 3, 1))])

    return types.void(array, index), emit


@compiled
def _hash(state: np.uint32, last: np.int32, size: int) -> np.uint64:
    return (
        (np.uint64(state) + (np.uint64(last) << np.uint64(20))) * np.uint64(0x9E3779B97F4A7C15)
        >> np.uint64(32)
    ) & np.uint64(size - 1)


@compiled
def _advance(
    arcs: np.ndarray,
    labels: tuple[int, int, bool],
    log_probs: np.ndarray,
    frames: np.ndarray,
    weights: tuple[float, float, float],
    limits: tuple[float, float, int, int],
    tokens: np.ndarray,
    links: np.ndarray,
    room: int,
    at: tuple[int, int, int, int, float],
) -> tuple[int, tuple[int, int, int, int, float]]:
    """Search on from `at` until the frames or the memory run out. Returns why, and where to resume.

    `at` is the next step (-1 only follows epsilons from the start), the range of the live tokens, the
    number of links, and the cost taken out of the tokens to keep them precise.
    """
    step, first, count, linked, offset = at
    scale, word_cost, unknown_cost = np.float32(weights[0]), np.float32(weights[1]), np.float32(weights[2])
    beam, lattice_beam, least, most = limits
    unknown, blank, strict = labels
    acoustic = np.zeros(log_probs.shape[1] + 1, np.float32)
    histogram = np.empty(_BINS + 1, np.int64)
    again = np.empty(room, np.int64)
    # A hash table from state to token. It needs no clearing: entries for earlier frames count as empty.
    table = np.full(room, -1, np.int32)
    while step < len(frames):
        at = step, first, count, linked, offset
        new, best, width = count, first, np.inf
        for index in range(first, count):
            if tokens[index].cost < tokens[best].cost:
                best = index
        floor, cutoff = tokens[best].cost, np.float32(3e38)
        if step < 0:
            new, table[_hash(tokens[0].state, tokens[0].last, len(table))] = 0, 0
        else:
            row = log_probs[frames[step]]
            for unit in range(len(row)):
                acoustic[unit + 1] = -scale * row[unit]
            width = _beam(tokens[first:count], floor, beam, min(least, most), most, histogram)
        after_gap = step > 0 and frames[step] > frames[step - 1] + 1
        reach = np.float32(width + _BEAM_SLACK)

        # Old tokens take their emitting arcs, the best one first to get a tight cutoff. Then the new ones
        # take their epsilon arcs, again if they improve afterwards.
        cursor, waiting, repeats = first, 0, 0
        if step >= 0:
            again[0], waiting = best, 1
        while waiting or cursor < count:
            if waiting:
                waiting -= 1
                index = again[waiting]
            else:
                index = cursor
                cursor += 1
                if index == best and step >= 0:
                    continue
            base, here = tokens[index].cost, tokens[index].state
            last, barred = tokens[index].last, -1
            if index < new:
                base -= floor
                barred = -1 if after_gap else last
                if base > width:
                    continue
                begin, end = np.uint32(arcs[here].input), np.uint32(arcs[here].output)
            elif base > cutoff:
                continue
            else:
                begin, end = np.uint32(here + 1), np.uint32(arcs[here].input)
            for number in range(begin, end):
                arc = arcs[number]
                cost = base + arc.cost + acoustic[np.uint32(arc.input)]
                cost += word_cost if arc.output else np.float32(0)
                cost += unknown_cost if arc.output == unknown else np.float32(0)
                if not cost <= cutoff:
                    continue
                if arc.input == barred and arc.target != here:
                    continue
                if strict and arc.input:
                    last = np.int32(0 if arc.input == blank else arc.input)
                cutoff = min(cutoff, cost + reach)
                state = np.uint32(arc.target)
                place = _hash(state, last, len(table))
                while table[place] >= new:
                    token = tokens[np.uint32(table[place])]
                    if token.state == state and token.last == last:
                        break
                    place = (place + np.uint64(1)) & np.uint64(len(table) - 1)
                slot = table[place]
                if slot < new:
                    _prefetch(arcs, state)  # type: ignore[call-arg]
                    if count == len(tokens):
                        return _FULL, at
                    token = tokens[np.uint64(count)]
                    token.cost, token.state, token.source, token.arc, token.link = (
                        cost,
                        state,
                        index,
                        number,
                        -1,
                    )
                    token.last = last
                    table[place] = count
                    count += 1
                    if 4 * (count - new) > len(table):
                        return _CROWDED, at
                    continue
                token = tokens[np.uint32(slot)]
                source, by = np.int32(index), np.uint32(number)
                if cost < token.cost:
                    cost, token.cost = token.cost, cost
                    source, token.source = token.source, source
                    by, token.arc = token.arc, by
                    if slot < cursor:
                        repeats += 1
                        if repeats > 100 * (count - new):
                            return _ENDLESS, at
                        if waiting == len(again):
                            return _CROWDED, at
                        again[waiting] = slot
                        waiting += 1
                if cost - token.cost <= lattice_beam and source >= 0:
                    if linked == len(links):
                        return _FULL, at
                    link = links[linked]
                    link.cost, link.source, link.arc, link.link = cost, source, by, token.link
                    token.link = linked
                    linked += 1
        if count == new:
            return _DEAD_END, at
        step, first, offset = step + 1, new, offset + floor
    return _DONE, (step, first, count, linked, offset)
