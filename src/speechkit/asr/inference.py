"""A model's network, made ready for inference on one device."""

import copy
import functools
import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext
from typing import Any, TypeVar

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from speechkit.asr.model.layers import FeedForward
from speechkit.asr.model.network import Network
from speechkit.asr.model.subsampling import Subsampling
from speechkit.config.decode import DecodeConfig
from speechkit.config.model import ModelConfig
from speechkit.training.hardware import choose_dtype

T = TypeVar("T")
U = TypeVar("U")

MAX_WORKERS = 8
"""More would mostly wait for the interpreter's lock."""
SLICE = 64
"""Encoder frames that are subsampled at a time."""
LARGE = 1 << 18
"""Weights from which a linear layer gains enough from bfloat16."""
_FUSED = {nn.SiLU: "swish", nn.ReLU: "relu"}


def inference_dtype(config: DecodeConfig, model: ModelConfig, device: torch.device) -> torch.dtype:
    """Rounding can flip a near-tie, so auto rounds only where that pays: a small network's time goes into
    any beam search. Never float16, which a network that was trained in another type can overflow."""
    pays = model.width * model.encoder.hidden >= LARGE or config.modes == ("ctc_greedy_search",)
    dtype = choose_dtype(config.precision, device) if pays or config.precision != "auto" else torch.float32
    return torch.float32 if dtype == torch.float16 else dtype


class _PackedLinear(nn.Module):
    """A linear layer through oneDNN, with its weights laid out once and its activation fused.

    torch's own float32 product goes to MKL, which has half the speed on AMD's processors.
    """

    def __init__(self, linear: nn.Linear) -> None:
        super().__init__()
        self.packed = torch.ops.mkldnn._reorder_linear_weight(linear.weight, 512)
        self.bias, self.out_features, self.activation = linear.bias, linear.out_features, "none"

    def forward(self, x: Tensor) -> Tensor:
        x = x.to(self.packed.dtype)
        return torch.ops.mkldnn._linear_pointwise(x, self.packed, self.bias, self.activation, [], "")


class _PackedSubsampling:
    """Subsampling through oneDNN, over the rows of a batch end to end, in slices of one size.

    A whole batch's activations would be the largest tensors by far, and each of another size: they would
    miss the cache and fragment the heap.
    """

    def __init__(self, whole: Subsampling, bins: int) -> None:
        self.rate, self.context, self.project = whole.rate, whole.context, whole.project
        self.layers = []
        layers: Any = whole.convolutions
        size = [1, 1, (SLICE - 1) * self.rate + self.context, bins]
        for layer in layers:
            shape = [0, 0], layer.stride, [1, 1], 1
            packed = torch.ops.mkldnn._reorder_convolution_weight(layer.weight, *shape, size)
            size = [
                1,
                layer.out_channels,
                *((n - layer.kernel_size[0]) // layer.stride[0] + 1 for n in size[2:]),
            ]
            self.layers.append((packed, layer.bias, *shape))

    def forward(self, features: Tensor) -> Tensor:
        batch, length, bins = features.shape
        places, hop, overlap = -(-length // self.rate), SLICE * self.rate, self.context - self.rate
        if batch == 1 and places <= SLICE:
            return self.project(self._convolve(features))
        line = F.pad(features, (0, 0, 0, places * self.rate - length)).view(1, -1, bins)
        line = F.pad(line, (0, 0, 0, -line.size(1) % hop + overlap))
        starts = range(0, line.size(1) - overlap, hop)
        x = torch.cat([self.project(self._convolve(line[:, at : at + hop + overlap])) for at in starts], 1)
        return x[0, : batch * places].view(batch, places, -1)[:, : (length - overlap) // self.rate]

    def _convolve(self, features: Tensor) -> Tensor:
        x = features.unsqueeze(3).permute(0, 3, 1, 2)
        for layer in self.layers:
            x = torch.ops.mkldnn._convolution_pointwise(x.to(layer[0].dtype), *layer, "relu", [], "")
        return x.permute(0, 2, 3, 1).flatten(2)


def prepared(network: Network, device: torch.device, dtype: torch.dtype) -> Network:
    """A private copy, to be called inside `inferring`.

    Only the inner subsampling convolutions and large feed-forward layers take `dtype`. They are most of the
    arithmetic, while rounding the other layers would cause most of the error.
    """
    network = copy.deepcopy(network).eval().requires_grad_(False).to(device)
    subsampling = network.encoder.subsampling
    feed_forwards = [module for module in network.modules() if isinstance(module, FeedForward)]
    large = [part for ff in feed_forwards for part in (ff.up, ff.down) if part.weight.numel() >= LARGE]
    for layer in (*subsampling.convolutions[1:], *large):
        layer.to(dtype).register_forward_pre_hook(_cast_input)
    subsampling.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
    subsampling.project.register_forward_pre_hook(_cast_input)
    if device.type == "cpu" and torch.backends.cpu.get_cpu_capability() == "AVX512":
        for parent in list(network.modules()):
            for name, layer in list(parent.named_children()):
                if isinstance(layer, nn.Linear):
                    setattr(parent, name, _PackedLinear(layer))
        for ff in feed_forwards:
            if fused := _FUSED.get(type(ff.activation)):
                ff.up.activation, ff.activation = fused, nn.Identity()  # type: ignore[assignment]
        packed = _PackedSubsampling(subsampling, len(network.encoder.mean))
        subsampling.forward = packed.forward  # type: ignore[method-assign]
    return network


def _cast_input(layer: Any, inputs: tuple[Tensor]) -> Tensor:
    return inputs[0].to(layer.weight.dtype)


@contextmanager
def inferring(device: torch.device) -> Iterator[None]:
    """No gradients, and float32 that is not cuDNN's TF32."""
    exact = nullcontext() if device.type == "cpu" else torch.backends.cudnn.flags(True, allow_tf32=False)
    with torch.inference_mode(), torch.autocast(device.type, enabled=False), exact:
        yield


def side_by_side(work: Callable[[T], U], batches: Sequence[T], device: torch.device) -> list[U]:
    """Share torch's threads out among the batches, which beats sharing out each of many small operations."""
    threads = torch.get_num_threads()
    workers = min(threads, len(batches), MAX_WORKERS) if device.type == "cpu" else 1
    if workers <= 1:
        return list(map(work, batches))

    try:
        return list(_pool(workers, threads // workers, os.getpid()).map(work, batches))
    finally:
        torch.set_num_threads(threads)


@functools.cache
def _pool(workers: int, share: int, process: int) -> ThreadPoolExecutor:
    """Kept for the life of a process, because the math libraries never free a finished thread's buffers."""

    def take_share() -> None:
        torch.get_num_threads()  # a thread's first call resets its count
        torch.set_num_threads(share)

    return ThreadPoolExecutor(workers, initializer=take_share)
