"""The record of a graph search, and reading the best paths from it."""

import heapq

import numpy as np

from speechkit.compiled import compiled

TOKEN = np.dtype(
    [("cost", "f4"), ("state", "u4"), ("last", "i4"), ("source", "i4"), ("arc", "u4"), ("link", "i4")]
)
"""A state reached at one frame: the best way in, from token `source` by `arc`, and a list of others.

`last` is the label of the unit that the frame read, where that must not start again at once; else 0.
"""

LINK = np.dtype([("cost", "f4"), ("source", "i4"), ("arc", "u4"), ("link", "i4")])
"""A worse way into a token. `link` is the next one, or -1."""


@compiled
def prune(tokens: np.ndarray, links: np.ndarray, first: int, beam: float) -> tuple[np.ndarray, np.ndarray]:
    """Keep the tokens from `first` on, and whatever leads to one of them within `beam` of its best path."""
    slack = np.full(len(tokens), np.inf, np.float32)
    slack[first:] = 0
    # Here and below, adding zero widens a 32-bit field to the type of the heap's entries.
    heap = [(0.0, index) for index in range(first, len(tokens))]
    while heap:
        extra, index = heapq.heappop(heap)
        if extra > slack[index]:
            continue
        while index >= 0:
            token = tokens[index]
            link = token.link
            while link >= 0:
                source, detour = links[link].source, np.float32(extra + links[link].cost - token.cost)
                if detour <= beam and detour < slack[source]:
                    slack[source] = detour
                    heapq.heappush(heap, (float(detour) + 0.0, source + 0))
                link = links[link].link
            index = token.source
            if index < 0 or slack[index] <= extra:
                break
            slack[index] = extra
    kept = slack < np.inf
    renumbered = np.cumsum(kept) - 1
    tokens, out, count = tokens[kept], np.empty_like(links), 0
    for token in tokens:
        link, token.link = token.link, -1
        if token.source >= 0:
            token.source = renumbered[token.source]
        while link >= 0:
            if kept[links[link].source]:
                out[count] = links[link]
                out[count].source, out[count].link = renumbered[links[link].source], token.link
                token.link = count
                count += 1
            link = links[link].link
    return tokens, out[:count]


@compiled
def best_paths(
    tokens: np.ndarray,
    links: np.ndarray,
    first: int,
    arcs: np.ndarray,
    blank: int,
    count: int,
    beam: float,
) -> list[tuple[float, np.ndarray, np.ndarray]]:
    """Up to `count` paths with distinct units, best first, that end in a token from `first` on.

    This is A* from the end, where a token's cost is the exact cost of the rest. Returns for each path its
    cost, rows of (unit, first frame, last frame), and its output labels.
    """
    ends = [tokens[index].cost + arcs[tokens[index].state].cost for index in range(first, len(tokens))]
    if min(ends) == np.inf:  # the audio stops inside a word on every path
        ends = [tokens[index].cost + np.float32(0) for index in range(first, len(tokens))]
    limit = np.float64(min(ends)) + beam
    # Entries: the path's cost, the token reached, the steps after it, and a hash of the units after it.
    heap = [(np.float64(ends[at]), first + at, -1, 0) for at in range(len(ends)) if ends[at] <= limit]
    heapq.heapify(heap)
    steps = [(0, -1, False)]  # an arc, the step after it, and whether it starts a unit
    visited = {-1}
    paths = [(0.0, np.empty((0, 3), np.int32), np.empty(0, np.int32))]
    while heap and len(paths) <= count:
        cost, index, after, units = heapq.heappop(heap)
        while True:
            if count > 1:
                if units * 0x1000193F4F6CDD1D + index in visited:
                    break
                visited.add(units * 0x1000193F4F6CDD1D + index)
            token = tokens[index]
            if token.source < 0:
                spans, words = _read_path(steps, after, arcs, blank)
                paths.append((cost, spans, words))
                break
            source, arc, link, total = token.source + 0, token.arc + 0, token.link, cost
            best = (index, after, units)
            while True:
                if total <= limit:
                    label = arcs[arc].input
                    is_new = label != 0 and label != blank + 1 and tokens[source].state != token.state
                    steps.append((arc, after, is_new))
                    way = (source, len(steps) - 1, (units + label) * 0x2545F4914F6CDD1D if is_new else units)
                    if best[0] == index:
                        best = way
                    else:
                        heapq.heappush(heap, (total, way[0], way[1], way[2]))
                if link < 0:
                    break
                source, arc = links[link].source + 0, links[link].arc + 0
                total, link = cost + (links[link].cost - token.cost), links[link].link
            index, after, units = best
    return paths[1:]


@compiled
def _read_path(
    steps: list[tuple[int, int, bool]], step: int, arcs: np.ndarray, blank: int
) -> tuple[np.ndarray, np.ndarray]:
    length, at = 0, step
    while at >= 0:
        length, at = length + 1, steps[at][1]
    spans, words = np.empty((length, 3), np.int32), np.empty(length, np.int32)
    frame, unit_count, word_count = 0, 0, 0
    while step >= 0:
        index, step, is_new = steps[step]
        arc = arcs[index]
        if arc.output:
            words[word_count] = arc.output
            word_count += 1
        if is_new:
            spans[unit_count, 0], spans[unit_count, 1] = arc.input - 1, frame
            unit_count += 1
        if arc.input and arc.input != blank + 1 and unit_count:
            spans[unit_count - 1, 2] = frame
        frame += arc.input != 0
    return spans[:unit_count], words[:word_count]
