"""The duration and acoustic networks. Padding never reaches a real phone or frame."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from speechkit.config.tts import AcousticConfig, NetworkConfig

ACTIVATIONS = {"TANH": nn.Tanh, "RELU": nn.ReLU, "SIGMOID": nn.Sigmoid}
KERNEL = 7


class Dense(nn.Module):
    def __init__(self, kind: str, inputs: int, size: int, dropout: float) -> None:
        super().__init__()
        self.layer = nn.Sequential(nn.Linear(inputs, size), ACTIVATIONS[kind](), nn.Dropout(dropout))
        nn.init.normal_(self.layer[0].weight, std=inputs**-0.5)  # type: ignore[arg-type]

    def forward(self, x: Tensor, mask: Tensor) -> Tensor:
        return self.layer(x)


class Recurrent(nn.Module):
    """BLSTM joins its two directions, so it gives twice `size`."""

    def __init__(self, kind: str, inputs: int, size: int, dropout: float) -> None:
        super().__init__()
        cell = nn.GRU if kind == "GRU" else nn.LSTM
        self.ahead = cell(inputs, size, batch_first=True)
        self.back = cell(inputs, size, batch_first=True) if kind == "BLSTM" else None
        self.dropout = nn.Dropout(dropout)

    def forward(self, x: Tensor, mask: Tensor) -> Tensor:
        y = self.ahead(x)[0]
        if self.back is not None:  # each sequence is reversed within its own length
            steps = torch.arange(x.size(1), device=x.device)[:, None]
            order = (mask.sum(1, keepdim=True) - 1 - steps) % x.size(1)
            y = torch.cat([y, self.back(x.take_along_dim(order, 1))[0].take_along_dim(order, 1)], 2)
        return self.dropout(y)


class Convolution(nn.Module):
    """A depthwise convolution and a feed-forward layer, added to the input."""

    def __init__(self, kind: str, inputs: int, size: int, dropout: float) -> None:
        super().__init__()
        self.fit = nn.Linear(inputs, size) if inputs != size else nn.Identity()
        # As a 2-D convolution on channels-last data, this takes the CPU's fast path with no copy.
        # The kernel is tall because oneDNN can hang while preparing a wide one in bfloat16.
        self.mix = nn.Conv2d(size, size, (KERNEL, 1), padding=(KERNEL // 2, 0), groups=size)
        self.feed = nn.Sequential(
            nn.LayerNorm(size),
            nn.Linear(size, 2 * size),
            nn.GELU(),
            nn.Dropout(dropout),
            nn.Linear(2 * size, size),
        )

    def forward(self, x: Tensor, mask: Tensor) -> Tensor:
        x = self.fit(x) * mask
        return x + self.feed(x + self.mix(x[:, :, None].permute(0, 3, 1, 2))[..., 0].mT)


class Stack(nn.Module):
    """(batch, steps, inputs) and a (batch, steps, 1) mask to (batch, steps, self.width)."""

    def __init__(self, inputs: int, kinds: Sequence[str], sizes: Sequence[int], dropout: float) -> None:
        super().__init__()
        self.layers, self.width = nn.ModuleList(), inputs
        for index, kind in enumerate(kinds):
            size = sizes[index % len(sizes)]
            layer = Dense if kind in ACTIVATIONS else Convolution if kind == "CONV" else Recurrent
            self.layers.append(layer(kind, self.width, size, dropout))
            self.width = 2 * size if kind == "BLSTM" else size
        self.norm = nn.LayerNorm(self.width) if kinds and kinds[-1] == "CONV" else nn.Identity()

    def forward(self, x: Tensor, mask: Tensor) -> Tensor:
        for layer in self.layers:
            x = layer(x, mask)
        return self.norm(x)


class Answers(nn.Module):
    """Centres the min-max scaled answers on their training means, so that dropping one says nothing."""

    centre: Tensor

    def __init__(self, centre: Tensor, dropout: float) -> None:
        super().__init__()
        self.register_buffer("centre", centre, persistent=False)
        self.dropout = nn.Dropout(dropout)

    def forward(self, answers: Tensor) -> Tensor:
        return self.dropout(2 * (answers - self.centre))


class DurationNetwork(nn.Module):
    def __init__(self, config: NetworkConfig, centre: Tensor, outputs: int) -> None:
        super().__init__()
        self.answers = Answers(centre, config.input_dropout)
        self.stack = Stack(len(centre), config.layers, config.sizes, config.dropout)
        self.output = nn.Linear(self.stack.width, outputs)

    def forward(self, batch: dict[str, Tensor]) -> Tensor:
        """(batch, phones, states) normalised durations."""
        return self.output(self.stack(self.answers(batch["answers"]), batch["phone_mask"])).float()


class AcousticNetwork(nn.Module):
    """With no phone layers and one frame a step, the first layer sees exactly Merlin's input columns."""

    def __init__(
        self, config: AcousticConfig, centre: Tensor, states: int, frame_inputs: int, outputs: int
    ) -> None:
        super().__init__()
        self.step = config.frames_per_step
        self.answers = Answers(centre, config.input_dropout)
        self.phones, width = None, len(centre)
        if config.phone_layers:
            self.phones = Stack(
                width + states, config.phone_layers, [config.phone_size], config.phone_dropout
            )
            self.dropout, width = nn.Dropout(config.phone_dropout), self.phones.width
        self.stack = Stack((width + frame_inputs) * self.step, config.layers, config.sizes, config.dropout)
        self.output = nn.Linear(self.stack.width, outputs * self.step)

    def forward(self, batch: dict[str, Tensor]) -> Tensor:
        """(batch, frames, outputs) normalised parameters."""
        x, mask = self.answers(batch["answers"]), batch["frame_mask"]
        if self.phones is not None:
            x = self.dropout(self.phones(torch.cat([x, batch["log_durations"]], 2), batch["phone_mask"]))
        size, frames, _ = mask.shape
        rows = batch["phone_of_frame"] + x.size(1) * torch.arange(size, device=x.device)[:, None]
        x = torch.cat([F.embedding(rows, x.flatten(0, 1)), (4 * batch["frames"] - 2).to(x.dtype)], 2) * mask
        x = F.pad(x, (0, 0, 0, -frames % self.step)).view(size, -1, self.step * x.size(2))
        y = self.output(self.stack(x, mask[:, :: self.step]))
        return y.view(size, x.size(1) * self.step, -1)[:, :frames].float()
