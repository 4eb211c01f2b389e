"""Dropout that is cheap on a CPU."""

import functools

import torch
import torch.nn.functional as F
from torch import Tensor, nn

OFFSETS = 1 << 20


@functools.lru_cache(maxsize=16)
def _tape(rate: float, dtype: torch.dtype, length: int) -> Tensor:
    """A fixed random run of zeros and scales. A longer tape starts with the shorter one."""
    scale = torch.tensor(1 / (1 - rate), dtype=dtype)
    generator = torch.Generator().manual_seed(0)
    # Keeping exactly 1 / scale of the values leaves the mean unchanged after the scale is rounded.
    pieces = [
        (torch.rand(OFFSETS, generator=generator) * scale.item() < 1) * scale
        for _ in range(length // OFFSETS)
    ]
    return torch.cat(pieces)


class Dropout(nn.Module):
    """On a CPU, drawing a mask costs more than the layer before it, so masks are random cuts of a tape."""

    def __init__(self, rate: float) -> None:
        super().__init__()
        self.rate = rate

    def forward(self, x: Tensor, residual: Tensor | None = None, scale: float = 1.0) -> Tensor:
        """dropout(x), or residual + scale * dropout(x)."""
        if self.training and self.rate > 0:
            if x.is_cpu:
                tape = _tape(self.rate, x.dtype, 1 << (x.numel() + OFFSETS).bit_length())
                start = int(torch.randint(OFFSETS, ()))
                x = x * tape[start : start + x.numel()].view(x.shape)
            else:
                x = F.dropout(x, self.rate)
        return x if residual is None else torch.add(residual, x, alpha=scale)
