"""The attention decoder. A U2++ model has a second one that reads the units backwards."""

import torch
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
        x = self.dropout(self.self_attend(queries, keys, values, bias), x)
        queries = self.source_q(self.source_norm(x)).view(source[0].size(0), -1, x.size(2))
        heard = self.source_attend(split_heads(queries, 1, self.heads)[0], source[0], source[1], source_bias)
        return self.feed_forward(self.dropout(heard.view(x.shape), x))


class Decoder(nn.Module):
    def __init__(self, units: int, width: int, blocks: int, config: DecoderConfig) -> None:
        super().__init__()
        self.width = width
        self.embedding = nn.Embedding(units, width)
        # With unit variance, the embeddings times sqrt(width) would drown the positions and the first blocks.
        nn.init.normal_(self.embedding.weight, std=width**-0.5)
        self.dropout = Dropout(config.input_dropout)
        self.blocks = nn.ModuleList(Block(width, config) for _ in range(blocks))
        self.norm = nn.LayerNorm(width)
        self.output = nn.Linear(width, units)

    def forward(self, units: Tensor, encoded: Tensor, lengths: Tensor) -> Tensor:
        """(B * N, U) units from <sos>, padded on the right, and (B, T, D) with its lengths, to (B * N, U, V) logits."""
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
