"""What the training loop needs to know about a model and its data."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, Protocol

from torch import Tensor, nn


class Planned(NamedTuple):
    """A batch that has been chosen but not read."""

    items: Any
    """Whatever `Task.load` needs."""
    weight: float
    """What its summed losses are divided by: utterances, frames or phones."""
    seconds: float
    """The audio in it."""
    memory: float = 0.0
    """Any measure of the memory it needs. A GPU tries the largest batch first."""


class Task(Protocol):
    """A model with its data and its loss. Every rank builds the same one."""

    model: nn.Module
    """Parameters that the loss does not reach must be frozen."""
    heads: Sequence[nn.Module]
    """Input and output layers, which Muon leaves to AdamW."""
    header: dict[str, Any]
    """Plain values stored in each checkpoint beside "weights", so that it works as a model file."""
    epoch_weight: float
    """The weights of one epoch's batches, summed."""

    def plan(self, epoch: int) -> Iterator[Planned]:
        """The batches of an epoch (from 0) for all ranks together: cheap, and the same at every call."""
        ...

    def plan_dev(self) -> Iterator[Planned]:
        """The validation batches."""
        ...

    def load(self, items: Any) -> dict[str, Any]:
        """Read a batch on a thread, without torch's random numbers. Its tensors then go to the device."""
        ...

    def losses(self, batch: dict[str, Any]) -> dict[str, Tensor]:
        """Scalars summed over the batch; "loss" is minimised. Runs under autocast, freshly seeded."""
        ...
