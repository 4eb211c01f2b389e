"""Weighted transducers as arrays, and OpenFst's binary vector format."""

import struct
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from speechkit.compiled import compiled
from speechkit.errors import SpeechkitError

ARC = np.dtype([("input", "<i4"), ("output", "<i4"), ("cost", "<f4"), ("target", "<i4")])

_KIND = struct.pack("<ii6si8si", 2125659606, 6, b"vector", 8, b"standard", 2)
_HEADER = struct.Struct("<iQqqq")  # flags, properties, start, states, arcs
_EXPANDED_AND_MUTABLE = 3

Arcs = tuple[ArrayLike, ArrayLike, ArrayLike, ArrayLike, ArrayLike]
"""Source, input, output, cost and target, each an array or one value for all."""


@dataclass(frozen=True)
class Fst:
    """A transducer in the tropical semiring. Label 0 is epsilon."""

    start: int
    final: np.ndarray
    """The cost of ending in each state; infinite where it is not final."""
    first_arc: np.ndarray
    """The arcs of state s are arcs[first_arc[s] : first_arc[s + 1]]."""
    arcs: np.ndarray

    @classmethod
    def of(cls, start: int, final: np.ndarray, groups: list[Arcs], sort_by: str) -> "Fst":
        """Assemble groups of arcs, sorting those of each state by their input or their output."""
        spread = [np.broadcast_arrays(*map(np.atleast_1d, group)) for group in groups]
        source = np.concatenate([group[0] for group in spread]).astype(np.int64)
        arcs = np.empty(len(source), ARC)
        for column, name in enumerate(("input", "output", "cost", "target"), 1):
            arcs[name] = np.concatenate([group[column] for group in spread])
        first_arc = np.append(0, np.cumsum(np.bincount(source, minlength=len(final))))
        order = np.argsort(source << 32 | arcs[sort_by], kind="stable")
        return cls(start, final.astype(np.float32), first_arc, arcs[order])

    def write(self, path: Path) -> None:
        with open(path, "wb") as file:
            file.write(_KIND + _HEADER.pack(0, _EXPANDED_AND_MUTABLE, self.start, len(self.final), 0))
            file.write(_pack(self.final.view(np.int32), self.first_arc, self.arcs.view(np.int32)).data)

    @classmethod
    def read(cls, path: Path) -> "Fst":
        """Read a file, checking that every arc leads to a state."""
        with open(path, "rb") as file:
            kind, header = file.read(len(_KIND)), file.read(_HEADER.size)
            if kind != _KIND or len(header) < _HEADER.size or _HEADER.unpack(header)[0]:
                raise SpeechkitError(
                    f"{path}: not an OpenFst file of type vector with standard arcs and no symbol tables"
                )
            body = np.fromfile(file, np.int32)
        start, states = _HEADER.unpack(header)[2:4]
        if 0 <= start < states <= len(body) // 3:
            final, first_arc, whole = _unpack(body, states)
            if whole:
                arcs = body[: 4 * first_arc[-1]].view(ARC)
                return cls(start, final.view(np.float32), first_arc, arcs)
        raise SpeechkitError(f"{path}: the graph is empty, damaged or cut short; build it again")


@compiled
def _pack(final: np.ndarray, first_arc: np.ndarray, arcs: np.ndarray) -> np.ndarray:
    """Each state is its final cost, its number of arcs in 64 bits, then the arcs."""
    body = np.zeros(3 * len(final) + len(arcs), np.int32)
    for state in range(len(final)):
        at = 3 * state + 4 * first_arc[state]
        body[at], body[at + 1] = final[state], first_arc[state + 1] - first_arc[state]
        for source in range(4 * first_arc[state], 4 * first_arc[state + 1]):
            body[3 * state + 3 + source] = arcs[source]
    return body


@compiled
def _unpack(body: np.ndarray, states: int) -> tuple[np.ndarray, np.ndarray, bool]:
    """Undo `_pack`, moving the arcs to the front of `body`."""
    final, first_arc = np.empty(states, np.int32), np.zeros(states + 1, np.int64)
    at, out = 0, 0
    for state in range(states):
        if at + 3 > len(body) or body[at + 2] or not 0 <= body[at + 1] <= (len(body) - at - 3) // 4:
            return final, first_arc, False
        final[state], count = body[at], body[at + 1]
        at += 3
        for _ in range(count):
            if body[at] < 0 or body[at + 1] < 0 or not 0 <= body[at + 3] < states:
                return final, first_arc, False
            for field in range(4):
                body[out + field] = body[at + field]
            at, out = at + 4, out + 4
        first_arc[state + 1] = out // 4
    return final, first_arc, at == len(body)
