"""The joint CTC and attention loss."""

import math
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from speechkit.asr.model.encoder import chunk_mask
from speechkit.asr.model.file import Model

IGNORED = -100


def targets(transcripts: list[list[int]], sos: int, eos: int) -> dict[str, Tensor]:
    """The decoders' inputs and outputs, (2, B, U): left to right, then right to left."""
    width = -(-(max(map(len, transcripts)) + 1) // 4) * 4  # few shapes, as in `padded`
    inputs = np.full((2, len(transcripts), width), sos)
    outputs = np.full_like(inputs, IGNORED)
    for row, units in enumerate(transcripts):
        inputs[:, row, 1 : len(units) + 1] = outputs[:, row, : len(units)] = units, units[::-1]
        outputs[:, row, len(units)] = eos
    return {"inputs": torch.from_numpy(inputs), "outputs": torch.from_numpy(outputs)}


def smoothed_divergence(logits: Tensor, wanted: Tensor, smoothing: float) -> Tensor:
    """(B, U) KL divergence from 1 - smoothing on the wanted unit and the rest spread over the others."""
    others = smoothing / (logits.size(2) - 1)
    entropy = -(1 - smoothing) * math.log(1 - smoothing) - (smoothing * math.log(others) if smoothing else 0)
    scores = logits.log_softmax(2, dtype=torch.float32)
    own = scores.gather(2, wanted.clamp(min=0).unsqueeze(2)).squeeze(2)
    return (-(1 - smoothing - others) * own - others * scores.sum(2) - entropy) * (wanted != IGNORED)


def joint_loss(model: Model, features: Tensor, batch: dict[str, Any]) -> dict[str, Tensor]:
    """The loss and its parts, summed over the rows that `batch["heard"]` marks."""
    network, config = model.network, model.loss
    inputs, outputs = batch["inputs"], batch["outputs"]
    frames = network.encoder.subsampling.output_size(features.size(1))
    chunk, left_chunks = batch["chunks"]
    in_view = chunk_mask(frames, chunk, left_chunks, features.device) if chunk else None
    encoded, middle, lengths = network.encoder.with_middle(features, batch["lengths"], in_view)

    def ctc(x: Tensor) -> Tensor:
        scores = network.ctc(x).log_softmax(2, dtype=torch.float32).transpose(0, 1)
        heard, spelt = batch["ctc_lengths"]
        return F.ctc_loss(
            scores, inputs[0, :, 1:], heard, spelt, model.tokenizer.blank, "none", zero_infinity=True
        )

    def divergence(decoder: nn.Module, direction: int) -> Tensor:
        logits = decoder(inputs[direction], encoded, lengths)
        return smoothed_divergence(logits, outputs[direction], config.label_smoothing).sum(1)

    parts = {}
    total = features.new_zeros(len(features))
    if config.ctc_weight < 1:
        total = divergence(network.decoder, 0)
        if network.reverse_decoder and config.reverse_weight:
            total = total.lerp(divergence(network.reverse_decoder, 1), config.reverse_weight)
        if config.length_normalized:
            total = total * len(total) / (outputs[0] != IGNORED).sum()
        parts["attention"] = total
    if config.ctc_weight > 0:
        parts["ctc"] = ctc(encoded)
        if config.intermediate_ctc_weight and network.training:
            parts["ctc"] = parts["ctc"].lerp(
                ctc(network.encoder.norm(middle)), config.intermediate_ctc_weight
            )
        total = total.lerp(parts["ctc"], config.ctc_weight)
    return {name: (rows * batch["heard"]).sum() for name, rows in {"loss": total, **parts}.items()}
