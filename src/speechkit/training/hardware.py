"""Choosing the device and the precision, and getting the most from them."""

import ctypes
import os
import platform

import torch
from torch import Tensor, nn

from speechkit.errors import ConfigError

DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}


def choose_device(name: str) -> torch.device:
    """Resolve auto, cpu, cuda or cuda:N. Under torchrun each rank takes its own GPU."""
    if name == "cpu" or (name == "auto" and not torch.cuda.is_available()):
        return torch.device("cpu")
    index = int(name.partition(":")[2] or os.environ.get("LOCAL_RANK", "0"))
    if index >= torch.cuda.device_count():
        raise ConfigError(
            f"device {name} needs GPU {index}, but torch sees {torch.cuda.device_count()} GPU(s)"
        )
    torch.cuda.set_device(index)
    torch.backends.cuda.enable_cudnn_sdp(False)  # it compiles for every new length, and speech has many
    return torch.device("cuda", index)


def choose_dtype(precision: str, device: torch.device) -> torch.dtype:
    """Resolve auto to bfloat16 where it is native; emulated, it is slower than float32."""
    if precision != "auto":
        return DTYPES[precision]
    if device.type == "cuda":
        return torch.bfloat16 if torch.cuda.is_bf16_supported(including_emulation=False) else torch.float16
    return torch.bfloat16 if torch.cpu._is_avx512_bf16_supported() else torch.float32


def keep_freed_memory() -> None:
    """Stop glibc from returning large tensors to the kernel, only to fault them in again at the next step."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold = -1, -3
        libc = ctypes.CDLL(None)
        libc.mallopt(mmap_threshold, 1 << 30)
        libc.mallopt(trim_threshold, 1 << 30)


def keep_compiled_kernels() -> None:
    """oneDNN compiles a kernel for each shape, and a training needs more than its default cache holds."""
    os.environ.setdefault("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "8192")


class _OneDnnLinear(nn.Linear):
    def forward(self, x: Tensor) -> Tensor:
        if x.numel() < 64 * self.in_features:
            return super().forward(x)
        image = x.reshape(1, 1, -1, self.in_features).permute(0, 3, 1, 2)
        y = nn.functional.conv2d(image, self.weight[:, :, None, None], self.bias)
        return y.permute(0, 2, 3, 1).reshape(*x.shape[:-1], self.out_features)


def speed_up_linear_layers(model: nn.Module, device: torch.device, dtype: torch.dtype) -> None:
    """Run float32 linear layers on a CPU as 1x1 convolutions, in place.

    Those go to oneDNN. Matrix products go to MKL, which has half the speed on AMD's AVX-512 processors.
    """
    if (
        device.type == "cpu"
        and dtype == torch.float32
        and torch.backends.cpu.get_cpu_capability() == "AVX512"
    ):
        for module in model.modules():
            if type(module) is nn.Linear:
                module.__class__ = _OneDnnLinear
