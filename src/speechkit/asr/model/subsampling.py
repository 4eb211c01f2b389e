"""From feature frames to encoder frames."""

import torch
from torch import Tensor, nn

# The (kernel, stride) of each convolution, by subsampling rate.
CONVOLUTIONS = {4: [(3, 2), (3, 2)], 6: [(3, 2), (5, 3)], 8: [(3, 2), (3, 2), (3, 2)]}


class Subsampling(nn.Module):
    """Unpadded strided convolutions and a projection. Output frame t sees `context` frames from rate * t."""

    def __init__(self, bins: int, channels: int, width: int, rate: int) -> None:
        super().__init__()
        self.convolutions = nn.ModuleList()
        self.rate, self.context = 1, 1
        for number, (kernel, stride) in enumerate(CONVOLUTIONS[rate]):
            self.convolutions.append(nn.Conv2d(channels if number else 1, channels, kernel, stride))
            self.context += (kernel - 1) * self.rate
            self.rate *= stride
        self.project = nn.Linear(self.output_size(bins) * channels, width)

    def output_size(self, size: int) -> int:
        return (size - self.context) // self.rate + 1

    def frames(self, lengths: Tensor) -> Tensor:
        """Encoder frames for each count of feature frames."""
        return (lengths + (self.rate - self.context)).clamp(min=0) // self.rate

    def forward(self, features: Tensor) -> Tensor:
        """(B, T >= context, bins) to (B, T', width). The projection reads bins, with channels innermost."""
        x = features.unsqueeze(3).permute(0, 3, 1, 2)  # channels last, the fast layout
        for convolution in self.convolutions:
            x = torch.relu_(convolution(x))
        return self.project(x.permute(0, 2, 3, 1).flatten(2))
