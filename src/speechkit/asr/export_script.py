"""TorchScript files with the interface of WeNet's C++ runtime. All use of torch.jit and torch.ao is here."""

import copy
import io
import json
import re
import warnings
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.jit import _script, _serialization  # torch 2.16 has script, save and load only here

from speechkit.asr.export_weights import HEADER, export_header, read_header
from speechkit.asr.model.dropout import Dropout
from speechkit.asr.model.file import Model
from speechkit.errors import SpeechkitError

_CONSTANTS = re.compile(rb"(?:^  \w+ : Final\[.*\n)+", re.MULTILINE)


class _NoDropout(nn.Module):
    def forward(self, x: Tensor, residual: Tensor | None = None, scale: float = 1.0) -> Tensor:
        return x if residual is None else torch.add(residual, x, alpha=scale)


class Exported(nn.Module):
    """The network's own modules behind the methods that a runtime calls."""

    def __init__(self, model: Model) -> None:
        super().__init__()
        shared = {id(weight): nn.Parameter(weight.data) for weight in model.network.parameters()}
        network = copy.deepcopy(model.network, shared)
        for module in list(network.modules()):
            for name, child in module.named_children():
                if isinstance(child, Dropout):
                    setattr(module, name, _NoDropout())
        self.encoder, self.ctc = network.encoder, network.ctc
        self.decoder, self.reverse_decoder = network.decoder, network.reverse_decoder
        self.sos, self.eos = model.tokenizer.sos, model.tokenizer.eos
        self.chunk, self.can_stream = model.config.encoder.static_chunk, model.config.encoder.can_stream
        self.attends = model.loss.ctc_weight < 1
        self.reverses = self.attends and self.reverse_decoder is not None and model.loss.reverse_weight > 0
        self.eval().requires_grad_(False)

    def forward(self, features: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        """Whole utterances, with the context that the model was trained with. See `Encoder.forward`."""
        return self.encoder(features, lengths, self.chunk, -1)

    @torch.jit.export
    def subsampling_rate(self) -> int:
        return self.encoder.subsampling.rate

    @torch.jit.export
    def right_context(self) -> int:
        return self.encoder.subsampling.context - 1

    @torch.jit.export
    def sos_symbol(self) -> int:
        return self.sos

    @torch.jit.export
    def eos_symbol(self) -> int:
        return self.eos

    @torch.jit.export
    def is_bidirectional_decoder(self) -> bool:
        return self.reverses

    @torch.jit.export
    def forward_encoder_chunk(
        self, xs: Tensor, offset: int, required_cache_size: int, att_cache: Tensor, cnn_cache: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        """See `Encoder.step`."""
        if self.can_stream:
            return self.encoder.step(xs, offset, required_cache_size, att_cache, cnn_cache)
        if offset > 0:
            raise ValueError("this model was not trained to stream: send whole utterances (chunk size -1)")
        return self.forward(xs, torch.tensor([xs.size(1)], device=xs.device))[0], att_cache, cnn_cache

    @torch.jit.export
    def ctc_activation(self, xs: Tensor) -> Tensor:
        """(1, T', D) to (1, T', V) log-probabilities."""
        return self.ctc(xs).log_softmax(2)

    @torch.jit.export
    def forward_attention_decoder(
        self, hyps: Tensor, hyps_lens: Tensor, encoder_out: Tensor, reverse_weight: float = 0.0
    ) -> tuple[Tensor, Tensor]:
        """(N, S) units from <sos> to each decoder's (N, S, V) log-probabilities, or a scalar if it is unused.

        A decoder that was never trained gives zeros, so that rescoring with it changes nothing.
        """
        frames = torch.tensor([encoder_out.size(1)], device=hyps.device)
        forward = self.decoder(hyps, encoder_out, frames).log_softmax(2)
        backward = forward.new_zeros(())
        if self.reverse_decoder is not None:  # noqa: SIM102  TorchScript needs this test alone
            if self.reverses and reverse_weight > 0:
                places = hyps_lens.unsqueeze(1) - torch.arange(hyps.size(1), device=hyps.device)
                places[:, 0] = 0
                reversed_hyps = hyps.gather(1, places.clamp(min=0))
                backward = self.reverse_decoder(reversed_hyps, encoder_out, frames).log_softmax(2)
        return forward if self.attends else torch.zeros_like(forward), backward


@contextmanager
def quietly() -> Iterator[None]:
    """Hide torch's notices that its export tools are deprecated."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        yield


@contextmanager
def running() -> Iterator[None]:
    """For each thread that calls a script. The JIT's optimiser takes seconds and gains nothing here."""
    with torch.no_grad(), torch.jit.optimized_execution(False):
        yield


def write_script(model: Model, path: Path, int8: bool) -> None:
    """With `int8`, linear layers have 8-bit weights and quantise their input on the fly."""
    module: nn.Module = Exported(model)
    with quietly():
        if int8:
            from torch.ao.quantization import per_channel_dynamic_qconfig, quantize_dynamic

            module = quantize_dynamic(module, {nn.Linear: per_channel_dynamic_qconfig}, inplace=True)
        content = io.BytesIO()
        extra = {
            HEADER: json.dumps(export_header(model) | {"int8": int8}),
            "units.txt": model.tokenizer.table(),
        }
        _serialization.save(_script.script(module), content, extra)
    _write_repeatably(content, path)


def _write_repeatably(content: io.BytesIO, path: Path) -> None:
    """torch lists constants in hash order and notes this install's paths, so equal models would differ."""
    with zipfile.ZipFile(content) as source, zipfile.ZipFile(path, "w") as target:
        for name in source.namelist():
            if not name.endswith((".debug_pkl", "/serialization_id")):
                data = source.read(name)
                if name.endswith(".py"):
                    data = _CONSTANTS.sub(lambda run: b"".join(sorted(run[0].splitlines(True))), data)
                target.writestr(zipfile.ZipInfo(name), data)


def load_script(path: Path) -> Any:
    """Load an export in order to run the code in it, as a runtime does."""
    header = read_header(path)
    made_by = header["torch"]
    advice = f"{path} was exported with torch {made_by}, and this is torch {torch.__version__}"
    advice += ". Export it again here (speechkit export --force), or install that torch"
    if torch.__version__ < ".".join(made_by.split(".")[:2]) + ".0.dev0":
        raise SpeechkitError(advice)
    try:
        with quietly(), open(path, "rb") as file:
            if header.get("int8"):  # use up a one-time notice that the loader would print past the filter
                torch.quantize_per_tensor(torch.zeros(1), 1.0, 0, torch.qint8)
            return _serialization.load(file, "cpu")
    except RuntimeError:
        raise SpeechkitError(f"could not load the file: {advice}") from None


def encode(script: Any, features: Tensor, chunk: int | None, left_chunks: int | None) -> Tensor:
    """(1, T, bins) to (1, T', D): at once, or in chunks of encoder frames that reuse the caches."""
    if chunk is None:
        return script(features, torch.tensor([features.size(1)]))[0]
    rate, context = script.subsampling_rate(), script.right_context() + 1
    keep = -1 if left_chunks is None else chunk * left_chunks
    pieces, caches = [], [torch.zeros(0, 0, 0, 0)] * 2
    for start in range(0, features.size(1) - context + 1, chunk * rate):
        window = features[:, start : start + (chunk - 1) * rate + context]
        frames, *caches = script.forward_encoder_chunk(window, start // rate, keep, *caches)
        pieces.append(frames)
    return torch.cat(pieces, 1)
