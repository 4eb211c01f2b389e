"""The joint CTC and attention loss."""

import math
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from speechkit.asr.model.encoder import chunk_mask
from speechkit.asr.model.file import Model
from speechkit.training.graphs import Graphed

IGNORED = -100


def targets(transcripts: list[list[int]], sos: int, eos: int, multiple: int) -> dict[str, Tensor]:
    """The decoders' inputs and outputs, (2, B, U) with U a `multiple`: left to right, then right to left."""
    width = -(-(max(map(len, transcripts)) + 1) // multiple) * multiple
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


class _Body(nn.Module):
    """All that comes before the CTC layer. torch's CTC loss waits for the GPU, so no graph can hold it."""

    def __init__(self, model: Model) -> None:
        super().__init__()
        self.network, self.config = model.network, model.loss

    def forward(
        self, features: Tensor, lengths: Tensor, in_view: Tensor, inputs: Tensor, outputs: Tensor
    ) -> tuple[Tensor, ...]:
        """Each row's attention loss, the encoder's output and, if it has a loss, the middle block's."""
        network, config = self.network, self.config
        encoded, middle, lengths = network.encoder.with_middle(features, lengths, in_view)

        def divergence(decoder: nn.Module, direction: int) -> Tensor:
            logits = decoder(inputs[direction], encoded, lengths)
            return smoothed_divergence(logits, outputs[direction], config.label_smoothing).sum(1)

        rows = features.new_zeros(len(features))
        if config.ctc_weight < 1:
            rows = divergence(network.decoder, 0)
            if network.reverse_decoder and config.reverse_weight:
                rows = rows.lerp(divergence(network.reverse_decoder, 1), config.reverse_weight)
        if config.length_normalized:
            rows = rows * len(rows) / (outputs[0] != IGNORED).sum()
        if config.intermediate_ctc_weight and network.training:
            return rows, encoded, network.encoder.norm(middle)
        return rows, encoded


class JointLoss:
    def __init__(self, model: Model) -> None:
        self.model, self.body = model, Graphed(_Body(model))

    def __call__(self, features: Tensor, batch: dict[str, Any]) -> dict[str, Tensor]:
        """The loss and its parts, summed over the rows that `batch["heard"]` marks."""
        network, config = self.model.network, self.model.loss
        frames = network.encoder.subsampling.output_size(features.size(1))
        chunk, left_chunks = batch["chunks"]
        in_view = chunk_mask(frames, chunk or frames, left_chunks, features.device)
        attention, encoded, *middle = self.body(
            features, batch["lengths"], in_view, batch["inputs"], batch["outputs"]
        )

        def ctc(x: Tensor) -> Tensor:
            scores = network.ctc(x).log_softmax(2, dtype=torch.float32).transpose(0, 1)
            units, blank = batch["inputs"][0, :, 1:], self.model.tokenizer.blank
            heard, spelt = batch["ctc_lengths"]
            return F.ctc_loss(scores, units, heard, spelt, blank, "none", zero_infinity=True)

        parts = {"attention": attention} if config.ctc_weight < 1 else {}
        if config.ctc_weight > 0:
            parts["ctc"] = (
                ctc(encoded).lerp(ctc(*middle), config.intermediate_ctc_weight) if middle else ctc(encoded)
            )
        rows = attention.lerp(parts["ctc"], config.ctc_weight) if "ctc" in parts else attention
        return {name: (value * batch["heard"]).sum() for name, value in {"loss": rows, **parts}.items()}
