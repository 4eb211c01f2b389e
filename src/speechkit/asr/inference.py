"""A model's network, made ready for inference on one device."""

import copy
from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import nn

from speechkit.asr.model.network import Network
from speechkit.training.hardware import choose_dtype, speed_up_linear_layers


def inference_dtype(precision: str, device: torch.device) -> torch.dtype:
    """Never float16, which a network that was trained in another type can overflow."""
    dtype = choose_dtype(precision, device)
    return torch.float32 if dtype == torch.float16 else dtype


def prepared(network: Network, device: torch.device, dtype: torch.dtype) -> Network:
    """A private copy, to be called inside `inferring`."""
    network = copy.deepcopy(network).eval().requires_grad_(False).to(device)
    for module in network.modules():
        if isinstance(module, nn.Linear | nn.Conv2d):
            module.to(dtype)
    speed_up_linear_layers(network, device, dtype)
    return network


@contextmanager
def inferring(device: torch.device, dtype: torch.dtype) -> Iterator[None]:
    """No gradients, and the chosen precision: for float32, not cuDNN's TF32."""
    with torch.inference_mode(), torch.autocast(device.type, dtype, dtype != torch.float32):
        if device.type == "cpu":
            yield
        else:
            with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
                yield
