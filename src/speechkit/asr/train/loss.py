"""The joint CTC and attention loss."""

import math
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from speechkit.asr.model.file import Model

IGNORED = -100


def targets(transcripts: list[list[int]], sos: int, eos: int) -> dict[str, Tensor]:
    """The decoders' inputs and outputs, (2, B, U): left to right, then right to left."""
    width = -(-(max(map(len, transcripts)) + 1) // 4) * 4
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
    encoded, middle, lengths = network.encoder.with_middle(features, batch["lengths"], *batch["chunks"])

    def ctc(x: Tensor) -> Tensor:
        scores = network.ctc(x).log_softmax(2, dtype=torch.float32).transpose(0, 1)
        units = batch["inputs"][0, :, 1:]
        rows = F.ctc_loss(
            scores, units, *batch["ctc_lengths"], model.tokenizer.blank, "none", zero_infinity=True
        )
        return (rows * batch["heard"]).sum()

    def attention(decoder: Any, direction: int) -> Tensor:
        logits, wanted = decoder(batch["inputs"][direction], encoded, lengths), batch["outputs"][direction]
        rows = smoothed_divergence(logits, wanted, config.label_smoothing).sum(1)
        total = (rows * batch["heard"]).sum()
        return total * len(rows) / (wanted != IGNORED).sum() if config.length_normalized else total

    parts = {}
    if config.ctc_weight > 0:
        parts["ctc"] = ctc(encoded)
        if config.intermediate_ctc_weight and network.training:
            parts["ctc"] = parts["ctc"].lerp(
                ctc(network.encoder.norm(middle)), config.intermediate_ctc_weight
            )
    if config.ctc_weight < 1:
        parts["attention"] = attention(network.decoder, 0)
        if network.reverse_decoder and config.reverse_weight:
            parts["attention"] = parts["attention"].lerp(
                attention(network.reverse_decoder, 1), config.reverse_weight
            )
    total = config.ctc_weight * parts.get("ctc", 0) + (1 - config.ctc_weight) * parts.get("attention", 0)
    return {"loss": total, **parts}
