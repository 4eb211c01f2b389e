"""Ranking a first pass's hypotheses again with the attention decoders."""

from collections.abc import Sequence

import numpy as np
import torch

from speechkit.asr.model.decoder import Decoder
from speechkit.asr.search.types import Encoded, Hypothesis

LOGITS_AT_ONCE = 1 << 20
"""On a CPU, so many stay in the cache between the output layer and the softmax."""


def decoder_scores(
    decoder: Decoder, encoded: Encoded, sequences: Sequence[Sequence[Sequence[int]]], sos: int, eos: int
) -> np.ndarray:
    """(B, N) log-probabilities, <eos> included, of up to N unit sequences for each utterance."""
    most = max(map(len, sequences))
    longest = max(len(units) for group in sequences for units in group)
    table = np.full((len(sequences), most, longest + 2), -1)
    for row, group in enumerate(sequences):
        for number, units in enumerate(group):
            table[row, number, : len(units) + 2] = sos, *units, eos
    used = table[:, :, 1:] >= 0
    inputs = np.where(used, table[:, :, :-1], -1)
    # Each place belongs to the first hypothesis of its utterance that is the same up to there.
    owners = np.logical_and.accumulate(inputs[:, :, None] == inputs[:, None], axis=3).argmax(2)
    distinct = used & (owners == np.arange(most)[:, None])
    numbers = distinct.cumsum().reshape(distinct.shape) - 1
    paths = np.take_along_axis(numbers, owners, 1)
    inputs_, paths_, nodes, asked, targets = (
        torch.from_numpy(array).to(encoded.frames.device)
        for array in (inputs, paths, np.flatnonzero(distinct), paths[used], table[:, :, 1:][used])
    )
    hidden = decoder.over_tree(
        inputs_.flatten(0, 1), paths_.flatten(0, 1), nodes, encoded.frames, encoded.lengths
    )
    rows = max(LOGITS_AT_ONCE * (1 if hidden.is_cpu else 64) // decoder.output.out_features, 1)
    picked = torch.empty(len(asked), device=hidden.device)
    for first in range(0, len(hidden), rows):
        log_probs = decoder.output(hidden[first : first + rows]).log_softmax(1, dtype=torch.float32)
        here = ((asked >= first) & (asked < first + rows)).nonzero()[:, 0]
        picked[here] = log_probs[asked[here] - first, targets[here]]
    scores = np.zeros(used.shape)
    scores[used] = picked.cpu().numpy()
    return scores.sum(2)


def rerank(
    hypotheses: Sequence[Hypothesis], attention: Sequence[float], ctc_weight: float
) -> list[Hypothesis]:
    """Best first by attention score + ctc_weight * first-pass score. Of equals, the earlier wins."""
    rescored = (
        old._replace(score=float(score) + ctc_weight * (old.score - old.bonus) + old.bonus)
        for old, score in zip(hypotheses, attention, strict=False)
    )
    return sorted(rescored, key=lambda hypothesis: -hypothesis.score)
