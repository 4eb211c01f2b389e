"""Forced alignment: timing a given transcript."""

import bisect
import itertools
import logging

import numpy as np
import torch

from speechkit.asr.engine import Engine
from speechkit.asr.recordings import Source, process
from speechkit.asr.search.types import Encoded
from speechkit.asr.spelling import Alphabet
from speechkit.asr.timing import timed_words
from speechkit.asr.transcript import Segment, Transcript, confined, joined
from speechkit.data.audio import duration
from speechkit.data.source import Audio, AudioError
from speechkit.data.text import WORD
from speechkit.data.tokens import SPACE, Tokenizer
from speechkit.errors import SpeechkitError

log = logging.getLogger(__name__)

MAX_BYTES = 1_000_000_000
"""Of the path table and the log-probabilities. About 20 minutes of English letters, or 35 of Chinese."""


def align(engine: Engine, key: str, source: Source, text: str) -> Transcript:
    """The words keep their written form. One that the model cannot spell matches any sound."""
    tokenizer = engine.tokenizer
    if not engine.loss.ctc_weight:
        raise SpeechkitError("this model was trained without CTC, which alignment needs")
    units, words = _spell(text, tokenizer)
    if not words:
        raise SpeechkitError("the transcript holds no words")
    columns, ids = np.unique([tokenizer.blank, *units], return_inverse=True)
    seconds = duration(source) if isinstance(source, Audio) else len(source) / engine.features.sample_rate
    if seconds / engine.frame_seconds * (2 * len(units) + 8 * len(columns)) > MAX_BYTES:
        raise SpeechkitError(
            f"{key}: aligning {len(units):,} units with {seconds:,.0f} s would take over "
            f"{MAX_BYTES / 1e9:g} GB; align it in parts"
        )

    def needed(encoded: Encoded) -> list[np.ndarray]:
        log_probs = encoded.log_probs
        log_probs[..., tokenizer.unk] = (-log_probs[..., tokenizer.blank].expm1()).clamp(min=1e-9).log()
        chosen = log_probs[..., torch.from_numpy(columns)].cpu().numpy()
        return [rows[:length] for rows, length in zip(chosen, encoded.lengths.tolist(), strict=True)]

    (recording,) = process(engine, [(key, source)], needed, timed=True)
    if recording.error:
        raise AudioError(recording.error)
    if (frames := sum(len(piece.result) for piece in recording.pieces)) < len(units):
        raise SpeechkitError(
            f"{key}: {len(units):,} units of text cannot fit into {frames:,} frames of sound"
        )
    starts = [piece.start + engine.frame_seconds * np.arange(len(piece.result)) for piece in recording.pieces]
    log_probs = np.concatenate([piece.result for piece in recording.pieces])
    timed = timed_words(
        log_probs,
        ids[1:].tolist(),
        words,
        int(ids[0]),
        np.concatenate(starts),
        engine.frame_seconds,
        recording.seconds,
    )
    timed = tuple(
        word._replace(confidence=0.0) if tokenizer.unk in units[first : last + 1] else word
        for word, (_, first, last) in zip(timed, words, strict=True)
    )
    borders = [(one.end + other.start) / 2 for one, other in itertools.pairwise(recording.pieces)]
    by_piece = itertools.groupby(timed, lambda word: bisect.bisect(borders, (word.start + word.end) / 2))
    timed = tuple(w for at, group in by_piece for w in confined(list(group), *recording.pieces[at].sound))
    segment = Segment(joined([word.text for word in timed]), 0.0, recording.seconds, timed)
    return Transcript(key, recording.seconds, (segment,))


def _spell(text: str, tokenizer: Tokenizer) -> tuple[list[int], list[tuple[str, int, int]]]:
    """The units, and each written word with its first and last. Lone punctuation is no word."""
    alphabet, space = Alphabet(tokenizer), tokenizer.ids.get(SPACE)
    units: list[int] = []
    words, unknown, previous = [], [], ""
    for word in WORD.findall(text):
        if not (fitted := alphabet.fit(word)):
            continue
        spelt = tokenizer.encode(fitted) or [tokenizer.unk]
        if (
            tokenizer.kind == "char"
            and space is not None
            and space in tokenizer.encode(f"{previous} {fitted[0]}")
        ):
            units.append(space)
        if tokenizer.unk in spelt:
            unknown.append(word)
        words.append((word, len(units), len(units) + len(spelt) - 1))
        units += spelt
        previous = fitted[-1]
    if unknown:
        log.warning(
            "the model cannot spell %d word(s), whose times are rough: %s",
            len(unknown),
            " ".join(unknown[:8]),
        )
    return units, words
