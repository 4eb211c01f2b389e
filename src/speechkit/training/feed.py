"""Dealing planned batches out to the ranks, and getting them to the device."""

import itertools
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import torch

from speechkit.training.task import Planned


class Turn(NamedTuple):
    """One optimiser step: all ranks' batches, and this rank's with their places in the epoch."""

    everyone: list[Planned]
    mine: list[tuple[int, Planned]]


def deal(plan: Iterable[Planned], skip: int, accumulate: int, rank: int, ranks: int) -> Iterator[Turn]:
    """Every rank gets the same number of turns, and every batch after the first `skip` goes to one rank."""
    numbered = itertools.islice(enumerate(plan), skip, None)
    while group := list(itertools.islice(numbered, accumulate * ranks)):
        yield Turn([planned for _, planned in group], group[rank::ranks])


def pinned(batch: dict[str, Any], device: torch.device) -> dict[str, Any]:
    """Page-lock a batch bound for a GPU, so that copying it does not stall the loop."""
    if device.type != "cuda":
        return batch
    with torch.cuda.device(device):
        return {name: v.pin_memory() if isinstance(v, torch.Tensor) else v for name, v in batch.items()}


def moved(batch: dict[str, Any], device: torch.device) -> dict[str, Any]:
    return {
        name: v.to(device, non_blocking=True) if isinstance(v, torch.Tensor) else v
        for name, v in batch.items()
    }
