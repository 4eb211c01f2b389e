"""A model's network, made ready for inference on one device."""

import copy
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext
from typing import Any, TypeVar

import torch
from torch import Tensor, nn

from speechkit.asr.model.layers import FeedForward
from speechkit.asr.model.network import Network
from speechkit.training.hardware import choose_dtype

T = TypeVar("T")
U = TypeVar("U")

MAX_WORKERS = 8
"""More would mostly wait for the interpreter's lock."""
_FUSED = {nn.SiLU: "swish", nn.ReLU: "relu"}


def inference_dtype(precision: str, device: torch.device) -> torch.dtype:
    """Never float16, which a network that was trained in another type can overflow."""
    dtype = choose_dtype(precision, device)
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


def prepared(network: Network, device: torch.device, dtype: torch.dtype) -> Network:
    """A private copy, to be called inside `inferring`.

    Only the feed-forward layers and the inner subsampling convolutions take `dtype`. They are four fifths of
    the arithmetic, while rounding the other layers would cause four fifths of the error.
    """
    network = copy.deepcopy(network).eval().requires_grad_(False).to(device)
    subsampling = network.encoder.subsampling
    feed_forwards = [module for module in network.modules() if isinstance(module, FeedForward)]
    for layer in (
        *subsampling.convolutions[1:],
        *(part for ff in feed_forwards for part in (ff.up, ff.down)),
    ):
        layer.to(dtype, memory_format=torch.channels_last).register_forward_pre_hook(_cast_input)
    subsampling.project.register_forward_pre_hook(_cast_input)
    if device.type == "cpu" and torch.backends.cpu.get_cpu_capability() == "AVX512":
        for parent in list(network.modules()):
            for name, layer in list(parent.named_children()):
                if isinstance(layer, nn.Linear):
                    setattr(parent, name, _PackedLinear(layer))
        for ff in feed_forwards:
            if fused := _FUSED.get(type(ff.activation)):
                ff.up.activation, ff.activation = fused, nn.Identity()  # type: ignore[assignment]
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

    def take_share() -> None:
        torch.get_num_threads()  # a thread's first call resets its count
        torch.set_num_threads(threads // workers)

    pool = ThreadPoolExecutor(workers, initializer=take_share)
    try:
        return list(pool.map(work, batches))
    finally:
        pool.shutdown(cancel_futures=True)
        torch.set_num_threads(threads)
