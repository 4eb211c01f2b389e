"""The conformer's convolution module."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from speechkit.asr.model.dropout import Dropout
from speechkit.asr.model.layers import ACTIVATIONS
from speechkit.config.model import EncoderConfig


class FrameBatchNorm(nn.Module):
    """Batch norm over the frames that are not padding."""

    running_mean: Tensor
    running_var: Tensor

    def __init__(self, width: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.ones(width))
        self.bias = nn.Parameter(torch.zeros(width))
        self.register_buffer("running_mean", torch.zeros(width))
        self.register_buffer("running_var", torch.ones(width))

    def forward(self, x: Tensor, valid: Tensor) -> Tensor:
        """(B, T, D), with `valid` (B, T, 1)."""
        mean, variance = self.running_mean, self.running_var
        if self.training:
            count = valid.sum()
            mean = (x.float() * valid).sum((0, 1)) / count
            variance = ((x - mean) * valid).square().sum((0, 1)) / count
            rate = variance.detach().isfinite() * 0.1  # a skipped step must leave no NaN here either
            self.running_mean.lerp_(mean.detach().nan_to_num(), rate.float())
            self.running_var.lerp_(
                (variance.detach() * count / (count - 1).clamp(min=1)).nan_to_num(), rate.float()
            )
        return torch.addcmul(self.bias, x - mean, self.weight * torch.rsqrt(variance + 1e-5)).to(x.dtype)


class FrameLayerNorm(nn.LayerNorm):
    def forward(self, x: Tensor, valid: Tensor) -> Tensor:  # type: ignore[override]
        return F.layer_norm(x, self.normalized_shape, self.weight, self.bias)


class Convolution(nn.Module):
    """Pre-norm, with its residual connection."""

    def __init__(self, width: int, config: EncoderConfig) -> None:
        super().__init__()
        self.causal, self.kernel = config.causal, config.kernel
        self.norm = nn.LayerNorm(width)
        self.gate = nn.Linear(width, 2 * width)
        # Time is the height: with a wide kernel, oneDNN's bfloat16 code generator hangs at some lengths.
        padding = 0 if self.causal else self.kernel // 2
        self.depthwise = nn.Conv2d(width, width, (self.kernel, 1), padding=(padding, 0), groups=width)
        self.inner_norm = FrameBatchNorm(width) if config.conv_norm == "batch_norm" else FrameLayerNorm(width)
        self.activation = ACTIVATIONS[config.activation]()
        self.project = nn.Linear(width, width)
        self.dropout = Dropout(config.dropout)

    def forward(self, x: Tensor, valid: Tensor, past: Tensor | None) -> tuple[Tensor, Tensor]:
        """(B, T, D) to the same, and the last kernel - 1 gated frames, which are the next chunk's `past`."""
        y = F.glu(self.gate(self.norm(x)))
        if self.causal:
            if past is None:  # WeNet pads before the gate, so the kernel sees gated zeros
                past = F.glu(self.gate(x.new_zeros(1, 1, x.size(2)))).expand(x.size(0), self.kernel - 1, -1)
            y = torch.cat([past, y], 1)
        else:
            y = y * valid
        recent = y[:, x.size(1) :]
        y = self.depthwise(y.unsqueeze(2).permute(0, 3, 1, 2)).permute(0, 2, 3, 1).squeeze(2)
        return self.dropout(self.project(self.activation(self.inner_norm(y, valid))), x), recent
