"""A decoding graph's folder: the transducer and the tables that belong to it."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from speechkit.compiled import compiled
from speechkit.data.tokens import SPACE, Tokenizer, read_units
from speechkit.errors import SpeechkitError, check_version
from speechkit.files import digest
from speechkit.lm.fst import Fst
from speechkit.lm.lexicon import Lexicon

VERSION = 1
FST, WORDS, UNITS, MANIFEST = "TLG.fst", "words.txt", "units.txt", "graph.json"


def write_tables(folder: Path, words: Sequence[str], lexicon: Lexicon) -> None:
    """Write the symbol tables beside TLG.fst, and the digests that bind the three together."""
    (folder / WORDS).write_text("".join(f"{word} {i}\n" for i, word in enumerate(words)), encoding="utf-8")
    (folder / UNITS).write_text(lexicon.tokenizer.table(), encoding="utf-8")
    (folder / "lexicon.txt").write_text(lexicon.table(), encoding="utf-8")
    (folder / MANIFEST).write_text(
        json.dumps({"version": VERSION, "sha256": _digests(folder)}, indent=1) + "\n"
    )


@dataclass(frozen=True)
class Graph:
    """A TLG laid out for the search. Input label u + 1 is unit u."""

    start: int
    rows: np.ndarray
    """For each state a head, its epsilon arcs, then its emitting arcs, so that one cache miss fetches all.

    A state is known by the row of its head, where `cost` is the final cost and the emitting arcs are
    rows[input:output].
    """
    words: list[str]
    """By output label."""
    units: int
    blank: int
    space: int
    """The unit that stands between words, or -1."""
    unknown: int
    """The output label of <unk>, or -1."""
    digest: str | None
    """Of TLG.fst."""

    @classmethod
    def load(cls, path: Path, tokenizer: Tokenizer) -> "Graph":
        """Load a graph folder, ours or WeNet's lang_test, for a model with these units."""
        folder = path.parent if path.name == FST else path
        for name in FST, WORDS, UNITS:
            if not (folder / name).is_file():
                raise SpeechkitError(f"{path} is not a graph folder: it has no {name}. Stage 7 builds one")
        if read_units(folder / UNITS) != tokenizer.units:
            raise SpeechkitError(
                f"the graph in {folder} was built for other units than this model's; build it for this model"
            )
        digests = _digests(folder)
        if (folder / MANIFEST).exists():
            _check_manifest(folder, digests)
        fst, words = Fst.read(folder / FST), read_units(folder / WORDS)
        if words[0] != "<eps>" or fst.arcs["output"].max(initial=0) >= len(words):
            raise SpeechkitError(f"{folder / WORDS} is not the word table of {folder / FST}")
        if fst.arcs["input"].max(initial=0) > len(tokenizer):
            raise SpeechkitError(f"{folder / UNITS} is not the unit table of {folder / FST}")
        if len(fst.final) + len(fst.arcs) >= 1 << 31:
            raise SpeechkitError(f"{folder / FST} has over two billion states and arcs; prune its LM")
        start, rows = int(fst.start + fst.first_arc[fst.start]), _lay_out(fst.final, fst.first_arc, fst.arcs)
        space = tokenizer.ids.get(SPACE, -1) if tokenizer.kind == "char" else -1
        unknown = words.index("<unk>") if "<unk>" in words else -1
        return cls(start, rows, words, len(tokenizer), tokenizer.blank, space, unknown, digests[FST])


def _digests(folder: Path) -> dict[str, str | None]:
    return {name: digest(folder / name) for name in (FST, WORDS, UNITS)}


def _check_manifest(folder: Path, digests: dict[str, str | None]) -> None:
    try:
        manifest = json.loads((folder / MANIFEST).read_bytes())
        check_version(folder, manifest["version"], VERSION)
        changed = [name for name in digests if manifest["sha256"][name] != digests[name]]
    except (ValueError, KeyError, TypeError):
        raise SpeechkitError(f"{folder / MANIFEST} is damaged; build the graph again") from None
    if changed:
        raise SpeechkitError(
            f"{folder / changed[0]} is not the file that this graph was built with. Build the graph again, "
            f"or delete {MANIFEST} if you changed it on purpose"
        )


@compiled
def _lay_out(final: np.ndarray, first_arc: np.ndarray, arcs: np.ndarray) -> np.ndarray:
    rows = np.empty(len(final) + len(arcs), arcs.dtype)
    for state in range(len(final)):
        head = rows[first_arc[state] + state]
        free = first_arc[state] + state + 1
        for emitting in False, True:
            head.input = free
            for arc in range(first_arc[state], first_arc[state + 1]):
                if (arcs[arc].input != 0) == emitting:
                    rows[free] = arcs[arc]
                    rows[free].target += first_arc[arcs[arc].target]
                    free += 1
        head.output, head.cost, head.target = free, final[state], state
    return rows
