"""Word times and confidences, from the CTC head whichever search found the words."""

from collections.abc import Sequence

import numpy as np

from speechkit.asr.engine import Engine
from speechkit.asr.search.types import Hypothesis
from speechkit.asr.search.viterbi import best_path, posterior
from speechkit.asr.transcript import Alternative, Segment, Word

WIDENING = 0.12
"""CTC marks a unit with a spike, so a word takes up to so many seconds of the blanks on each side."""


def timed_words(
    log_probs: np.ndarray,
    units: Sequence[int],
    words: Sequence[tuple[str, int, int]],
    blank: int,
    starts: np.ndarray,
    frame_seconds: float,
    end: float,
) -> tuple[Word, ...]:
    """Time (text, first unit, last unit) `words`. `starts` has the second of each of the (T, V) frames."""
    if not words:
        return ()
    ids = np.array(units, np.int64)
    spans = best_path(log_probs, ids, blank)
    firsts, lasts = np.array([word[1:] for word in words]).T
    begins, ends = starts[spans[firsts, 0]], starts[spans[lasts, 1]] + frame_seconds
    middles = (ends[:-1] + begins[1:]) / 2
    begins = np.maximum(begins - WIDENING, [starts[0], *middles])
    ends = np.maximum(np.minimum(ends + WIDENING, [*middles, end]), begins)
    befores = np.minimum([-1, *lasts[:-1]], firsts - 1).tolist()  # one piece can hold several words
    afters = np.maximum([*firsts[1:], len(ids)], lasts + 1).tolist()
    sure = [posterior(log_probs, ids, spans, *around, blank) for around in zip(befores, afters, strict=True)]
    columns = (np.round(column, digits).tolist() for column, digits in ((begins, 3), (ends, 3), (sure, 4)))
    return tuple(map(Word, (word[0] for word in words), *columns))


def make_segment(
    engine: Engine, hypotheses: Sequence[Hypothesis], log_probs: np.ndarray | None, nbest: int
) -> Segment:
    """The best of `hypotheses`, on a clock from 0. Its words are timed if given (T, V) `log_probs`."""
    texts: dict[str, float] = {}
    for hypothesis in hypotheses:
        texts.setdefault(engine.tokenizer.decode(hypothesis.units), hypothesis.score)
        if len(texts) == nbest:
            break
    words: tuple[Word, ...] = ()
    if log_probs is not None and engine.loss.ctc_weight:
        units, tokenizer, step = hypotheses[0].units, engine.tokenizer, engine.frame_seconds
        starts = step * np.arange(len(log_probs) + 1)
        words = timed_words(
            log_probs, units, tokenizer.words(units), tokenizer.blank, starts, step, starts[-1]
        )
    return Segment(next(iter(texts)), 0.0, 0.0, words, tuple(map(Alternative._make, texts.items())))
