"""Beam search with the left-to-right attention decoder, for a whole batch at once."""

import numpy as np
import torch
from torch import Tensor

from speechkit.asr.model.decoder import Decoder
from speechkit.asr.model.layers import attention_bias, within
from speechkit.asr.search.guidance import Guide
from speechkit.asr.search.logspace import NEVER
from speechkit.asr.search.types import Encoded, Hypothesis
from speechkit.data.tokens import Tokenizer


class _Memory:
    """What the decoder keeps of the encoder's output and of its own earlier steps."""

    def __init__(self, decoder: Decoder, encoded: Encoded, beam: int) -> None:
        self.decoder, self.source = decoder, decoder.source(encoded.frames)
        keys = self.source[0][0]
        batch, heads, frames, size = keys.shape
        self.source_bias = attention_bias(within(encoded.lengths, frames)[:, None, None], keys.dtype)
        self.cache = keys.new_empty(len(self.source), 2, batch, heads, 16 * beam, size)
        self.itself = attention_bias(torch.eye(beam, dtype=torch.bool, device=keys.device), keys.dtype)
        self.bias = keys.new_empty(batch, beam, 0)

    def step(self, parents: Tensor, units: Tensor, position: int) -> Tensor:
        """(B, N, V) log-probabilities of what follows each parent and its unit."""
        ancestors = self.bias[torch.arange(len(units), device=units.device).unsqueeze(1), parents]
        self.bias = torch.cat([ancestors, self.itself.expand(len(units), -1, -1)], 2)
        if self.bias.size(2) > self.cache.size(4):
            self.cache = torch.cat([self.cache, self.cache], 4)
        logits = self.decoder.step(
            units, position, self.cache, self.bias.unsqueeze(1), self.source, self.source_bias
        )
        return logits.log_softmax(2, dtype=torch.float32)

    def keep(self, kept: Tensor) -> None:
        self.source = [[part[kept] for part in pair] for pair in self.source]
        self.source_bias, self.bias = self.source_bias[kept], self.bias[kept]
        self.cache = self.cache.index_select(2, kept)


def attention_search(
    decoder: Decoder,
    encoded: Encoded,
    tokenizer: Tokenizer,
    beam: int,
    guidance: float,
    length_penalty: float = 0.0,
    nbest: int = 1,
) -> list[list[Hypothesis]]:
    """Rank by (1 - guidance) * attention + guidance * CTC, for at most one unit per encoder frame.

    Finished hypotheses stay in the beam. Scores only fall, so an utterance is done once its `nbest`
    leaders have finished, unless a length penalty may yet favour a longer one.
    """
    eos, device = tokenizer.eos, encoded.frames.device
    limits = encoded.lengths.cpu().numpy()
    batch, leaders = len(limits), beam if length_penalty else nbest
    memory = _Memory(decoder, encoded, beam)
    guide = Guide(encoded, beam, tokenizer.blank, eos) if guidance else None
    results: list[list[Hypothesis]] = [[] for _ in limits]
    rows, going = np.arange(batch), np.ones(batch, bool)
    history = np.zeros((batch, beam, 0), np.int64)
    parents = torch.zeros(batch, beam, dtype=torch.int64, device=device)
    units, ended = parents + tokenizer.sos, parents != 0
    scores = torch.full((batch, beam), NEVER, device=device)
    scores[:, 0] = 0
    attention = scores
    for position in range(limits.max()):
        sums = memory.step(parents, units, position).add_(attention.unsqueeze(2))
        joint = guide.scores().mul_(guidance).add_(sums, alpha=1 - guidance) if guide else sums
        joint[:, :, tokenizer.blank] = NEVER
        joint[ended] = NEVER
        joint[:, :, eos] = torch.where(ended, scores, joint[:, :, eos])
        scores, places = joint.flatten(1).topk(beam)
        attention = sums.flatten(1).gather(1, places)
        parents, units = places // joint.size(2), places % joint.size(2)
        dead = scores < NEVER * 1e-10
        attention, scores = attention.masked_fill(dead, NEVER), scores.masked_fill(dead, NEVER)
        ended = units.masked_fill_(dead, eos) == eos
        from_, to = parents.cpu().numpy(), units.cpu().numpy()
        history = np.concatenate([np.take_along_axis(history, from_[:, :, None], 1), to[:, :, None]], 2)
        done = going & ((to[:, :leaders] == eos).all(1) | (limits[rows] == position + 1))
        for row in np.flatnonzero(done):
            results[rows[row]] = _ranked(history[row], scores[row].tolist(), eos, length_penalty)[:nbest]
        going &= ~done
        if not going.any():
            break
        if guide:
            guide.extend(from_, to)
        if going.mean() <= 0.75:  # dropping utterances copies the caches, so several go at once
            kept = np.flatnonzero(going)
            index = torch.from_numpy(kept).to(device)
            rows, going, history = rows[kept], going[kept], history[kept]
            parents, units, ended, scores, attention = (
                x[index] for x in (parents, units, ended, scores, attention)
            )
            memory.keep(index)
            if guide:
                guide.keep(kept)
    return results


def _ranked(history: np.ndarray, scores: list[float], eos: int, length_penalty: float) -> list[Hypothesis]:
    spelt = (tuple(units[units != eos].tolist()) for units in history)
    found = [
        Hypothesis(units, score / max(len(units), 1) ** length_penalty)
        for units, score in zip(spelt, scores, strict=True)
        if score > NEVER / 2
    ]
    return sorted(found, key=lambda hypothesis: -hypothesis.score)
