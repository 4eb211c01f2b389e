"""Building the decoding graph: CTC topology T, lexicon L and grammar G in one transducer."""

import logging
import math
import os
import resource
import tempfile
from itertools import pairwise
from pathlib import Path

import kaldifst
import numpy as np

from speechkit.config.lm import GraphConfig
from speechkit.data.tokens import Tokenizer
from speechkit.errors import SpeechkitError
from speechkit.lm import arpa, graph
from speechkit.lm.fst import Arcs, Fst
from speechkit.lm.lexicon import Lexicon
from speechkit.lm.ngram import NEVER, Ngrams, Order
from speechkit.lm.text import BOS, EOS, UNK

log = logging.getLogger(__name__)

BYTES_PER_NGRAM_UNIT = 150
"""Peak memory for each n-gram and each unit of the mean word, plus two. Measured on English and Chinese."""

_SMALLER = "Use fewer n-grams: set lm.prune (such as [0, 0, 1]) or graph.max_order, or give a pruned lm.arpa"


def build(arpa_path: Path, tokenizer: Tokenizer, config: GraphConfig, folder: Path) -> None:
    """Write the graph of an ARPA model, with its tables, to `folder`."""
    unigrams = arpa.read(arpa_path, 1)
    lexicon = Lexicon.of_model(unigrams.vocabulary(), tokenizer, arpa_path)
    _check_memory(sum(arpa.read_counts(arpa_path)[: config.max_order]), unigrams, lexicon, config)
    try:
        compile_graph(arpa.read(arpa_path, config.max_order), lexicon, config.unknown_words, folder)
    except MemoryError:
        raise SpeechkitError(f"the graph of {arpa_path} does not fit in memory. {_SMALLER}") from None


def _check_memory(ngrams: int, unigrams: Ngrams, lexicon: Lexicon, config: GraphConfig) -> None:
    mass = unigrams.vocabulary()
    length = np.average(
        [len(units) for _, units in lexicon.entries], weights=[mass[w] + 1e-30 for w, _ in lexicon.entries]
    )
    needed = 0.2 + ngrams * (length + 2) * BYTES_PER_NGRAM_UNIT / 1e9
    limits = [resource.getrlimit(kind)[0] for kind in (resource.RLIMIT_AS, resource.RLIMIT_DATA)]
    limits.append(os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"))
    allowed = config.max_memory_gb or min(limit for limit in limits if limit > 0) / 1e9
    expected = f"the graph of {ngrams:,} n-grams needs about {needed:,.1f} GB to build"
    if needed > allowed:
        raise SpeechkitError(
            f"{expected}, over the limit of {allowed:.3g} GB (graph.max_memory_gb). {_SMALLER}"
        )
    log.info("%s", expected)


def compile_graph(model: Ngrams, lexicon: Lexicon, unknown_words: bool, folder: Path) -> None:
    """Compose T with min(det(L G)). The disambiguation symbols of L and G make determinisation finite."""
    words = ["<eps>", *lexicon.words, *["<unk>"] * unknown_words, "#0", "<s>", "</s>"]
    labels = {word: label for label, word in enumerate(words)}
    spelling, symbols = lexicon.transducer(labels)
    folder.mkdir(parents=True, exist_ok=True)
    lg = kaldifst.compose(_to_openfst(spelling, folder), _to_openfst(grammar(model, labels), folder))
    kaldifst.determinize_star(lg, use_log=True)
    kaldifst.minimize_encoded(lg)
    kaldifst.arcsort(lg, "ilabel")
    tlg = kaldifst.compose(_to_openfst(topology(lexicon.tokenizer, symbols), folder), lg)
    del lg
    kaldifst.arcsort(tlg, "ilabel")
    if not tlg.write(os.fspath(folder / graph.FST)):
        raise SpeechkitError(f"{folder / graph.FST}: could not be written; is the disk full?")
    graph.write_tables(folder, words, lexicon)
    log.info("the graph has %s states", f"{tlg.num_states:,}")


def _to_openfst(fst: Fst, folder: Path) -> kaldifst.StdVectorFst:
    with tempfile.NamedTemporaryFile(dir=folder) as file:
        fst.write(Path(file.name))
        return kaldifst.StdVectorFst.read(file.name)


def topology(tokenizer: Tokenizer, symbols: int) -> Fst:
    """The compact T: a state for each unit, so three arcs each where the exact topology has one per pair."""
    unit = np.delete(np.arange(len(tokenizer)), tokenizer.blank) + 1
    arcs: list[Arcs] = [
        (0, tokenizer.blank + 1, 0, 0, 0),
        (0, 0, len(tokenizer) + 1 + np.arange(symbols), 0, 0),
        (0, unit, unit, 0, unit),
        (unit, unit, 0, 0, unit),
        (unit, 0, 0, 0, 0),
    ]
    return Fst.of(0, np.append(0, np.full(len(tokenizer), np.inf)), arcs, "output")


def grammar(model: Ngrams, labels: dict[str, int]) -> Fst:
    """G over the words in `labels`: a state for each context, and #0 on the back-off arcs."""
    label = np.array([labels.get(word, 0) for word in model.words])
    grams, starts = _one_table(model)
    if grams.logprob[1 + UNK] <= NEVER:  # a closed vocabulary: unknown words are as rare as the rarest
        unigrams = model.orders[0].logprob
        grams.logprob[1 + UNK] = unigrams.min(where=unigrams > NEVER, initial=0)
    # <unk> is kept only as a unigram, so that the graph holds one copy of the loop that spells it.
    grams.backoff[1 + UNK] = 0
    usable = (label[grams.word] > 0) & (grams.logprob > NEVER) & (grams.word != BOS)
    usable[starts[1] :] &= grams.word[starts[1] :] != UNK
    extensible = (grams.word != EOS) & (grams.word != UNK)
    usable[[0, 1 + BOS]] = extensible[0] = True
    rows = [np.arange(start, end) for start, end in pairwise(starts)]
    for row in rows:
        usable[row] &= (usable & extensible)[grams.context[row]]
    is_state = np.zeros(len(grams), bool)
    is_state[grams.context[1:][usable[1:]]] = True

    # Where each n-gram leads: itself if anything continues it, else on down its back-off chain.
    state = np.cumsum(is_state) - 1
    suffix, on_the_way = np.zeros(len(grams), np.int64), np.zeros(len(grams))
    for n, row in enumerate(rows):
        if n:
            suffix[row] = _longest_suffix(grams, suffix, row)
        row = row[~is_state[row]]
        state[row], on_the_way[row] = state[suffix[row]], grams.backoff[row] + on_the_way[suffix[row]]

    usable[[0, 1 + BOS]] = False
    ends, steps = np.flatnonzero(usable & (grams.word == EOS)), np.flatnonzero(usable & (grams.word != EOS))
    backs = np.flatnonzero(is_state)[1:]
    scale = -math.log(10)
    final = np.full(np.count_nonzero(is_state), np.inf)
    final[state[grams.context[ends]]] = scale * grams.logprob[ends]
    word, down = label[grams.word[steps]], suffix[backs]
    arcs: list[Arcs] = [
        (state[grams.context[steps]], word, word, scale * (grams.logprob + on_the_way)[steps], state[steps]),
        (state[backs], labels["#0"], 0, scale * (grams.backoff[backs] + on_the_way[down]), state[down]),
    ]
    return Fst.of(int(state[1 + BOS]), final, arcs, "input")


def _one_table(model: Ngrams) -> tuple[Order, np.ndarray]:
    """Row 0 is the empty context; then come all the orders. Also returns the row where each one starts."""
    empty = Order(np.array([-1]), np.array([BOS]), np.zeros(1, np.float32), np.zeros(1, np.float32))
    orders = [empty, *model.orders]
    starts = np.cumsum([0, *map(len, orders)])
    table = Order(
        np.concatenate([order.context + starts[max(n - 1, 0)] for n, order in enumerate(orders)]),
        np.concatenate([order.word for order in orders]),
        np.concatenate([order.logprob for order in orders]),
        np.concatenate([order.backoff for order in orders]),
    )
    return table, starts[1:]


def _longest_suffix(grams: Order, suffix: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Pruned models may lack the suffix that is just one word shorter."""
    context, found = grams.context[rows], np.full(len(rows), -1)
    while len(lacking := np.flatnonzero(found < 0)):
        context[lacking] = suffix[context[lacking]]
        found[lacking] = grams.find(context[lacking], grams.word[rows[lacking]])
    return found
