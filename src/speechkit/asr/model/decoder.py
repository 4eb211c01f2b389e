"""The attention decoder. A U2++ model has a second one that reads the units backwards."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from speechkit.asr.model.dropout import Dropout
from speechkit.asr.model.layers import Attend, FeedForward, attention_bias, sinusoids, split_heads, within
from speechkit.config.model import DecoderConfig


class Block(nn.Module):
    def __init__(self, width: int, config: DecoderConfig) -> None:
        super().__init__()
        self.heads = config.heads
        self.self_norm = nn.LayerNorm(width)
        self.qkv = nn.Linear(width, 3 * width)
        self.self_attend = Attend(width, config.self_attention_dropout)
        self.source_norm = nn.LayerNorm(width)
        self.source_q = nn.Linear(width, width)
        self.source_kv = nn.Linear(width, 2 * width)
        self.source_attend = Attend(width, config.source_attention_dropout)
        self.dropout = Dropout(config.dropout)
        self.feed_forward = FeedForward(width, config.hidden, "relu", config.dropout)

    def forward(self, x: Tensor, bias: Tensor, source: list[Tensor], source_bias: Tensor) -> Tensor:
        """(B * N, U, D): N hypotheses for each of the B utterances in `source`, which they share."""
        queries, keys, values = split_heads(self.qkv(self.self_norm(x)), 3, self.heads)
        return self.listen(
            self.dropout(self.self_attend(queries, keys, values, bias), x), source, source_bias
        )

    def listen(self, x: Tensor, source: list[Tensor], source_bias: Tensor) -> Tensor:
        queries = self.source_q(self.source_norm(x)).view(source[0].size(0), -1, x.size(2))
        heard = self.source_attend(split_heads(queries, 1, self.heads)[0], source[0], source[1], source_bias)
        return self.feed_forward(self.dropout(heard.view(x.shape), x))

    def step(
        self, x: Tensor, cache: Tensor, bias: Tensor, source: list[Tensor], source_bias: Tensor
    ) -> Tensor:
        """(B, N, D), whose keys and values go into the last N places of `cache`."""
        queries, keys, values = split_heads(self.qkv(self.self_norm(x)), 3, self.heads)
        cache[0, :, :, -x.size(1) :], cache[1, :, :, -x.size(1) :] = keys, values
        return self.listen(x + self.self_attend(queries, cache[0], cache[1], bias), source, source_bias)

    def over_tree(
        self, x: Tensor, paths: Tensor, nodes: Tensor, source: list[Tensor], source_bias: Tensor
    ) -> Tensor:
        """(K, D) distinct prefixes, which are laid out as whole hypotheses only to attend."""

        def by_node(attended: Tensor) -> Tensor:
            return attended.transpose(1, 2).reshape(-1, x.size(1)).index_select(0, nodes)

        queries, keys, values = split_heads(F.embedding(paths, self.qkv(self.self_norm(x))), 3, self.heads)
        seen = F.scaled_dot_product_attention(queries, keys, values, is_causal=True)
        x = x + self.self_attend.project(by_node(seen))
        queries = F.embedding(paths.view(source[0].size(0), -1), self.source_q(self.source_norm(x)))
        heard = F.scaled_dot_product_attention(
            split_heads(queries, 1, self.heads)[0], source[0], source[1], source_bias
        )
        return self.feed_forward(x + self.source_attend.project(by_node(heard)))


class Decoder(nn.Module):
    def __init__(self, units: int, width: int, blocks: int, config: DecoderConfig) -> None:
        super().__init__()
        self.width = width
        self.embedding = nn.Embedding(units, width)
        # With unit variance, the embeddings times sqrt(width) would drown the positions and the first blocks.
        nn.init.normal_(self.embedding.weight, std=width**-0.5)
        self.dropout = Dropout(config.input_dropout)
        self.blocks: Any = nn.ModuleList(Block(width, config) for _ in range(blocks))
        self.norm = nn.LayerNorm(width)
        self.output = nn.Linear(width, units)

    def forward(self, units: Tensor, encoded: Tensor, lengths: Tensor) -> Tensor:
        """(B * N, U) units from <sos>, padded on the right, and (B, T, D) to (B * N, U, V) logits."""
        source = self.source(encoded)
        dtype = source[0][0].dtype
        positions = torch.arange(units.size(1), device=units.device)
        x = self.dropout(
            (self.embedding(units) * self.width**0.5 + sinusoids(positions, self.width)).to(dtype)
        )
        bias = attention_bias(positions <= positions.unsqueeze(1), dtype)
        source_bias = attention_bias(within(lengths, encoded.size(1))[:, None, None], dtype)
        for number, block in enumerate(self.blocks):
            x = block(x, bias, source[number], source_bias)
        return self.output(self.norm(x))

    def source(self, encoded: Tensor) -> list[list[Tensor]]:
        """Each block's keys and values, (B, H, T, D / H), of the encoder's output."""
        return [split_heads(block.source_kv(encoded), 2, block.heads) for block in self.blocks]

    def over_tree(
        self, units: Tensor, paths: Tensor, nodes: Tensor, encoded: Tensor, lengths: Tensor
    ) -> Tensor:
        """Like `forward`, but a prefix that several hypotheses share goes through the linear layers once.

        `nodes` (K) holds a place in the flattened `units` for each distinct prefix, and `paths` (B * N, U)
        the number of each place's prefix. Returns (K, D), ready for `output`.
        """
        source = self.source(encoded)
        dtype = source[0][0].dtype
        codes = sinusoids(torch.arange(units.size(1), device=units.device), self.width)
        x = (self.embedding(units.flatten()[nodes]) * self.width**0.5 + codes[nodes % units.size(1)]).to(
            dtype
        )
        source_bias = attention_bias(within(lengths, encoded.size(1))[:, None, None], dtype)
        for block, heard in zip(self.blocks, source, strict=True):
            x = block.over_tree(x, paths, nodes, heard, source_bias)
        return self.norm(x)

    def step(
        self,
        units: Tensor,
        position: int,
        cache: Tensor,
        bias: Tensor,
        source: list[list[Tensor]],
        source_bias: Tensor,
    ) -> Tensor:
        """The (B, N) units at `position` to (B, N, V) logits of the next ones.

        `cache` (blocks, 2, B, H, room, D / H) gains N keys and values at each step and is never reordered:
        `bias` (B, 1, N, N * (position + 1)) shows each hypothesis only its own ancestors.
        """
        code = sinusoids(torch.tensor(position, device=units.device), self.width)
        x = (self.embedding(units) * self.width**0.5 + code).to(cache.dtype)
        for number, block in enumerate(self.blocks):
            x = block.step(x, cache[number, :, :, :, : bias.size(3)], bias, source[number], source_bias)
        return self.output(self.norm(x))
