"""Dealing planned batches out to the ranks, and reading them ahead of the model."""

import itertools
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, NamedTuple, TypeVar

import torch

from speechkit.training.task import Planned

T = TypeVar("T")
R = TypeVar("R")

READ_AHEAD = 4


class Turn(NamedTuple):
    """One optimiser step: all ranks' batches, and this rank's with their places in the epoch."""

    everyone: list[Planned]
    mine: list[tuple[int, Planned]]


def deal(plan: Iterable[Planned], skip: int, accumulate: int, rank: int, ranks: int) -> Iterator[Turn]:
    """Every rank gets the same number of turns, and every batch after the first `skip` goes to one rank."""
    numbered = itertools.islice(enumerate(plan), skip, None)
    while group := list(itertools.islice(numbered, accumulate * ranks)):
        yield Turn([planned for _, planned in group], group[rank::ranks])


def read_ahead(jobs: Iterable[T], read: Callable[[T], R], threads: int) -> Iterator[tuple[T, R]]:
    """Yield (job, read(job)) in order, while a few later jobs are being read."""
    with ThreadPoolExecutor(threads) as pool:
        waiting: deque[tuple[T, Future[R]]] = deque()
        submitted = ((job, pool.submit(read, job)) for job in jobs)
        waiting.extend(itertools.islice(submitted, READ_AHEAD))
        while waiting:
            job, future = waiting.popleft()
            waiting.extend(itertools.islice(submitted, 1))
            yield job, future.result()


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
