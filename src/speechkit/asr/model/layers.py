"""Parts that the encoder and the decoders share."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from speechkit.asr.model.dropout import Dropout

ACTIVATIONS = {"swish": nn.SiLU, "relu": nn.ReLU, "gelu": nn.GELU}


def sinusoids(positions: Tensor, width: int) -> Tensor:
    """(...) positions to (..., width): sines in the even columns and cosines in the odd."""
    rates = torch.exp(torch.arange(0, width, 2, device=positions.device) * (-math.log(10000.0) / width))
    angles = positions.unsqueeze(-1) * rates
    return torch.stack([angles.sin(), angles.cos()], -1).flatten(-2)


def within(lengths: Tensor, frames: int) -> Tensor:
    """(B) lengths to (B, frames), true on the frames that are not padding."""
    return torch.arange(frames, device=lengths.device) < lengths.unsqueeze(1)


def attention_bias(visible: Tensor, dtype: torch.dtype) -> Tensor:
    """What to add to attention scores. Finite, so that a padded row that sees nothing gives no NaN."""
    return (~visible).to(dtype) * -10000.0


def split_heads(x: Tensor, parts: int, heads: int) -> list[Tensor]:
    """(B, T, parts * D) to `parts` tensors of (B, heads, T, D / heads)."""
    x = x.view(x.size(0), x.size(1), parts, heads, x.size(2) // (parts * heads))
    return [part.transpose(1, 2) for part in x.unbind(2)]


class Attend(nn.Module):
    """Scaled dot-product attention and its output projection."""

    def __init__(self, width: int, dropout: float) -> None:
        super().__init__()
        self.rate = dropout
        self.dropout = Dropout(dropout)
        self.project = nn.Linear(width, width)

    def forward(self, queries: Tensor, keys: Tensor, values: Tensor, bias: Tensor) -> Tensor:
        """(B, H, T, d) queries, (B, H, S, d) keys and values and a (B, H, T, S) bias, to (B, T, D)."""
        if (
            self.training and queries.is_cpu
        ):  # the fused CPU kernel has no dropout and no gradient for the bias
            scores = torch.add(bias, queries @ keys.transpose(2, 3), alpha=queries.size(3) ** -0.5)
            x = self.dropout(scores.softmax(3)) @ values
        else:
            x = F.scaled_dot_product_attention(
                queries, keys, values, bias, self.rate if self.training else 0.0
            )
        return self.project(x.transpose(1, 2).flatten(2))


class FeedForward(nn.Module):
    """A pre-norm feed-forward layer with its residual connection."""

    def __init__(self, width: int, hidden: int, activation: str, dropout: float, scale: float = 1.0) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(width)
        self.up = nn.Linear(width, hidden)
        self.activation = ACTIVATIONS[activation]()
        self.down = nn.Linear(hidden, width)
        self.dropout = Dropout(dropout)
        self.scale = scale

    def forward(self, x: Tensor) -> Tensor:
        hidden = self.dropout(self.activation(self.up(self.norm(x))))
        return self.dropout(self.down(hidden), x, self.scale)
