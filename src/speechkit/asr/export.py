"""Exporting a model, and checking each file against it."""

import logging
from pathlib import Path

import torch
from torch import Tensor

from speechkit.asr.export_onnx import load_onnx, write_onnx
from speechkit.asr.export_script import encode, load_script, running, write_script
from speechkit.asr.export_weights import read_export
from speechkit.asr.model.file import Model
from speechkit.errors import SpeechkitError
from speechkit.training.hardware import keep_freed_memory

log = logging.getLogger(__name__)

FLOAT_TOLERANCE, INT8_TOLERANCE = 1e-3, 0.2
"""Largest difference from the checkpoint's outputs, as a share of their standard deviation (both RMS)."""

Pairs = dict[str, tuple[Tensor, Tensor]]


def export_script(model: Model, path: Path, int8: bool = False) -> None:
    keep_freed_memory()
    write_script(model, path, int8)
    script, network, (features, lengths) = load_script(path), model.network, _probe(model, 211)
    with running():
        frames, expected = _reference(model, features, lengths)
        found = script.forward_encoder_chunk(features, 0, -1, *[torch.zeros(0, 0, 0, 0)] * 2)[0]
        static_chunk = model.config.encoder.static_chunk if model.config.encoder.can_stream else 0
        pairs = {
            "encoder": (found, network.encoder(features, lengths)[0] if static_chunk else frames),
            "CTC head": (script.ctc_activation(encode(script, features, None, None)), expected),
            "stored weights": (_reference(read_export(path), features, lengths)[1], expected),
        }
        if model.config.encoder.can_stream:
            pairs["chunked encoder"] = (
                encode(script, features, 8, 2),
                network.encoder(features, lengths, 8, 2)[0],
            )
        units = torch.tensor([[model.tokenizer.sos, *(n % len(model.tokenizer) for n in range(3, 9))]])
        forward, backward = script.forward_attention_decoder(units, torch.tensor([7]), frames, 0.5)
        length = torch.tensor([frames.size(1)])
        if model.loss.ctc_weight < 1:
            pairs["decoder"] = forward, network.decoder(units, frames, length).log_softmax(2)
        if script.is_bidirectional_decoder() and network.reverse_decoder:
            logits = network.reverse_decoder(units.flip(1).roll(1, 1), frames, length)
            pairs["reverse decoder"] = backward, logits.log_softmax(2)
    _compare(path, pairs, INT8_TOLERANCE if int8 else FLOAT_TOLERANCE)


def export_onnx(model: Model, path: Path) -> None:
    write_onnx(model, path)
    run = load_onnx(path)
    probes = {f"CTC head on {count} frames": _probe(model, count) for count in (23, 211)}
    with running():
        pairs = {name: (run(*probe), _reference(model, *probe)[1]) for name, probe in probes.items()}
    _compare(path, pairs, FLOAT_TOLERANCE)


def _probe(model: Model, count: int) -> tuple[Tensor, Tensor]:
    """Features with the training data's mean and variance."""
    encoder = model.network.encoder
    noise = torch.randn(1, count, len(encoder.mean), generator=torch.Generator().manual_seed(count))
    return encoder.mean + noise / encoder.istd, torch.tensor([count])


def _reference(model: Model, features: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
    frames = model.network.encoder(features, lengths, model.config.encoder.static_chunk)[0]
    return frames, model.network.ctc(frames).log_softmax(2)


def _compare(path: Path, pairs: Pairs, tolerance: float) -> None:
    worst = 0.0
    for name, (found, expected) in pairs.items():
        error = float("inf")
        if found.shape == expected.shape:
            error = float((found - expected).square().mean().sqrt() / expected.std().clamp(min=1e-3))
        if not error <= tolerance:
            raise SpeechkitError(
                f"{path.name} does not match the checkpoint, so nothing was exported: its {name} is off by "
                f"{error:.1%} (torch {torch.__version__})"
            )
        worst = max(worst, error)
    log.info(
        "%s: %.1f MB, within %.2f%% of the checkpoint", path.name, path.stat().st_size / 1e6, 100 * worst
    )
