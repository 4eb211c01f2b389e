"""Conformer and Transformer encoders, over whole utterances or chunk by chunk."""

import torch
from torch import Tensor, nn

from speechkit.asr.model.convolution import Convolution
from speechkit.asr.model.dropout import Dropout
from speechkit.asr.model.layers import Attend, FeedForward, attention_bias, sinusoids, split_heads, within
from speechkit.asr.model.subsampling import Subsampling
from speechkit.config.model import EncoderConfig


def chunk_mask(frames: int, chunk: int, left_chunks: int, device: torch.device) -> Tensor:
    """(frames, frames): which frames each frame attends to."""
    index = torch.arange(frames, device=device) // chunk
    back = index.unsqueeze(1) - index
    return (back >= 0) & (back <= (left_chunks if left_chunks >= 0 else frames))


class KeyPositions(nn.Module):
    """WeNet's rel_pos, which has no relative shift: score(i, j) = (q_i + u) k_j + (q_i + v) p_j."""

    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.project = nn.Linear(width, width, bias=False)
        self.u = nn.Parameter(nn.init.xavier_uniform_(torch.empty(heads, width // heads)))
        self.v = nn.Parameter(nn.init.xavier_uniform_(torch.empty(heads, width // heads)))

    def forward(
        self, queries: Tensor, keys: Tensor, bias: Tensor, codes: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Rewrite the score as (q_i + u)(k_j + p_j) + (v - u) p_j: plain attention with one more bias."""
        p = split_heads(self.project(codes), 1, self.u.size(0))[0]
        offsets = ((self.v - self.u).unsqueeze(1) * p).sum(3).unsqueeze(2) * self.u.size(1) ** -0.5
        return queries + self.u.unsqueeze(1).to(queries.dtype), keys + p, bias + offsets.to(bias.dtype)


class RotaryPositions(nn.Module):
    def forward(
        self, queries: Tensor, keys: Tensor, bias: Tensor, codes: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        return (
            self.rotate(queries, codes[:, keys.size(2) - queries.size(2) :]),
            self.rotate(keys, codes),
            bias,
        )

    def rotate(self, x: Tensor, codes: Tensor) -> Tensor:
        sine, cosine = codes[:, :, 0::2], codes[:, :, 1::2]
        first, second = x.chunk(2, 3)
        return torch.cat([first * cosine - second * sine, second * cosine + first * sine], 3)


class Block(nn.Module):
    def __init__(self, width: int, config: EncoderConfig) -> None:
        super().__init__()
        conformer = config.type == "conformer"
        feed_forward = width, config.hidden, config.activation, config.dropout, 0.5 if conformer else 1.0
        self.heads = config.heads
        self.macaron = FeedForward(*feed_forward) if conformer else None
        self.attention_norm = nn.LayerNorm(width)
        self.qkv = nn.Linear(width, 3 * width)
        self.positions: nn.Module | None = None
        if config.positions != "abs_pos":
            self.positions = (
                RotaryPositions() if config.positions == "rope" else KeyPositions(width, self.heads)
            )
        self.attend = Attend(width, config.attention_dropout)
        self.dropout = Dropout(config.dropout)
        self.convolution = Convolution(width, config) if conformer else None
        self.feed_forward = FeedForward(*feed_forward)
        self.final_norm = nn.LayerNorm(width) if conformer else nn.Identity()

    def forward(
        self,
        x: Tensor,
        codes: Tensor,
        bias: Tensor,
        valid: Tensor,
        past_attention: Tensor | None = None,
        past_convolution: Tensor | None = None,
    ) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """Returns the output, all keys, all values and the convolution's last inputs."""
        if self.macaron is not None:
            x = self.macaron(x)
        queries, keys, values = split_heads(self.qkv(self.attention_norm(x)), 3, self.heads)
        if past_attention is not None:
            past_keys, past_values = past_attention.chunk(2, 3)
            keys, values = torch.cat([past_keys, keys], 2), torch.cat([past_values, values], 2)
        placed = keys
        if self.positions is not None:
            queries, placed, bias = self.positions(queries, keys, bias, codes)
        x = self.dropout(self.attend(queries, placed, values, bias), x)
        recent = x[:, :0]
        if self.convolution is not None:
            x, recent = self.convolution(x, valid, past_convolution)
        return self.final_norm(self.feed_forward(x)), keys, values, recent


class Encoder(nn.Module):
    """Takes log-mel features as they come from the front end: CMVN is inside."""

    mean: Tensor
    istd: Tensor

    def __init__(self, bins: int, width: int, config: EncoderConfig) -> None:
        super().__init__()
        self.width, self.absolute = width, config.positions == "abs_pos"
        self.code_width = width // config.heads if config.positions == "rope" else width
        self.drop_codes = config.positions == "rel_pos"
        self.middle = (config.blocks - 1) // 2
        self.register_buffer("mean", torch.zeros(bins))
        self.register_buffer("istd", torch.ones(bins))
        self.subsampling = Subsampling(bins, config.subsampling_channels or width, width, config.subsampling)
        self.dropout = Dropout(config.input_dropout)
        self.blocks = nn.ModuleList(Block(width, config) for _ in range(config.blocks))
        self.norm = nn.LayerNorm(width)

    def forward(
        self, features: Tensor, lengths: Tensor, chunk: int = 0, left_chunks: int = -1
    ) -> tuple[Tensor, Tensor]:
        """(B, T, bins) and (B) lengths to (B, T', D) and its lengths. Padding never changes a valid frame.

        With `chunk` > 0 a frame attends to its own chunk and `left_chunks` earlier ones (all, if negative).
        """
        in_view: Tensor | None = None
        if chunk > 0:
            in_view = chunk_mask(
                self.subsampling.output_size(features.size(1)), chunk, left_chunks, features.device
            )
        x, _, lengths = self.with_middle(features, lengths, in_view)
        return x, lengths

    def with_middle(
        self, features: Tensor, lengths: Tensor, in_view: Tensor | None
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Like `forward` with a `chunk_mask`, but also returns the middle block's output, for a loss."""
        x, codes = self.embed(features, 0, 0)
        lengths = self.subsampling.frames(lengths)
        valid = within(lengths, x.size(1))
        visible = valid[:, None, None]
        if in_view is not None:
            visible = visible & in_view
        bias, valid = attention_bias(visible, x.dtype), valid.unsqueeze(2)
        middle = x
        for number, block in enumerate(self.blocks):
            x = block(x, codes, bias, valid)[0]
            if number == self.middle:
                middle = x
        return self.norm(x), middle, lengths

    def step(
        self, features: Tensor, offset: int, keep: int, attention_cache: Tensor, convolution_cache: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Encode a chunk (1, T, bins) after `offset` encoder frames; return (1, T', D) and new caches.

        The caches start empty. They are (blocks, H, frames, 2 D / H), with the last `keep` frames (all, if
        negative), and (blocks, 1, kernel - 1, D).
        """
        x, codes = self.embed(features, offset, attention_cache.size(2))
        bias, valid = x.new_zeros(1, 1, 1, codes.size(1)), torch.ones_like(x[:, :, :1], dtype=torch.bool)
        first_kept = 0 if keep < 0 else max(codes.size(1) - keep, 0)
        attention, convolution = [], []
        for number, block in enumerate(self.blocks):
            past_attention = attention_cache[number : number + 1] if attention_cache.numel() > 0 else None
            past_convolution = convolution_cache[number] if convolution_cache.numel() > 0 else None
            x, keys, values, recent = block(x, codes, bias, valid, past_attention, past_convolution)
            attention.append(torch.cat([keys[:, :, first_kept:], values[:, :, first_kept:]], 3))
            convolution.append(recent)
        return self.norm(x), torch.cat(attention), torch.stack(convolution)

    def embed(self, features: Tensor, offset: int, cached: int) -> tuple[Tensor, Tensor]:
        """The first block's input, and (1, cached + T', width) position codes for the keys."""
        x = self.subsampling((features - self.mean) * self.istd) * self.width**0.5
        positions = torch.arange(offset - cached, offset + x.size(1), device=x.device)
        codes = sinusoids(positions, self.code_width).to(x.dtype).unsqueeze(0)
        if self.absolute:
            x = x + codes[:, cached:]
        return self.dropout(x), self.dropout(codes) if self.drop_codes else codes
