"""Settings of export, the language model, the graph and the search over it."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field

from speechkit.config.section import Count, NonNegative, Positive, Section, Share, Size
from speechkit.errors import ConfigError

TUNABLE = "acoustic_scale", "word_penalty", "unknown_penalty", "rescoring_weight"


def thresholds(prune: Sequence[int], order: int) -> list[int]:
    """One pruning threshold for each order; the last one given repeats."""
    if len(prune) > order or list(prune) != sorted(prune) or min(prune, default=0) < 0:
        raise ConfigError(
            f"prune is {list(prune)}: give at most {order} counts, from unigrams up, "
            "none smaller than the one before, such as [0, 0, 1]"
        )
    return [*prune, *[prune[-1] if prune else 0] * (order - len(prune))]


class ExportConfig(Section):
    onnx: bool | None = None
    """Also write final.onnx. Default: when the onnx extra is installed."""


class LmConfig(Section):
    order: Annotated[int, Field(ge=1, le=64)] = 3
    """Longest n-gram."""
    prune: tuple[Count, ...] = ()
    """Leave out n-grams seen at most this often: a count for each order from 1; the last repeats."""
    extra_text: Path | None = None
    """More sentences to learn from, one per line with spaces between words; plain or gzipped."""
    vocabulary: Literal["lexicon", "text"] = "lexicon"
    """The lexicon's words, or the LM text's. With no lexicon it is always the text's."""
    lexicon: Path | None = None
    """A word list or lexicon to use in place of the corpus's. Only the first field of a line is read."""
    arpa: Path | None = None
    """Use this ARPA model, plain or gzipped, and its words, instead of training one."""


class GraphConfig(Section):
    unknown_words: bool = True
    """Add a path that spells words outside the lexicon unit by unit."""
    max_order: Size | None = None
    """Use only the n-grams up to this length. Default: all."""
    max_memory_gb: Positive | None = None
    """Refuse a graph that is expected to need more than this to build. Default: the machine's memory."""


class SearchConfig(Section):
    beam: Positive = 16.0
    """Paths that cost this much more than the best are dropped."""
    lattice_beam: NonNegative = 8.0
    """The n-best list holds only paths within this cost of the best."""
    max_active: Size = 7000
    """The beam narrows to keep about this many states at most."""
    min_active: Count = 200
    """The beam widens to keep about this many states at least."""
    nbest: Size = 10
    """Hypotheses handed to attention rescoring."""
    blank_skip: Share = 0.98
    """Frames whose blank probability is above this are skipped; 1 skips none."""
    strict_repeats: bool = True
    """A unit repeats only across a blank, as in CTC. The graph alone lets one long unit count twice."""
    acoustic_scale: Positive = 2.0
    """Weight of the CTC costs against the LM's: one over the LM scale."""
    word_penalty: float = -1.5
    """Cost of each word. Lower it if words are deleted."""
    unknown_penalty: float = 0.0
    """Further cost of each word outside the lexicon."""
    rescoring_weight: NonNegative = 0.5
    """Weight of the attention decoders' score against the graph search's; 0 turns rescoring off."""


class RuntimeConfig(SearchConfig):
    model: Literal["float", "int8"] = "float"
    """Decode with final.zip or with final_quant.zip."""
    chunk_size: Size | None = None
    """Feed the encoder this many of its frames at a time. Default: whole utterances."""
    left_chunks: Count | None = None
    """Past chunks in view. Default: all."""
    tune: bool = True
    """Choose on dev whichever of the scale, the two penalties and the rescoring weight are left unset."""
    tune_utterances: Size = 300
    """Most dev utterances to tune on."""
